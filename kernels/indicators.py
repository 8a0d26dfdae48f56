"""Computes indicators as MetaTrader defines them.

All but ZigZag return values only for the last bars, which have all the history needed. A value is thus a function
of a fixed number of bars, summed in a fixed order, and does not depend on where the series starts.
"""

import math

import numpy as np

from kernels.arrays import Bools, Floats, Integers
from kernels.jit import cpu_kernel

_MAX_RATIO, _LARGEST = 20, 1e30  # the second leaves room in a float32
_OUTLIER, _FEWEST = 20, 10  # times the mean of the other sizes; and how many of those it takes to tell
_CHUNK = 512  # stays in the first-level cache while every tap passes over it


@cpu_kernel
def _weighted_sum(values: Floats, taps: Floats) -> Floats:
    out = np.zeros(max(0, len(values) - len(taps) + 1))
    for start in range(0, len(out), _CHUNK):
        sums = out[start : start + _CHUNK]
        for k in range(len(taps)):
            tap, shifted = taps[k], values[start + k :]
            for i in range(len(sums)):
                sums[i] += tap * shifted[i]
    return out


@cpu_kernel
def _highest(values: Floats, period: int) -> Floats:
    out = values[period - 1 :].copy()
    for k in range(period - 1):
        shifted = values[k:]
        for i in range(len(out)):
            out[i] = max(out[i], shifted[i])
    return out


def highest(values: Floats, period: int) -> Floats:
    return _highest(np.ascontiguousarray(values), period)


def lowest(values: Floats, period: int) -> Floats:
    return -highest(-values, period)


@cpu_kernel
def _total(values: Floats, period: int) -> Floats:
    return _weighted_sum(values, np.ones(period))


@cpu_kernel
def _mean(values: Floats, period: int) -> Floats:
    out = _total(values, period)
    for t in range(len(out)):
        out[t] /= period
    return out


@cpu_kernel
def _winsorised_mean(sizes: Floats, period: int, most: float) -> Floats:
    """Return the moving mean of sizes, with the largest two cut to `most` times the mean of the others above 0.

    One bad price makes two large moves, there and back. Without an outlier this is the plain mean, to the last bit.
    """
    out, top = _mean(sizes, period), 0.0
    for t in range(len(out)):
        if t % period == 0:  # a cheap bound on the largest of each window, which nearly always rules an outlier out
            top = 0.0
            for size in sizes[t : t + 2 * period - 1]:
                top = max(top, size)
        if top * (period + 2 * most) <= most * period * out[t]:
            continue
        window, first, second, rest, count = sizes[t : t + period], 0.0, 0.0, 0.0, -2
        for size in window:
            rest, count = rest + min(size, second), count + (size > 0)
            first, second = max(first, size), max(second, min(first, size))
        cap = most * rest / max(count, 1)
        if count >= _FEWEST and first > cap:
            out[t] = (rest + cap + min(second, cap)) / period
    return out


@cpu_kernel
def _percent(part: Floats, whole: Floats, otherwise: float) -> Floats:
    out = np.empty(len(part))
    for t in range(len(out)):
        out[t] = 100 * part[t] / whole[t] if whole[t] != 0 else otherwise
    return out


@cpu_kernel
def _exponential_taps(rate: float, count: int, seed: int) -> Floats:
    """Return the taps of an exponential average that starts from the plain mean of its first `seed` values."""
    taps, left = np.empty(count), 1.0
    for k in range(count - 1, -1, -1):
        taps[k] = left * rate if k >= seed else left / seed
        left *= 1 - rate if k >= seed else 1
    return taps


@cpu_kernel
def rsi(price: Floats, period: int, memory: int) -> Floats:
    """Return the RSI, with Wilder's smoothing over the last `memory` changes."""
    taps = _exponential_taps(1 / period, memory, period)
    rises, moves = np.empty(len(price[1:])), np.empty(len(price[1:]))
    for t in range(len(moves)):
        rises[t], moves[t] = max(price[t + 1] - price[t], 0.0), abs(price[t + 1] - price[t])
    return _percent(_weighted_sum(rises, taps), _weighted_sum(moves, taps), 50.0)


def stochastic(high: Floats, low: Floats, close: Floats, period: int, slowing: int) -> Floats:
    """Return the main line: a ratio of sums, not the textbook's mean of ratios."""
    top, bottom = highest(high, period), lowest(low, period)
    return _percent(_total(close[period - 1 :] - bottom, slowing), _total(top - bottom, slowing), 100.0)


@cpu_kernel
def atr(high: Floats, low: Floats, close: Floats, period: int) -> Floats:
    """Return the simple mean of the true range. Unlike in MetaTrader, no single bar can multiply it."""
    ranges = np.empty(max(0, len(close) - 1))
    for t in range(len(ranges)):
        ranges[t] = max(high[t + 1], close[t]) - min(low[t + 1], close[t])
    return _winsorised_mean(ranges, period, _OUTLIER)


@cpu_kernel
def ratio(values: Floats, unit: Floats) -> Floats:
    """Divide two series that end together. The result is 0 where `unit` is 0, and bounded where it is nearly 0."""
    out = np.empty(min(len(values), len(unit)))
    values, unit = values[len(values) - len(out) :], unit[len(unit) - len(out) :]
    for t in range(len(out)):
        out[t] = values[t] / max(unit[t], abs(values[t]) / _MAX_RATIO) if unit[t] > 0 else 0.0
    return out


@cpu_kernel
def distance_from_mean(values: Floats, period: int) -> Floats:
    """Return each value less its moving average, in standard deviations of that gap for a unit random walk."""
    out, scale = _mean(values, period), math.sqrt(period / 3)
    for t in range(len(out)):
        out[t] = (values[t + period - 1] - out[t]) / scale
    return out


@cpu_kernel
def deviation(values: Floats, period: int) -> Floats:
    """Return the root mean square of the last `period` changes, which no single value can multiply many times."""
    squares = np.empty(max(0, len(values) - 1))
    for t in range(len(squares)):
        squares[t] = (values[t + 1] - values[t]) ** 2
    return np.sqrt(_winsorised_mean(squares, period, (_OUTLIER / 2) ** 2))


@cpu_kernel
def latest_known(values: Floats, period: int) -> Floats:
    """Return the latest finite value of the last `period`, or 0."""
    out, latest, age = np.empty(len(values)), 0.0, 0
    for t in range(len(values)):
        latest, age = (values[t], 0) if math.isfinite(values[t]) else (latest, age + 1)
        out[t] = min(max(latest, -_LARGEST), _LARGEST) if age < period else 0.0
    return out[period - 1 :]


@cpu_kernel
def z_score(values: Floats, period: int) -> Floats:
    """Return the latest finite value of the last `period`, in deviations from the mean of those that are finite."""
    out = latest_known(values, period)
    counts, sums, squares = np.zeros(len(out)), np.zeros(len(out)), np.zeros(len(out))
    for start in range(0, len(out), _CHUNK):
        stop = start + _CHUNK
        latest, count, total, square = out[start:stop], counts[start:stop], sums[start:stop], squares[start:stop]
        for k in range(period):
            shifted = values[start + k :]
            for i in range(len(latest)):
                known = abs(shifted[i]) <= _LARGEST
                gap = latest[i] - shifted[i] if known else 0.0  # equal values thus leave no rounding to magnify
                count[i], total[i], square[i] = count[i] + known, total[i] + gap, square[i] + gap * gap
    for t in range(len(out)):
        spread = counts[t] * squares[t] - sums[t] ** 2
        out[t] = sums[t] / math.sqrt(spread) if spread > 0 else 0.0
    return out


def macd(price: Floats, fast: int, slow: int, signal: int, memory: int) -> tuple[Floats, Floats]:
    """Return the main line, from averages started `memory` bars back, and its simple mean."""
    taps = _exponential_taps(2 / (fast + 1), memory + 1, 1) - _exponential_taps(2 / (slow + 1), memory + 1, 1)
    main = _weighted_sum(np.ascontiguousarray(price), taps)
    return main[signal - 1 :], _mean(main, signal)


def mean(values: Floats, period: int) -> Floats:
    return _mean(np.ascontiguousarray(values), period)


@cpu_kernel
def _cci(price: Floats, period: int) -> Floats:
    means = _mean(price, period)
    out = np.zeros(len(means))
    for k in range(period):
        shifted = price[k:]
        for i in range(len(out)):
            out[i] += abs(shifted[i] - means[i])
    for t in range(len(out)):
        spread = out[t] / period  # on flat bars, what is left of it is the mean's rounding
        out[t] = (price[t + period - 1] - means[t]) / (0.015 * spread) if spread > 1e-12 * means[t] else 0.0
    return out


def cci(price: Floats, period: int) -> Floats:
    return _cci(np.ascontiguousarray(price), period)


@cpu_kernel
def _peaks(high: Floats, tops: Floats, deviation: float, backstep: int) -> Bools:
    """Mark candidate highs: the highest of the last bars, when that has just changed. Negated lows give troughs."""
    peaks, skipped, last = np.zeros(len(high), np.bool_), len(high) - len(tops), np.nan
    for t in range(skipped, len(high)):
        top = tops[t - skipped]
        if top != last and top - high[t] <= deviation:
            for earlier in range(max(0, t - backstep), t):
                peaks[earlier] &= high[earlier] >= top
            peaks[t] = high[t] == top
        last = top
    return peaks


@cpu_kernel
def _alternate(high: Floats, low: Floats, peaks: Bools, troughs: Bools) -> Integers:
    """Return each pivot's bar, its side, and the bar of the first candidate of the next pivot, which fixes it."""
    pivots, count, side = np.zeros((len(peaks) + 1, 3), np.int64), 0, 0
    for t in range(len(peaks)):
        bar = pivots[count, 0]
        if (troughs[t] and side >= 0) or (peaks[t] and side <= 0):
            pivots[count, 2], side = t, -1 if troughs[t] and side >= 0 else 1
            count += 1
            pivots[count, 0], pivots[count, 1] = t, side
        elif (peaks[t] and high[t] > high[bar]) or (troughs[t] and low[t] < low[bar]):
            pivots[count, 0] = t
    return pivots[1:count]


def zigzag(
    high: Floats, low: Floats, depth: int, deviation: float, backstep: int
) -> tuple[Integers, Integers, Integers]:
    """Return the pivots that no later bar can change: their bars, sides (1 for a high), and the bars that fixed them.

    ZigZag repaints, so it serves for labels only.
    """
    high, low = np.ascontiguousarray(high), np.ascontiguousarray(low)
    final = max(0, len(high) - backstep)  # a later bar may still erase the candidates from here on
    peaks, troughs = (_peaks(each, highest(each, depth), deviation, backstep)[:final] for each in (high, -low))
    bars, sides, fixed = _alternate(high, low, peaks, troughs).T
    return bars, sides, fixed + backstep
