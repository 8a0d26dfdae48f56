"""Screens a file's bars: it leaves out filler, settles or refuses each jump, and refuses untradeable prices."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np

from bot.config.file import FileSettings
from bot.config.jumps import Ruling, ruling
from bot.files.errors import FileError, option
from bot.files.series import BarSeries
from kernels.arrays import Bools, Integers
from strategies.market.bars import COLUMNS, FUNDING, Bars, further_columns, iso, plain
from strategies.market.merging import sum_funding
from strategies.market.screening import (
    FEWEST,
    PERIOD,
    Jump,
    find_jump,
    is_back,
    is_filler,
    is_glitch,
    is_saturday_or_sunday,
    may_jump,
    widest_spread,
)
from strategies.market.tradeability import SYMPTOMS, PriceWatch, watch_prices
from strategies.outliers import winsorised
from strategies.settings import DAY

_LONGEST_RUN = 500  # bars within which two equal and opposite gaps are taken for the ends of one run
_MOST_SETTLED = 1000
_SHAPES = 3  # the first symptoms, which no market shows. The others only keep the gate shut
_LEAST_TO_WATCH, _MOST_TO_WATCH = 100, 100_000
_MOST_BOUNCE = 0.6  # of the correlation between a move and the gap back after it; a bounce alone gives up to 0.5


def screen(series: BarSeries, settings: FileSettings) -> tuple[BarSeries, dict[str, Any]]:
    """Return the bars that can be believed, and facts on what was left out."""
    count = len(series.bars)
    series = _only(series, ~_filler(series.bars, series.timeframe))
    facts = {"filler_bars": count - len(series.bars), "splits": 0, "dropped_bars": 0}
    row, splits = 0, []
    for _ in range(_MOST_SETTLED + 1):
        doubts = (
            doubt for doubt in _doubts(series.bars, row) if ruling(settings.jumps, _time(series, doubt[0])) != "real"
        )
        if (doubt := next(doubts, None)) is None:
            break
        row, _, end = doubt
        match ruling(settings.jumps, _time(series, row)):
            case "drop" if end is not None:
                series = _only(series, ~np.isin(np.arange(len(series.bars)), np.arange(row, end)))
                facts["dropped_bars"] += end - row
            case word if (end != row + 1 or end == len(series.bars)) and _split(series.bars, row, word):
                splits.append(iso(_time(series, row)))
                row += 1
            case word:
                raise _refusal(series, *doubt, word)
    else:
        raise FileError(f"it has more than {_MOST_SETTLED:,} jumps; check its columns, or bring bars from elsewhere")
    for time, word in settings.jumps.items():  # a small split passes for a real gap, unless the user names it
        if not any(split.startswith(time) for split in splits):
            splits += [time] * _split(series.bars, _widest_gap(series.bars, time), word)
    facts |= {"splits": len(splits), "cut_spreads": _cut_spreads(series.bars)}
    if not settings.untradeable:
        _require_traded(series)
    return series, facts


def _time(series: BarSeries, row: int) -> int:
    return int(series.bars["time"][row])


def _only(series: BarSeries, kept: Bools) -> BarSeries:
    if kept.all():
        return series
    bars = series.bars[kept]
    if FUNDING in further_columns(bars) and len(rows := np.flatnonzero(kept)):
        # What was settled in a bar that is left out is paid in the next.
        bars[FUNDING] = sum_funding(series.bars[: rows[-1] + 1], np.append(rows[0], rows[:-1] + 1))
    return series._replace(bars=bars, offsets=series.offsets[kept], lines=series.lines[kept])


def _filler(bars: Bars, timeframe: int) -> Bools:
    filler = np.zeros(len(bars), np.bool_)
    rows = np.flatnonzero(bars["close"][1:] == bars["close"][:-1]) + 1
    if not len(rows) or len(bars) - len(rows) < FEWEST:
        return filler
    own, last = bars[rows], bars[rows - 1]
    traded = (bars["high"] > bars["low"]).any() | bars["volume"].any()
    filler[rows] = is_filler([own[name] for name in COLUMNS], [last[name] for name in COLUMNS], traded)
    # Some sources make up a volume too. Only a thin market stands still for a day, and its volume varies on weekdays.
    flat = rows[own["high"] == own["low"]] if traded else rows[:0]
    runs = np.cumsum(np.diff(flat, prepend=-1) > 1)
    is_long = np.bincount(runs) >= max(2, DAY // timeframe)
    varies = np.bincount(runs, bars["volume"][flat] != bars["volume"][flat - 1]) > 1
    meets_weekend = np.bincount(runs, is_saturday_or_sunday(bars["time"][flat])) > 0
    filler[flat[(is_long & (meets_weekend | ~varies))[runs]]] = True
    return filler


def _cut_spreads(bars: Bars) -> int:
    """Cut back each spread that leaps beyond belief, in place, and count them."""
    rows = np.flatnonzero(bars["spread"])
    spreads = bars["spread"][rows]
    widest = widest_spread(bars["open"][rows[1:]], spreads[:-1])
    cut = spreads[1:] > widest
    bars["spread"][rows[1:][cut]] = widest[cut]
    return int(cut.sum())


def _doubts(bars: Bars, start: int) -> Iterator[tuple[int, Jump, int | None]]:
    """Yield each doubtful bar from `start` on, with the bar at which the price is back, if it comes back."""
    if start < FEWEST + 1:  # the first bars have too few before them, so they are judged by those after them
        head = bars[: 2 * PERIOD][::-1].copy()
        head["open"], head["close"] = head["close"].copy(), head["open"].copy()
        for row, jump, end in _jumps(head, max(len(head) - FEWEST - 1, 0)):
            if end is not None:
                yield len(head) - end, jump, len(head) - row
            elif jump.kind != "move":
                yield len(head) - row, jump._replace(before=jump.price, price=jump.before), None
    yield from _jumps(bars, start)


def _jumps(bars: Bars, start: int) -> Iterator[tuple[int, Jump, int | None]]:
    first = max(start - PERIOD - 1, 0)
    for row in (may_jump(bars[first:]) + first).tolist():
        bar = bars[row].item()
        if row < start or not (jump := find_jump(bar, bars[max(row - PERIOD - 1, 0) : row].tolist())):
            continue
        if row + 1 == len(bars) or is_glitch(jump, bar, bars[row + 1].item()):
            yield row, jump, row + 1
        elif (end := _end_of_run(bars, row, jump)) or jump.kind != "move":
            yield row, jump, end


def _end_of_run(bars: Bars, row: int, jump: Jump) -> int | None:
    """Find the bar whose opening gap undoes this one's."""
    gap = math.log(bars["open"][row] / jump.before)
    if is_back(jump, bars["open"][row]):
        return None
    later = bars[row : row + _LONGEST_RUN] if jump.kind == "move" else bars[row:]
    left = np.abs(np.log(later["open"][1:] / later["close"][:-1]) + gap)
    undoes: Integers = np.flatnonzero(
        left < (min(abs(gap) / 10, 2 * jump.usual) if jump.kind == "move" else abs(gap) / 4)
    )
    return row + 1 + int(undoes[0]) if len(undoes) else None


def _ratio(seen: float) -> float:
    """Return the split or the change of unit nearest to this ratio of old prices to new."""
    if seen < 1:
        return 1 / _ratio(1 / seen)
    usual = [1.25, 4 / 3, 1.5, 2.5, *range(2, 11), 12, 15, 20, 25, 30, 40, 50, float(f"{seen:.1g}")]
    return float(min(usual, key=lambda ratio: abs(math.log(ratio / seen))))


def _widest_gap(bars: Bars, time: str) -> int:
    """Return the bar of this time or day that opens furthest from the close before it; 0 if there is none."""
    start, stop = (max(bisect_left(bars["time"], text, key=iso), 1) for text in (time, f"{time}~"))
    gaps = np.abs(np.log(bars["open"][start:stop] / bars["close"][start - 1 : stop - 1]))
    return start + int(gaps.argmax()) if len(gaps) else 0


def _split(bars: Bars, row: int, word: Ruling | None) -> bool:
    """Adjust the bars before `row`, if the ruling is a split that explains most of its opening gap. Say if it was."""
    if not row or not (word == "split" or isinstance(word, float)):
        return False
    seen = bars["close"][row - 1] / bars["open"][row]
    ratio = word if isinstance(word, float) else _ratio(seen)
    if abs(math.log(seen / ratio)) >= abs(math.log(seen)) / 2:
        return False
    for name in ("open", "high", "low", "close", "spread"):
        bars[name][:row] /= ratio
    return True


def _refusal(series: BarSeries, row: int, jump: Jump, end: int | None, given: Ruling | None) -> FileError:
    time = iso(_time(series, row))
    ways = {"real": "if it is real"}
    if end is not None:
        ways["drop"] = "to leave out this bar" if end == row + 1 else f"to leave out these {end - row:,} bars"
    if jump.kind != "move" and row and end != row + 1:
        ratio = _ratio(jump.before / series.bars["open"][row])
        ways["split"] = (
            f"if it is a split or a new unit, to divide all earlier prices by {ratio:.6g} (or write the ratio)"
        )
    back = "" if end is None or end == len(series.bars) else f", and is back on line {series.lines[end]}"
    choices = "; ".join(f"--jumps {time}={word} {when}" for word, when in ways.items())
    unfit = f", which the ruling {given} does not explain" if given else ""
    return FileError(f"{jump}{back}{unfit}; give {choices} (in a config, file.jumps)", int(series.lines[row]))


def _require_traded(series: BarSeries) -> None:
    bars, lines = plain(series.bars[-_MOST_TO_WATCH:]), series.lines[-_MOST_TO_WATCH:]  # the engine watches all
    if len(bars) < _LEAST_TO_WATCH:
        return
    # Trades that bounce between the bid and the ask make the opens lag too, but that is a cost.
    moves, gaps = (winsorised(bars[name][1:] - bars["close"][:-1]) for name in ("close", "open"))
    lag = -(moves[:-1] * gaps[1:]).sum() / (math.sqrt((moves**2).sum() * (gaps**2).sum()) or 1)
    symptoms = watch_prices(PriceWatch(), bars, 0 if lag > _MOST_BOUNCE else np.inf).symptoms
    rows = np.flatnonzero((symptoms >= 0) & (symptoms < _SHAPES))
    if len(rows) > len(bars) / 4:
        raise FileError(
            f"these are not prices that anybody could trade: {SYMPTOMS[np.bincount(symptoms[rows]).argmax()]}; "
            f"export ordinary bars, or give {option('untradeable')} to read these, though they prove no edge",
            int(lines[rows[0]]),
        )
