"""Estimates each symbol's volatility, and the correlations between symbols, from the bars so far."""

import math

import numpy as np

from kernels.arrays import Floats, Integers, Records
from kernels.jit import cpu_kernel, device_function
from kernels.records import WEEKS

YEAR = 365.25 * 86_400
WEEK = 5  # rounds. Markets close at different hours, so the moves of one round understate their correlations
_FAST, _SLOW, _HALF_LIFE = 35, 1000, 60  # spans in bars, and weeks
_CLIP = 6.0  # deviations


@device_function
def smoothed(mean: float, value: float, count: float, span: float) -> float:
    """Return an exponential mean after its `count`th value. The first values weigh alike."""
    return mean + (value - mean) * max(1 / count, 2 / (span + 1))


@device_function
def deviation(symbol: np.void) -> float:
    """Return the deviation of one bar's relative change. Its slow part keeps a lull from raising the leverage much."""
    return float(0.7 * math.sqrt(symbol["variance"]) + 0.3 * symbol["slow"])


@device_function
def observe(symbol: np.void, time: int, close: float) -> None:
    """Update a symbol's record with its next bar."""
    if symbol["close"]:
        change, usual = close / symbol["close"] - 1, deviation(symbol)
        symbol["bars"] = count = symbol["bars"] + 1
        symbol["week"] += min(max(change / usual, -_CLIP), _CLIP) if count > _FAST / 2 and usual else 0.0
        symbol["variance"] = smoothed(symbol["variance"], change * change, count, _FAST)
        symbol["slow"] = smoothed(symbol["slow"], math.sqrt(symbol["variance"]), count, _SLOW)
        symbol["pace"] = smoothed(symbol["pace"], time - symbol["time"], count, _SLOW)
    symbol["time"], symbol["close"] = time, close


@cpu_kernel
def observe_past(symbols: Records, index: int, times: Integers, closes: Floats) -> None:
    """Update a symbol's record with bars whose weeks are past, and which so say nothing of its correlations."""
    symbol = symbols[index]
    week = symbol["week"]
    for t in range(len(times)):
        observe(symbol, times[t], closes[t])
    symbol["week"] = week


@cpu_kernel
def correlations(weeks: Floats, last: int, out: Floats) -> None:
    """Estimate correlations from the weeks before number `last`. `weeks` is a ring of moves, with 0 for none.

    Where a symbol has no move, it is taken to have followed the symbols' mean as it does otherwise. So a new coin is
    known at once to move with the rest, and the matrix is positive semidefinite, as pairwise estimates are not.
    """
    count, size = min(last, WEEKS), weeks.shape[1]
    moves, common = np.empty((count, size)), np.zeros(count)
    weights, own, squares, beta, common_squares = 0.0, np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    for age in range(count):
        week, root = weeks[(last - 1 - age) % len(weeks)], 0.5 ** (age / _HALF_LIFE / 2)
        moves[age], weights = root * week, weights + root * root
        common[age] = moves[age].sum() / max(np.count_nonzero(week), 1)
        for k in np.flatnonzero(week):
            own[k], squares[k] = own[k] + root * root, squares[k] + moves[age, k] ** 2
            beta[k], common_squares[k] = beta[k] + moves[age, k] * common[age], common_squares[k] + common[age] ** 2
    for i in range(size):
        total = 0.0
        for age in range(count):
            if moves[age, i] == 0 and common_squares[i]:
                moves[age, i] = beta[i] / common_squares[i] * common[age]
            total += moves[age, i] ** 2
        if own[i]:
            moves[:, i] /= math.sqrt(max(squares[i] / own[i] * weights, total))
    for i in range(size):
        row = out[i, : i + 1]
        row[:] = 0
        for age in range(count if own[i] else 0):
            week, move = moves[age], moves[age, i]
            for j in range(i):
                row[j] += move * week[j]
        row[i] = 1
        out[:i, i] = row[:i]
