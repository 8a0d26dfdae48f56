"""What the engine publishes: the positions that the real account should hold. It imports no numba."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bot.config.learning import GateSettings
from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState
from strategies.market.bars import Bars, fresh_until
from strategies.portfolio.account_state import PositionState, TargetState
from strategies.settings import DAY

if TYPE_CHECKING:
    from bot.engine.symbol import SymbolEngine
    from strategies.market.market import Market

ATR_PERIOD = 50
_LULL = 2  # seconds without another old bar, after which a catch-up counts as over


class DecisionContext(NamedTuple):
    """The prices by which a decision is sized, protected and checked."""

    close: float
    spread: float
    stop: float  # the virtual position's levels from the next open on; 0 for none
    take: float
    stop_distance: float  # for an entry
    take_distance: float
    atr: float  # before the last bar
    last_move: float
    round_trip: float  # what the virtual account pays
    conversion: float  # what a virtual lot earns from a move of 1


class TargetPosition(NamedTuple):
    """What the real account should follow in one symbol, in the virtual account's lots."""

    bar: int = 0  # the last one decided on
    lots: float = 0
    held: float = 0  # at that bar's close
    opened: int = 0  # when that position was
    fresh: bool = False  # the bar came soon after its close. No other opens anything
    cause: str = "signal"  # of an exit
    market: "Market | None" = None
    context: Callable[[], DecisionContext] | None = None  # worked out on demand, which keeps a snapshot cheap

    def closed_for(self, cause: str) -> "TargetPosition":
        return self._replace(lots=0, fresh=False, cause=cause)


class TargetSnapshot(NamedTuple):
    """All that execution knows of a strategy, as of one committed step."""

    strategy: StrategySettings
    targets: Mapping[str, TargetPosition] | None  # by symbol; None while the engine is catching up
    may_enter: bool = True
    fresh_until: float = math.inf
    received_at: float = -math.inf  # when the last bar came
    exit_cause: str | None = None  # why to be flat whatever the bars say

    def at(self, now: float) -> "TargetSnapshot":
        """Return it as it stands at this time: flat outside its session, and silent while old bars are still coming."""
        hours, is_old = self.strategy.hours, now > self.fresh_until
        targets = None if is_old and abs(now - self.received_at) < _LULL else self.targets
        if not hours or self.exit_cause:
            return self._replace(targets=targets)
        session = cache(lambda time: hours.sessions(np.array([time]))[0])
        if not (present := session(int(now))):
            return self._replace(exit_cause="hours")

        def in_session(target: TargetPosition) -> TargetPosition:
            is_over = target.lots and session(target.bar + self.strategy.timeframe) != present
            return target.closed_for("hours") if is_over else target

        return self._replace(targets=targets and {symbol: in_session(each) for symbol, each in targets.items()})

    def target(self, symbol: str) -> TargetPosition | None:
        """Return a symbol's target, or None if that is not known. One that the strategy no longer has is flat."""
        target = (self.targets or {}).get(symbol) or TargetPosition(cause="end")
        if self.exit_cause:
            return target.closed_for(self.exit_cause)
        return None if self.targets is None else target


def take_snapshot(
    strategy: StrategySettings, state: EngineState, symbols: Sequence["SymbolEngine"], may_enter: bool
) -> TargetSnapshot:
    """Gather each symbol's last decision. An unproven strategy's targets are flat."""
    if state.last_bar is None:
        return TargetSnapshot(strategy, None)
    is_unproven = gate_block_reason(strategy, state) is not None
    targets = {symbol.terms.symbol: _target(symbol, is_unproven) for symbol in symbols}
    return TargetSnapshot(strategy, targets, may_enter, fresh_until(state.last_bar, strategy.timeframe))


def _target(symbol: "SymbolEngine", is_unproven: bool) -> TargetPosition:
    state, market = symbol.state, symbol.market
    if market is None or state.ended:
        cause = "end" if state.ended else "gate" if is_unproven else "signal"
        return TargetPosition(state.last_bar or 0, cause=cause, market=market)
    held, order = state.account.position, state.account.target
    lots, context = held.lots if order.keep else order.lots, partial(_context, market, symbol.recent, held, order)
    target = TargetPosition(state.last_bar or 0, lots, held.lots, held.time, state.fresh, "signal", market, context)
    return target.closed_for("gate") if is_unproven else target


def _context(market: "Market", recent: Bars, held: PositionState, order: TargetState) -> DecisionContext:
    last = recent[-1:]
    close, spread = float(last["close"][0]), float(market.spreads(last)[0])
    side = math.copysign(1, held.lots if order.keep else order.lots)
    price = close + spread * (side > 0)
    if order.keep:
        stop, take = held.stop, held.take
        distances = stop and abs(price - stop), take and abs(take - price)
    else:
        stop, take = (price + side * away if away else 0.0 for away in (-order.stop, order.take))
        stop = tightest_stop(side, held.stop if held.lots * side > 0 else 0, stop)
        distances = order.stop, order.take
    atr = float(market.usual_move(recent[-ATR_PERIOD - 2 : -1], ATR_PERIOD)[0])
    before = float(recent["close"][-2])
    true_range = max(float(last["high"][0]), before) - min(float(last["low"][0]), before)
    costs = float(market.round_trip(last)[0]), float(market.conversions(last, "close")[0])
    return DecisionContext(close, spread, stop, take, *distances, atr, true_range, *costs)


def gate_block_reason(strategy: StrategySettings, state: EngineState) -> str | None:
    """Say why the evidence gate keeps a strategy from real orders, if it does."""
    gate, needed = state.gate, strategy.gate.paper_trades
    if not strategy.gate.enabled:
        return None
    if symptom := state.symptom:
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
