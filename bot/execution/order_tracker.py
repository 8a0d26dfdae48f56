"""Sends a symbol's orders to the venue, and follows each until its fate is known."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from decimal import Decimal

from structlog.typing import FilteringBoundLogger

from bot.config.secrets import redacted
from bot.execution.ledger import Ledger
from bot.execution.orders import DEADLINE, GRACE, IN_DOUBT, UNDER_WAY, TrackedOrder
from bot.execution.position import clamp_toward_zero
from bot.execution.state import ExecutionState
from bot.venues.venue import ZERO, OrderReport, OrderRequest, Quote, Venue
from kernels.limits import ENTRY_WINDOW

Job = Callable[[], Coroutine[None, None, None]]
"""Calls to the venue about one symbol, which run while the polls go on."""
_LIFE = 10  # seconds in which an order must reach the venue
_LONGEST_WAIT, _WAIT_WHILE_CLOSED = 60, 900  # between tries of an exit. An entry's also grow to the second
_FAILURES_BEFORE_ALERT = 3
_UNREAD = 3  # seconds after which a fill is inferred, while the history does not answer


class OrderTracker:
    def __init__(
        self, state: ExecutionState, venue: Venue, ledger: Ledger, outcomes: Counter[str], log: FilteringBoundLogger
    ) -> None:
        self._state, self._orders = state, state.orders
        self._venue, self._ledger, self._outcomes, self._log = venue, ledger, outcomes, log
        self._failures: Counter[str] = Counter()  # in a row
        self._asked_at: dict[str, float] = {}  # when the venue was last asked about an order in doubt
        self._was_closed = False  # the market, when the last exit went out
        self._quote_time: float | None = None  # when the last order did

    @property
    def is_busy(self) -> bool:
        return bool(self._orders.under_way)

    @property
    def is_in_doubt(self) -> bool:
        return any(order.state in IN_DOUBT for order in self._orders.unfinalised)

    @property
    def has_failed_exits(self) -> bool:
        return self._failures["exit"] > 0 or bool(self._orders.overtaken)

    def seems_closed(self, quote: Quote | None) -> bool:
        """Say whether the last order was refused and no tick has come since, as just after a session's end."""
        latest = self._orders.latest
        return bool(quote and latest and latest.state == "rejected" and quote.time == self._quote_time)

    def may_exit(self, units: Decimal, closes: bool, tradeable: bool, now: float) -> bool:
        """Say whether an exit may be sent now. One that failed is tried again, ever more slowly.

        An exit that `closes` the position cannot overshoot, so no doubt holds it back. A cut could.
        """
        orders, latest = self._orders, self._orders.latest
        is_shared = bool(self._state.position.external_units)  # a second exit could close another's units
        exits = [order for order in orders.under_way if order.request.reduce_only]
        is_unconfirmed = orders.unconfirmed_until if is_shared else 0 < orders.unconfirmed_until - now <= GRACE
        if not closes and (self.is_busy or not tradeable):
            return False
        if latest is None or not (latest.request.reduce_only or exits):
            return not (is_shared and self.is_busy)
        if (is_shared or not closes) and (self.is_busy or is_unconfirmed):
            return False
        if any(_will_cover(order, units, now) for order in exits):
            return False
        tries = self._failures["exit"] + sum(abs(order.remaining) >= abs(units) for order in exits)
        wait = min(2 ** min(tries - (not exits), 9), _LONGEST_WAIT) if tradeable else _WAIT_WHILE_CLOSED
        return not tries or (tradeable and self._was_closed) or latest.age(now) >= wait

    def may_enter(self, bar: int, now: float) -> bool:
        """Say whether a decision's entry may be sent now. One that failed is tried again, ever more slowly."""
        latest, failures = self._orders.latest, self._failures["entry"]
        if not (latest and failures and self._orders.last_entry_bar == bar):
            return True
        return bool(latest.age(now) >= min(4 ** min(failures, 9), _WAIT_WHILE_CLOSED))

    def new_request(self, units: Decimal, now: float) -> OrderRequest:
        symbol, cursor, quotes = self._state.symbol, self._state.position.history_cursor, self._state.position.quotes
        self._quote_time = quotes[-1].time if quotes else None
        assert cursor is not None
        return OrderRequest(self._ledger.owner + secrets.token_hex(5), symbol, units, now, now + _LIFE, cursor)

    def note_waiting(self, reason: str | None) -> None:
        """Note why the entry that is due has to wait."""
        if reason and reason != self._orders.skipped:
            self._log.info("real entry waits", cause=reason)
        self._orders.skipped = reason

    def skip_entry(self, reason: str) -> None:
        self._orders.skipped = reason
        self._outcomes["skipped"] += 1
        self._log.info("real entry skipped", cause=reason)

    def begin_entry(self, order: TrackedOrder, opens: bool) -> None:
        """Take on an entry that is about to be sent, so that it counts against the limits at once."""
        orders, now = self._orders, order.request.sent
        if opens:
            orders.entry_times = [*orders.entries_after(now - ENTRY_WINDOW), now]
        orders.latest, orders.last_entry_bar, orders.skipped = order, order.bar, None

    def begin_exit(self, order: TrackedOrder, tradeable: bool) -> None:
        self._orders.overtaken, self._orders.latest = self._orders.unfinalised, order
        self._was_closed = not tradeable

    async def send(self, order: TrackedOrder) -> None:
        """Write an order to disk, and then send it once."""
        self._commit(order, durable=True)
        sending = asyncio.ensure_future(self._venue.send(order.request))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:
            await asyncio.wait([sending], timeout=_LIFE)  # stopping the daemon should not leave an order in doubt
            raise
        finally:
            if sending.done() and not sending.cancelled() and not sending.exception():
                self._on_report(order, sending.result())

    async def query(self, now: float) -> None:
        """Ask the venue about the orders whose fate is unknown."""
        doubtful = [order for order in self._orders.unfinalised if order.state in IN_DOUBT]
        self._asked_at = {order.request.id: now for order in doubtful}
        for order in doubtful:
            self._on_report(order, await self._venue.find(order.request))

    def stored_order(self, order_id: str | None) -> TrackedOrder | None:
        known = (order for order in (self._orders.latest, *self._orders.overtaken) if order)
        return next((order for order in known if order.request.id == order_id), None) or self._ledger.order(order_id)

    def on_fill(self, order: TrackedOrder, units: Decimal) -> None:
        """Count units that have been booked for an order. Like the methods below, it needs a transaction."""
        order.booked += units
        order.apply_event("whole" if abs(order.booked) >= abs(order.request.units) else "part")
        self._ledger.save_order(self._state, order)

    def overdue_fills(self, now: float, history_read: bool) -> Iterator[tuple[TrackedOrder, Decimal]]:
        """Yield the units that the venue reported as filled, but whose deals are too slow to show."""
        for order in self._orders.unfinalised:
            is_overdue = order.state == "ended" and order.age(now) > (GRACE if history_read else _UNREAD)
            if is_overdue and (units := clamp_toward_zero(order.reported - order.booked, order.request.units)):
                yield order, units

    def finalise(self, now: float, history_read: bool) -> None:
        """Act on the orders that have ended. One in doubt is lost only after a late look-up and a read of history."""
        orders = self._orders
        if orders.unconfirmed_until and history_read and not 0 < orders.unconfirmed_until - now <= GRACE:
            orders.unconfirmed_until = 0
        for order in orders.unfinalised:
            if abs(order.booked) >= abs(order.reported):
                order.apply_event("settled")
            asked_at = self._asked_at.get(order.request.id, order.request.sent) if order.state in IN_DOUBT else now
            if (history_read or self._is_harmless(order)) and order.age(asked_at) > DEADLINE:
                order.apply_event("overdue")
            if order.state not in UNDER_WAY:
                self._on_outcome(order, now)
            self._ledger.save_order(self._state, order)
        if orders.overtaken:
            orders.overtaken = [order for order in orders.overtaken if not order.finalised]

    def _is_harmless(self, order: TrackedOrder) -> bool:
        """Say whether a late fill of this order could only reduce our own position."""
        return order.request.reduce_only and not self._state.position.external_units

    def on_reconciled(self) -> None:
        """Stop counting on a late fill, now that the venue's position agrees with ours."""
        orders = self._orders
        # What seems to be another's position may be that very fill.
        is_open = orders.unconfirmed_until or orders.lost_an_order or self._state.position.external_units
        if orders.unconfirmed_units and not is_open:
            orders.unconfirmed_units = ZERO

    def _on_outcome(self, order: TrackedOrder, now: float) -> None:
        orders, kind = self._orders, "exit" if order.request.reduce_only else "entry"
        order.finalised = True
        self._outcomes[order.state] += 1
        is_expected = kind == "exit" and self._was_closed  # and no reason for an alert
        is_done = order.booked or (kind == "exit" and not self._state.position.units)
        self._failures[kind] = 0 if is_done else 1 if is_expected else self._failures[kind] + 1
        unconfirmed = order.state in ("cancelled", "lost")  # venues have reported filled orders as cancelled
        if unconfirmed:
            orders.unconfirmed_until = now + GRACE
        if kind == "entry":
            self._failures["exit"] = 0  # those were of an earlier position
            if unconfirmed:
                orders.unconfirmed_units = order.remaining
            if not order.booked:
                orders.skipped = f"its order was {order.state}; {order.detail}".removesuffix("; ")
        if order.state == "lost" and not self._is_harmless(order):
            orders.lost_an_order = True
            cause = f"order {order.request.id} is still in doubt after {DEADLINE} s; it is not resent; {order.detail}"
            self._state.blocks.lock_symbol(cause.removesuffix("; "), self._log.error)
        elif (tries := self._failures[kind]) == _FAILURES_BEFORE_ALERT:
            self._log.error(f"the venue has not filled the last {tries} tries of an {kind}", cause=order.detail)
        elif order.state != "filled":
            self._log.warning(f"real order {order.state}", order=order.request.id, cause=order.detail)

    def _on_report(self, order: TrackedOrder, report: OrderReport) -> None:
        order.reported = max(order.reported, report.filled, key=abs)
        if report.state != "unknown" or not order.detail:  # a look-up that finds nothing must not bury the reason
            order.detail = redacted(report.detail) or order.detail
        order.apply_event(report.state)
        self._commit(order)

    def _commit(self, order: TrackedOrder, durable: bool = False) -> None:
        with self._ledger.transaction(durable):
            self._ledger.save(self._state)
            self._ledger.save_order(self._state, order)


def _will_cover(order: TrackedOrder, units: Decimal, now: float) -> bool:
    """Say whether the venue has lately taken an exit of at least these units."""
    return order.state in ("accepted", "ended") and abs(order.remaining) >= abs(units) and order.age(now) <= GRACE
