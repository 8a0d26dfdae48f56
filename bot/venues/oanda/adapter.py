"""Presents an OANDA account as a venue."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager

from bot.config.brokers import OandaSettings
from bot.errors import UserError
from bot.venues.oanda.api import NotDoneError, RestClient
from bot.venues.oanda.catalog import Catalog
from bot.venues.oanda.history import TransactionCursor, TransactionHistory, catch_up
from bot.venues.oanda.market import MarketData
from bot.venues.oanda.orders import OandaOrders
from bot.venues.oanda.replies import Accounts, AccountSummary, LastTransaction, OpenTrades, SummaryReply
from bot.venues.oanda.trades import InstrumentTrades, by_symbol, net_units
from bot.venues.venue import (
    OWNER,
    ZERO,
    Account,
    History,
    OrderReport,
    OrderRequest,
    PositionReport,
    Quote,
    Venue,
)
from strategies.market.instrument import Instrument


@asynccontextmanager
async def connect(settings: OandaSettings, owner: str) -> AsyncIterator[Venue]:
    async with aclosing(RestClient(settings)) as api:
        yield OandaVenue(settings, api, owner)


class OandaVenue:
    narrowest_spreads = False

    def __init__(self, settings: OandaSettings, api: RestClient, owner: str) -> None:
        self._settings, self._api, self._owner = settings, api, owner
        self._catalog = Catalog(api)
        self._market = MarketData(api, self._catalog)
        self._orders = OandaOrders(api, self._catalog, self._market, settings.account, owner)
        self._last_summary: AccountSummary | None = None
        self._is_mt4: bool | None = None
        self._asking = asyncio.Lock()  # so that many symbols ask once for what they share
        self.spec, self.bars, self.spread = self._market.spec, self._market.bars, self._market.spread
        self.send, self.set_stops = self._orders.send, self._orders.set_stops

    async def account(self) -> Account:
        summary = await self._summary()
        name = f"oanda {self._settings.account}"
        return Account(name, self._settings.demo, summary.currency, summary.equity, summary.margin_used)

    async def instrument(self, symbol: str) -> Instrument:
        return await self._market.listed(symbol, await self._account_terms())

    async def require_trading(self, symbol: str) -> None:
        instrument, summary = await self._catalog.details(symbol), await self._account_terms()
        if "REQUIRED" in (summary.guaranteed_stop_loss_order_mode, instrument.guaranteed_stop_loss_order_mode):
            raise UserError(
                f"OANDA account {self._settings.account} requires guaranteed stops on {instrument.name}, "
                "which habibot does not place; use an account that allows ordinary stops"
            )
        if await self._linked_to_mt4():
            raise UserError(
                f"OANDA account {self._settings.account} is linked to MetaTrader 4, where habibot must not mark its "
                "orders; add a v20 sub-account without MetaTrader, and set broker.account to it"
            )

    async def quotes(self, symbols: Sequence[str]) -> dict[str, Quote]:
        return await self._market.quotes(symbols, await self._account_terms())

    async def positions(self, symbols: Sequence[str]) -> dict[str, PositionReport]:
        is_hedging = (await self._account_terms()).hedging_enabled
        trades = by_symbol(await self._api.get(OpenTrades, "openTrades"), symbols, self._owner)
        return {symbol: _position_report(each, is_hedging) for symbol, each in trades.items()}

    async def histories(self, cursors: Mapping[str, str | None]) -> dict[str, History]:
        read = {symbol: TransactionHistory(self._owner, symbol, cursor) for symbol, cursor in cursors.items() if cursor}
        await catch_up(self._api, list(read.values()))
        found = {symbol: History(each.deals, each.cursor.model_dump_json()) for symbol, each in read.items()}
        if new := [symbol for symbol in cursors if symbol not in read]:
            reply = await self._api.get(OpenTrades, "openTrades")
            last = reply.last_transaction_id or (await self._api.get(LastTransaction, "summary")).last_transaction_id
            for symbol, trades in by_symbol(reply, new, self._owner).items():
                cursor = TransactionCursor(last=last, trades=dict.fromkeys(trade.id for trade in trades.ours))
                found[symbol] = History([], cursor.model_dump_json())
        return found

    async def find(self, order: OrderRequest) -> OrderReport:
        history = TransactionHistory(self._owner, order.symbol, order.history_cursor)
        await catch_up(self._api, [history])
        return history.report(order.id)

    async def _summary(self) -> AccountSummary:
        self._last_summary = (await self._api.get(SummaryReply, "summary")).account
        return self._last_summary

    async def _account_terms(self) -> AccountSummary:
        """Return the last summary, for the parts of it that seldom change."""
        async with self._asking:
            return self._last_summary or await self._summary()

    async def _linked_to_mt4(self) -> bool:
        async with self._asking:
            if self._is_mt4 is None:
                try:
                    listed = (await self._api.get(Accounts, "/accounts")).accounts
                except NotDoneError as error:
                    if error.status != 404 or not self._settings.local:  # a simulator may keep no list
                        raise
                    listed = []
                self._is_mt4 = any(each.mt4_account_id for each in listed if each.id == self._settings.account)
            return self._is_mt4


def _position_report(trades: InstrumentTrades, is_hedging: bool) -> PositionReport:
    if not is_hedging:
        return trades.holding()._replace(opposing_units=net_units(trades.others))
    # What another journal opened may be this strategy's own position, from before its journal was lost.
    lost = [trade for trade in trades.others if OWNER.fullmatch(trade.client_extensions.tag)]
    return trades.holding()._replace(opposing_units=sum((abs(trade.current_units) for trade in lost), ZERO))
