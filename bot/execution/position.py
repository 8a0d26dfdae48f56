"""A symbol's real position and its profit, as the venue's deals add up. `PositionKeeper` writes it."""

from decimal import Decimal
from typing import Annotated, NamedTuple

from bot.venues.venue import ZERO, PositionReport, Quote
from strategies.stored import BY_NAME, Stored


class Fill(NamedTuple):
    """Our part of a deal."""

    deal: str
    time: float
    units: Decimal
    price: float
    fee: float
    profit: float
    reason: str
    order: str | None = None
    bar: int | None = None
    expected: float | None = None  # the price; where there is a `bar`, the virtual account's, once that is known

    @property
    def slippage(self) -> float | None:
        """How much worse than expected the price was."""
        return None if self.expected is None else (self.price - self.expected) * (1 if self.units > 0 else -1)


class InferredFill(Stored):
    """A change of the position that stands in for a deal which the venue's history has not shown yet."""

    units: Decimal
    price: float
    time: float
    order: str | None = None
    external: bool = False


class LivePosition(Stored):
    history_cursor: str | None = None  # how far the venue's deals have been read
    units: Decimal = ZERO
    price: float = 0
    external_units: Decimal = ZERO  # others' part of the position, where the venue keeps only one for a symbol
    inferred: list[InferredFill] = []
    has_inferred_price: bool = False
    quotes: list[Annotated[Quote, BY_NAME]] = []  # the last two
    conversion: float = 0
    unit_value: float = 0  # in money, as last quoted
    margin_rate: float = 0
    realised: float = 0  # after fees
    accrued: float = 0  # swap that the venue will charge when the position closes
    fees: float = 0
    slippage: float = 0

    @property
    def profits(self) -> list[float]:
        """The profit so far by each of the last two quotes, with the open position."""
        prices = [quote.bid if self.units > 0 else quote.ask for quote in self.quotes] or [self.price]
        return [self.realised + self.profit_of(-self.units, at) - self.accrued * bool(self.units) for at in prices]

    @property
    def share(self) -> float:
        """Our share of what the venue charges for the position."""
        ours, theirs = self.units, self.external_units
        return float(ours / (ours + theirs)) if ours * theirs > 0 else not theirs

    def forget_history(self) -> None:
        """Stop reading the symbol's deals, when no strategy manages this flat position any longer."""
        self.history_cursor = None

    def add_slippage(self, fill: Fill) -> None:
        """Count a fill's slippage, which may be known only a bar later."""
        self.slippage += (fill.slippage or 0) * abs(float(fill.units)) * self.conversion

    def profit_of(self, units: Decimal, price: float) -> float:
        """Return what trading these units would realise."""
        return float(-clamp_toward_zero(units, -self.units)) * (price - self.price) * self.conversion

    def ours_in(self, report: PositionReport) -> Decimal:
        """Return our units in the venue's position. In a shared one, only what our deals explain is ours."""
        if not report.shared:
            return report.units
        return clamp_toward_zero(clamp_toward_zero(report.units - self.external_units, report.units), self.units)

    def agrees_with(self, report: PositionReport) -> bool:
        return self.ours_in(report) == self.units == report.units - self.external_units

    def closable_in(self, report: PositionReport) -> Decimal:
        """Return the units that an exit may close: none while it is unclear whose a shared position's units are."""
        return self.ours_in(report) if not report.shared or self.agrees_with(report) else ZERO


def clamp_toward_zero(units: Decimal, limit: Decimal) -> Decimal:
    """Return as much of `units` as lies between 0 and the limit."""
    return min(units, limit, key=abs) if units * limit > 0 else ZERO
