"""A step of the sizer, beside cvxportfolio's single-period optimisation of the same objective."""

import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import cvxportfolio as cvx
import numpy as np
import pandas as pd

from benchmarks.baskets import generate, strategy_for
from benchmarks.measure import agree, timed
from kernels.arrays import Floats
from kernels.device import Device
from kernels.risk import YEAR
from kernels.sizing import estimate
from strategies.pooling import markets_of
from strategies.portfolio.panel import Panel
from strategies.portfolio.sizer import Sizer
from strategies.portfolio.sizer_state import SizerState
from strategies.portfolio.stack import Stack
from strategies.settings import DAY

_LEARNED, _BLOCK, _COMPARED, _HORIZON = 1000, 250, 6, 10
_COMMISSION, _SWAP = 0.0002, 0.002


class Problem(NamedTuple):
    """One step's choice of weights, in the yearly units of docs/portfolios.md, and the sizer's answer."""

    forecasts: Floats
    covariance: Floats
    trading: Floats
    holding: Floats
    held: Floats
    chosen: Floats

    def worth(self, weights: Floats) -> float:
        costs = self.trading @ np.abs(weights - self.held) + self.holding @ np.abs(weights)
        return float(self.forecasts @ weights - weights @ self.covariance @ weights / 2 - costs)


def problem_of(before: SizerState, after: SizerState, signals: Floats) -> Problem:
    symbols, matrix = after.symbols, np.empty((len(signals),) * 2)
    estimate(after.portfolio[0], after.weeks, matrix)
    bars_a_year, volatility = YEAR / symbols["pace"], symbols["lot_risk"] / symbols["value"]
    costs = _COMMISSION * bars_a_year / _HORIZON / volatility, _SWAP / volatility
    covariance = (matrix + np.eye(len(signals))) / 2
    return Problem(signals * np.sqrt(bars_a_year), covariance, *costs, before.symbols["weight"], symbols["weight"])


def by_cvxportfolio(problems: list[Problem], **options: object) -> tuple[float, list[Floats]]:
    """Return the median seconds of a step, and the weights. The policy is built once, and given its risk model."""
    times, names = pd.date_range("2020", periods=len(problems)), [f"S{n}" for n in range(len(problems[0].held))]
    forecasts, covariances, trading, holding, *_ = map(np.array, zip(*problems, strict=True))
    matrices = pd.DataFrame(covariances.reshape(-1, len(names)), pd.MultiIndex.from_product([times, names]), names)
    fees = pd.DataFrame(100 * np.expm1(holding), times, names)
    policy = cvx.SinglePeriodOptimization(
        cvx.ReturnsForecast(pd.DataFrame(forecasts, times, names))
        - 0.5 * cvx.FullCovariance(matrices)
        - cvx.TransactionCost(a=pd.DataFrame(trading, times, names))
        - cvx.HoldingCost(fees, fees, periods_per_year=1),
        include_cash_return=False,
        **options,
    )
    universe, seconds, found = pd.Index([*names, "cash"]), [], []
    policy.initialize_estimator_recursive(universe=universe, trading_calendar=times)
    unused = dict.fromkeys(("past_returns", "past_volumes", "current_prices"))
    for when, problem in zip(times, problems, strict=True):
        held, start = pd.Series([*problem.held, 1 - problem.held.sum()], universe), time.perf_counter()
        weights = policy.values_in_time_recursive(t=when, current_weights=held, current_portfolio_value=1.0, **unused)
        seconds.append(time.perf_counter() - start)
        found.append(weights.to_numpy()[:-1])
    return median(seconds[1:]), found


def compare(symbols: int) -> None:
    basket, expected = generate("trend", 1, symbols, _LEARNED + _BLOCK)
    panel, costs = Panel.of(basket, DAY), {"commission": _COMMISSION, "swap_long": _SWAP, "swap_short": _SWAP}
    strategy = strategy_for(list(basket), policy="trend", costs=costs)
    markets = markets_of(strategy.members, strategy.policy, panel)
    sizer = Sizer(strategy.sizer, strategy.members, _HORIZON)

    def size(state: SizerState | None, start: int, stop: int) -> SizerState:
        stack = Stack(panel[start:stop], markets, [stop - start] * symbols)
        return sizer.size(state, stack, np.ones(stop - start, np.bool_), expected[:, start:stop].ravel())[2]

    states, problems = [size(None, 0, _LEARNED)], []
    for day in range(_LEARNED, _LEARNED + _COMPARED):
        states.append(size(states[-1], day, day + 1))
        problems.append(problem_of(*states[-2:], expected[:, day]))
    seconds = timed(lambda: size(states[0], _LEARNED, _LEARNED + _BLOCK))[0] / _BLOCK

    # Compiling a problem once for all its parameters pays only while the covariance is small.
    ways = [(solver, anew) for solver in ("OSQP", "CLARABEL", "SCS") for anew in (True, False)[: 1 + (symbols < 100)]]
    runs = {way: by_cvxportfolio(problems, solver=way[0], ignore_dpp=way[1]) for way in ways}
    best = min(runs, key=lambda way: runs[way][0])
    theirs, found = runs[best]
    pairs = zip(problems, found, strict=True)
    error = max(agree(each.worth(each.chosen), each.worth(weights), 0.01, "cvxportfolio") for each, weights in pairs)
    gains = np.sum(
        [[each.worth(w) for w in (each.held, each.chosen, own)] for each, own in zip(problems, found, strict=True)], 0
    )
    print(
        f"  {symbols} symbols: habibot {1e3 * seconds:.3f} ms, cvxportfolio with {best[0]} {1e3 * theirs:.1f} ms: "
        f"{theirs / seconds:.0f}×; the objective is within {error:.0e}, "
        f"and we make {(gains[1] - gains[0]) / (gains[2] - gains[0]):.2%} of its gain over not trading",
        flush=True,
    )


def run(_: Device, __: Path | None) -> None:
    for symbols in (7, 62, 500):
        compare(symbols)
