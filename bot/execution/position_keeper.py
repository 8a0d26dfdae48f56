"""Books the venue's deals into the real position, and infers the fills that its history has not shown yet."""

import math
from collections.abc import Callable
from decimal import Decimal

from structlog.typing import FilteringBoundLogger

from bot.execution.ledger import Ledger
from bot.execution.orders import TrackedOrder
from bot.execution.position import Fill, InferredFill, clamp_toward_zero
from bot.execution.state import ExecutionState
from bot.venues.venue import ZERO, Deal, PositionReport, Quote

_MOST_INFERRED = 20
_CAUSES = {"liquidation": "a liquidation, or the settlement of a delisting"}


class PositionKeeper:
    """The one writer of a `LivePosition`. Its methods need a transaction."""

    def __init__(
        self, state: ExecutionState, ledger: Ledger, on_fill: Callable[[Fill, Decimal], None], log: FilteringBoundLogger
    ) -> None:
        """`on_fill` is told of each booked fill, and of the units held before it."""
        self._state, self._position = state, state.position
        self._ledger, self._on_fill, self._log = ledger, on_fill, log

    def mark_to_market(self, quote: Quote) -> None:
        position = self._position
        position.conversion, position.margin_rate = quote.conversion, quote.margin_rate
        position.unit_value = quote.ask * quote.conversion
        if not position.quotes or quote.time != position.quotes[-1].time:
            position.quotes = [*position.quotes[-1:], quote]

    def accrue_swap(self, report: PositionReport) -> None:
        self._position.accrued = report.accrued * self._position.share

    def move_cursor(self, cursor: str) -> None:
        self._position.history_cursor = cursor

    def book_deal(self, deal: Deal, order: TrackedOrder | None, shared: bool) -> Decimal:
        """Book a new deal, and lock the symbol if we did not order it. Returns its units that were not inferred."""
        position = self._position
        if not deal.units:  # swap, or another charge
            share = position.share
            fee, profit = deal.fee * share, (deal.profit or 0) * share
            self._apply(Fill(deal.id, deal.time, ZERO, deal.price, fee, profit, "swap" if share else "foreign"))
            if deal.cause == "swap" and position.units and position.conversion:  # it is reopened at the settled price
                position.price += profit / (float(position.units) * position.conversion)
            return ZERO
        ours = deal.order is not None and deal.order.startswith(self._ledger.owner)
        reason = order.reason if order else "manual" if deal.cause == "order" and not ours else deal.cause
        whole = Fill(deal.id, deal.time, deal.units, deal.price, deal.fee, 0, reason, deal.order)
        if order:
            whole = whole._replace(bar=order.bar, expected=None if order.bar else order.quoted)
        else:
            levels = {"stop": self._state.stops.stop, "take": self._state.stops.take}
            whole = whole._replace(expected=levels.get(deal.cause) or None)
        new_units = units = self._replace_inferred(whole, order.request.sent if order else -math.inf)

        # In a shared position, an entry or a manual trade meets another's units first. Only our entry can add to ours.
        external, is_exit = position.external_units, order is not None and order.request.reduce_only
        if deal.cause in ("manual", "order") and not is_exit:
            units -= clamp_toward_zero(new_units, -external)
        if is_exit or not ours:
            held = position.units - sum(each.units for each in position.inferred if each.order)  # their deals are later
            units = clamp_toward_zero(units, -held)
        position.external_units += (new_units - units) * shared
        if deal.profit is None or external or position.external_units or position.has_inferred_price:
            profit = position.profit_of(units, deal.price)
        else:
            profit = deal.profit * float(units / deal.units)
        excess = profit - position.profit_of(units, deal.price)
        self._apply(_our_part(whole, units, profit))
        if position.units and position.conversion:  # the venue may have closed its oldest trade, and not the mean
            position.price += excess / (float(position.units) * position.conversion)

        others_added = position.units and abs(position.external_units) > abs(external)
        if order:
            cause = position.external_units != external and "our order met a trade that is not ours, and reduced it"
        elif (units and reason in ("manual", "liquidation")) or others_added:
            cause = f"a deal that we did not order changed the position ({_CAUSES.get(deal.cause, deal.cause)})"
        else:
            cause = ours and "an order of ours is missing from the journal, as after a restore"
        if cause:
            self._state.blocks.lock_symbol(cause, self._log.error)
        return new_units

    def infer(self, units: Decimal, price: float, now: float, order: str | None = None) -> None:
        """Book a change of our position for which the history has no deal."""
        self._adjust(f"adjustment {now} {order}", units, price, now, order)
        self._position.has_inferred_price = bool(self._position.units)
        self._remember(InferredFill(units=units, price=price, time=now, order=order))

    def adopt(self, report: PositionReport, price: float, now: float) -> None:
        """Take the venue's position as right, where the deals do not explain it."""
        position = self._position
        for each in position.inferred[::-1]:  # a position that had vanished may have come back
            missing = report.units - position.external_units - position.units
            if not (each.external or each.order) and (back := clamp_toward_zero(missing, -each.units)):
                each.units += back
                self._adjust(f"adjustment {now} of {each.time}", back, each.price, now)
                position.has_inferred_price = True
        if ours := position.ours_in(report) - position.units:
            self.infer(ours, report.price if ours * report.units > 0 else price, now)
        if theirs := report.units - position.units - position.external_units:
            position.external_units += theirs
            self._remember(InferredFill(units=theirs, price=0, time=now, external=True))

    def _replace_inferred(self, deal: Fill, ordered_at: float) -> Decimal:
        """Put a deal in the place of the inferred fills that stood in for it, and return the rest of its units."""
        position, rest = self._position, deal.units
        for place, each in enumerate(position.inferred):
            matches = each.order == deal.order if each.order else ordered_at < each.time >= deal.time
            if not (matches and (units := clamp_toward_zero(rest, each.units))):
                continue
            each.units -= units
            if each.external:
                position.external_units -= units
                continue
            rest -= units
            name = f"{deal.deal} {place}"
            correction = float(units) * (each.price - deal.price) * position.conversion
            undoing = Fill(f"{name} undoes", deal.time, -units, each.price, 0, 0, "adjustment")
            self._ledger.add_fill(self._state, undoing)
            self._record(_our_part(deal, units, correction)._replace(deal=name), position.units)
        position.inferred = [each for each in position.inferred if each.units]
        return rest

    def _remember(self, inferred: InferredFill) -> None:
        self._position.inferred = [*self._position.inferred, inferred][-_MOST_INFERRED:]

    def _adjust(self, name: str, units: Decimal, price: float, now: float, order: str | None = None) -> None:
        self._apply(Fill(name, now, units, price, 0, self._position.profit_of(units, price), "adjustment", order))

    def _apply(self, fill: Fill) -> None:
        """Move the position and its average price by a fill, and record it."""
        position, before = self._position, self._position.units
        position.units += fill.units
        if before * position.units < 0:
            position.price = fill.price
        elif abs(position.units) > abs(before):
            position.price += (fill.price - position.price) * float(fill.units / position.units)
        elif before and not position.units:
            position.has_inferred_price = False
        self._record(fill, before)

    def _record(self, fill: Fill, units_before: Decimal) -> None:
        """Count a fill's money, store it, and report it."""
        self._position.realised += fill.profit - fill.fee
        self._position.fees += fill.fee
        self._position.add_slippage(fill)
        self._on_fill(fill, units_before)
        self._ledger.add_fill(self._state, fill)
        if fill.units:
            lots = float(fill.units) / self._state.units_in_lot
            money = {"profit": round(fill.profit, 2), "fee": round(fill.fee, 4)}
            self._log.info("real fill", lots=lots, price=fill.price, **money, reason=fill.reason, notify=True)


def _our_part(deal: Fill, units: Decimal, profit: float) -> Fill:
    """Return our part of a deal. One with no units of ours is kept only so that the deal is not booked again."""
    if not units:
        return Fill(deal.deal, deal.time, ZERO, deal.price, 0, 0, "foreign")
    return deal._replace(units=units, fee=deal.fee * float(units / deal.units), profit=profit)
