"""What is stored of a real account: of each strategy, and of each of its symbols."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

from pydantic import Field

from bot.execution.goal import Goal
from bot.execution.loss_limits import ImplementationShortfall, LossLimitState
from bot.execution.orders import OrderTracking
from bot.execution.position import LivePosition, clamp_toward_zero
from strategies.stored import Stored

FOREIGN = "a position that is not ours shares the symbol"


class Block(NamedTuple):
    """Why nothing opens, as a code for metrics and in words."""

    code: str
    text: str


class StopLevels(Stored):
    """The levels that the position should have at the venue. Only `StopManager` changes them."""

    stop: float = 0
    take: float = 0
    bar: int | None = None  # whose decision they follow
    just_closed: bool = False  # the position has closed, and these levels may still stand


class TradingBlocks(Stored):
    """What keeps a symbol's entries out, besides the limits. Whoever finds a cause reports it through a method."""

    lock: str | None = None
    dust: bool = False  # what is left of the position is too small to close
    not_tradeable: str | None = None  # why the venue refuses the symbol
    trouble: str | None = None  # with this symbol alone, at the last poll

    def lock_symbol(self, cause: str, alert: Callable[..., object]) -> None:
        is_new, self.lock = self.lock != cause, cause
        if is_new:
            alert("the symbol is locked; check the account, then run `habibot resume`", cause=cause)

    def resume(self) -> None:
        self.lock = None

    def note_dust(self, dust: bool) -> None:
        self.dust = dust

    def note_refusal(self, reason: str | None) -> None:
        self.not_tradeable = reason

    def note_trouble(self, trouble: str | None) -> None:
        self.trouble = trouble


class ExecutionState(Stored):
    """One symbol of a strategy. Each part has one writer: `PositionKeeper`, `OrderTracker`, `StopManager`, or itself.

    No manager need be running for `resume` or for giving up a symbol, so those two are methods of the parts.
    """

    account: str
    strategy: str
    symbol: str
    venue_symbol: str
    currency: str
    units_in_lot: float
    position: LivePosition = Field(default_factory=LivePosition)
    goal: Goal = Field(default_factory=Goal)
    orders: OrderTracking = Field(default_factory=OrderTracking)
    stops: StopLevels = Field(default_factory=StopLevels)
    blocks: TradingBlocks = Field(default_factory=TradingBlocks)

    @property
    def lots(self) -> float:
        return float(self.position.units) / self.units_in_lot

    @property
    def worst_case_units(self) -> Decimal:
        """The unsigned units that are held, and that an unconfirmed entry may add."""
        return abs(self.position.units) + abs(self.orders.may_add)

    @property
    def expected_units(self) -> Decimal:
        """The position once the orders under way have filled."""
        units = self.position.units + self.orders.may_add
        return units + clamp_toward_zero(self.orders.may_cut, -units)

    @property
    def is_open(self) -> bool:
        """Whether anything of ours is, or may be, at the venue."""
        return bool(self.position.units or self.orders.unconfirmed_units or self.orders.unfinalised)

    @property
    def is_cleared(self) -> bool:
        """Whether nothing is open, and no stop can have outlived the position."""
        return not (self.is_open or self.stops.just_closed)

    @property
    def latest_news(self) -> str:
        order = self.orders.latest
        return self.blocks.trouble or (f"the order is {order.state}; {order.detail}" if order else "no order")

    @property
    def entry_block(self) -> Block | None:
        """What keeps every entry in this symbol out, if anything does."""
        blocks = self.blocks
        if blocks.lock:
            return Block("locked", f"locked until `habibot resume`: {blocks.lock}")
        if blocks.not_tradeable:
            return Block("venue", f"the venue refuses: {blocks.not_tradeable}")
        if blocks.dust:
            text = "what is left of the position is under the venue's smallest order; close it by hand"
            return Block("remainder", text)
        return Block("foreign", FOREIGN) if self.position.external_units else None

    def note_terms(self, venue_symbol: str, units_in_lot: float) -> None:
        """Take the venue's name and the lot, which may not have been known at first."""
        self.venue_symbol, self.units_in_lot = venue_symbol, units_in_lot


class StrategyState(Stored):
    """What holds for all the symbols of one strategy on one real account."""

    account: str
    strategy: str
    currency: str
    losses: LossLimitState = Field(default_factory=LossLimitState)
    shortfall: ImplementationShortfall = Field(default_factory=ImplementationShortfall)
    flattened: bool = False
    venue_error: str | None = None  # at the last poll
    connected_at: float = 0  # tells the latest of a strategy's accounts

    def flatten(self) -> None:
        self.flattened = True

    def resume(self) -> None:
        self.flattened = False
        self.losses.reset()

    def note_poll(self, error: str | None) -> None:
        self.venue_error = error

    def note_connected(self, now: float) -> None:
        self.connected_at = now

    def entry_block(self, overall: LossLimitState) -> Block | None:
        """Say what keeps the strategy flat, if anything does."""
        for scope, losses in (("", self.losses), ("over all strategies, ", overall)):
            if losses.halt:
                until = "00:00 UTC" if losses.halt_ends else "`habibot resume`"
                return Block("halted", f"halted until {until}: {scope}{losses.halt}")
        return Block("paused", "flattened, and paused until `habibot resume`") if self.flattened else None
