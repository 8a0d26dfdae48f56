"""Parses a file's time columns into seconds on the clock that wrote them, and its offset from UTC where stated."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bot.files.dates import DAY_AND_CLOCK, PACKED, SERIALS, YEARS, day_of, is_epoch_or_serial, parse_days
from bot.files.errors import FileError, option, quoted, require
from bot.files.numbers import parse_numbers
from bot.files.table import SAMPLE, Column, distinct, matches, to_numpy
from kernels.arrays import Floats, Integers
from strategies.market.zones import zone
from strategies.settings import DAY

_EARLIEST, _LATEST = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (YEARS.start, YEARS.stop))
_SERIAL_OF_1970 = 25_569
_CLOCK = re.compile(
    r"""(?: (?P<hour>\d\d?) (?: [:.h](?P<minute>\d\d) (?: [:.](?P<second>\d\d(?:[.,]\d+)?) )? | (?=[ -]?[ap]\.?m) )
          | (?P<digits>\d{1,6}) )
        \s* (?: -?(?P<half>[ap])\.?\s?m\b\.? )?
        \s* (?P<utc>z|utc|gmt)? \s* (?: (?P<sign>[-+]) (?P<hours>\d\d?) :? (?P<minutes>[0-5]\d)? )?
        \s* (?: \(.*\) | \[.*\] | (?P<zone>[a-z][a-z_/]+) )?""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class Timestamps(NamedTuple):
    local: Integers
    offsets: Integers | None = None
    zone: str | None = None  # a name that the file gives its zone, if it gives no offsets
    counted: bool = False  # the times are epochs or serials


def parse_timestamps(dates: Column, clocks: Column | None, lines: Integers, date_format: str | None) -> Timestamps:
    if pa.types.is_timestamp(dates.type):
        if clocks is None:
            return _from_typed(dates, lines)
        dates = dates.cast(pa.string())
    if date_format and re.search("%[HIXcT]", date_format):
        return _from_format(dates, clocks, lines, date_format)
    sample = [cell.strip() for cell in dates[:SAMPLE].to_pylist() if cell] or [""]
    if all(re.fullmatch(PACKED, cell) for cell in sample):
        days, clock = (pc.replace_substring_regex(dates, PACKED, group) for group in (r"\1", r"\2"))
        return _from_days(days, clock if clocks is None else clocks, lines, date_format)
    if not date_format and sum(map(is_epoch_or_serial, sample)) > len(sample) / 2:
        counted = _checked(_from_counts(dates), dates, lines)
        if clocks is None:
            return Timestamps(counted, counted=True)
        clock = _from_clocks(clocks, lines)
        return clock._replace(local=counted // DAY * DAY + clock.local)
    if clocks is None:
        dates, clocks = _split(dates, len(day_of(sample[0])))
    return _from_days(dates, clocks, lines, date_format)


def _checked(seconds: Floats, cells: Column, lines: Integers) -> Integers:
    require(
        (seconds >= _EARLIEST) & (seconds < _LATEST),
        lines,
        lambda row: (
            f"{quoted(cells[row : row + 1].cast(pa.string()).to_pylist()[0])} is not a date, or not written like the "
            f"others; correct it, or give the format with {option('date_format', '%d/%m/%Y')}"
        ),
    )
    return seconds.round().astype(np.int64)


def _from_typed(column: Column, lines: Integers) -> Timestamps:
    ticks = to_numpy(column.cast(pa.int64()), np.float64, np.nan)
    times = _checked(ticks / 1000 ** ("s", "ms", "us", "ns").index(column.type.unit), column.cast(pa.int64()), lines)
    if not column.type.tz:
        return Timestamps(times)
    try:
        local = zone(re.sub(r"^([-+]\d\d):?(\d\d)$", r"UTC\1:\2", column.type.tz)).to_local(times)
    except ValueError:
        raise FileError(f"its times are in the unknown zone {quoted(column.type.tz)}; write them in UTC") from None
    return Timestamps(local, local - times)


def _from_counts(column: Column) -> Floats:
    counts, _ = parse_numbers(pc.replace_substring(column, ",", "."), ".")
    sizes = np.abs(np.nan_to_num(counts))
    if (usual := np.median(sizes)) < SERIALS.stop:
        return (counts - _SERIAL_OF_1970) * DAY
    # A size tells its unit, except near 1970. Venues have changed units, so files that were joined may mix them.
    recent = np.quantile(sizes, 0.01) > 1e9 and not (counts < 0).any()
    seconds: Floats = counts / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], sizes if recent else usual)
    return np.where(recent & (sizes < 1e8), np.nan, seconds)


def _split(column: Column, cut: int) -> tuple[Column, Column]:
    """Split a column into days and times of day. Each repeats often, so there are then few to parse."""
    raw = column.cast(pa.binary())
    # Cutting at a fixed place is many times faster than the pattern, and only the different starts need checking.
    starts = pc.binary_slice(raw, 0, cut + 1).dictionary_encode(null_encoding="encode")
    days = starts.chunks[-1].dictionary
    if matches(pa.chunked_array([days]), f"^[!-~]{{{cut}}}[ T]?$").all():
        days = pc.binary_slice(days, 0, cut).cast(pa.string())
        dates = pa.chunked_array([pa.DictionaryArray.from_arrays(chunk.indices, days) for chunk in starts.chunks])
        return dates, pc.binary_slice(raw, cut + 1, 2**20).cast(pa.string())
    parts = pc.extract_regex(column, DAY_AND_CLOCK)
    return pc.struct_field(parts, "day"), pc.struct_field(parts, "clock")


def _from_days(dates: Column, clocks: Column, lines: Integers, order: str | None) -> Timestamps:
    with ThreadPoolExecutor(1) as beside:
        coding = beside.submit(distinct, dates)
        clock = _from_clocks(clocks, lines)
    texts, which = coding.result()
    intraday = int(np.ptp(clock.local)) > 3600 or len(lines) > 2 * len(texts)
    days = parse_days(list(map(day_of, texts)), order, intraday, lambda at: int(lines[(which == at).argmax()]))
    if np.isnan(days).any():  # only then is each row looked at, to name the line
        _checked((days * DAY)[which], dates, lines)
    clock.local[:] += (days * DAY).astype(np.int64).take(which)
    return clock


def _from_clocks(column: Column, lines: Integers) -> Timestamps:
    texts, which = distinct(column)
    # Spreadsheets drop leading zeros, so the longest run of bare digits tells whether they are HH, HHMM or HHMMSS.
    longest = max((len(match[0]) for text in texts if (match := re.match(r"[0-9]+(?![0-9:.])", text))), default=6)
    parsed = [parse_clock(text, longest + longest % 2) for text in texts]

    def line_of(at: int) -> int:
        return int(lines[(which == at).argmax()])

    if None in parsed:
        raise FileError(
            f"{quoted(texts[parsed.index(None)])} is not a time of day; correct it, "
            f"or give the format with {option('date_format', repr('%d/%m/%Y %H:%M'))}",
            line_of(parsed.index(None)),
        )
    clocks = [clock for clock in parsed if clock]
    seconds = np.array([clock.seconds for clock in clocks]).take(which)
    if all(clock.offset is None for clock in clocks):
        return Timestamps(seconds, None, " and ".join(sorted({clock.zone for clock in clocks if clock.zone})) or None)
    if not all(zoned := [clock.offset is not None for clock in clocks]):
        cause = "some times state their zone and some do not; write them all alike"
        raise FileError(cause, line_of(zoned.index(not zoned[0])))
    return Timestamps(seconds, np.array([clock.offset for clock in clocks]).take(which))


def _from_format(dates: Column, clocks: Column | None, lines: Integers, pattern: str) -> Timestamps:
    columns = [column.to_pylist() for column in (dates, clocks) if column is not None]
    local, offsets = np.zeros((2, len(lines)), np.int64)
    for row, cells in enumerate(zip(*columns, strict=True)):
        text = " ".join((cell or "").strip() for cell in cells)
        try:
            moment = datetime.strptime(text, pattern)  # noqa: DTZ007
        except ValueError:
            moment = datetime.min  # noqa: DTZ901
        if moment.year not in YEARS:
            raise FileError(f"{quoted(text)} is not written as {pattern}; see {option('date_format')}", int(lines[row]))
        local[row] = round(moment.replace(tzinfo=UTC).timestamp())
        offsets[row] = offset.total_seconds() if (offset := moment.utcoffset()) else 0
    return Timestamps(local, offsets if "%z" in pattern else None)


class TimeOfDay(NamedTuple):
    seconds: int
    offset: int | None = None
    zone: str | None = None  # a name such as EST, which is no offset: several places use the same letters


def parse_clock(text: str, digits: int = 6) -> TimeOfDay | None:
    """Parse 9:30, 09:30:00.000, 093000 or 9:30 PM, with any zone. Bare digits get leading zeros up to `digits`."""
    text = " ".join(text.split())
    if not text:
        return TimeOfDay(0)
    if re.fullmatch(r"0[.,][0-9]{3,}", text):  # a spreadsheet's share of a day
        return TimeOfDay(round(float(text.replace(",", ".")) * DAY))
    if not (match := _CLOCK.fullmatch(text)):
        return None
    packed = (match["digits"] or "").zfill(digits).ljust(6, "0")
    hour, minute = int(match["hour"] or packed[:2]), int(match["minute"] or packed[2:4])
    second = float((match["second"] or packed[4:]).replace(",", "."))
    if match["half"]:
        if hour > 12:
            return None
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    seconds = hour * 3600 + minute * 60 + round(second)
    if minute > 59 or second >= 60 or seconds > DAY or int(match["hours"] or 0) > 14:
        return None
    if match["sign"]:
        offset = int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60
        return TimeOfDay(seconds, -offset if match["sign"] == "-" else offset)
    return TimeOfDay(seconds, 0) if match["utc"] else TimeOfDay(seconds, None, match["zone"])


def is_clock(cell: str) -> bool:
    return any(parse_clock(cell, digits) for digits in (6, 4)) and bool(cell)


def join_parts(columns: dict[str, Column], parts: tuple[str, ...], mark: str) -> Column | None:
    found = [columns[part] for part in parts if part in columns]
    if len(found) < 2:
        return next(iter(found), None)
    padded = (pc.replace_substring_regex(each.cast(pa.string()), r"^\s*([0-9])\s*$", r"0\1") for each in found)
    return pc.binary_join_element_wise(*padded, mark, null_handling="replace")  # a missing part is then refused
