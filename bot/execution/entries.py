"""Says when one symbol's entry may go out, and makes its order. An entry opens a position, or adds to it."""

from decimal import Decimal
from functools import partial

from structlog.typing import FilteringBoundLogger

from bot.config.risk import RiskSettings
from bot.execution import pretrade
from bot.execution.loss_limits import ImplementationShortfall
from bot.execution.order_tracker import Job, OrderTracker
from bot.execution.orders import TrackedOrder
from bot.execution.position import clamp_toward_zero
from bot.execution.pretrade import Entry, OrderDeniedError, Reading
from bot.execution.sizing import Decision
from bot.execution.state import FOREIGN, ExecutionState
from bot.execution.stop_manager import StopManager
from bot.venues.venue import InstrumentSpec
from kernels import limits


class Entries:
    def __init__(
        self,
        state: ExecutionState,
        spec: InstrumentSpec,
        tracker: OrderTracker,
        stops: StopManager,
        shortfall: ImplementationShortfall,
        log: FilteringBoundLogger,
    ) -> None:
        self._state, self._position, self._goal, self._spec = state, state.position, state.goal, spec
        self._tracker, self._stops, self._shortfall, self._log = tracker, stops, shortfall, log

    def due(
        self, decision: Decision, reading: Reading, risk: RiskSettings, blackout: str | None, equity: float, now: float
    ) -> Entry | None:
        """Return the entry that closes the gap to the goal, if it may go now. Raises OrderDeniedError to drop it."""
        goal, position, (report, _, quote) = self._goal, self._position, reading
        if not (goal.adds and goal.follows(decision.target)):
            return None
        kept, size = decision.kept(position.units), decision.kept(goal.units)
        if kept and limits.is_too_small(size - kept, 0.0, decision.sizes.min_lots, 0.0):
            goal.stop_adding()
            return None
        closed = pretrade.closed_market(quote, risk, now)
        if quote:
            goal.note_market(closed is not None, quote, decision.close_time, decision.span, now)
        pretrade.check_decision(decision, risk)
        if self._tracker.is_busy or report.has_stray_levels or not position.agrees_with(report):
            return None
        goal.note_wait(bool(closed := closed or blackout))
        if reason := closed or self._reason_to_wait(decision, reading, risk, now):
            self._tracker.note_waiting(reason)
            return None
        if self._tracker.seems_closed(quote) or not self._tracker.may_enter(decision.target.bar, now):
            return None
        assert quote is not None
        levels = self._stops.levels_to_add(report, quote, decision.levels) if kept else None
        if position.units and not levels:  # a turn closes first, and an add needs the stop
            return None
        return pretrade.price_entry(decision, (kept, size), levels, self._spec, quote, equity)

    def _reason_to_wait(self, decision: Decision, reading: Reading, risk: RiskSettings, now: float) -> str | None:
        orders = self._state.orders
        if block := self._state.entry_block:
            return block.text
        if reading.report.opposing_units:
            return FOREIGN
        if orders.unconfirmed_until or orders.unconfirmed_units:
            return f"an order that seems unfilled may yet show a fill: {self._state.latest_news}".removesuffix("; ")
        if now > self._goal.lapses:
            return "the next bar is overdue"
        assert reading.quote is not None
        return "; ".join(pretrade.failed_checks(decision, reading.quote, risk)) or None

    @property
    def opens(self) -> bool:
        """Whether the entry that is due counts toward `max_entries`: it opens a position, and is no second try."""
        return not self._position.units and self._state.orders.last_entry_bar != self._goal.bar

    def limit(self, decision: Decision, entry: Entry) -> Decimal:
        """Cut the goal to an entry's size, and return the order's units. Raises OrderDeniedError for too few."""
        goal, sizes, spec = decision.to_units(entry.size), decision.sizes, self._spec
        gap = clamp_toward_zero(goal - self._position.units, goal)
        lot_value = sizes.lot_value * entry.price / decision.context.close
        if limits.is_too_small(decision.kept(gap), lot_value, sizes.min_lots, sizes.min_value):
            what = f"what {entry.cut_by} allows" if entry.cut_by else "its size"
            raise OrderDeniedError(f"{what} is under the venue's smallest order")
        if entry.cut_by and goal != self._goal.units:
            self._log.warning("real entry made smaller", limit=entry.cut_by, lots=entry.size)
        self._goal.cut_to(goal)
        return clamp_toward_zero(gap, spec.max_quantity.copy_sign(gap))

    def begin(self, decision: Decision, entry: Entry, units: Decimal, now: float) -> Job:
        """Begin an entry, and return its sending."""
        target, held = decision.target, self._position.units
        if not decision.rules.tracks:
            self._goal.note_ratio(float(self._goal.units) / target.lots)
            if not held:
                self._shortfall.begin(target.bar if decision.is_new_trade else None)
        if not held:  # an add may fail, so the levels of a held position are moved on their own
            self._stops.remember(entry.stop, entry.take, target.bar)
        bound = pretrade.order_price(entry, units, self._spec)
        request = self._tracker.new_request(units, now)._replace(limit_price=bound, stop=entry.stop, take=entry.take)
        order = TrackedOrder(request=request, reason="signal", bar=target.bar, quoted=entry.price)
        self._tracker.begin_entry(order, self.opens)
        return partial(self._tracker.send, order)

    def skip(self, reason: str) -> None:
        self._goal.stop_adding()
        self._tracker.skip_entry(reason)
