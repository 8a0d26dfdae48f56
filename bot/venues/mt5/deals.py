"""Reads our deals from the account's history, for many symbols at once."""

import math
import time
from collections import defaultdict
from typing import Any, NamedTuple, Self

from bot.venues.mt5.command_log import CommandLog, owns
from bot.venues.mt5.positions import OwnPositions
from bot.venues.mt5.symbols import Symbols
from bot.venues.mt5.terminal import Terminal, units
from bot.venues.venue import ZERO, Cause, Deal, History
from strategies.settings import DAY

MAX_DEALS = 2000  # in one reply
_LATE = 3600  # seconds for which a deal is told again, in case one with a lower ticket has yet to show
_CANCELLED_WITHIN, _CANCELLED_EVERY = 7 * DAY, 60  # how far back, and how often, we look for cancelled deals
_BUY, _SELL, _BUY_CANCELED, _SELL_CANCELED = 0, 1, 13, 14  # values of ENUM_DEAL_TYPE


class DealCursor(NamedTuple):
    """A position in the history. It moves only to deals seen, so no wrong clock or unloaded history can skip one."""

    ticket: int  # deals up to this one are behind us
    since: int  # a server time before all that follow
    first: int  # the ticket at which we began to follow

    @classmethod
    def parse(cls, text: str) -> Self:
        ticket, since, *first = map(int, text.split())
        return cls(ticket, since, first[0] if first else ticket)

    def __str__(self) -> str:
        return f"{self.ticket} {self.since} {self.first}"


class DealHistory:
    def __init__(self, terminal: Terminal, commands: CommandLog, symbols: Symbols, own: OwnPositions) -> None:
        self._terminal, self._mt5 = terminal, terminal.mt5
        self._commands, self._symbols, self._own = commands, symbols, own
        self._cancelled: list[Any] = []
        self._looked_back = -math.inf

    def since(self, moment: float) -> list[Any]:
        """Return every deal from a server time on, by ticket. No server's clock is a day from UTC."""
        rows = self._terminal.rows(self._mt5.history_deals_get(int(moment), int(time.time()) + DAY))
        return sorted(rows, key=lambda row: row.ticket)

    def deals(self, owner: str, symbol: str, cursor: str | None) -> tuple[list[Deal], str, bool]:
        histories, more = self.histories(owner, {symbol: cursor})
        return *histories[symbol], more

    def histories(self, owner: str, cursors: dict[str, str | None]) -> tuple[dict[str, History], bool]:
        """Return a page of each symbol's deals, and whether there are more."""
        places = {symbol: DealCursor.parse(cursor) for symbol, cursor in cursors.items() if cursor}
        yesterday, shared = int(time.time()) - DAY, not self._terminal.is_hedging()
        rows = self.since(
            min((places[each].since if each in places else yesterday for each in cursors), default=yesterday)
        )
        settled = self._terminal.clock.local(time.time() - _LATE)
        found: dict[str, dict[int, Any]] = defaultdict(dict)

        def is_wanted(row: Any, after: int) -> bool:
            is_trade = row.ticket > after and row.type in (_BUY, _SELL, _BUY_CANCELED, _SELL_CANCELED)
            return is_trade and (shared or self._own.is_ours(owner, row.magic, row.position_id))

        wanted = [row for row in rows if row.symbol in places and is_wanted(row, places[row.symbol].ticket)]
        for row in wanted[:MAX_DEALS]:
            found[row.symbol][row.ticket] = row
        # A full page is passed even if it is recent, or the deals behind it would wait for an hour.
        more = len(wanted) > MAX_DEALS
        passed = wanted[MAX_DEALS - 1] if more else next((row for row in reversed(rows) if row.time < settled), None)
        for row in self._recently_cancelled():
            if row.symbol in places and is_wanted(row, places[row.symbol].first):
                found[row.symbol][row.ticket] = row

        last = rows[-1].ticket if rows else 0
        histories = {symbol: History([], str(DealCursor(last, yesterday, last))) for symbol in cursors}
        for symbol, place in places.items():
            if passed and passed.ticket > place.ticket:  # the clocks may go back an hour
                place = place._replace(ticket=passed.ticket, since=max(place.since, passed.time - 2 * _LATE))
            info = self._symbols.sized(symbol) if found[symbol] else None
            deals = [deal for _, row in sorted(found[symbol].items()) for deal in self._deals(owner, row, info)]
            histories[symbol] = History(deals, str(place))
        return histories, more

    def _recently_cancelled(self) -> list[Any]:
        """Return the deals that the broker has cancelled. Each keeps its ticket, which a cursor may have passed."""
        if abs(time.time() - self._looked_back) > _CANCELLED_EVERY:
            rows = self.since(time.time() - _CANCELLED_WITHIN)
            self._cancelled = [row for row in rows if row.type in (_BUY_CANCELED, _SELL_CANCELED)]
            self._looked_back = time.time()
        return self._cancelled

    def _deals(self, owner: str, row: Any, info: Any) -> list[Deal]:
        """Return the deal, and if it is cancelled also its reversal."""
        buys = row.type in (_BUY, _BUY_CANCELED)
        order = self._order_behind(row, buys) if owns(owner, row.magic) else None
        causes: dict[int, Cause] = {
            self._mt5.DEAL_REASON_SL: "stop",
            self._mt5.DEAL_REASON_TP: "take",
            self._mt5.DEAL_REASON_SO: "liquidation",
            self._mt5.DEAL_REASON_ROLLOVER: "swap",  # these two close a position and open it again
            self._mt5.DEAL_REASON_VMARGIN: "swap",
        }
        cause: Cause = "order" if order else causes.get(row.reason) or self._unordered_cause(row)
        moment = self._terminal.clock.utc(row.time_msc / 1000)
        fee = -(row.commission + row.swap + getattr(row, "fee", 0))
        moved = ZERO if cause == "swap" else units(row.volume if buys else -row.volume, info)
        deal = Deal(str(row.ticket), moment, moved, row.price, fee, cause, order, row.profit)
        if row.type in (_BUY, _SELL) or not moved:
            return [deal]
        return [deal, Deal(f"{row.ticket} cancelled", moment, -moved, row.price, 0, "manual")]

    def _order_behind(self, row: Any, buys: bool) -> str | None:
        """Return our id for the order that made a deal. Any close may carry the position's magic number."""
        logged = row.reason == self._mt5.DEAL_REASON_EXPERT and self._commands.order(row.magic)
        if logged and logged.buys == buys and (logged.ticket in (None, row.order) or row.order in logged.earlier_legs):
            return logged.id
        return None

    def _unordered_cause(self, row: Any) -> Cause:
        """Tell the broker's close of a symbol that has ended from a trade by hand. No reason of a deal says which."""
        return "liquidation" if self._symbols.had_ended(row.symbol, row.time) else "manual"
