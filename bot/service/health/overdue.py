"""Finds the symbols whose bars have stopped while their own market is open, and tells that from a dead feed."""

import math
from collections.abc import Mapping
from functools import cache

from bot.config.strategy import StrategySettings
from bot.service.health.blockers import is_stale
from bot.store.journal import Journal
from strategies.market.hours import is_quiet
from strategies.settings import DAY

_WEEK = 7 * DAY
_BARS = 3  # a market counts as open once it has been so for this many


def overdue_symbols(
    name: str, strategy: StrategySettings, last_bars: Mapping[str, int | None], journal: Journal, now: float
) -> frozenset[str]:
    """Return those that are stale in an open market. Where sessions are not known, an earlier week's bars tell."""
    timeframe = strategy.timeframe
    if not (stale := {symbol: last for symbol, last in last_bars.items() if is_stale(last, timeframe, now)}):
        return frozenset()
    is_off, first = any(is_quiet(now - bars * timeframe) for bars in range(_BARS)), journal.first_received(name)

    @cache
    def traded(weeks_ago: int) -> Mapping[str, int] | None:
        then = int(now) - weeks_ago * _WEEK
        start = then - _BARS * timeframe
        return None if first is None or first > start + timeframe else journal.count_bars(name, start, then)

    def is_open(symbol: str, last: int | None) -> bool:
        kind = strategy.terms_of(symbol).contract.kind
        if kind in ("crypto", "forex") or is_off:
            return kind == "crypto" or not is_off
        if last is None:
            return (counts := traded(1)) is None or max(counts.values(), default=0) >= _BARS
        counts = traded(max(math.ceil((now - last) / _WEEK), 1))  # from before it fell silent
        return counts is None or counts.get(symbol, 0) >= _BARS

    return frozenset(symbol for symbol, last in stale.items() if is_open(symbol, last))


def is_feed_dead(overdue: frozenset[str], last_bars: Mapping[str, int | None], timeframe: int, now: float) -> bool:
    """Say whether most of these symbols are overdue, or else no bar comes although one of the last to come is due."""
    if 2 * len(own := overdue & last_bars.keys()) > len(last_bars):
        return True
    newest = max((last for last in last_bars.values() if last is not None), default=None)
    if newest is None or not is_stale(newest, timeframe, now):
        return False
    return any(not is_stale(last_bars[symbol], timeframe, newest + timeframe) for symbol in own)
