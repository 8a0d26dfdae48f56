"""Reads symbols' terms and quotes, and remembers those that it has seen, since the terminal forgets a delisted one."""

import time
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from bot.errors import UserError
from bot.venues.mt5.command_log import CommandLog
from bot.venues.mt5.swaps import yearly_swaps
from bot.venues.mt5.terminal import NoSuchSymbolError, Terminal, Tick, units
from bot.venues.venue import DelistedError, InstrumentSpec, Quote, VenueError, to_decimal
from strategies.market.instrument import Instrument, guess_instrument, of_kind, of_pair
from strategies.settings import DAY

# Values of ENUM_SYMBOL_CALC_MODE. A future earns its tick value for each tick, whatever its contract size.
_FOREX_MODES, _CFD_MODES, _FUTURES_MODES = (0, 5), (2, 3, 4), (1, 33, 34)
_SILENCE = 300  # seconds without a tick that mean a closed market; the package does not tell the sessions
_ROLL = 4 * DAY  # some brokers keep an expired symbol's name for the next contract, which begins within this
_LEAST_MARGIN = 1e-6  # under unlimited leverage the terminal states 0, which would pass for a price that is missing


class Symbols:
    def __init__(self, terminal: Terminal, commands: CommandLog) -> None:
        self._terminal, self._mt5, self._commands = terminal, terminal.mt5, commands
        self._contract_sizes = commands.contract_sizes()
        self._removed: set[str] = set()

    def listed(self, symbol: str) -> Any:
        """Return the terminal's description of a symbol, unless it has been removed or has expired."""
        info = self._described(symbol)
        if (
            info.expiration_time
            and self._terminal.clock.local(time.time()) > max(info.expiration_time, info.time) + _ROLL
        ):
            raise DelistedError(f"{symbol} has expired; take it out of the config")
        return info

    def require_prices_from(self, symbol: str, server_time: int) -> None:
        """Raise DelistedError if a symbol has ended, and the terminal has no price of it from this time on."""
        self._terminal.login()
        if self._described(symbol).time < server_time:
            self.listed(symbol)

    def sized(self, symbol: str) -> Any:
        """Return at least a symbol's name and contract size, also if it is delisted."""
        try:
            return self._described(symbol)
        except DelistedError:
            return SimpleNamespace(name=symbol, trade_contract_size=self._contract_sizes[symbol])

    def had_ended(self, symbol: str, server_time: float) -> bool:
        """Tell whether a symbol had expired by this time, or is now removed or disabled."""
        try:
            info = self._described(symbol)
        except DelistedError:
            return True
        return bool(0 < info.expiration_time <= server_time or info.trade_mode == self._mt5.SYMBOL_TRADE_MODE_DISABLED)

    def spec(self, symbol: str) -> InstrumentSpec:
        info = self.listed(symbol)
        return InstrumentSpec(
            info.name,
            step=units(info.volume_step, info),
            min_quantity=units(info.volume_min, info),
            max_quantity=units(info.volume_max, info),
            tick=to_decimal(info.trade_tick_size or info.point),
            min_stop_distance=max(info.trade_stops_level, info.trade_freeze_level) * info.point,
            lot=units(1, info),
        )

    def instrument(self, symbol: str) -> dict[str, Any]:
        """Return the fields of an `Instrument`, by name. Without a price it has no margin rate and no swaps."""
        info, value = self._described(symbol), 1.0
        if info.trade_calc_mode in _FUTURES_MODES and info.trade_tick_size and info.trade_tick_value:
            value = float(to_decimal(info.trade_tick_value / info.trade_tick_size / info.trade_contract_size))
        found = _of_its_kind(info)._replace(
            contract_size=info.trade_contract_size,
            point_value=value,
            point=float(to_decimal(info.point)),
            lot_step=float(to_decimal(info.volume_step)),
            min_lots=float(to_decimal(info.volume_min)),
        )
        with suppress(VenueError):
            quote = self._quote(info)
            long, short = yearly_swaps(info, self._terminal.login().currency, quote, value)
            margin_rate = min(float(f"{quote.margin_rate:.3g}"), 1)
            found = found._replace(margin_rate=margin_rate, swap_long=long, swap_short=short)
        return found._asdict()

    def quote(self, symbol: str) -> Quote:
        return self._quote(self.listed(symbol))

    def quotes(self, symbols: list[str]) -> dict[str, Quote]:
        quotes = {}
        for symbol in symbols:
            with suppress(VenueError, UserError):
                quotes[symbol] = self.quote(symbol)
        return quotes

    def _described(self, symbol: str) -> Any:
        removed = DelistedError(f"the broker has removed {symbol}; take it out of the config")
        if symbol in self._removed and self._mt5.symbol_info(symbol) is None:  # making sure lists every symbol
            raise removed
        try:
            info = self._terminal.symbol(symbol)
        except NoSuchSymbolError:
            if symbol not in self._contract_sizes:
                raise
            self._removed.add(symbol)
            raise removed from None
        if self._contract_sizes.get(symbol) != info.trade_contract_size:
            self._commands.save_contract_size(symbol, info.trade_contract_size)
            self._contract_sizes[symbol] = info.trade_contract_size
        return info

    def _quote(self, info: Any) -> Quote:
        tick = self._terminal.tick(info)
        conversion = self._conversion(info, tick)
        lots = min(max(1.0, info.volume_min), info.volume_max)
        sides = self._mt5.ORDER_TYPE_BUY, self._mt5.ORDER_TYPE_SELL  # each has a margin rate of its own
        margins = [self._mt5.order_calc_margin(side, info.name, lots, tick.ask) for side in sides]
        margin = self._terminal.need(max((each for each in margins if each is not None), default=None))
        moment = self._terminal.clock.utc(tick.time_msc / 1000)
        tradeable = info.trade_mode != self._mt5.SYMBOL_TRADE_MODE_DISABLED and time.time() - moment < _SILENCE
        value = lots * info.trade_contract_size * tick.ask * conversion
        return Quote(moment, tick.bid, tick.ask, tradeable, conversion, max(margin / value, _LEAST_MARGIN))

    def _conversion(self, info: Any, tick: Tick) -> float:
        # Some brokers state a tick's value in the wrong currency, so ask what a fall would lose. That is in whole
        # cents, hence the largest volume.
        lots = info.volume_max
        lower = round(tick.bid - max(tick.bid / 1000, info.point), info.digits)
        profit = self._mt5.order_calc_profit(self._mt5.ORDER_TYPE_BUY, info.name, lots, tick.bid, lower)
        if (loss := -self._terminal.need(profit)) <= 0:
            raise VenueError(f"the terminal cannot value {info.name} in the account's currency yet")
        return float(loss / (lots * info.trade_contract_size * (tick.bid - lower)))


def _of_its_kind(info: Any) -> Instrument:
    """Return a symbol's kind and currencies. Brokers file metals and coins under any calculation mode."""
    base, quote, mode = info.currency_base.upper(), info.currency_profit.upper(), info.trade_calc_mode
    if found := of_pair(base, quote):
        return found
    if (named := guess_instrument(info.name)).quote == quote:
        return named  # a CFD's base currency is often that of its margin
    if mode in _FOREX_MODES and base != quote:
        return of_kind("forex", base, quote)
    return Instrument(quote=quote or None, known=mode in _CFD_MODES)
