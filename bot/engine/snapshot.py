"""What the engine publishes: the position that the real account should hold. It imports no numba."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bot.config.strategy import GateSettings, StrategySettings
from bot.engine.state import EngineState
from strategies.market.bars import Bars
from strategies.settings import DAY

if TYPE_CHECKING:
    from strategies.market.market import Market

ATR_PERIOD = 50
_LULL = 2  # seconds without another old bar, after which a catch-up counts as over


class EntryContext(NamedTuple):
    """The prices that the pre-trade checks judge an entry by."""

    close: float
    stop_distance: float  # 0 for none
    take_distance: float
    atr: float  # before the last bar
    last_move: float
    round_trip: float  # what the virtual account pays


class TargetPosition(NamedTuple):
    """What the real account should follow, in the virtual account's lots. Only an `entry` lets it open anything."""

    bar: int  # the last one decided on
    lots: float = 0
    stop: float = 0  # levels; 0 for none
    take: float = 0
    cause: str = "signal"  # of an exit
    fresh: bool = False  # the bar came soon after its close
    entry: EntryContext | None = None
    close: float = 0  # of that bar, from which the levels were set


class TargetSnapshot(NamedTuple):
    """All that the order manager knows of a strategy, as of one committed bar."""

    strategy: StrategySettings
    target: TargetPosition | None  # None while the engine is catching up
    last_bar: int = 0
    market: "Market | None" = None
    position_opened: int | None = None  # the time of the virtual account's open position
    fresh_until: float = math.inf
    received_at: float = -math.inf  # when the last bar came
    exit_cause: str | None = None  # why to be flat whatever the bars say

    def target_at(self, now: float) -> TargetPosition | None:
        """Return the target as it stands at this time, or None while old bars are still coming."""
        hours, target = self.strategy.hours, self.target
        if self.exit_cause:
            return TargetPosition(self.last_bar, cause=self.exit_cause)
        if hours and not hours.contains(now):
            return TargetPosition(self.last_bar, cause="hours")
        is_old = now > self.fresh_until
        if target is None or (is_old and abs(now - self.received_at) < _LULL):
            return None
        if hours and target.cause != "gate":
            decided, present = hours.sessions(np.array([target.bar + self.strategy.timeframe, int(now)]))
            if present != decided:
                return TargetPosition(target.bar, cause="hours")
        return target._replace(fresh=False, entry=None) if is_old else target


def target_position(
    strategy: StrategySettings, state: EngineState, market: "Market", recent: Bars, fresh: bool, may_enter: bool
) -> TargetPosition:
    """Turn the last decision into lots and price levels. An unproven strategy's target is flat."""
    bar = int(recent["time"][-1])
    held, target = state.sole.account.position, state.sole.account.target
    if gate_block_reason(strategy, state):
        return TargetPosition(bar, cause="gate")
    if target.keep:
        return TargetPosition(bar, held.lots, held.stop, held.take, fresh=fresh)
    if not target.lots:
        return TargetPosition(bar, fresh=fresh)
    side, last = np.sign(target.lots), recent[-1:]
    close = float(last["close"][0])
    price = close + float(market.spreads(last)[0]) * (side > 0)
    stop, take = (float(price + side * away) if away else 0.0 for away in (-target.stop, target.take))
    if target.lots == held.lots:
        return TargetPosition(bar, held.lots, tightest_stop(held.lots, held.stop, stop), take, fresh=fresh)
    if not (fresh and may_enter):
        return TargetPosition(bar, target.lots, stop, take, fresh=fresh)
    atr = float(market.usual_move(recent[-ATR_PERIOD - 2 : -1], ATR_PERIOD)[0])
    true_range = float(np.ptp([last["high"][0], last["low"][0], recent["close"][-2]]))
    entry = EntryContext(close, target.stop, target.take, atr, true_range, float(market.round_trip(last)[0]))
    return TargetPosition(bar, target.lots, stop, take, fresh=True, entry=entry)


def gate_block_reason(strategy: StrategySettings, state: EngineState) -> str | None:
    """Say why the evidence gate keeps a strategy from real orders, if it does."""
    gate, needed = state.gate, strategy.gate.paper_trades
    if not strategy.gate.enabled:
        return None
    if symptom := state.sole.prices.symptom:
        return f"these are not prices that anybody could trade: {symptom}"
    if not gate.open:
        rate = f"; {wait}" if (wait := wait_text(state.seconds_to_open)) else ""
        return f"the evidence of an edge stands at {gate.evidence:.3g}, and {gate.threshold:g} opens the gate{rate}"
    if state.paper.trades < needed:
        return f"the gate is open, but only {state.paper.trades} of {needed} paper trades were made on fresh bars"
    if state.paper.bars < (bars := _paper_bars(strategy, state)):
        return f"the gate is open, but only {state.paper.bars} of the {bars} fresh bars of gate.paper_time have come"
    if state.paper.trades_in_profit < needed or state.paper.bars_in_profit < bars:
        return "the gate is open, but the paper trades on fresh bars have lost money so far"
    if state.paper.contradict_history:
        return "the gate is open, but the results on fresh bars are far below what the history showed"
    return None


def _paper_bars(strategy: StrategySettings, state: EngineState) -> int:
    """Return how many fresh bars real orders wait for. Unless that is stated, one symbol's usual trades do as well."""
    gate = strategy.gate
    has_traded = state.paper.trades_in_profit >= GateSettings().paper_trades and not strategy.sizer
    if gate.paper_time is None or (has_traded and "paper_time" not in gate.model_fields_set):
        return 0
    return -(-gate.paper_time // strategy.timeframe)


def wait_text(seconds: float | None) -> str | None:
    """Say how long the evidence should still take."""
    if seconds is None:
        return None
    days = math.ceil(seconds / DAY)
    span = f"{days / 365.25:,.{days < 3650:d}f} years" if days > 365 else f"{days} day{'s' * (days != 1)}"
    return f"at the present rate that takes about {span} more"


def tightest_stop(side: float, *stops: float) -> float:
    """Return the stop level nearest the price. 0 stands for no stop."""
    return (max if side > 0 else min)(filter(None, stops), default=0.0)
