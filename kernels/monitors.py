"""Running statistics that watch a strategy's inputs and returns, bar by bar. docs/relevance.md gives the reasoning."""

import math

import numpy as np

from kernels.arrays import Bools, Float32s, Floats, Integers, Records
from kernels.jit import cpu_kernel
from kernels.records import BETS

_CHUNK = 256  # rows whose sums stay in the first-level cache
_CAP = 4.0  # on a bar's return, in its own deviations
_SHUT = 6.0  # the log-likelihood ratio at which the edge counts as halved
_LATE_START = 5000.0  # bars; half of what is held back for late starts has been staked by then
_FARTHEST = 10  # times the level at which the drift score is 0, so that it takes many rows to get there


@cpu_kernel
def distances(rows: Float32s, scaling: Float32s, cells: Float32s) -> Floats:
    """Return each row's distance from the nearest cell, after subtracting `scaling[0]` and dividing by `scaling[1]`."""
    out, scaled, squares = np.empty(len(rows)), np.empty(_CHUNK, np.float32), np.empty((len(cells), _CHUNK), np.float32)
    for first in range(0, len(rows), _CHUNK):
        count, squares[:] = min(_CHUNK, len(rows) - first), 0
        for k in range(rows.shape[1]):
            for t in range(count):
                scaled[t] = (rows[np.uint64(first + t), k] - scaling[0, k]) / scaling[1, k]
            for cell in range(len(cells)):
                for t in range(count):
                    squares[cell, t] += (scaled[t] - cells[cell, k]) * (scaled[t] - cells[cell, k])
        for t in range(count):
            out[first + t] = math.sqrt(squares[:, t].min())
    return out


@cpu_kernel
def smoothed(values: Floats, level: float, rate: float) -> Floats:
    out = np.empty(len(values))
    for t in range(len(values)):
        out[t] = level = level + rate * (values[t] - level)
    return out


@cpu_kernel
def drift(apart: Floats, level: float, rate: float, worst: float, margin: float) -> tuple[Floats, Floats]:
    """Return the smoothed distances, and a score that falls from 1 at the `worst` to 0 at a `margin` beyond it."""
    levels = smoothed(np.minimum(apart, _FARTHEST * (worst + margin)), level, rate)
    return levels, np.minimum(np.maximum(1 - (levels - worst) / margin, 0), 1)


@cpu_kernel
def results_cusum(
    returns: Floats, expected: float, drop: float, limit: float, level: float, run: int
) -> tuple[Floats, Integers]:
    """Run Page's CUSUM: the log-likelihood ratio that the mean return has fallen by `drop`, and for how many bars."""
    levels, runs = np.empty(len(returns)), np.empty(len(returns), np.int64)
    for t in range(len(returns)):
        level = min(max(0.0, level + drop * (expected - drop / 2 - min(max(returns[t], -_CAP), _CAP))), limit)
        levels[t] = level
        runs[t] = run = run + 1 if level > 0 else 0
    return levels, runs


@cpu_kernel
def update_gate(returns: Floats, state: Records, opens: Bools, levels: Floats | None = None) -> None:
    """Advance the evidence gate in `state[0]`, and note after each bar whether it is open, and its evidence.

    While it is shut, fractions of a notional wealth are bet on each return. Without an edge the wealth is a
    supermartingale that starts at 1, so by Ville's inequality it ever reaches x with a chance of at most 1 / x.
    """
    gate = state[0]
    for t in range(len(returns)):
        if not math.isnan(returns[t]):  # or else the bar is no evidence either way
            value = min(returns[t], _CAP)  # losses count in full
            gate["count"], gate["total"] = gate["count"] + 1, gate["total"] + max(value, -_CAP)
            gate["squares"] += max(value, -_CAP) ** 2
            if gate["open"]:
                _watch(gate, value)
            else:
                _bet(gate, value)
        opens[t] = gate["open"]
        if levels is not None:
            levels[t] = gate["evidence"]


@cpu_kernel
def _bet(gate: np.void, value: float) -> None:
    # Half of the wealth is staked at once and the rest little by little, so that a late edge is still noticed.
    stake = gate["reserve"] * (0.5 if gate["bets"] == 0 else 1 / (gate["bets"] + _LATE_START))
    gate["reserve"], gate["bets"], wealth = gate["reserve"] - stake, gate["bets"] + 1, 0.0
    for k in range(len(BETS)):
        gate["e_values"][k] = (gate["e_values"][k] + stake / len(BETS)) * max(0.0, 1 + BETS[k] * value)
        wealth += gate["e_values"][k]
    gate["evidence"] = wealth + gate["reserve"]
    if gate["evidence"] <= gate["lowest"]:  # an edge's size is measured from where it seems to have begun
        gate["lowest"], gate["count"], gate["total"], gate["squares"] = gate["evidence"], 0, 0.0, 0.0
    gate["open"] = gate["evidence"] >= gate["threshold"]


@cpu_kernel
def _watch(gate: np.void, value: float) -> None:
    if gate["cusum"] == 0:  # a slump under suspicion must not lower the edge that it is judged by
        # The gate opens on a lucky stretch more often than not, so the edge is taken at its least.
        mean, gate["variance"] = gate["total"] / gate["count"], gate["squares"] / gate["count"]
        gate["edge"] = max(mean - 3 * math.sqrt(gate["variance"] / gate["count"]), mean / 3)
    gate["cusum"] = max(0.0, gate["cusum"] + gate["edge"] / gate["variance"] * (gate["edge"] / 2 - value))
    if gate["cusum"] >= _SHUT or gate["edge"] <= 0:
        restart_gate(gate)


@cpu_kernel
def restart_gate(gate: np.void) -> None:
    """Shut the gate and start again against twice the odds, so that all starts share one budget of error."""
    gate["open"] = False
    gate["threshold"] *= 2
    gate["reserve"] = gate["evidence"] = gate["lowest"] = 1.0
    gate["e_values"][:] = gate["cusum"] = gate["total"] = gate["squares"] = 0.0
    gate["bets"] = gate["count"] = 0
