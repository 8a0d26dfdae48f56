"""Makes one symbol's real position follow its goal: it books what a poll shows, and offers the order that is due.

No order can double. Each is written to disk before it is sent, and is sent once. An entry or a cut goes out only when
no other order is under way or unconfirmed, and is the gap between the goal and a position that the venue confirms.
Only an exit of the whole position overtakes an order in doubt, and it can only reduce.
"""

from collections import Counter
from decimal import Decimal
from functools import partial

import structlog

from bot.config.secrets import redacted
from bot.engine.snapshot import TargetPosition
from bot.errors import UserError
from bot.execution.entries import Entries
from bot.execution.ledger import Ledger
from bot.execution.order_tracker import Job, OrderTracker
from bot.execution.orders import TrackedOrder
from bot.execution.position import Fill, clamp_toward_zero
from bot.execution.position_keeper import PositionKeeper
from bot.execution.pretrade import Reading
from bot.execution.reconciliation import Reconciler
from bot.execution.sizing import Decision
from bot.execution.state import Block, ExecutionState
from bot.execution.stop_manager import StopManager
from bot.venues.venue import ZERO, InstrumentSpec, PositionReport, Quote, Venue, VenueError
from kernels.tracking import Rules, is_entry

_BLOCKS = {"paused": "flatten", "halted": "limit"}  # the reason of the exits


class OrderManager:
    def __init__(
        self, state: ExecutionState, spec: InstrumentSpec, venue: Venue, ledger: Ledger, outcomes: Counter[str]
    ) -> None:
        self.state, self.spec, self._ledger = state, spec, ledger
        self._position, self._goal = state.position, state.goal
        self._shortfall = ledger.strategy(state.account, state.strategy).shortfall
        self._log = log = structlog.get_logger(strategy=state.strategy, symbol=state.symbol)
        self.tracker = OrderTracker(state, venue, ledger, outcomes, log)
        self._keeper = PositionKeeper(state, ledger, self._on_fill, log)
        self._reconciler = Reconciler(state, self._keeper, log)
        self._stops = StopManager(state, spec, venue, log)
        self.entries = Entries(state, spec, self.tracker, self._stops, self._shortfall, log)
        self.target: TargetPosition | None = None  # as of the last poll, like the next two
        self.decision: Decision | None = None
        self._exit_reason: str | None = None  # why to be flat
        self._error: str | None = None  # of its last call to the venue
        self.is_engaged = False  # in a call to the venue, so that a poll begun meanwhile says nothing of it
        self.served_at = 0.0

    def update(self, reading: Reading, now: float) -> None:
        """Bring the position, the orders and the stop's state up to date with a poll. It needs a transaction."""
        state, tracker, keeper, position = self.state, self.tracker, self._keeper, self._position
        report, history, quote = reading.report, reading.history, reading.valid_quote
        if quote:
            keeper.mark_to_market(quote)
        if history:
            for deal in (deal for deal in history.deals if not self._ledger.has_deal(state, deal.id)):
                order = tracker.stored_order(deal.order) if deal.units else None
                units = keeper.book_deal(deal, order, report.shared)
                if order:
                    tracker.on_fill(order, units)
            keeper.move_cursor(history.cursor)
        # The venue's word for a fill is enough to protect or close it, should its deals be slow to show.
        for order, units in tracker.overdue_fills(now, bool(history)):
            keeper.infer(units, order.quoted or position.price, now, order.request.id)
            tracker.on_fill(order, units)
        tracker.finalise(now, bool(history))
        price = _price(position.quotes[-1] if position.quotes else None, -position.units) or position.price
        if history and not tracker.is_busy and self._reconciler.reconcile(report, price, now):
            tracker.on_reconciled()
        keeper.accrue_swap(report)
        self._stops.check(report, now)
        state.blocks.note_trouble(self._trouble(report))

    def _on_fill(self, fill: Fill, units_before: Decimal) -> None:
        self._stops.on_fill(fill, units_before)
        if fill.units and (fill.reason == "no_stop" or (fill.reason in ("stop", "take") and not fill.order)):
            self._goal.note_stop(-1 if fill.units > 0 else 1, fill.time)
        elif fill.reason == "adjustment" and not fill.order:  # a position that has vanished may have been stopped
            self._goal.note_stop(0 if self._position.units else 1 if units_before > 0 else -1, fill.time)
        self._shortfall.add(fill.profit - fill.fee, abs(float(self._position.units)) * self._position.conversion)
        if units_before and not self._position.units:
            self._shortfall.close(fill.reason)
            self.state.blocks.note_dust(False)

    def _trouble(self, report: PositionReport) -> str | None:
        if self._reconciler.is_in_doubt:
            return "the venue's position differs from the books"
        is_stray = report.has_stray_levels and not self.tracker.is_busy
        return "a stop of ours has outlived its position" if is_stray else self._error

    def follow(self, target: TargetPosition | None, rules: Rules | None, block: Block | None) -> Decision | None:
        """Take the present target, and return its decision if that has yet to be sized. A `block` keeps it flat."""
        self.target, goal, held = target, self._goal, self._position.units
        is_new = target and target.lots and not goal.follows(target)
        if block and target and is_new and target.fresh and is_entry(target.held, target.lots):
            self.tracker.skip_entry(block.text)
        self._exit_reason = reason = _BLOCKS[block.code] if block else self._own_exit_reason(target, rules)
        if reason:
            goal.be_flat(target, reason)
        if reason == "end" and self.state.blocks.lock and not self.state.is_open:
            self.state.blocks.resume()  # the settlement of a delisting leaves nothing to check
        if reason or not (target and rules):
            self.decision = None
            return None
        if not (self.decision and self.decision.target[:2] == target[:2] and self.decision.rules == rules):
            self.decision = Decision(target, self.state, self.spec, rules)
        if is_new and self.decision.is_new_trade and held * self.decision.side > 0:
            self._shortfall.begin(None)  # the real trade runs on into another virtual one
        return self.decision if is_new and self._position.conversion else None

    def _own_exit_reason(self, target: TargetPosition | None, rules: Rules | None) -> str | None:
        if rules and self._stops.has_failed:
            return "no_stop"
        if not (target and rules):
            return None
        return target.cause if not target.lots else "stop" if self._goal.is_stopped(target, rules.timeframe) else None

    def _excess(self, held: Decimal) -> Decimal:
        """Return how much of a position lies beyond the goal."""
        if self._exit_reason or (self.decision and held * self.decision.side < 0):
            return held
        is_sized = self.decision and self._goal.follows(self.decision.target)
        return held - clamp_toward_zero(self._goal.units, held) if is_sized else ZERO

    def is_exit_due(self, target: TargetPosition | None, is_blocked: bool, now: float) -> bool:
        """Say, before a poll, whether an exit is likely to follow it."""
        held, quotes = self._position.units, self._position.quotes
        if not held:
            return False
        closes = is_blocked or (target is not None and target.lots * float(held) <= 0)
        excess = held if closes else self._excess(held)
        if not excess or abs(excess) < self.spec.min_quantity:
            return False
        return self.tracker.may_exit(-excess, excess == held, self._is_tradeable(quotes[-1] if quotes else None), now)

    def _is_tradeable(self, quote: Quote | None) -> bool:
        return quote is None or (quote.tradeable and not self.tracker.seems_closed(quote))

    def exit(self, reading: Reading, now: float) -> Job | None:
        """Begin an exit if we hold too much, and return its sending. It needs only the venue's position."""
        state, spec, position, target = self.state, self.spec, self._position, self.target
        held = position.units and clamp_toward_zero(position.units, position.closable_in(reading.report))
        if not (excess := held and self._excess(held)):
            return None
        if abs(excess) < spec.min_quantity:
            if excess == position.units and not state.blocks.dust:
                state.blocks.note_dust(True)
                self._log.error("what is left is under the venue's smallest order; close it by hand", lots=state.lots)
            return None
        units = -clamp_toward_zero(excess, spec.max_quantity.copy_sign(excess))
        if not self.tracker.may_exit(units, excess == held, tradeable := self._is_tradeable(reading.valid_quote), now):
            return None
        reason = self._goal.reason
        bar = target.bar if target and target.fresh and reason == "signal" else None
        request = self.tracker.new_request(units, now)._replace(reduce_only=True)
        order = TrackedOrder(request=request, reason=reason, bar=bar, quoted=_price(reading.valid_quote, units))
        self.tracker.begin_exit(order, tradeable)
        return partial(self.tracker.send, order)

    def upkeep_due(self, reading: Reading, may_act: bool, now: float) -> Job | None:
        """Return the calls that are due besides orders: to move the stop, and to look for orders in doubt."""
        levels = self.decision.levels if self.decision else None
        change = self._stops.change_due(reading.report, reading.valid_quote, levels, now) if may_act else None
        if change or self.tracker.is_in_doubt:
            return partial(self._keep_up, change, now)
        if self._error:
            self._error = None
            self.state.blocks.note_trouble(self._trouble(reading.report))
        return None

    async def _keep_up(self, change: Job | None, now: float) -> None:
        earlier, self._error = self._error, None
        query: Job = partial(self.tracker.query, now)
        for call in (change, query) if change else (query,):
            try:
                await call()
            except (VenueError, UserError) as error:
                self._error = redacted(str(error))
        if self.state.blocks.trouble in (None, earlier):
            self.state.blocks.note_trouble(self._error)
        with self._ledger.transaction():
            self._ledger.save(self.state)


def _price(quote: Quote | None, units: Decimal) -> float | None:
    return quote and (quote.ask if units > 0 else quote.bid)
