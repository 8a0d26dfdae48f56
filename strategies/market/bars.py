"""Defines a bar: its opening time in seconds since 1970 (UTC), bid prices, volume, and the spread in price.

Further columns may follow, such as `funding`. Each is a number that is known at its bar's close, or NaN.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from kernels.arrays import Floats, Records

COLUMNS = ("time", "open", "high", "low", "close", "volume", "spread")
BAR = np.dtype([(name, "i8" if name == "time" else "f8") for name in COLUMNS])
Bars: TypeAlias = Records
NO_BARS = np.empty(0, BAR)
CARRY, FUNDING = "carry", "funding"

_LARGEST = 1e15


def further_columns(bars: Bars) -> tuple[str, ...]:
    return (bars.dtype.names or ())[len(COLUMNS) :]


@cache
def layout(further: tuple[str, ...]) -> np.dtype[np.void]:
    """Return the type of bars that have these further columns."""
    return np.dtype([*BAR.descr, *((name, "f8") for name in further)]) if further else BAR


def with_columns(bars: Bars, columns: Mapping[str, Floats]) -> Bars:
    """Return a copy of the bars with these further columns after those that they have."""
    wider = np.empty(len(bars), layout((*further_columns(bars), *columns)))
    _bytes_of(wider, bars.dtype)[:] = _bytes_of(bars, bars.dtype)
    for name, values in columns.items():
        wider[name] = values
    return wider


def plain(bars: Bars) -> Bars:
    """Return the bars without further columns, as kernels take them: each other layout would be compiled anew."""
    return np.ascontiguousarray(bars) if bars.dtype == BAR else _bytes_of(bars, BAR).copy().view(BAR)


def _bytes_of(bars: Bars, part: np.dtype[np.void]) -> Records:
    """View each bar's first columns as one value. NumPy copies records field by field, several times slower."""
    return bars.getfield(np.dtype((np.void, part.itemsize)))


def in_columns(bars: Bars, names: Iterable[str]) -> Bars:
    """Return a copy of the bars with just these further columns. One that they lack is unknown."""
    have, unknown = further_columns(bars), np.full(len(bars), np.nan)
    return with_columns(plain(bars), {name: bars[name] if name in have else unknown for name in names})


def joined(earlier: Bars, *later: Bars) -> Bars:
    """Join runs of bars. A further column that only some of them have is unknown in the others."""
    parts = [part for part in (earlier, *later) if len(part)] or [earlier]
    if len(parts) == 1:
        return parts[0]
    if any(part.dtype != parts[0].dtype for part in parts):
        names = tuple(dict.fromkeys(name for part in parts for name in further_columns(part)))
        parts = [part if further_columns(part) == names else in_columns(part, names) for part in parts]
    # As bytes: NumPy concatenates records field by field, ten times slower.
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)


def column(bars: Bars, name: str) -> Floats:
    """Return a further column, which is NaN if the bars lack it."""
    return bars[name].copy() if name in further_columns(bars) else np.full(len(bars), np.nan)


def validity_rules(bar: Any) -> Iterator[tuple[Any, str]]:
    """Yield whether a bar, or each of an array, meets each rule, and what breaking it means. NaN meets no rule."""
    first, high, low, close, volume, spread = (bar[name] for name in COLUMNS[1:])
    for price in (first, high, low, close):
        yield (price > 1 / _LARGEST) & (price < _LARGEST), "a price is missing or not a positive number"
    yield (low <= first) & (low <= close) & (first <= high) & (close <= high), "open or close lies outside high and low"
    yield (volume >= 0) & (volume < 1e30), "the volume is negative or not a number"
    yield (spread >= 0) & (spread < _LARGEST), "the spread is negative or not a number"


def whole_gap(timeframe: int) -> int:
    """Return the least time that a whole bar takes. A clock change cuts an hour from a bar that spans it."""
    return timeframe - 3600 if timeframe > 3600 else timeframe


def min_gap(timeframe: int) -> int:
    """Return the least time between two bars' openings. Holidays, and sessions that open at 9:30, cut bars short."""
    return min(whole_gap(timeframe), max(900, timeframe // 4))


def longest_closure(timeframe: int) -> int:
    """Return a time without bars that is longer than any holiday."""
    return 10 * max(86_400, timeframe)


def iso(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def seconds(moment: datetime) -> int:
    """Return the seconds since 1970. A time without a zone is UTC."""
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def clock_slack(timeframe: int) -> float:
    """Return how far a publisher's clock may run ahead of ours."""
    return min(2.0, timeframe / 2)


def fresh_until(time: int, timeframe: int) -> int:
    """Return until when a bar counts as fresh: its own length after its close, but from 5 seconds to 5 minutes."""
    return time + timeframe + min(max(timeframe, 5), 300)
