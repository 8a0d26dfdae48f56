"""Turns rows with wall-clock times into bars: in UTC, oldest first, each once, and all of one length."""

from statistics import median_low
from typing import NamedTuple

import numpy as np

from bot.files.errors import FileError, option, require
from bot.files.timestamps import Timestamps
from kernels.arrays import Integers
from strategies.market.bars import Bars, iso, min_gap, whole_gap
from strategies.market.zones import zone
from strategies.settings import DAY, duration_text

_HOUR = 3600
_TICKS = "its rows are ticks, single prices at uneven times, and ticks are not read; export bars, such as of one minute"


class BarSeries(NamedTuple):
    bars: Bars
    offsets: Integers  # of the file's clock from UTC, at each bar
    timeframe: int
    order: str
    duplicates: int
    left_out: int  # longer bars at the start
    lines: Integers  # where each bar is in the file, unless it was resampled


def to_series(
    bars: Bars,
    stamps: Timestamps,
    lines: Integers,
    timezone: str,
    at_close: bool,
    expected: int | None,
    merged: int | None,
) -> BarSeries:
    """Give the bars their UTC opening times, sort them and drop duplicates. `bars` is overwritten.

    `merged` is the timeframe to which they will be resampled.
    """
    local, offsets = stamps.local, stamps.offsets
    times = local if offsets is None else local - offsets
    steps = np.diff(times)
    order = "newest first" if (steps < 0).sum() > (steps > 0).sum() else "oldest first"
    steps = steps if (steps >= 0).all() else np.diff(np.sort(times))
    timeframe = _timeframe(steps, expected)
    if timeframe != expected and _are_flat(bars) and (steps % 60).any() and np.mean(steps != timeframe) > 0.4:
        raise FileError(_TICKS)
    del steps
    if order == "newest first":
        bars, times, lines = bars[::-1].copy(), times[::-1], lines[::-1]
        offsets = None if offsets is None else offsets[::-1]
    if at_close and timeframe >= 60:
        times = times + (times % 60 == 59)  # 10:59:59 ends the bar of 10:00

    # Bars longer than an hour keep to the wall clock when it changes; shorter ones keep their length.
    on_the_wall = timeframe > _HOUR
    if at_close and on_the_wall:
        times = times - timeframe
    if offsets is None and timezone != "UTC":
        bars["time"] = times
        utc = _to_utc(bars, lines, timezone, on_the_wall)
        times, offsets = utc, times - utc
    elif offsets is None:
        offsets = np.zeros(len(times), np.int64)
    if at_close and not on_the_wall:
        times = times - timeframe
    bars["time"] = times

    count = len(bars)
    if (times[1:] <= times[:-1]).any():
        rows = _unique_rows(bars, lines)
        order = order if (np.diff(rows) > 0).all() else "unordered"
        bars, times, offsets, lines = bars[rows], times[rows], offsets[rows], lines[rows]
    _require_apart(times, lines, timeframe, at_close)
    start = _end_of_longer_bars(bars, lines, timeframe, merged)
    return BarSeries(bars[start:], offsets[start:], timeframe, order, count - len(bars), start, lines[start:])


def _are_flat(bars: Bars) -> bool:
    return bool((bars["high"] == bars["low"]).all())


def _require_apart(times: Integers, lines: Integers, timeframe: int, at_close: bool) -> None:
    """Refuse a bar that opens before the last has ended, unless a session or a holiday cut that one short."""
    gaps = np.diff(times)
    if not (short := gaps < timeframe).any():
        return
    sound = gaps >= whole_gap(timeframe)
    if 28 * DAY <= timeframe <= 31 * DAY and not sound.all():
        raise FileError("its bars are months, which differ in length; export weeks or shorter bars")
    pauses = np.concatenate(([True], gaps >= 1.5 * timeframe, [at_close]))
    sound |= (gaps >= min_gap(timeframe)) & (pauses[:-2] | pauses[2:])
    if timeframe >= DAY:
        sound |= gaps >= 0.7 * timeframe  # such as a week that is dated Wednesday, its last day of trading
    else:
        sound[1:] &= ~(short[1:] & short[:-1])  # neither clocks nor sessions change twice in a row
    require(
        sound,
        lines[1:],
        lambda row: (
            f"the bar of {iso(times[row + 1])} opens {duration_text(int(gaps[row]))} after the one before, and most "
            f"are {duration_text(timeframe)} apart; remove it, or if the bars are that short, "
            f"--set timeframe={duration_text(int(gaps[row]))}"
        ),
    )


def _end_of_longer_bars(bars: Bars, lines: Integers, timeframe: int, merged: int | None) -> int:
    """Return how many longer bars begin the file, as days do where a terminal has no hours. Refuse any later ones.

    A thin market skips bars too, but unevenly, and its bars are small.
    """
    gaps = np.diff(bars["time"]).clip(max=max(28 * DAY, timeframe))  # all months are alike
    starts, ends = np.flatnonzero(np.diff(gaps > 1.5 * timeframe, prepend=False, append=False)).reshape(-1, 2).T
    starts, ends = starts[ends - starts > 2], ends[ends - starts > 2]
    if not len(starts):
        return 0
    repeats = np.append(False, gaps[1:] == gaps[:-1])
    # By chance, a gap of k bars is the same as the last less than once in k times. These are the logs of those odds.
    counts, odds = (np.append(0, np.cumsum(each)) for each in (repeats, repeats * np.log(gaps / timeframe)))
    even = counts[ends] - counts[starts] >= 0.4 * (ends - starts)
    even &= odds[ends] - odds[starts] > np.where(starts, 20, 6)  # a long file has many stretches, but only one start
    ranges, head = np.log(bars["high"] / bars["low"]), 0
    usual = ranges[:-1][gaps <= 1.5 * timeframe].mean()
    for start, end in zip(starts[even], ends[even], strict=True):
        length = median_low(gaps[start:end][:9].tolist())
        if ranges[start:end].mean() <= usual / 2 or (merged and merged % length == 0):
            continue
        if start:
            raise FileError(
                f"between these its bars are {duration_text(length)} long, and the rest "
                f"{duration_text(timeframe)}; keep one kind, or make all alike with "
                f"{option('resample', duration_text(length))}",
                *sorted(map(int, lines[[start, end]])),
            )
        head = int(end)
    return head


def _timeframe(gaps: Integers, expected: int | None) -> int:
    """Return the commonest gap, or the expected one if it is the least: a thin market skips most bars."""
    lengths, counts = np.unique(gaps, return_counts=True)
    lengths, counts = lengths[lengths > 0], counts[lengths > 0]
    if not len(lengths):
        if expected and not len(gaps):
            return expected
        raise FileError(f"it has only one time, and so no timeframe; bring more bars, or check {option('columns')}")
    if expected == lengths[0] and not (lengths % lengths[0]).any():
        return int(lengths[0])
    usual = int(lengths[counts.argmax()])
    days = round(usual / DAY) * DAY
    return days if days and abs(usual - days) == _HOUR else usual  # a day on which the clocks changed


def first_reading(local: Integers, timezone: str) -> Integers:
    """Return when, in UTC, the wall clock first showed or leapt over each time."""
    first, _ = zone(timezone).readings(local)
    return first + local - zone(timezone).to_local(first)


def _to_utc(bars: Bars, lines: Integers, timezone: str, may_leap: bool) -> Integers:
    local = bars["time"].copy()
    first, second = zone(timezone).readings(local)
    skipped = local - zone(timezone).to_local(first)
    require(
        may_leap | (skipped == 0),
        lines,
        lambda row: (
            f"the clocks of {timezone} skipped {iso(local[row])[:-1]}, so the file is in another zone; "
            f"name it with {option('timezone', 'ZONE')}"
        ),
    )
    # When the clocks go back, an hour comes twice. The file's order tells which pass a bar belongs to.
    times: Integers = first + skipped
    seen: dict[bytes, int] = {}
    latest: dict[int, int] = {}
    for row in np.flatnonzero(first != second):
        wall, night = int(local[row]), int(local[row]) // DAY
        again = night in latest and wall <= latest[night]
        times[row] = seen.setdefault(bars[row].tobytes(), second[row] if again else first[row])
        latest[night] = max(wall, latest.get(night, wall))
    return times


def _unique_rows(bars: Bars, lines: Integers) -> Integers:
    rows = np.argsort(bars["time"], kind="stable")
    repeats = np.flatnonzero(np.diff(bars["time"][rows]) == 0)
    earlier, later = rows[repeats], rows[repeats + 1]
    pairs = [(bars[name][earlier], bars[name][later]) for name in bars.dtype.names or ()]
    differ = np.logical_or.reduce([(one != other) & ~(np.isnan(one) & np.isnan(other)) for one, other in pairs])
    if differ.any():
        if differ.sum() > max(1, len(bars) / 10) and _are_flat(bars):
            raise FileError(_TICKS)
        pair = earlier[differ.argmax()], later[differ.argmax()]
        raise FileError(
            f"two different bars have the same time, {iso(bars['time'][pair[0]])}; "
            f"remove one, or if the clocks went back then, name the zone with {option('timezone', 'ZONE')}",
            *sorted(int(lines[row]) for row in pair),
        )
    return np.delete(rows, repeats + 1)
