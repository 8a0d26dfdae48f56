"""Defines what the order manager and the feed ask of a venue.

Sizes are signed units of the base asset, in decimal. Times are UTC seconds. Money is in the account's currency.
Symbols are as the config writes them.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from decimal import ROUND_DOWN, Decimal
from importlib import import_module
from typing import Literal, NamedTuple, Protocol, cast

from bot.config.brokers import BrokerSettings
from bot.errors import UserError
from strategies.market.bars import Bars
from strategies.market.instrument import Instrument

PAGE = 4000  # the most bar lengths that one call of `Venue.bars` spans
ZERO = Decimal(0)
OWNER = re.compile("hb[0-9a-f]{4}")  # what any journal marks its orders with


def to_decimal(number: Decimal | float) -> Decimal:
    """Round to twelve digits, which drops a float's error: 0.29 stays 0.29."""
    return Decimal(f"{number:.12g}")


def decimal_text(number: Decimal) -> str:
    """Write a number without an exponent or trailing zeros."""
    return f"{number.normalize():f}"


class VenueError(Exception):
    """The venue did not answer, or not in a way that can be used. It may pass. The message holds no secret."""


class DelistedError(UserError):
    """The venue has ended the symbol for good. A halt, a closed market or a symbol that it never had is not this."""


class Account(NamedTuple):
    id: str  # tells this account from the user's others, such as "oanda 101-004-1234567-001"
    demo: bool
    currency: str
    equity: float
    margin: float  # in use


class InstrumentSpec(NamedTuple):
    name: str  # the venue's own, the same for every way of writing the symbol
    step: Decimal
    min_quantity: Decimal
    max_quantity: Decimal  # in one order
    tick: Decimal
    min_notional: float = 0  # of an entry, as units × price
    min_stop_distance: float = 0  # how far a stop or take-profit must lie from the price that would trigger it
    lot: Decimal | None = None  # units in a lot, where the venue's users count in lots

    def round_down(self, units: Decimal | float) -> Decimal:
        """Round toward zero, to a whole number of steps."""
        return (to_decimal(units) / self.step).to_integral_value(ROUND_DOWN) * self.step

    def price(self, level: float) -> Decimal:
        return (to_decimal(level) / self.tick).to_integral_value() * self.tick


class Quote(NamedTuple):
    time: float
    bid: float
    ask: float
    tradeable: bool
    conversion: float  # money for one unit moving by 1 in price
    margin_rate: float  # the share of a position's value that it ties up


class PositionReport(NamedTuple):
    units: Decimal = ZERO
    price: float = 0
    stop: Decimal | None = None  # None unless all of it has one. With no units, a stop of ours that was left behind
    take: Decimal | None = None
    shared: bool = False  # the venue keeps one position for everyone, so `units` may include another's
    accrued: float = 0  # swap that is owed on it, and in no deal yet
    opposing_units: Decimal = ZERO  # others' units that keep our entries out: they would net, or be doubled

    @property
    def has_stray_levels(self) -> bool:
        return not self.units and (self.stop is not None or self.take is not None)


Cause = Literal["order", "stop", "take", "manual", "liquidation", "swap"]


class Deal(NamedTuple):
    """An entry in the venue's history that changed what `PositionReport.units` counts, or charged for holding it."""

    id: str
    time: float
    units: Decimal  # 0 for swap and funding
    price: float
    fee: float  # commission, swap and funding; negative is a credit
    cause: Cause
    order: str | None = None  # our id, when the cause is "order"
    profit: float | None = None  # before the fee, where the venue states it


class History(NamedTuple):
    deals: list[Deal]  # oldest first
    cursor: str  # from which to go on


class OrderRequest(NamedTuple):
    """An order that fills at once, in whole or in part, or not at all. It never rests.

    An entry opens a position or adds to it, and no unit is without a stop meanwhile. A cut leaves the rest its stop.
    """

    id: str  # 16 letters and digits, beginning with the owner
    symbol: str
    units: Decimal
    sent: float
    expires: float  # where the venue can be told so, it must not act later
    history_cursor: str  # a position in the venue's history from before it was sent
    reduce_only: bool = False  # it can only make our position smaller
    limit_price: Decimal | None = None  # the worst price. An entry has one, and a stop
    stop: Decimal | None = None
    take: Decimal | None = None


class OrderReport(NamedTuple):
    """What became of an order. `rejected` is only for what is certain never to fill; any doubt is `unknown`."""

    state: Literal["unknown", "accepted", "ended", "rejected"]
    filled: Decimal = ZERO  # signed, when it has ended
    detail: str = ""


class Venue(Protocol):
    """A broker or exchange. No call waits long. A fault is a `VenueError`, or a `UserError` if the user must act."""

    narrowest_spreads: bool
    """Whether a bar's spread is the narrowest in it, and not that of its opening."""

    async def account(self) -> Account: ...

    async def instrument(self, symbol: str) -> Instrument:
        """Return what the venue states of the symbol: its kind, currencies, point and sizes."""

    async def spread(self, symbol: str) -> float:
        """Return the present spread, in price. It needs no login where the venue needs none."""

    async def spec(self, symbol: str) -> InstrumentSpec:
        """Return the symbol's steps and limits, or raise UserError. It needs no login where the venue needs none."""

    async def require_trading(self, symbol: str) -> None:
        """Raise UserError unless this account can trade the symbol long and short, with a stop on each entry."""

    async def bars(self, symbol: str, timeframe: int, start: int, end: int) -> Bars:
        """Return every finished bar that opens from `start` up to `end`. A timeframe that it lacks is a UserError.

        A perpetual's bars have the further column `funding`. A `DelistedError` comes only when no bar is left to give.
        """

    async def quotes(self, symbols: Sequence[str]) -> dict[str, Quote]:
        """Return the symbols' quotes. Like the next two, it asks about the account, and not about each symbol.

        A symbol that the venue has no price for is left out, and keeps no other from its answer.
        """

    async def positions(self, symbols: Sequence[str]) -> dict[str, PositionReport]:
        """Return a report for each symbol, also for a flat or a delisted one."""

    async def histories(self, cursors: Mapping[str, str | None]) -> dict[str, History]:
        """Return each symbol's deals after its cursor. None asks only for the present cursor.

        A deal may come again under the same id. None may be missed, even if the history shows it late.
        """

    async def send(self, order: OrderRequest) -> OrderReport:
        """Send the order once, and never again. A fault at the venue or on the way is a report, not an exception."""

    async def find(self, order: OrderRequest) -> OrderReport:
        """Look for the order by our id, among open orders and in the history. Not found is `unknown`."""

    async def set_stops(self, symbol: str, stop: Decimal | None, take: Decimal | None) -> str | None:
        """Make these the levels of our whole position, never leaving it without a stop. Returns the reason if refused.

        They can only reduce it. With no stop, remove the levels: our units are gone, though another's may remain.
        """


def open_venue(settings: BrokerSettings, owner: str) -> AbstractAsyncContextManager[Venue]:
    """Open a venue, asking nothing of it yet. `owner` is six letters and digits that tag our orders and positions."""
    adapter = import_module(f"bot.venues.{settings.kind}.adapter")
    return cast(AbstractAsyncContextManager[Venue], adapter.connect(settings, owner))
