"""Makes one strategy's real position follow its target: it polls the venue, and sends the order that is due.

No order can double. Only one is under way at a time, each is written to disk before it is sent and is sent once, a
virtual entry gets one order at most, and an exit can only reduce.
"""

import asyncio
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import TypeVar, TypeVarTuple

import structlog

from bot.clock import Clock
from bot.config.secrets import redacted
from bot.engine.snapshot import TargetPosition, TargetSnapshot
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.order_tracker import OrderTracker
from bot.execution.orders import TrackedOrder
from bot.execution.position import Fill, clamp_toward_zero
from bot.execution.position_keeper import PositionKeeper
from bot.execution.pretrade import OrderDeniedError, is_valid_quote, size_entry
from bot.execution.reconciliation import Reconciler
from bot.execution.risk_engine import RiskEngine
from bot.execution.state import ExecutionState
from bot.execution.stop_manager import StopManager
from bot.venues.venue import ZERO, Deal, InstrumentSpec, PositionReport, Quote, Venue, VenueError

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")
_TIMEOUT_BEFORE_EXIT = 2.0  # seconds
_SOONEST, _LATEST = 0.1, 5.0  # seconds between polls


class OrderManager:
    def __init__(
        self, state: ExecutionState, spec: InstrumentSpec, venue: Venue, ledger: Ledger, risk: RiskEngine, clock: Clock
    ) -> None:
        self.state, self._position = state, state.position
        self._spec, self._venue, self._ledger, self._risk, self._clock = spec, venue, ledger, risk, clock
        self._log = log = structlog.get_logger(strategy=state.strategy)
        self.tracker = OrderTracker(state, venue, ledger, log)
        self._keeper = PositionKeeper(state, ledger, self._on_fill, log)
        self._reconciler = Reconciler(state, self._keeper, log)
        self._stops = StopManager(state, spec, venue, log)
        self.snapshot: TargetSnapshot | None = None
        self._errors: list[str] = []  # of this step
        self.is_connected = True

    def follow(self, snapshot: TargetSnapshot | None) -> None:
        """Take the engine's latest snapshot. Without one it only watches, and sends only what `flatten` asks for."""
        self.snapshot = snapshot if snapshot and self.state.trades(snapshot.strategy) else None

    @property
    def poll_interval(self) -> float:
        """The seconds until the next step is due: the fewer, the more recent an order is."""
        latest = self.state.orders.latest
        return min(max(latest.age(self._clock.now()) / 2, _SOONEST), _LATEST) if latest else _LATEST

    async def step(self) -> None:
        """Poll the venue, book what it has done, and send the one order that is due."""
        state, venue, tracker = self.state, self._venue, self.tracker
        self._errors = []
        await self._ask(None, tracker.query)
        exit_is_due = not (tracker.is_busy or tracker.has_failed_exits) and self._to_keep()[0] != self._position.units
        timeout = _TIMEOUT_BEFORE_EXIT if exit_is_due else None  # an exit needs only the position
        history, report, quote, _ = await asyncio.gather(
            self._ask(timeout, venue.deals, state.symbol, self._position.history_cursor),
            self._ask(None, venue.position, state.symbol),
            self._ask(timeout, venue.quote, state.symbol),
            self._ask(timeout, self._risk.refresh_account, venue, self._clock.now()),
        )
        self.is_connected = not self._errors
        report = None if self._risk.account_changed else report
        with self._ledger.transaction():
            if report:
                self._update(history, report, _if_valid(quote))
            state.blocks.note_poll(self._venue_error(report), self._clock.now())
            self._ledger.save(state)
        may_act = (self.snapshot or state.blocks.flattened) and self._position.history_cursor is not None
        if report and may_act and not tracker.is_busy:
            await self._act(report, quote)
        if self._errors and not state.blocks.venue_error:  # they came from moving the stop
            state.blocks.note_poll(self._errors[0])
            self._save()

    async def step_until(self, is_done: Callable[[], bool], seconds: float) -> bool:
        """Step until a condition holds and no order is under way. Returns False if the time ran out first."""
        deadline = self._clock.monotonic() + seconds
        while self._clock.monotonic() < deadline:
            await self.step()
            if is_done() and not self.tracker.is_busy:
                return True
            await self._clock.sleep(min(self.poll_interval, 1))
        return False

    def _update(self, history: tuple[list[Deal], str] | None, report: PositionReport, quote: Quote | None) -> None:
        """Bring the position, the latest order, the stop's state and the loss limits up to date with a poll."""
        state, tracker, keeper, now = self.state, self.tracker, self._keeper, self._clock.now()
        if quote:
            keeper.mark_to_market(quote)
        if history:
            for deal in (deal for deal in history[0] if not self._ledger.has_deal(state, deal.id)):
                order = tracker.stored_order(deal.order) if deal.units else None
                units = keeper.book_deal(deal, order, report.shared)
                if order:
                    tracker.on_fill(order, units)
            keeper.move_cursor(history[1])
        # The venue's word for a fill is enough to protect or close it, should its deals be slow to show.
        if (order := state.orders.latest) and (units := tracker.overdue_fill(now, bool(history))):
            keeper.infer(units, order.quoted or self._position.price, now, order.request.id)
            tracker.on_fill(order, units)
        tracker.finalise(now, bool(history))
        price = _price(quote, -self._position.units) or self._position.price
        if history and not tracker.is_busy and self._reconciler.reconcile(report, price, now):
            tracker.on_reconciled()
        keeper.accrue_swap(report)
        self._stops.check(report, now)
        self._risk.mark(state)
        if self.snapshot:
            for fill in self._ledger.add_virtual_prices(state, self.snapshot):
                keeper.add_slippage(fill)
            self._risk.check_losses(state, self.snapshot, now)

    def _on_fill(self, fill: Fill, units_before: Decimal) -> None:
        self._stops.on_fill(fill, units_before)
        size = abs(float(self._position.units)) * self._position.conversion
        self.state.shortfall.add(fill.profit - fill.fee, size)
        if units_before and not self._position.units:
            self.state.shortfall.close(fill.reason)
            self.state.blocks.note_dust(False)

    def _venue_error(self, report: PositionReport | None) -> str | None:
        if self._errors:
            return self._errors[0]
        if self._reconciler.is_in_doubt:
            return "the venue's position differs from the books"
        return "a stop of ours has outlived its position" if report and report.has_stray_levels else None

    async def _act(self, report: PositionReport, quote: Quote | None) -> None:
        """Send an exit if we hold too much, or else an entry if one is due. Then move the stop."""
        position, target, now = self._position, self._target(), self._clock.now()
        kept, reason = self._to_keep()
        # An entry waits, while its bar is fresh, until we are known to be flat.
        is_flat = not (position.units or self._errors or report.has_stray_levels) and position.agrees_with(report)
        if excess := clamp_toward_zero(position.units - kept, position.closable_in(report)):
            bar = target.bar if target and target.fresh and reason == "signal" else None
            await self._exit(-excess, reason, bar, _if_valid(quote), now)
        elif target and target.entry and quote and is_flat:
            await self._enter(target, report, quote, now)
        if not self.tracker.is_busy:
            await self._ask(None, self._stops.sync, report, _if_valid(quote), target, now)

    def _target(self) -> TargetPosition | None:
        """Return the present target, without its entry if that has been sent or skipped."""
        target = self.snapshot and self.snapshot.target_at(self._clock.now())
        return target._replace(entry=None) if target and target.bar == self.state.orders.last_entry_bar else target

    def _to_keep(self) -> tuple[Decimal, str]:
        """Return the units to keep, and the reason for closing the rest. A new entry first closes the old position."""
        if self.state.blocks.flattened:
            return ZERO, "flatten"
        if self.state.losses.halt or self._risk.losses.halt:
            return ZERO, "limit"
        if self._stops.has_failed:
            return ZERO, "no_stop"
        if (target := self._target()) is None:
            return self._position.units, ""
        wanted = self._spec.round_down(target.lots * self.state.orders.units_per_virtual_lot)
        if target.entry or abs(wanted) < self._spec.min_quantity:  # so little could not be closed later
            return ZERO, target.cause
        return clamp_toward_zero(wanted, self._position.units), target.cause

    async def _exit(self, units: Decimal, reason: str, bar: int | None, quote: Quote | None, now: float) -> None:
        state, spec = self.state, self._spec
        if abs(units) < spec.min_quantity:
            if units == -self._position.units and not state.blocks.dust:
                state.blocks.note_dust(True)
                self._log.error("what is left is under the venue's smallest order; close it by hand", lots=state.lots)
        elif self.tracker.may_exit(quote is None or quote.tradeable, now):
            units = clamp_toward_zero(units, spec.max_quantity.copy_sign(units))
            request = self.tracker.new_request(units, now)._replace(reduce_only=True)
            await self.tracker.send(TrackedOrder(request=request, reason=reason, bar=bar, quoted=_price(quote, units)))

    async def _enter(self, target: TargetPosition, report: PositionReport, quote: Quote, now: float) -> None:
        assert self.snapshot is not None
        state, strategy = self.state, self.snapshot.strategy
        try:
            self._risk.check_entry(state, report, strategy.risk, now)
            # Profit in another currency than the capital's says nothing of how that has grown.
            profit = self._position.realised if state.currency == strategy.currency else 0
            sized = size_entry(target, strategy, self._spec, quote, self._risk.headroom()._replace(profit=profit), now)
        except OrderDeniedError as denial:
            self.tracker.skip_entry(target.bar, str(denial))
            self._save()
            return
        if sized.cut_by:
            lots = float(sized.units) / state.units_in_lot
            self._log.warning("real entry made smaller", limit=sized.cut_by, lots=lots)
        self._stops.remember(sized.stop, sized.take)
        state.shortfall.begin(target.bar)
        request = self.tracker.new_request(sized.units, now)
        request = request._replace(limit_price=sized.limit_price, stop=sized.stop, take=sized.take)
        order = TrackedOrder(request=request, reason="signal", bar=target.bar, quoted=_price(quote, sized.units))
        await self.tracker.send_entry(order, target.lots)

    def _save(self) -> None:
        with self._ledger.transaction():
            self._ledger.save(self.state)

    async def _ask(
        self, seconds: float | None, call: Callable[[*Arguments], Awaitable[Result]], *args: *Arguments
    ) -> Result | None:
        """Call the venue. If it fails or takes too long, note that and return None."""
        try:
            async with self._clock.timeout(seconds):
                return await call(*args)
        except (VenueError, UserError, TimeoutError) as error:
            self._errors.append(redacted(str(error)) or "the venue is slow to answer")
            return None


def _if_valid(quote: Quote | None) -> Quote | None:
    return quote if quote and is_valid_quote(quote) else None


def _price(quote: Quote | None, units: Decimal) -> float | None:
    return quote and (quote.ask if units > 0 else quote.bid)
