"""Turns an order into the terminal's trade requests, with the checks that MetaTrader does not make for us."""

import time
from decimal import Decimal
from typing import Any, NamedTuple

from bot.errors import UserError
from bot.venues.mt5.command_log import magic_of
from bot.venues.mt5.positions import signed_units
from bot.venues.mt5.symbols import Symbols
from bot.venues.mt5.terminal import Terminal, units
from bot.venues.venue import ZERO, OrderRequest, VenueError

# A symbol's flags, which the package does not name. They are not the numbers that a request takes.
_ALLOWS_FOK, _ALLOWS_IOC = 1, 2
_ALLOWS_MARKET_ORDERS_AND_STOPS = 1 | 16
_EXIT_DEVIATION = 0.01  # of the price


class Leg(NamedTuple):
    """The part of an order that one request carries."""

    size: Decimal
    position: int | None = None  # the ticket that it reduces


def legs_of_cut(order: OrderRequest, info: Any, held: list[Any]) -> list[Leg]:
    """Split a cut over our tickets, oldest first, within the smallest and the largest volume of a request."""
    opposed = [row for row in held if order.units * signed_units(row, info) < 0]
    if not opposed:
        raise VenueError("there is no position to reduce")
    least, most = units(info.volume_min, info), units(info.volume_max, info)
    legs, left = [], abs(order.units)
    for row in opposed:
        rest = abs(signed_units(row, info))
        while rest:
            size = min(left, rest, most)
            if 0 < rest - size < least:  # what stays of a ticket must be large enough to close
                size = rest - least
            if size < min(least, rest):
                break
            legs.append(Leg(size, row.ticket))
            left, rest = left - size, rest - size
        if rest:
            break
    if not legs:
        raise VenueError(
            f"it would close or leave less than the smallest volume, {info.volume_min:g} lots, of a ticket"
        )
    return legs


def leg_of_entry(order: OrderRequest, info: Any, everyones: list[Any]) -> Leg:
    """Cut an entry to what the broker's limit on the symbol's volume in one direction leaves."""
    if not info.volume_limit:
        return Leg(abs(order.units))
    held = (signed_units(row, info) for row in everyones)
    room = units(info.volume_limit, info) - sum((abs(each) for each in held if each * order.units > 0), ZERO)
    if room < units(info.volume_min, info):
        raise VenueError(f"the broker allows at most {info.volume_limit:g} lots of {info.name} in one direction")
    return Leg(min(abs(order.units), room))


class RequestBuilder:
    def __init__(self, terminal: Terminal, symbols: Symbols) -> None:
        self._terminal, self._mt5, self._symbols = terminal, terminal.mt5, symbols
        self._refused_fillings: set[tuple[object, ...]] = set()

    def require_trading(self, symbol: str) -> None:
        info = self._symbols.listed(symbol)
        self._require_permission()
        if info.trade_mode != self._mt5.SYMBOL_TRADE_MODE_FULL:
            raise UserError(f"this account may not trade {symbol} both long and short; look for it with another suffix")
        if ~info.order_mode & _ALLOWS_MARKET_ORDERS_AND_STOPS:
            raise UserError(f"the broker allows no market orders or no stops on {symbol}; trade another symbol")
        self._require_lasting_stops(info)
        self._filling(info)
        self._terminal.tick(info)
        self._terminal.clock.require_right_zone()

    def build(self, order: OrderRequest, info: Any, leg: Leg) -> dict[str, Any]:
        """Return a request that is to be sent at once, or raise if the order must not be sent."""
        side = 1 if order.units > 0 else -1
        request = {
            "action": self._mt5.TRADE_ACTION_DEAL,
            "symbol": info.name,
            "type": self._mt5.ORDER_TYPE_BUY if side > 0 else self._mt5.ORDER_TYPE_SELL,
            "type_filling": self._filling(info),
            "magic": magic_of(order.id),
            "comment": order.id,
        }
        if leg.position is None:
            self._require_lasting_stops(info)
        else:
            request["position"] = leg.position
        request["volume"] = float(leg.size / units(1, info))
        self._require_permission()
        request |= self._prices(order, side, info)
        if time.time() > order.expires:
            raise VenueError("it expired before it reached the terminal; if that recurs, check both machines' clocks")
        return request

    def refuse_filling(self, info: Any, filling: int) -> None:
        """Stop using a filling mode that the broker states but refuses, until it states something else."""
        self._refused_fillings.add(_filling_key(info, filling))

    def is_quoted(self, info: Any) -> bool:
        """Tell whether orders name a price. Otherwise they take the market's, and `deviation` means nothing."""
        quoted = self._mt5.SYMBOL_TRADE_EXECUTION_REQUEST, self._mt5.SYMBOL_TRADE_EXECUTION_INSTANT
        return info.trade_exemode in quoted

    def _prices(self, order: OrderRequest, side: int, info: Any) -> dict[str, float]:
        tick = self._terminal.tick(info)
        price, trigger = (tick.ask, tick.bid) if side > 0 else (tick.bid, tick.ask)

        def points(distance: float) -> float:
            return float(round(distance / info.point, 3))

        limit = order.limit_price
        room = points(price * _EXIT_DEVIATION if limit is None else side * (float(limit) - price))
        if room < 0:
            raise VenueError(f"the price, {price}, is beyond the bound of {order.limit_price}")
        prices = {"price": price, "deviation": int(room)}
        for key, level, toward in (("sl", order.stop, -side), ("tp", order.take, side)):
            if level is not None:
                if points(toward * (float(level) - trigger)) < max(info.trade_stops_level, 1):
                    raise VenueError(f"the level {level} is too near the price, {trigger}, or on its wrong side")
                prices[key] = float(level)
        return prices

    def _filling(self, info: Any) -> int:
        """Choose IOC, or else FOK. Never RETURN, which would leave a remainder resting."""
        for filling, flag in ((self._mt5.ORDER_FILLING_IOC, _ALLOWS_IOC), (self._mt5.ORDER_FILLING_FOK, _ALLOWS_FOK)):
            allowed = info.filling_mode & flag or self.is_quoted(info)
            if allowed and _filling_key(info, filling) not in self._refused_fillings:
                return int(filling)
        raise UserError(f"the broker fills {info.name} neither as IOC nor as FOK; ask it to, and restart the bridge")

    def _require_lasting_stops(self, info: Any) -> None:
        if info.order_gtc_mode == self._mt5.SYMBOL_ORDERS_DAILY:
            raise UserError(
                f"the broker deletes stops on {info.name} at the end of each day, which would leave a position without "
                'one; choose a symbol whose orders are "Good till cancelled" or "Good till today excluding SL/TP"'
            )

    def _require_permission(self) -> None:
        account = self._terminal.login()
        terminal = self._terminal.need(self._mt5.terminal_info())
        if not terminal.trade_allowed or terminal.tradeapi_disabled:
            raise UserError(
                "Algo Trading is off in the terminal; turn it on, and under Tools, Options, Expert Advisors "
                "do not disable it for the Python API"
            )
        if not (account.trade_allowed and account.trade_expert):
            raise UserError("programs may not trade this account; log in with its master password, or ask the broker")


def _filling_key(info: Any, filling: int) -> tuple[object, ...]:
    return info.name, info.trade_exemode, info.filling_mode, filling
