"""Keeps a protective stop on the whole position at the venue, and moves it with the decisions."""

from decimal import Decimal
from functools import partial
from typing import NamedTuple

from structlog.typing import FilteringBoundLogger

from bot.engine.snapshot import tightest_stop
from bot.execution.order_tracker import Job
from bot.execution.position import Fill
from bot.execution.state import ExecutionState
from bot.venues.venue import InstrumentSpec, PositionReport, Quote, Venue
from kernels.tracking import recentred

_PATIENCE = 30  # seconds for a stop to show at the venue, and between tries
_WAIT_WHILE_CLOSED = 900


class WantedLevels(NamedTuple):
    """The levels that a decision gives a position."""

    bar: int
    side: int
    close: float  # from which they were set
    stop: float  # 0 for none
    take: float
    may_widen: bool  # as for a new virtual trade
    distance: float = 0  # of a sized position's stop, which follows the closes both ways

    def fit(self, quote: Quote) -> bool:
        """Say whether the market bears out the close.

        A level that has lost half of its distance comes from a bad close, and would be hit by the next tick.
        """
        trigger = quote.bid if self.side > 0 else quote.ask
        close, levels = self.close + (trigger - quote.bid), ((self.side, self.stop), (-self.side, self.take))
        if self.may_widen and self.side * (trigger - close) > abs(close - self.stop) / 2:
            return False  # or it would take the stop far away
        return all(way * (trigger - level) > max(way * (close - level) / 2, 0) for way, level in levels if level)


def clearance(spec: InstrumentSpec) -> float:
    """Return how near the market a level may be set, with room for rounding and for the price to move."""
    return 1.2 * spec.min_stop_distance + 2 * float(spec.tick)


Levels = tuple[Decimal | None, Decimal | None]


class StopManager:
    def __init__(self, state: ExecutionState, spec: InstrumentSpec, venue: Venue, log: FilteringBoundLogger) -> None:
        self._state, self._position, self._levels = state, state.position, state.stops
        self._spec, self._venue, self._log = spec, venue, log
        self._refused_at: float | None = None
        self._unprotected_since: float | None = None
        self._is_passed = False  # the price has gone through the level of a stop that is missing
        self.has_failed = False  # so the position must be closed

    def remember(self, stop: Decimal | None, take: Decimal | None, bar: int | None = None) -> None:
        """Note the levels that the position has been given, and the bar whose decision they follow."""
        self._levels.stop, self._levels.take = float(stop or 0), float(take or 0)
        self._levels.bar = self._levels.bar if bar is None else bar

    def on_fill(self, fill: Fill, units_before: Decimal) -> None:
        if units_before * self._position.units < 0:
            self.remember(None, None)
        elif units_before and not self._position.units:
            self._levels.just_closed = fill.reason != "adjustment" or fill.order is not None

    def check(self, report: PositionReport, now: float) -> None:
        """Set `has_failed` if the position has no stop at the venue, and cannot be given one."""
        if report.stop is not None or not self._position.units or not self._position.ours_in(report):
            self._unprotected_since, self.has_failed = None, False
            return
        if self._unprotected_since is None:
            self._unprotected_since, self._refused_at, self._is_passed = now, None, False
        is_refused = self._is_passed or self._refused_at is not None
        cannot_be_set = is_refused or self._position.external_units or not self._levels.stop
        if (cannot_be_set or abs(now - self._unprotected_since) > _PATIENCE) and not self.has_failed:
            self._log.error("the position has no stop; if its strategy is live, it is closed")
            self.has_failed = True

    def change_due(
        self, report: PositionReport, quote: Quote | None, wanted: WantedLevels | None, now: float
    ) -> Job | None:
        """Return the call that brings the venue's levels in line: it moves them, puts them back, or removes them."""
        position, ours = self._position, self._levels
        if not position.agrees_with(report):
            return None
        if not position.units:
            return None if self._state.orders.under_way else self._removal(report)
        if not quote or position.external_units or self.has_failed:
            return None  # beside another's units, our levels stay as they are
        wait = _PATIENCE if quote.tradeable else _WAIT_WHILE_CLOSED
        if self._refused_at is not None and abs(now - self._refused_at) < wait:
            return None
        wanted, standing = self._to_follow(wanted, quote), float(report.stop or 0)
        if not wanted and standing and tightest_stop(self._state.lots, ours.stop, standing) == standing:
            return None
        if (levels := self._levels_for(report, quote, wanted)) is None:
            self._is_passed = True
            return None
        if levels == (report.stop, report.take):
            self.remember(*levels, wanted and wanted.bar)
            return None
        return partial(self._set, levels, wanted and wanted.bar, now)

    def levels_to_add(self, report: PositionReport, quote: Quote, wanted: WantedLevels) -> Levels | None:
        """Return the levels for an order that adds to the position; None if its stop is missing or about to be hit."""
        trigger = quote.bid if wanted.side > 0 else quote.ask
        is_clear = report.stop and wanted.side * (trigger - float(report.stop)) > clearance(self._spec)
        return self._levels_for(report, quote, wanted) if is_clear else None

    def _levels_for(self, report: PositionReport, quote: Quote, wanted: WantedLevels | None) -> Levels | None:
        """Return the levels that the held position should have now, or None if its missing stop has been passed."""
        ours, spec, standing = self._levels, self._spec, float(report.stop or 0)
        side, trigger = (1, quote.bid) if self._position.units > 0 else (-1, quote.ask)
        if not standing and side * (trigger - ours.stop) <= 0:
            return None
        if (wanted := self._to_follow(wanted, quote)) and wanted.may_widen and wanted.stop:
            stop, standing = recentred(standing or ours.stop, wanted.stop, wanted.distance), 0
        else:
            stop = tightest_stop(side, ours.stop, standing, wanted.stop if wanted else 0)
        stop = tightest_stop(side, standing, trigger - side * max(side * (trigger - stop), clearance(spec)))
        take = wanted.take if wanted else ours.take
        take = take and trigger + side * max(side * (take - trigger), clearance(spec))
        return spec.price(stop), spec.price(take) if take else None

    def _to_follow(self, wanted: WantedLevels | None, quote: Quote) -> WantedLevels | None:
        is_new = wanted and wanted.bar != self._levels.bar and wanted.side * self._position.units > 0
        return wanted if wanted and is_new and wanted.fit(quote) else None

    async def _set(self, levels: Levels, bar: int | None, now: float) -> None:
        if refusal := await self._venue.set_stops(self._state.symbol, *levels):
            self._refused_at = now
            self._log.warning("the venue refused a stop", stop=float(levels[0] or 0), cause=refusal)
        else:
            self.remember(*levels, bar)

    def _removal(self, report: PositionReport) -> Job | None:
        """Remove levels that outlived our position, since they could close another's. Another's own levels stay."""
        if standing := {report.stop, report.take} - {None}:
            ours = {self._spec.price(level) for level in (self._levels.stop, self._levels.take) if level}
            if not self._position.external_units or (self._levels.just_closed and standing <= ours):
                return self._remove
        self._levels.just_closed = False
        return None

    async def _remove(self) -> None:
        await self._venue.set_stops(self._state.symbol, None, None)
        self._levels.just_closed = False
