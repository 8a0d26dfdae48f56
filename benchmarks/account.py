"""The account on given targets, from bars to fills, trades and equity, beside vectorbt's engines."""

from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path

import numpy as np
import vectorbt as vbt

from benchmarks.baskets import generate, strategy_for
from benchmarks.measure import agree, timed
from kernels.arrays import Floats
from kernels.device import Device
from kernels.records import TARGET
from strategies.pooling import markets_of
from strategies.portfolio.account import simulate_stack
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel
from strategies.portfolio.stack import Stack
from strategies.settings import DAY

_COMMISSION, _CASH = 0.0002, 1e9
_ENGINES = ("numba", "rust") if find_spec("vectorbt_rust") else ("numba",)


def compare(symbols: int, days: int, share: float) -> None:
    """Trade targets that change on this share of the bars. vectorbt knows no swap, so there is none."""
    panel, rng = Panel.of(generate("none", 1, symbols, days)[0], DAY), np.random.default_rng(0)
    costs = {"commission": _COMMISSION, "swap_long": 0, "swap_short": 0}
    strategy = strategy_for(list(panel.symbols), policy="trend", costs=costs)
    markets = markets_of(strategy.members, strategy.policy, panel)
    changes = (rng.random((symbols, days)) < share).cumsum(axis=1)
    lots = np.take_along_axis(np.sin(rng.normal(0, 0.1 / share**0.5, (symbols, days + 1)).cumsum(axis=1)), changes, 1)
    targets = np.zeros(lots.size, TARGET)
    targets["lots"] = lots.ravel()

    def ours() -> Floats:
        stack = Stack(panel, markets, [days] * symbols)
        profit = simulate_stack([AccountState()] * symbols, stack, lambda _: 0, targets)[2]
        return stack.held_over(np.zeros(symbols), profit)

    opens, closes = (np.array([bars[name] for bars in panel.bars]).T for name in ("open", "close"))
    held = np.vstack([np.zeros(symbols), lots.T[:-1]])
    orders = np.where(np.diff(held, axis=0, prepend=0), held, np.nan)

    def theirs(engine: str, closes: Floats, orders: Floats, opens: Floats) -> Floats:
        portfolio = vbt.Portfolio.from_orders(
            closes, orders, "targetamount", price=opens, fees=_COMMISSION, init_cash=_CASH, min_size=0, engine=engine
        )
        return (portfolio.value(engine=engine).to_numpy() - _CASH).sum(axis=1)

    seconds, profit = timed(ours, 5)
    print(f"  {symbols} symbols × {days:,} bars, {share:.0%} with a fill: habibot {seconds:.3f} s", end="")
    for engine in _ENGINES:
        layouts = ([np.asarray(each, order=order) for each in (closes, orders, opens)] for order in "CF")
        other, found = min((timed(partial(theirs, engine, *arrays), 3) for arrays in layouts), key=itemgetter(0))
        error = agree(profit, found - _COMMISSION * (np.abs(held) * closes).sum(axis=1), 1e-6, "vectorbt")
        print(f"; {engine} {other:.3f} s, {other / seconds:.1f}×, within {error:.0e}", end="", flush=True)
    print()


def run(_: Device, __: Path | None) -> None:
    for case in ((500, 5000, 0.05), (500, 5000, 0.5), (500, 5000, 1.0), (37, 7777, 0.5)):
        compare(*case)
