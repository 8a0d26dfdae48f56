"""The limits that close positions: a day's loss, a drawdown, and doing worse than the virtual account."""

import math

from bot.config.risk import AccountRiskSettings
from kernels.limits import DRAWDOWN, NO_LIMIT, Losses, watch_losses
from strategies.settings import percent_text
from strategies.stored import Stored

_TRADES = 50


class LossLimitState(Stored):
    """Follows our own profit, not the account's equity, which deposits and others' trades move too."""

    day: int = 0
    day_start: float = 0
    last: float = 0
    peak: float = 0
    halt: str | None = None
    halt_ends: float | None = None  # None until `resume`

    def update(self, low: float, high: float, equity: float, limits: AccountRiskSettings, now: float) -> str | None:
        """Take the profits by the last two quotes, and return a halt as it begins."""
        ends = (self.halt_ends or math.inf) if self.halt else -math.inf
        losses = Losses(self.day, self.day_start, self.last, self.peak, ends)
        losses, limit = watch_losses(losses, (low, high), equity, limits.max_daily_loss, limits.max_drawdown, now)
        self.day, self.day_start, self.last, self.peak, ends = losses
        if ends == -math.inf:
            self.halt = self.halt_ends = None
        if limit == NO_LIMIT:
            return None
        key = "max_drawdown" if limit == DRAWDOWN else "max_daily_loss"
        cause = f"the loss has reached {key}, {percent_text(getattr(limits, key))}"
        return self.begin_halt(cause, None if limit == DRAWDOWN else ends)

    def begin_halt(self, cause: str, ends: float | None = None) -> str:
        self.halt, self.halt_ends = cause, ends
        return cause

    def reset(self) -> None:
        """Lift a halt, and count losses from here. Without a halt nothing moves, so a pause widens no limit."""
        if self.halt:
            self.peak = self.peak if self.halt_ends else self.last
            self.day_start, self.halt, self.halt_ends = self.last, None, None


class RoundTrip(Stored):
    """A real trade, to be compared with the virtual trade that it followed."""

    bar: int  # that decided on it
    size: float = 0  # money for a move of 1 in price
    profit: float = 0


class ImplementationShortfall(Stored):
    """How much less the latest real trades earned than the virtual ones would have at their size.

    Positions that track their targets are resized all the time, so there it is the fills that are compared.
    """

    open: RoundTrip | None = None
    waiting: list[RoundTrip] = []  # for the virtual trade to close
    gaps: list[float] = []
    last_round: int | None = None  # whose fills the last gap sums up

    def begin(self, bar: int | None) -> None:
        """Begin the trade that follows the virtual one decided on this bar. With None it is not compared."""
        self.open = None if bar is None else RoundTrip(bar=bar)

    def add(self, profit: float, size: float) -> None:
        if self.open:
            self.open.size = max(self.open.size, size)
            self.open.profit += profit

    def close(self, reason: str) -> None:
        """End the open trade. It is compared only if it ended as a virtual trade can."""
        self.waiting += [self.open] if self.open and reason in ("signal", "hours", "stop", "take") else []
        self.open = None

    def compare(self, trip: RoundTrip, virtual_profit: float) -> None:
        self.waiting.remove(trip)
        self.gaps = [*self.gaps, virtual_profit * trip.size - trip.profit][-_TRADES:]

    def add_fill(self, of_round: int, gap: float) -> None:
        """Count what a fill cost beyond the virtual one. A round's fills count as one trade."""
        if of_round != self.last_round or not self.gaps:
            self.gaps, self.last_round = [*self.gaps, 0][-_TRADES:], of_round
        self.gaps[-1] += gap

    def exceeds(self, limit: float) -> bool:
        """Say whether the shortfall has passed a limit, and if so count anew."""
        if exceeded := sum(self.gaps) > limit:
            self.gaps = []
        return exceeded
