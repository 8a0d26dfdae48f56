"""Reads our deals, and what became of our orders, from the account's transactions.

A fill names the trades that it closed, but not whose they were. So a cursor lists the trades that were ours then.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel

from bot.venues.oanda.api import RestClient
from bot.venues.oanda.catalog import bare
from bot.venues.oanda.replies import READ_TYPES, Credit, TradeChange, Transaction, Transactions
from bot.venues.venue import ZERO, Cause, Deal, OrderReport, VenueError

_NOTICE_LASTS = 60  # seconds; a later close of that trade is the user's
_CAUSES: dict[str, Cause] = {
    "STOP_LOSS_ORDER": "stop",
    "GUARANTEED_STOP_LOSS_ORDER": "stop",
    "TRAILING_STOP_LOSS_ORDER": "stop",
    "TAKE_PROFIT_ORDER": "take",
    "MARKET_ORDER_MARGIN_CLOSEOUT": "liquidation",
    "MARKET_ORDER_DELAYED_TRADE_CLOSE": "liquidation",  # a closeout that had to wait for the market to open
    "FIXED_PRICE_ORDER_ADMINISTRATIVE_ACTION": "liquidation",  # OANDA closed it, as when it drops an instrument
}
_ADVICE = {
    "OPEN_TRADES_ALLOWED_EXCEEDED": "the account has as many open trades as OANDA allows, and each add is one; "
    "trade fewer symbols on it, or a longer timeframe",
    "FIFO_": "a rule for US accounts; keep your own trades out of this instrument",
}


class ExitNotice(NamedTuple):
    """Records that a trade was renamed after the exit order that is about to close it, as ORDER-TRADE."""

    order: str
    time: float


class TransactionCursor(BaseModel):
    last: int
    trades: dict[int, ExitNotice | None]


class TransactionHistory:
    """Reads one instrument's transactions on from a cursor."""

    def __init__(self, owner: str, symbol: str, cursor: str) -> None:
        self._owner, self.instrument = owner, bare(symbol)
        self.cursor = TransactionCursor.model_validate_json(cursor)
        self.deals: list[Deal] = []
        self.reports: dict[str, OrderReport] = {}
        self._orders: dict[int, str] = {}  # our ids, by OANDA's

    def read(self, transactions: Iterable[Transaction]) -> None:
        for each in sorted(transactions, key=lambda each: each.id):
            if each.id > self.cursor.last:
                self._read(each)
                self.cursor.last = each.id

    def report(self, order: str) -> OrderReport:
        """Return what became of an order. A cut by trades has not ended while the close of one may be on its way."""
        notices = filter(None, self.cursor.trades.values())
        if any(each.order == order and time.time() - each.time < _NOTICE_LASTS for each in notices):
            return OrderReport("unknown")
        return self.reports.get(order, OrderReport("unknown"))

    def _read(self, transaction: Transaction) -> None:
        order = self._order_behind(transaction)
        if order:
            said = order_report(transaction, transaction.type)
            filled = said.filled + self.reports.get(order, OrderReport("unknown")).filled
            # A cancellation may follow a part fill.
            self.reports[order] = OrderReport("ended", filled, said.detail) if filled else said
        match transaction.type:
            case "ORDER_FILL" if bare(transaction.instrument) == self.instrument:
                self._fill(transaction, order)
            case "DAILY_FINANCING" | "DIVIDEND_ADJUSTMENT":
                self._credit(transaction, transaction.position_financings or [transaction])
            case "TRADE_CLIENT_EXTENSIONS_MODIFY" if transaction.trade_id in self.cursor.trades:
                order = transaction.trade_client_extensions_modify.id.partition("-")[0]
                self.cursor.trades[transaction.trade_id] = ExitNotice(order, transaction.time)

    def _order_behind(self, transaction: Transaction) -> str | None:
        order = ""
        if transaction.type in ("MARKET_ORDER", "MARKET_ORDER_REJECT"):
            order = transaction.client_extensions.id
            if notice := self.cursor.trades.get(transaction.trade_to_close):
                self.cursor.trades[transaction.trade_to_close] = None
                order = notice.order if transaction.time - notice.time < _NOTICE_LASTS else ""
            self._orders[transaction.id] = order
        elif transaction.type in ("ORDER_FILL", "ORDER_CANCEL"):
            order = transaction.client_order_id or self._orders.get(transaction.order_id, "")
        return order if order.startswith(self._owner) else None

    def _fill(self, fill: Transaction, order: str | None) -> None:
        """Record our part of a fill, which may close the user's trades along with ours."""
        trades = self.cursor.trades
        if order and fill.trade_opened and fill.trade_opened.trade_id:
            trades[fill.trade_opened.trade_id] = None
        parts = [part for part in (*fill.trades_closed, fill.trade_reduced, fill.trade_opened) if part]
        ours = [part for part in parts if part.trade_id in trades]
        if ours or (order and not parts):
            self.deals.append(_deal(fill, ours or [TradeChange()], order))
        for part in fill.trades_closed:
            trades.pop(part.trade_id, None)

    def _credit(self, transaction: Transaction, positions: list[Credit]) -> None:
        credit = 0.0
        for position in positions:
            if position.credited:
                credit += sum(part.credit or 0 for part in position.credited if part.trade_id in self.cursor.trades)
            elif self.cursor.trades and bare(position.instrument) == self.instrument:
                credit += position.credit
        if credit:
            self.deals.append(Deal(str(transaction.id), transaction.time, ZERO, 0, -credit, "swap"))


async def catch_up(api: RestClient, histories: Sequence[TransactionHistory]) -> None:
    """Read them all up to the present. A page holds at most 1,000, though its `lastTransactionID` is the account's."""
    while histories:
        since = min(history.cursor.last for history in histories)
        page = await api.get(Transactions, "transactions/sinceid", {"id": since})
        last = max([since, *(each.id for each in page.transactions)])
        by_instrument = defaultdict(list)
        for each in page.transactions:
            if each.type in READ_TYPES:
                by_instrument[bare(each.instrument)].append(each)
        for history in histories:
            history.read(by_instrument[history.instrument] + by_instrument[""])
            history.cursor.last = max(history.cursor.last, last)
        if last in (since, page.last_transaction_id):
            return


def explained(reason: str) -> str:
    return next((f"{reason}: {advice}" for start, advice in _ADVICE.items() if reason.startswith(start)), reason)


def order_report(transaction: Transaction, kind: str) -> OrderReport:
    """Return what a transaction of this kind says of its order."""
    if kind in ("ORDER_CANCEL", "MARKET_ORDER_REJECT"):
        return OrderReport("rejected", detail=explained(transaction.reason or "cancelled"))
    filled = kind == "ORDER_FILL" and transaction.units
    return OrderReport("ended", transaction.units) if filled else OrderReport("accepted")


def _deal(fill: Transaction, parts: list[TradeChange], order: str | None) -> Deal:
    """Make a deal of our parts of a fill. What OANDA states only for the whole fill is shared by size."""
    sizes = [abs(part.units or fill.units) for part in parts]
    prices = [part.price or fill.price for part in parts]
    if not (fill.units and all(prices)):
        raise VenueError(f"OANDA's transaction {fill.id} is a fill without a size or a price")
    size = sum(sizes, ZERO)
    share = float(size / abs(fill.units))

    def total(stated: list[float | None], whole: float) -> float:
        return whole * share if None in stated else sum(filter(None, stated))

    profits = [part.profit for part in parts]
    credit = total([part.credit for part in parts], fill.credit)
    return Deal(
        str(fill.id),
        fill.time,
        size.copy_sign(fill.units),
        price=sum(price * float(each / size) for price, each in zip(prices, sizes, strict=True)),
        fee=(fill.commission + fill.guaranteed_execution_fee) * share - credit,
        cause="order" if order else _CAUSES.get(fill.reason, "manual"),
        order=order,
        profit=None if fill.pl is None and None in profits else total(profits, fill.pl or 0),
    )
