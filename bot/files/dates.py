"""Parses dates: 2024-01-31, 31.01.24, 1/31/2024, 20240131, 31 Jan 2024. The data or the user settles their order."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import lru_cache
from itertools import repeat

import numpy as np

from bot.files.errors import FileError, option, quoted
from bot.files.names import month_of, words
from kernels.arrays import Floats

ORDERS = ("ymd", "dmy", "mdy")
YEARS = range(1800, 2200)
# A day and its time of day in one cell. Python and Arrow both understand it.
DAY_AND_CLOCK = (
    r"^\s*(?P<day>.*?)(?:(?:[T_]|[\s,;-]*\s)(?P<clock>"
    r"[0-9]{1,2}(?:[:h][0-9]{2}|\.[0-9]{2}(?:\.[0-9]{2})?$|[ -]?[AaPp][Mm]\b).*|[0-9]{6}\b.*|[0-9]{6}Z"
    r"))?\s*$"
)
PACKED = r"((?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9])[ T_-]?([0-2][0-9](?:[0-5][0-9]){0,2})"  # 202401310930
COUNT = r"-?[0-9]+([.,][0-9]*)?([eE]\+?[0-9]+)?"
SERIALS = range(10_000, 55_000)  # spreadsheets count days from 1900: these are 1927 to 2050
_BARE_DAY = re.compile(r"[-./0-9]+")
_DAYS = 2**16  # that are remembered, since the files of a folder have the same ones
_EPOCH = date(1970, 1, 1).toordinal()
_NEXT_YEAR = datetime.now(UTC).year + 1


@lru_cache(_DAYS)
def day_of(cell: str) -> str:
    if len(cell) <= 10 and _BARE_DAY.fullmatch(cell):
        return cell
    match = re.match(DAY_AND_CLOCK, cell[:200], re.DOTALL)
    return match["day"] if match else cell


def is_epoch_or_serial(cell: str) -> bool:
    """Tell whether the cell counts days since 1900, or seconds or parts of one since 1970."""
    if not re.fullmatch(COUNT, cell) or re.fullmatch(PACKED, cell):
        return False
    value = abs(float(cell.replace(",", ".")))
    return 1e8 <= value < 1e19 or SERIALS.start <= value < SERIALS.stop


def is_dated(cell: str) -> bool:
    return 4 < len(cell) < 80 and _is_dated(cell)


@lru_cache(2**12)
def _is_dated(cell: str) -> bool:
    if re.fullmatch(r"[0-9]{1,4}[.,][0-9]+", cell):
        return False
    day = day_of(cell)
    if is_epoch_or_serial(cell) or re.fullmatch(PACKED, cell):
        return True
    # A title with a date in it is no date.
    return len(words(day)) <= 4 and ":" not in day and any(parse_day(day, order) is not None for order in ORDERS)


@lru_cache(_DAYS)
def parse_day(text: str, order: str) -> int | None:
    """Return days since 1970, or None if unreadable. `order` is one of ORDERS, or a format for strptime."""
    try:
        day = datetime.strptime(text, order).date() if "%" in order else _date(text, order)  # noqa: DTZ007
    except (ValueError, OverflowError):
        return None
    return day.toordinal() - _EPOCH if day.year in YEARS else None


def _date(text: str, order: str) -> date:
    numbers = re.findall(r"[0-9]+", text)
    if text.isdigit() and 5 <= len(text) <= 8:
        text = text.zfill(len(text) + len(text) % 2)  # spreadsheets drop the leading zero
        cut = len(text) - 4 if order == "ymd" else 2
        numbers = [text[:cut], text[cut : cut + 2], text[cut + 2 :]]
    elif len(numbers) == 2 and (months := [month for month in map(month_of, words(text)) if month]):
        if order != "ymd":
            order = "dmy"  # 31 Jan 2024 and Jan 31, 2024 alike
        elif len(numbers[0]) < 4 and not text[0].isdigit():
            raise ValueError(text)
        numbers.insert(1, str(months[-1]))  # the last, because a weekday's name may look like a month's
    parts = dict(zip(order, numbers, strict=True))
    if len(parts["y"]) not in (2, 4) or len(parts["m"]) > 2 or len(parts["d"]) > 2:
        raise ValueError(text)
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year = _NEXT_YEAR - (_NEXT_YEAR - year) % 100
    return date(year, int(parts["m"]), int(parts["d"]))


def parse_days(texts: list[str], order: str | None, intraday: bool, line_of: Callable[[int], int]) -> Floats:
    """Return days since 1970 for a file's distinct dates, in the file's order; NaN for one that cannot be read."""
    readings: dict[str, Floats] = {}
    for each in [order] if order else ORDERS:
        # An order that reads none of the first hundred is not tried on the rest.
        if order or any(parse_day(text, each) is not None for text in texts[:100]):
            days = np.array(list(map(parse_day, texts, repeat(each))), np.float64)
            if not any(np.array_equal(days, other, equal_nan=True) for other in readings.values()):
                readings[each] = days
    if intraday or len(texts) > 12:  # up to twelve dates could be so many days, or so many months
        readings = {each: days for each, days in readings.items() if _are_consecutive(days)} or readings
    if not readings:
        return np.full(len(texts), np.nan)
    best, *rest = sorted(readings, key=lambda each: np.isnan(readings[each]).sum())
    if rest and not np.isnan(readings[rest[0]]).any():
        at = int((readings[best] != readings[rest[0]]).argmax())
        one, other = (np.datetime64(int(readings[each][at]), "D") for each in (best, rest[0]))
        raise FileError(
            f"the date {quoted(texts[at])} could be {one} or {other}, and no other line settles it; "
            f"say which with --date-format {best} or {option('date_format', rest[0])}",
            line_of(at),
        )
    return readings[best]


def _are_consecutive(days: Floats) -> bool:
    """Tell whether the dates are days or weeks apart. Read in the wrong order, they leap by months or years."""
    read = days[~np.isnan(days)]
    return len(read) > max(1, 0.9 * len(days)) and bool(np.abs(np.diff(read)).mean() <= 10)
