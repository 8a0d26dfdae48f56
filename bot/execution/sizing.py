"""Sizes a symbol's decision for the real account, by the rules that the gated account follows too."""

from decimal import Decimal

import numpy as np

from bot.engine.snapshot import DecisionContext, TargetPosition
from bot.execution.position import clamp_toward_zero
from bot.execution.state import ExecutionState
from bot.execution.stop_manager import WantedLevels
from bot.venues.venue import ZERO, InstrumentSpec
from kernels import limits, tracking
from kernels.tracking import OrderSizes, Rules
from strategies.market.hours import weekend_left
from strategies.settings import DAY

_SHORTEST_SPAN = 5  # seconds for which even the shortest bar's decision stands
_LEEWAY = 1.1  # the most that a portfolio is sized for, over the equity; without it each quote would move the sizes
_LATEST_SIZING = 600  # seconds after a close: a fresh bar may take 300 to come, and its step waits for the others


class Decision:
    """A target that is not flat, with its prices and the symbol's terms at the venue."""

    def __init__(self, target: TargetPosition, state: ExecutionState, spec: InstrumentSpec, rules: Rules) -> None:
        assert target.context is not None
        assert target.market is not None
        self.target, self.rules, self._state, self._spec = target, rules, state, spec
        self.terms, self.side = target.market.terms, 1 if target.lots > 0 else -1
        self.context = _protected(target.context(), self.side, rules)
        self.close_time, self.span = target.bar + rules.timeframe, max(rules.timeframe, _SHORTEST_SPAN)
        self.is_new_trade = target.held * target.lots <= 0
        self.levels = WantedLevels(
            target.bar,
            self.side,
            self.context.close,
            self.context.stop,
            self.context.take,
            may_widen=rules.is_sized or self.is_new_trade,
            distance=self.context.stop_distance * rules.is_sized,
        )
        self._may_add = self._enters = False

    @property
    def sizes(self) -> OrderSizes:
        """The venue's steps and smallest orders in lots, or the user's where those are coarser."""
        spec, stated, lot = self._spec, self.terms.instrument, self._state.units_in_lot
        step = max(float(spec.step) / lot, stated.lot_step or 0)
        least = max(float(spec.min_quantity) / lot, stated.min_lots or 0)
        conversion = self._state.position.conversion
        min_value = max(spec.min_notional * conversion, stated.min_value or 0)
        return OrderSizes(step, least, min_value, self.context.close * conversion * lot)

    def to_units(self, lots: float) -> Decimal:
        """Return a size as signed units, in the venue's steps."""
        return self.side * self._spec.round_down(lots * self._state.units_in_lot)

    def kept(self, units: Decimal) -> float:
        """Return the lots of a position that lie on the target's side."""
        return max(float(units) * self.side, 0) / self._state.units_in_lot

    def want(self, profit: float, equity: float, may_enter: bool, now: float) -> str | None:
        """Work out what the symbol wants by itself, before the limits on all of them. Returns the limit that cut it."""
        target, context, rules, state = self.target, self.context, self.rules, self._state
        goal, lot, conversion, limit = state.goal, state.units_in_lot, state.position.conversion, limits.NO_LIMIT
        has_waited = goal.adds and goal.waits and goal.virtual * target.lots > 0
        # A bar stays marked as fresh, also for a strategy that goes live, or whose gate opens, hours later.
        self._may_add = target.fresh and may_enter and now <= self.close_time + _LATEST_SIZING
        self._enters = self._may_add and (has_waited or tracking.is_entry(target.held, target.lots))
        price = context.close + context.spread * (self.side > 0)
        bound = limits.price_bound(context.close, context.spread, self.side, rules.max_slippage, context.atr)
        units = abs(target.lots) * goal.units_per_virtual_lot
        if tracking.takes_new_ratio(self._enters, float(state.expected_units), rules):
            size = tracking.grown(abs(target.lots), profit, self.terms.contract.lot_step, rules)
            if rules.is_sized:  # on an account smaller than the capital, the volatility would be many times the target
                capital = rules.capital * conversion * lot / context.conversion  # in the real account's currency
                size = min(size, abs(target.lots) * _LEEWAY * max(equity, 0) / capital)
            loss = (abs(bound - price) + context.stop_distance) * conversion * lot if context.stop_distance else 0.0
            size, limit = tracking.allowed_size(size, loss, equity, self.sizes.step, rules)
            units = size * lot
            if rules.tracks:  # otherwise the entry's order settles it
                goal.note_ratio(units / abs(target.lots))
        goal.want(units, max(price, bound) * conversion)
        return None if limit == limits.NO_LIMIT else limits.LIMITS[limit]

    def settle(self, scale: float, is_over: bool) -> bool:
        """Set the goal, given the share of all targets that the limits allow. Says if an entry was too small."""
        target, state, rules = self.target, self._state, self.rules
        held, exact = state.expected_units, state.goal.wanted / state.units_in_lot * scale
        kept, moved = self.kept(held), target.lots != target.held
        size = tracking.size_to_hold(exact, kept, self.sizes, self._enters, moved, is_over, rules)
        may_add, units = self._may_add, self.to_units(size)
        if size == kept:
            units = held if kept else ZERO
        elif not may_add:
            units = clamp_toward_zero(units, state.position.units + state.orders.may_add)
        is_unfilled = abs(units) > abs(clamp_toward_zero(state.position.units, units))
        if self._enters and not (rules.tracks or is_unfilled):
            state.goal.note_ratio(float(units) / target.lots)
        state.goal.take(target, units, may_add and is_unfilled and (self._enters or rules.tracks), self._lapses())
        return self._enters and not size

    def _lapses(self) -> int:
        """Return when the next decision is overdue. A weekend does not count, even if we were not there to see it."""
        due = self.close_time + self.span
        if self.terms.contract.kind == "crypto":
            return due
        at_close, when_due = weekend_left(np.array([self.close_time, due])).tolist()
        return int(due + (at_close or (2 * DAY if when_due else 0)))


def _protected(context: DecisionContext, side: int, rules: Rules) -> DecisionContext:
    """Give a sized position, which has no stop in the virtual account, its protective one."""
    if not rules.is_sized:
        return context
    distance = tracking.stop_distance(context.atr, context.close, side, rules)
    stop = distance and context.close - side * distance
    return context._replace(stop=stop, take=0, stop_distance=distance, take_distance=0)
