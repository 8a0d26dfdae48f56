"""Computes the slow features: trend, returns, breakouts, skew, volatility and carry, in a symbol's own deviations.

Every moving sum is of whole numbers, and so is exact wherever it starts. A value thus costs a few operations however
long its window, and still depends only on the bars in that window. A window may begin before a young symbol does.
"""

import math

import numpy as np

from kernels.arrays import Float32s, Floats, Integers
from kernels.jit import cpu_kernel, device_function
from kernels.slow_windows import BREAKOUT, CARRY, FAST, RETURN, SCREEN, SKEW, SLOW, TREND, taper

_FINE, _SQUARED, _COARSE = 2.0**40, 2.0**50, 2.0**12  # whole numbers in a move of 100%, its square, and a deviation
_OUTLIER, _FEWEST = 10, 16  # times the mean move; and the bars that it takes to know a deviation
_LARGEST_STEP, _LARGEST_CARRY, _LARGEST_VALUE = 6.0, 2.0, 3.0
_YEAR, _SETTLEMENTS = 365.25 * 86_400, 3 * 365.25

device_function(taper)


@cpu_kernel
def _whole(value: float) -> int:
    return int(np.rint(value))


@cpu_kernel
def _clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@cpu_kernel
def _tapered_sums(values: Integers, length: int, first: int) -> Integers:
    """Return sums whose weights fall from `length` for the latest value to 1, for each bar from `first` on."""
    values = values[max(0, first + 1 - length) :]
    out, plain, tapered = np.empty(len(values), np.int64), 0, 0
    for t in range(len(values)):
        tapered += length * values[t] - plain
        plain += values[t] - (values[t - length] if t >= length else 0)
        out[t] = tapered
    return out[min(first, length - 1) :]


@cpu_kernel
def _weight(length: int, count: int) -> int:
    """Return the sum of a taper's weights on its latest `count` values."""
    count = min(count, length)
    return count * (2 * length + 1 - count) >> 1


@cpu_kernel
def _usual(sizes: Floats, length: int) -> Floats:
    """Return the mean of those of the last `length` sizes that are above 0, so that flat bars do not shrink it."""
    wholes, out, total, count = np.empty(len(sizes), np.int64), np.empty(len(sizes)), 0, 0
    for t in range(len(sizes)):
        wholes[t] = new = int(min(abs(sizes[t]), 1.0) * _FINE)
        old = wholes[t - length] if t >= length else 0
        total, count = total + new - old, count + int(new > 0) - int(old > 0)
        out[t] = total / (_FINE * max(count, 1))
    return out


@cpu_kernel
def _moves(close: Floats) -> Floats:
    """Return the relative changes, cut to a multiple of the usual one. A bad price makes two, there and back."""
    moves = np.zeros(len(close))
    for t in range(1, len(close)):
        moves[t] = close[t] / close[t - 1] - 1
    usual = _usual(moves, SCREEN)
    for t in range(len(moves)):
        moves[t] = _clipped(moves[t], min(_OUTLIER * usual[t - 2], 1.0)) if t >= 2 else 0.0
    return moves


@cpu_kernel
def _deviations(moves: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the recent deviation, its own mean, and the blend of the two that is every feature's unit."""
    squares, fast, blend = np.empty(len(moves), np.int64), np.zeros(len(moves)), np.empty(len(moves))
    for t in range(len(moves)):
        squares[t] = int(moves[t] * moves[t] * _SQUARED)
    sums = _tapered_sums(squares, FAST, 0)
    for t in range(_FEWEST, len(moves)):
        fast[t] = math.sqrt(sums[t] / (_SQUARED * _weight(FAST, t - 2)))  # the first three bars have no move
    slow = _usual(fast, SLOW)
    for t in range(len(moves)):
        blend[t] = 0.7 * fast[t] + 0.3 * slow[t]
    return fast, slow, blend


@cpu_kernel
def deviations(close: Floats) -> Floats:
    return _deviations(_moves(close))[2]


@cpu_kernel
def _path(moves: Floats, unit: Floats) -> Integers:
    """Return the sum of the moves so far, each in the deviation that was known before it."""
    path, level = np.zeros(len(moves), np.int64), 0
    for t in range(1, len(moves)):
        level += _whole(_clipped(moves[t] / unit[t - 1], _LARGEST_STEP) * _COARSE) if unit[t - 1] > 0 else 0
        path[t] = level
    return path


@cpu_kernel
def _trend(path: Integers, period: int, first: int, out: Floats) -> None:
    short, long = taper(period), taper(4 * period)
    near, far, scale = _tapered_sums(path, short, first), _tapered_sums(path, long, first), 1.07 / math.sqrt(period)
    near_weight, far_weight = _weight(short, short), _weight(long, long)
    for row, level in enumerate(path[first:]):  # from the latest level, since the path's origin is the block's
        gap = (near[row] - near_weight * level) / near_weight - (far[row] - far_weight * level) / far_weight
        out[row] = gap * (scale / _COARSE)


@cpu_kernel
def _return(path: Integers, period: int, first: int, out: Floats) -> None:
    for t in range(first, len(path)):
        out[t - first] = (path[t] - path[max(0, t - period)]) / (_COARSE * math.sqrt(period))


@cpu_kernel
def _highest(values: Integers, period: int, sign: int) -> Integers:
    """Return the moving maximum of `sign` × values, from the maxima towards both ends of blocks (van Herk, 1992)."""
    out, behind = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    for start in range(0, len(values), period):
        stop = min(start + period, len(values))
        rising, falling = sign * values[start], sign * values[stop - 1]
        for t in range(start, stop):
            mirrored = stop - 1 - (t - start)
            rising, falling = max(rising, sign * values[t]), max(falling, sign * values[mirrored])
            behind[mirrored] = falling
            out[t] = max(rising, behind[t + 1 - period]) if start and t + 1 - period < start else rising
    return out


@cpu_kernel
def _smooth(values: Integers, length: int, scale: float, out: Floats) -> None:
    """Write the tapered means of the last values."""
    first = len(values) - len(out)
    for row, total in enumerate(_tapered_sums(values, length, first)):
        out[row] = scale * total / (_COARSE * _weight(length, first + row + 1))


@cpu_kernel
def _breakout(path: Integers, period: int, first: int, out: Floats) -> None:
    length = taper(period // 4)
    path = path[max(0, first + 2 - length - period) :]
    tops, depths, places = _highest(path, period, 1), _highest(path, period, -1), np.empty(len(path), np.int64)
    for t in range(len(path)):
        places[t] = _whole(_COARSE * (2 * path[t] - tops[t] + depths[t]) / max(tops[t] + depths[t], 1))
    _smooth(places, length, 1.5, out)


@cpu_kernel
def _skew(path: Integers, period: int, first: int, out: Floats) -> None:
    start, total, squares, cubes = max(1, first + 1 - period), 0, 0, 0
    for t in range(start, len(path)):
        new, old = path[t] - path[t - 1], path[t - period] - path[t - period - 1] if t - period >= start else 0
        total, squares, cubes = total + new - old, squares + new * new - old * old, cubes + new**3 - old**3
        if t >= first:
            count = min(t, period)
            mean = total / count
            variance = squares / count - mean * mean
            third = cubes / count - 3 * mean * variance - mean**3
            out[t - first] = 2 * third / (variance * math.sqrt(variance)) if variance > 1 else 0.0


@cpu_kernel
def _carries(times: Integers, carry: Floats, funding: Floats, unit: Floats, start: int) -> Integers:
    """Return the yearly Sharpe ratio that holding long earns at an unchanged price, for each bar from `start` on."""
    out = np.zeros(len(unit) - start, np.int64)
    for t in range(start, len(unit)):
        rate, paid = carry[t] if len(carry) else math.nan, funding[t] if len(funding) else math.nan
        if unit[t] > 0 and (math.isfinite(rate) or math.isfinite(paid)):
            bars_a_year = _YEAR * min(t, SLOW) / (times[t] - times[max(0, t - SLOW)])
            limit = _LARGEST_CARRY
            if not math.isfinite(rate):  # on short bars, one settlement stands for all the bars since the last
                rate, limit = -paid * bars_a_year, limit * max(1.0, bars_a_year / _SETTLEMENTS)
            out[t - start] = _whole(_clipped(rate / (unit[t] * math.sqrt(bars_a_year)), limit) * _COARSE)
    return out


@cpu_kernel
def features(times: Integers, close: Floats, carry: Floats, funding: Floats, table: Integers, count: int) -> Float32s:
    """Return a line of the last `count` values for each kind and period in `table`. The two rates may be empty."""
    moves, first = _moves(close), len(close) - count
    fast, slow, unit = _deviations(moves)
    path, longest = _path(moves, unit), 0
    for line in range(len(table)):
        longest = max(longest, taper(table[line, 1]) if table[line, 0] == CARRY else 0)
    carries = _carries(times, carry, funding, unit, max(0, first + 1 - longest) if longest else len(unit))
    out, values = np.empty((len(table), count), np.float32), np.zeros(count)
    for line in range(len(table)):
        kind, period = table[line, 0], table[line, 1]
        if kind == TREND:
            _trend(path, period, first, values)
        elif kind == RETURN:
            _return(path, period, first, values)
        elif kind == BREAKOUT:
            _breakout(path, period, first, values)
        elif kind == SKEW:
            _skew(path, period, first, values)
        elif kind == CARRY:
            _smooth(carries, taper(period), 2.5, values)
        else:
            for t in range(first, len(close)):
                values[t - first] = 3 * math.log(fast[t] / slow[t]) if slow[t] > 0 else 0.0
        for row in range(count):
            out[line, row] = _clipped(values[row], _LARGEST_VALUE)
    return out
