"""What a symbol's real position should be: the last decision, sized once for the real account."""

from decimal import Decimal

from bot.engine.snapshot import TargetPosition
from bot.venues.venue import ZERO, Quote
from strategies.stored import Stored

_LAST_TICKS = 5  # seconds after a close, in which a quote may still belong to the session that has ended
_AHEAD = 300  # seconds by which a wait is extended at a time, so that it need not be written at every poll


class Goal(Stored):
    """It stands until the next decision replaces it, also across a restart. An order is the gap to it."""

    bar: int | None = None  # of the decision
    virtual: float = 0  # its lots
    units: Decimal = ZERO
    reason: str = "signal"  # of the exits toward it
    wanted: float = 0  # the unsigned units before the limits on all symbols
    unit_value: float = 0  # at the price bound
    units_per_virtual_lot: float = 0
    adds: bool = False  # an entry may be sent, and is not done yet
    waits: bool = False  # it was last held back by a closed market or a blackout
    lapses: float = 0  # when the next decision is overdue
    has_opened: bool = False  # the market, since the decision
    stopped: int = 0  # the side that the venue last closed at a level, and when
    stopped_at: float = 0

    def follows(self, target: TargetPosition) -> bool:
        return self.bar == target.bar and self.virtual == target.lots

    def want(self, units: float, unit_value: float) -> None:
        self.wanted, self.unit_value = units, unit_value

    def take(self, target: TargetPosition, units: Decimal, adds: bool, lapses: float) -> None:
        self.bar, self.virtual, self.units, self.adds = target.bar, target.lots, units, adds
        self.reason, self.waits, self.lapses, self.has_opened = "signal", self.waits and adds, lapses, False

    def be_flat(self, target: TargetPosition | None, reason: str) -> None:
        """Hold nothing until the next decision."""
        if target and target.bar and not self.follows(target):
            self.bar, self.virtual = target.bar, target.lots
        if self.reason != reason or self.units or self.wanted or self.adds:
            self.reason, self.units, self.adds, self.waits = reason, ZERO, False, False
            self.wanted = self.unit_value = 0

    def note_ratio(self, units_per_virtual_lot: float) -> None:
        self.units_per_virtual_lot = units_per_virtual_lot

    def cut_to(self, units: Decimal) -> None:
        self.units = units

    def stop_adding(self) -> None:
        self.adds = self.waits = False

    def note_wait(self, for_the_market: bool) -> None:
        self.waits = for_the_market

    def note_market(self, is_closed: bool, quote: Quote, close: int, span: int, now: float) -> None:
        """Let an entry outlast a closed market: the next decision is due only a bar's `span` after it has opened."""
        has_traded = quote.time > close + _LAST_TICKS
        if not is_closed:
            self.has_opened |= has_traded
        elif not self.has_opened and (now <= self.lapses or not has_traded) and self.lapses < now + span:
            self.lapses = now + span + _AHEAD

    def note_stop(self, side: int, time: float) -> None:
        self.stopped, self.stopped_at = side, time

    def is_stopped(self, target: TargetPosition, timeframe: int) -> bool:
        """Say whether the venue has stopped the real position out of the virtual trade that is still open."""
        began = target.opened if target.held * target.lots > 0 else target.bar + timeframe
        return self.stopped * target.lots > 0 and began <= self.stopped_at
