"""The states of an order, as one table, and what is stored of a symbol's orders."""

from decimal import Decimal
from typing import Annotated, Literal

from bot.venues.venue import ZERO, OrderRequest
from strategies.stored import BY_NAME, Stored

GRACE = 30  # seconds for a venue's history and positions to show what has happened
DEADLINE = 120  # seconds after which an order that is still in doubt counts as lost

OrderStatus = Literal["intended", "unknown", "accepted", "ended", "filled", "cancelled", "rejected", "lost"]
OrderEvent = Literal["unknown", "accepted", "ended", "rejected", "part", "whole", "settled", "overdue"]

# The first four events are the venue's answers. `part` and `whole` are deals, which outrank any answer. An order that
# has `ended` is `settled` when the history shows what the venue said was filled. Any other event changes nothing.
_UNANSWERED: dict[OrderEvent, OrderStatus] = {
    "unknown": "unknown",
    "accepted": "accepted",
    "ended": "ended",
    "rejected": "rejected",
    "part": "accepted",
    "whole": "filled",
    "overdue": "lost",
}
_NEXT: dict[OrderStatus, dict[OrderEvent, OrderStatus]] = {
    "intended": _UNANSWERED,
    "unknown": _UNANSWERED,
    "accepted": {"ended": "ended", "rejected": "ended", "whole": "filled", "overdue": "lost"},
    "ended": {"whole": "filled", "settled": "cancelled", "overdue": "lost"},
    "cancelled": {"whole": "filled"},  # a fill may come after the notice
    "rejected": {"part": "cancelled", "whole": "filled"},
    "lost": {"whole": "filled"},
    "filled": {},
}
IN_DOUBT: tuple[OrderStatus, ...] = "intended", "unknown", "accepted"
UNDER_WAY: tuple[OrderStatus, ...] = *IN_DOUBT, "ended"
OUTCOMES: tuple[OrderStatus, ...] = "filled", "cancelled", "rejected", "lost"


class TrackedOrder(Stored):
    """An order, with what is known of its fate."""

    request: Annotated[OrderRequest, BY_NAME]
    reason: str
    bar: int | None  # whose decision it carries out, if that was fresh
    quoted: float | None  # the price at which it should have filled
    state: OrderStatus = "intended"
    reported: Decimal = ZERO  # filled, by the venue's answer
    booked: Decimal = ZERO  # filled, by its deals
    detail: str = ""
    finalised: bool = False  # its outcome has been acted on

    def age(self, now: float) -> float:
        return abs(now - self.request.sent)  # a clock that steps back must not hold anything up

    @property
    def remaining(self) -> Decimal:
        return self.request.units - self.booked

    def apply_event(self, event: OrderEvent) -> None:
        self.state = _NEXT[self.state].get(event, self.state)


class OrderTracking(Stored):
    """A symbol's latest order, and what its earlier ones left behind. `OrderTracker` writes it."""

    latest: TrackedOrder | None = None
    overtaken: list[TrackedOrder] = []  # still under way when an exit went out
    last_entry_bar: int | None = None  # the latest for which an entry was sent
    entry_times: list[float] = []  # at which a position was opened, in the last hour
    unconfirmed_units: Decimal = ZERO  # what an entry that ended unfilled may yet turn out to have filled
    unconfirmed_until: float = 0
    lost_an_order: bool = False
    skipped: str | None = None  # why the entry that is due waits, or why the last one was skipped

    @property
    def unfinalised(self) -> list[TrackedOrder]:
        """The orders whose outcome has not been acted on, oldest first."""
        return [*self.overtaken, self.latest] if self.latest and not self.latest.finalised else self.overtaken

    @property
    def under_way(self) -> list[TrackedOrder]:
        return [order for order in self.unfinalised if order.state in UNDER_WAY]

    @property
    def may_add(self) -> Decimal:
        """The signed units that an entry under way or unconfirmed may still add. There is never more than one."""
        entries = (order.remaining for order in self.under_way if not order.request.reduce_only)
        return next(entries, self.unconfirmed_units)

    @property
    def may_cut(self) -> Decimal:
        """The signed units of the exits under way."""
        return sum((order.remaining for order in self.under_way if order.request.reduce_only), ZERO)

    def entries_after(self, time: float) -> list[float]:
        return [sent for sent in self.entry_times if sent > time]

    def resume(self, now: float) -> None:
        """Take the operator's word that a lost order has not filled, once a very late fill has had time to show."""
        if self.lost_an_order:
            self.unconfirmed_until, self.lost_an_order = now + GRACE, False
