"""Reads the account, its symbols and their prices from the terminal, through MetaQuotes' package.

The package's calls block, hold the GIL and are not thread-safe. They answer a failure with None.
"""

from decimal import Decimal
from difflib import get_close_matches
from importlib import import_module
from typing import Any, NamedTuple

from bot.config.brokers import Mt5Settings
from bot.errors import UserError
from bot.venues.mt5.clock import ServerClock
from bot.venues.venue import Account, VenueError, to_decimal


class NoSuchSymbolError(UserError):
    """The terminal has loaded its symbols, and this is not among them."""


class Tick(NamedTuple):
    time: int  # by the server's clock
    time_msc: int
    bid: float
    ask: float
    last: float


def units(lots: float, info: Any) -> Decimal:
    return to_decimal(lots) * to_decimal(info.trade_contract_size)


class Terminal:
    def __init__(self, settings: Mt5Settings) -> None:
        try:
            self.mt5: Any = import_module("MetaTrader5")
        except ImportError as error:
            raise UserError(
                f'{error}; the bridge runs on Windows, beside the terminal; there, in a clone: pip install ".[mt5]"'
            ) from None
        self._settings, self.clock = settings, ServerClock(settings.timezone)

    def need(self, result: Any) -> Any:
        if result is None:
            raise VenueError(f"the terminal fails: {self.mt5.last_error()[1]}")
        return result

    def rows(self, result: Any) -> Any:
        """Return a list of positions, orders or deals, for which the package's None may also mean that it is empty."""
        if result is None and self.mt5.last_error()[0] in (self.mt5.RES_S_OK, self.mt5.RES_E_NOT_FOUND):
            return ()
        return self.need(result)

    def login(self) -> Any:
        """Return the account's details, if the terminal is on ours and online. The user may switch it at any moment."""
        if self.mt5.terminal_info() is None:
            self._attach()
        account = self.need(self.mt5.account_info())
        if account.login != self._settings.account:
            raise UserError(
                f"the terminal is on account {account.login}, not {self._settings.account}; "
                "log in to that one, or correct broker.account"
            )
        if not self.need(self.mt5.terminal_info()).connected:  # it would go on showing what it last knew
            raise VenueError("the terminal has no connection to its trade server")
        return account

    def is_hedging(self) -> bool:
        return bool(self.login().margin_mode == self.mt5.ACCOUNT_MARGIN_MODE_RETAIL_HEDGING)

    def symbol(self, name: str) -> Any:
        if (info := self.mt5.symbol_info(name)) is None:
            names = [each.name for each in self.need(self.mt5.symbols_get())]
            if name in names or not names:
                raise VenueError(f"the terminal has not loaded {name} yet")
            nearest = get_close_matches(name.upper(), names, n=3)
            raise NoSuchSymbolError(
                f"the terminal has no symbol {name}; write it as Market Watch does"
                + (f", such as {' or '.join(nearest)}" if nearest else "")
            )
        if not info.visible and not self.mt5.symbol_select(name, True):  # prices come only for Market Watch
            raise UserError(f"the terminal will not add {name} to Market Watch; make room there, and add it")
        return info

    def tick(self, info: Any) -> Tick:
        """Return the latest prices. On an exchange the book may be empty, and then the last price stands for both."""
        if (tick := self.mt5.symbol_info_tick(info.name)) is not None and tick.time:
            bid, ask = (tick.bid, tick.ask) if min(tick.bid, tick.ask) > 0 else (tick.last, tick.last)
            if bid > 0:
                self.clock.observe(info.name, tick)
                return Tick(tick.time, tick.time_msc, bid, ask, tick.last)
        raise VenueError(f"the terminal has no price for {info.name} yet")

    def account(self) -> Account:
        account = self.login()
        demo = account.trade_mode == self.mt5.ACCOUNT_TRADE_MODE_DEMO
        name = f"mt5 {'demo ' * demo}{account.login}"  # without the server, which brokers rename
        return Account(name, demo, account.currency, account.equity, account.margin)

    def _attach(self) -> None:
        self.mt5.shutdown()
        if not (self.mt5.initialize(path) if (path := self._settings.terminal) else self.mt5.initialize()):
            code, text = self.mt5.last_error()  # the text is empty if it would quote a path in, say, Cyrillic
            fix = "check broker.terminal" if path else "install it"
            raise VenueError(f"cannot reach the terminal ({code}: {text}); {fix}, start it and log in")
