"""Turns forecasts into lots, step by step. docs/portfolios.md gives the method.

A weight is a position's yearly volatility, and a forecast a yearly Sharpe ratio. Costs are yearly, in that unit too.
"""

import math
from typing import NamedTuple

import numpy as np

from kernels.account import whole_steps
from kernels.arrays import Bools, Floats, Integers, Records
from kernels.jit import cpu_kernel, device_function
from kernels.records import FRESH_WEEKS
from kernels.risk import WEEK, YEAR, correlations, deviation, observe, smoothed

CLOSE, SIGNAL, VALUE, TRADING, HOLD_LONG, HOLD_SHORT = range(6)
"""Of a bar: its close, the policy's signal, a lot's value, and the shares of that which a fill and a year cost."""

_SHRINK = 0.5  # of the correlations, which an optimiser would otherwise bet on
_SWEEPS, _SETTLED = 8, 1e-3
_KELLY = 0.5  # the most of the weights that would grow capital fastest, if the forecasts were right
_LEVEL_SPAN, _PEAK = 20, 1.5  # rounds over which the volatility is held at its target, and its most against that
_SURPRISE_SPAN = 1000  # rounds over which the risk that was foreseen is set against the one that came
_BAND, _LOT_BAND = 0.05, 0.1  # of a symbol's usual weight and of its smallest order's: no trade closes a smaller gap
_SILENCE = 10 * 86_400  # seconds, and at least ten bars, after which a symbol no longer counts


class SizingRules(NamedTuple):
    risk: float  # the target: a year's deviation, in money
    capital: float
    long_only: bool
    horizon: float  # bars over which a fill earns its cost back; 0 if the signals are exposures and not forecasts
    lot_steps: Floats
    min_lots: Floats
    min_values: Floats


@device_function
def _add_column(pull: Floats, matrix: Floats, i: int, amount: float) -> None:
    """Add `amount` of symbol i to a portfolio's covariance with each symbol, by the shrunk correlations."""
    row, share = matrix[i], (1 - _SHRINK) * amount
    for j in range(len(pull)):
        pull[j] += share * row[j]
    pull[i] += _SHRINK * amount


@cpu_kernel
def _covariances(weights: Floats, matrix: Floats) -> Floats:
    pull = np.zeros(len(weights))
    for i in range(len(weights)):
        if weights[i]:
            _add_column(pull, matrix, i, weights[i])
    return pull


@device_function
def _best_weight(gain: float, held: float, trading: float, long: float, short: float, long_only: bool) -> float:
    """Maximise gain × w - w² / 2, less the costs of holding w and of trading to it from `held`."""
    best, most = 0.0, -trading * abs(held)
    for w in (held, gain - long - trading, gain - long + trading, gain + short - trading, gain + short + trading):
        worth = gain * w - w * w / 2 - trading * abs(w - held) - (long * w if w > 0 else -short * w)
        if worth > most and (w > 0 or not long_only):
            best, most = w, worth
    return best


@cpu_kernel
def optimise(terms: Floats, due: Integers, matrix: Floats, weights: Floats, long_only: bool) -> Floats:
    """Maximise the forecast return, less half the variance and the costs, by coordinate descent from these weights.

    `terms` holds the forecast, and the costs of trading and of holding long and short, of each symbol that is `due`.
    Returns the new portfolio's covariances.
    """
    held, pull = weights[due], _covariances(weights, matrix)
    for _ in range(_SWEEPS):
        moved = size = 0.0
        for k, i in enumerate(due):
            forecast, trading, long, short = terms[k, 0], terms[k, 1], terms[k, 2], terms[k, 3]
            gain = forecast - pull[i] + weights[i]
            best = _best_weight(gain, held[k], trading, long, short, long_only) if forecast else 0.0
            if best != weights[i]:
                _add_column(pull, matrix, i, best - weights[i])
            moved, size, weights[i] = moved + abs(best - weights[i]), size + abs(best), best
        if moved <= _SETTLED * size:
            break
    return pull


@device_function
def _nearest_lots(wanted: float, held: float, side: float, band: float, step: float, least: float) -> float:
    """Return the lots on this side that are nearest to those wanted, where each lot traded costs `band`."""
    free = side * (wanted - min(max(wanted - held, -band), band))
    best, lowest = 0.0, wanted * wanted / 2 + band * abs(held)
    rounded = np.rint(free / step) * step if step else free
    for size in (side * held, rounded, least, side * held + least, side * held - least):
        change = abs(side * size - held)
        miss = (side * size - wanted) ** 2 / 2 + band * change
        if miss < lowest and size >= least * (1 - 1e-9) and (change == 0 or change >= least * (1 - 1e-9)):
            best, lowest = side * size, miss
    return whole_steps(np.rint(best / step), step) if step and best != held else best


@cpu_kernel
def _track(symbols: Records, due: Integers, ideal: Floats, matrix: Floats, rules: SizingRules) -> None:
    """Choose the whole lots that track the ideal risks best. The widest gap goes first, and may stand in for others."""
    gaps = symbols["lots"] * symbols["lot_risk"] - ideal
    pull, order = _covariances(gaps, matrix), np.argsort(-np.abs(gaps[due]), kind="mergesort")
    held = symbols["lots"][due]
    for _ in range(2):
        for k in order:
            i, lots = due[k], 0.0
            symbol, step = symbols[i], rules.lot_steps[i]
            if ideal[i]:
                least = max(rules.min_lots[i], rules.min_values[i] / symbol["value"])
                least = max(math.ceil(least / step - 1e-9), 1) * step if step else least
                band = _BAND * symbol["usual"] / symbol["lot_risk"] + _LOT_BAND * least
                wanted = symbol["lots"] - pull[i] / symbol["lot_risk"]
                if not rules.horizon:  # no cost has been weighed, so a pegged symbol could stand in for all the rest
                    most = 2 * (abs(ideal[i]) / symbol["lot_risk"] + least)
                    wanted = min(max(wanted, -most), most)
                lots = _nearest_lots(wanted, held[k], math.copysign(1.0, ideal[i]), band, step, least)
            if lots != symbol["lots"]:
                _add_column(pull, matrix, i, (lots - symbol["lots"]) * symbol["lot_risk"])
                symbol["lots"] = lots


@device_function
def _note_terms(symbol: np.void, bar: Floats, horizon: float, out: Floats) -> None:
    """Write a symbol's forecast and costs to `out`. One that has not moved yet has none."""
    out[:] = 0
    if deviation(symbol) and bar[VALUE]:
        bars_a_year = YEAR / symbol["pace"]
        volatility = deviation(symbol) * math.sqrt(bars_a_year)
        symbol["value"], symbol["lot_risk"], out[0] = bar[VALUE], bar[VALUE] * volatility, bar[SIGNAL]
        if horizon:
            out[0], out[1] = bar[SIGNAL] * math.sqrt(bars_a_year), bar[TRADING] * bars_a_year / horizon / volatility
            out[2], out[3] = bar[HOLD_LONG] / volatility, bar[HOLD_SHORT] / volatility
        else:  # a symbol that moves by less than it costs, such as a pegged one, must not be levered up to its share
            holding = bar[HOLD_LONG] if bar[SIGNAL] > 0 else bar[HOLD_SHORT]
            out[0] /= max(1.0, 2 * bar[TRADING] / deviation(symbol), holding / volatility) ** 2


@cpu_kernel
def _start_round(time: int, whole: np.void, symbols: Records, weeks: Floats, matrix: Floats) -> None:
    if whole["risk"] and whole["pace"]:
        excess = min(whole["gain"] ** 2 / (whole["risk"] ** 2 * whole["pace"] / YEAR), 36.0) - 1
        whole["surprise"] = smoothed(whole["surprise"], excess, whole["sized"] + _SURPRISE_SPAN / 10, _SURPRISE_SPAN)
    whole["gain"] = 0.0
    if whole["rounds"]:
        whole["pace"] = smoothed(whole["pace"], time - whole["time"], whole["rounds"], 1000)
    whole["rounds"], whole["time"] = whole["rounds"] + 1, time
    if whole["rounds"] % WEEK == 0:
        week = whole["rounds"] // WEEK
        weeks[(week - 1) % len(weeks)] = symbols["week"]
        symbols["week"][:] = 0
        if week % FRESH_WEEKS == 0:
            correlations(weeks, week, matrix)
    for symbol in symbols:
        if time - symbol["time"] > max(_SILENCE, 10 * symbol["pace"]):
            symbol["weight"] = symbol["lot_risk"] = 0.0


@cpu_kernel
def _scale(weights: Floats, pull: Floats, whole: np.void, starts_round: bool, rules: SizingRules) -> float:
    """Return the money that a weight of 1 stands for."""
    variance = 0.0
    for i in range(len(weights)):
        variance += weights[i] * (pull[i] - _SHRINK * weights[i]) / (1 - _SHRINK)
    # A hedge is never as good as it was measured to be.
    whole["risk"] = risk = math.sqrt(max(variance, 0.25 * (weights * weights).sum()))
    if not risk:
        return 0.0
    if starts_round or not whole["sized"]:
        whole["sized"] += 1
        whole["level"] = smoothed(whole["level"], risk, whole["sized"], _LEVEL_SPAN)
    scale = rules.risk / max(whole["level"], risk / _PEAK) / math.sqrt(max(1 + whole["surprise"], 0.5))
    return float(min(scale, _KELLY * rules.capital if rules.horizon else rules.risk))


def estimate(whole: np.void, weeks: Floats, matrix: Floats) -> None:
    """Work out again the correlations that were last estimated."""
    correlations(weeks, int(whole["rounds"]) // (WEEK * FRESH_WEEKS) * FRESH_WEEKS, matrix)


@cpu_kernel
def size_steps(
    times: Integers, starts_round: Bools, bars: Floats, rules: SizingRules, state: tuple[Records, Records, Floats, Floats]
) -> tuple[Floats, Floats]:
    """Return each symbol's lots at each step, and the target's deviation over a round, in money.

    `bars` is (symbols, steps, [CLOSE, ..., HOLD_SHORT]), with a close of 0 where a symbol has no bar. A symbol's lots
    change only at its own close. `state` is updated: the portfolio's record, the symbols', the weeks' moves, and
    their correlations.
    """
    whole, symbols, weeks, matrix = state[0][0], state[1], state[2], state[3]
    lots, deviations = np.empty((len(symbols), len(times))), np.empty(len(times))
    terms = np.empty((len(symbols), 4))
    for t in range(len(times)):
        deviations[t] = rules.risk * math.sqrt(whole["pace"] / YEAR)
        if starts_round[t]:
            _start_round(times[t], whole, symbols, weeks, matrix)
        due, weights = np.flatnonzero(bars[:, t, CLOSE]), symbols["weight"].copy()
        for k, i in enumerate(due):
            symbol, close = symbols[i], bars[i, t, CLOSE]
            if weights[i]:
                whole["gain"] += weights[i] * symbol["value"] / symbol["lot_risk"] * (close / symbol["close"] - 1)
            observe(symbol, times[t], close)
            _note_terms(symbol, bars[i, t], rules.horizon, terms[k])
        if rules.horizon:
            pull = optimise(terms, due, matrix, weights, rules.long_only)
        else:
            weights[due] = np.maximum(terms[: len(due), 0], 0) if rules.long_only else terms[: len(due), 0]
            pull = _covariances(weights, matrix)
        symbols["weight"][:] = weights
        ideal = weights * _scale(weights, pull, whole, starts_round[t], rules)
        for i in due:
            if ideal[i]:
                symbols[i]["sized"] += 1
                symbols[i]["usual"] = smoothed(symbols[i]["usual"], abs(ideal[i]), symbols[i]["sized"], 250)
        _track(symbols, due, ideal, matrix, rules)
        lots[:, t] = symbols["lots"]
    return lots, deviations


@cpu_kernel
def sum_rounds(values: Floats, starts_round: Bools, carried: float) -> tuple[Floats, float]:
    """Sum the steps' values up to each step that starts a round. Returns those sums, and what is carried on."""
    sums, count = np.empty(len(values)), 0
    for t in range(len(values)):
        carried += values[t]
        if starts_round[t]:
            sums[count], count, carried = carried, count + 1, 0.0
    return sums[:count], carried
