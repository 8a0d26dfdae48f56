"""Sends each order once, finds out what became of it, and moves stops."""

import math
import time
from contextlib import suppress
from decimal import Decimal
from typing import Any

from bot.errors import UserError
from bot.venues.mt5.command_log import CommandLog, magic_of, owner_of
from bot.venues.mt5.deals import DealHistory
from bot.venues.mt5.positions import OwnPositions, signed_units
from bot.venues.mt5.request_builder import Leg, RequestBuilder, leg_of_entry, legs_of_cut
from bot.venues.mt5.symbols import Symbols
from bot.venues.mt5.terminal import Terminal, units
from bot.venues.venue import ZERO, OrderReport, OrderRequest, VenueError
from strategies.settings import DAY

# The trade server's codes for a request that it has certainly not carried out. Any other leaves a doubt.
_REFUSALS = {10004, 10006, 10007, *range(10013, 10023), 10024, 10026, 10027, 10029, 10030, *range(10032, 10037)}
_REFUSALS |= {10038, 10039, 10040, *range(10042, 10047)}
_UNDER_WAY = 10012, 10028  # it timed out, or is being processed. After any other code the server has done with it
_OVERDUE = 60  # seconds past its expiry, when even a second bridge's order would show in the history
_SHOWS_WITHIN = 5  # seconds online, after which an order that the server has done with would show

Placed = tuple[OrderReport, int | None]  # with the terminal's ticket for the request


class OrderSender:
    def __init__(
        self,
        terminal: Terminal,
        commands: CommandLog,
        symbols: Symbols,
        own: OwnPositions,
        deals: DealHistory,
        builder: RequestBuilder,
    ) -> None:
        self._terminal, self._mt5, self._commands = terminal, terminal.mt5, commands
        self._symbols, self._own, self._deals, self._builder = symbols, own, deals, builder
        self._missing_since: dict[str, float] = {}  # orders that got a doubtful code; infinite until looked for

    def send(self, order: OrderRequest) -> OrderReport:
        if not self._commands.claim_order(order):
            return self.find(order)
        report = self._commands.save(order, *self._place(order))
        if report.filled and order.stop:  # older tickets get its levels, and so does its own if the broker dropped them
            with suppress(VenueError, UserError):  # the daemon will see a missing stop, and insist
                self.set_stops(owner_of(order.id), order.symbol, order.stop, order.take)
        return report

    def find(self, order: OrderRequest) -> OrderReport:
        logged = self._commands.order(magic := magic_of(order.id))
        known = (logged and logged.report) or OrderReport("unknown")
        if known.state in ("ended", "rejected"):
            return known
        self._terminal.login()
        info, since = self._symbols.sized(order.symbol), int(order.sent) - DAY
        ticket, earlier = (logged.ticket, logged.earlier_legs) if logged else (None, set())

        def matching(rows: Any) -> list[Any]:  # for orders and deals alike, type 0 is a buy
            wanted = magic, int(order.units < 0), self._mt5.ORDER_REASON_EXPERT
            return [row for row in self._terminal.rows(rows) if (row.magic, row.type, row.reason) == wanted]

        if matching(self._mt5.orders_get(symbol=info.name)):
            return OrderReport("accepted")
        past = matching(self._mt5.history_orders_get(since, int(time.time()) + DAY))
        past = [row for row in past if row.ticket not in earlier]
        deals = matching(self._deals.since(since))
        if earlier - {deal.order for deal in deals}:
            return OrderReport("accepted")
        before = sum((signed_units(deal, info) for deal in deals if deal.order in earlier), ZERO)
        for row in past:
            filled = sum((signed_units(deal, info) for deal in deals if deal.order == row.ticket), ZERO)
            due = units(row.volume_initial, info) - units(row.volume_current, info)
            if filled and abs(filled) >= due:  # the deals may show later than their order
                return self._commands.save(order, OrderReport("ended", before + filled), row.ticket)
            # Without its ticket, a dead order may be a first attempt, with the second still on its way.
            if row.ticket == ticket and not (filled or due) and row.state != self._mt5.ORDER_STATE_FILLED:
                return self._commands.save(order, _ended(before, known.detail or "the broker cancelled it"), ticket)
        if any(deal.order not in earlier for deal in deals):
            return OrderReport("accepted")
        if not past and self._stays_missing(order):
            return self._commands.save(order, _ended(before, known.detail), ticket)
        if not past and time.time() > order.expires + _OVERDUE and self._commands.claim_order(order):
            return self._commands.save(order, OrderReport("rejected", detail="it never reached the bridge"))
        return known

    def set_stops(self, owner: str, symbol: str, stop: Decimal | None, take: Decimal | None) -> str:
        """Set the levels of each of our positions. Return the reason if refused, or else an empty text."""
        mt5 = self._mt5
        info = self._symbols.sized(symbol)
        levels = {"sl": float(stop or 0), "tp": float(take or 0)}
        fine = mt5.TRADE_RETCODE_DONE, mt5.TRADE_RETCODE_NO_CHANGES, mt5.TRADE_RETCODE_POSITION_CLOSED
        refusal = ""
        for row in self._own.positions(owner, info):
            if (row.sl, row.tp) == (levels["sl"], levels["tp"]):
                continue
            request = {"action": mt5.TRADE_ACTION_SLTP, "symbol": info.name, "position": row.ticket}
            result = mt5.order_send(request | levels | {"magic": row.magic})
            if result is None or result.retcode not in fine:
                if (failure := self._failure(result)).state == "unknown":
                    raise VenueError(failure.detail)
                refusal = refusal or failure.detail  # one frozen ticket must not keep a stop from the others
        return refusal

    def _stays_missing(self, order: OrderRequest) -> bool:
        """Note that an order was looked for in vain, and tell whether that is now certain to be the last word."""
        if order.id not in self._missing_since:
            return False
        self._missing_since[order.id] = since = min(self._missing_since[order.id], time.time())
        return time.time() - since >= _SHOWS_WITHIN and bool(self._missing_since.pop(order.id))

    def _place(self, order: OrderRequest) -> Placed:
        """Send an order's requests, up to the first that does not fill in full.

        All are sized from one look at the positions, so that a view that lags behind a fill cannot repeat it.
        """
        try:
            self._terminal.login()
            info = self._symbols.listed(order.symbol)
            held = self._own.positions(owner_of(order.id), info)
            legs = self._legs(order, info, held)
        except (VenueError, UserError) as error:
            return OrderReport("rejected", detail=str(error)), None
        filled, last = ZERO, None
        for leg in legs:
            if last:
                self._commands.save_leg(order, last)
            report, ticket = self._request(order, info, leg, is_flat=not held)
            if report.state in ("unknown", "accepted"):
                return report, ticket
            filled, last = filled + report.filled, ticket if report.filled else last
            if abs(report.filled) < leg.size or not ticket:
                break
        return _ended(filled, report.detail), last

    def _legs(self, order: OrderRequest, info: Any, held: list[Any]) -> list[Leg]:
        if order.reduce_only:
            return legs_of_cut(order, info, held)
        if any(order.units * signed_units(row, info) < 0 for row in held) and self._terminal.is_hedging():
            raise VenueError("it would open a second position against ours")
        return [leg_of_entry(order, info, self._own.everyones(info))]

    def _request(self, order: OrderRequest, info: Any, leg: Leg, is_flat: bool) -> Placed:
        """Send one leg. It retries only after a certain refusal, and never unchanged."""
        mt5 = self._mt5
        bare = False  # without its stop and take-profit
        # A stops level of 0 may be a floating one, which our levels could be inside for all we know.
        may_go_bare = is_flat and info.trade_stops_level > 0 and not self._builder.is_quoted(info)
        while True:
            try:
                request = self._builder.build(order, info, leg)
            except (VenueError, UserError) as error:
                return OrderReport("rejected", detail=str(error)), None
            # Called plainly: the package refuses a request that comes with `**keywords`, even empty ones.
            result = mt5.order_send({key: request[key] for key in request if not (bare and key in ("sl", "tp"))})
            code = result and result.retcode
            if code == mt5.TRADE_RETCODE_INVALID_FILL:
                self._builder.refuse_filling(info, request["type_filling"])
            elif code == mt5.TRADE_RETCODE_INVALID_STOPS and may_go_bare and not bare:
                bare = True  # its levels were sound, so this broker takes them only on an open position
            elif code in (mt5.TRADE_RETCODE_DONE, mt5.TRADE_RETCODE_DONE_PARTIAL, mt5.TRADE_RETCODE_PLACED):
                if code == mt5.TRADE_RETCODE_PLACED or not (result.deal and result.volume):
                    return OrderReport("accepted"), result.order or None
                return OrderReport("ended", units(result.volume, info).copy_sign(order.units)), result.order or None
            else:
                if code and code not in (*_REFUSALS, *_UNDER_WAY):
                    self._missing_since[order.id] = math.inf
                return self._failure(result), (result and result.order) or None

    def _failure(self, result: Any) -> OrderReport:
        if result is None:
            code, text = self._mt5.last_error()
            certain = code in (self._mt5.RES_E_INVALID_PARAMS, self._mt5.RES_E_AUTO_TRADING_DISABLED)
        else:
            code, text, certain = result.retcode, result.comment, result.retcode in _REFUSALS
        return OrderReport("rejected" if certain else "unknown", detail=f"{text} ({code})")


def _ended(filled: Decimal, detail: str) -> OrderReport:
    return OrderReport("ended" if filled else "rejected", filled, detail)
