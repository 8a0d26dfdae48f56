"""Follows one strategy's feed: it raises one alert for the bars that have stopped, and journals what is wrong."""

import math
from collections.abc import Callable, Mapping

import structlog

from bot.clock import Clock
from bot.feeds.messages import Stream
from bot.service.health.blockers import is_stale
from bot.service.health.overdue import is_feed_dead, overdue_symbols
from bot.service.runner import StrategyRunner
from bot.store.feed_states import FeedState, feed_state, save_feed_state
from bot.store.journal import Journal
from bot.text import listing

_BETWEEN_ALERTS = 3600  # seconds; thin symbols may stop and go on all day


class FeedMonitor:
    def __init__(self, runner: StrategyRunner, journal: Journal, clock: Clock, ask_again: Callable[[], None]) -> None:
        """`ask_again` is called when a symbol's bars have stopped."""
        self._runner, self._journal, self._clock, self._ask_again = runner, journal, clock, ask_again
        self._log, self._intakes = structlog.get_logger(strategy=runner.name), runner.feed.intakes
        self.state = FeedState()  # replaced and never changed, since other threads read it
        self._stored = feed_state(journal, runner.name)
        self._alerted: frozenset[str] = frozenset()
        self._alerted_at = -math.inf

    def update(self, errors: Mapping[Stream, str]) -> None:
        """Look at the bars as they stand now. `errors` says why the feed gives nothing for a stream."""
        runner, before, now = self._runner, self.state, self._clock.now()
        members, timeframe = runner.engine.state.symbols, runner.strategy.timeframe
        last_bars = {symbol: self._intakes[symbol].time for symbol in self._expected()}
        traded = {symbol: last for symbol, last in last_bars.items() if symbol in members}
        overdue = overdue_symbols(runner.name, runner.strategy, last_bars if traded else {}, self._journal, now)
        is_silent = now - runner.feed.received_at > min(max(2 * timeframe, 5), 60)
        if not is_silent and is_stale(runner.engine.state.last_bar, timeframe, now):  # old bars are still coming
            overdue &= before.overdue
        self.note(errors, overdue, is_feed_dead(overdue, traded, timeframe, now))
        if overdue - before.overdue:
            self._ask_again()
        if overdue:
            self._alert(before.is_dead)
        elif self._alerted:
            if not any(is_stale(last_bars[symbol], timeframe, now) for symbol in self._alerted & last_bars.keys()):
                self._log.info("bars are fresh again", notify=True)
            self._alerted = frozenset()

    def note(self, errors: Mapping[Stream, str], overdue: frozenset[str] = frozenset(), is_dead: bool = False) -> None:
        """Publish the feed's state, and store it if it has changed."""
        timeframe, expected = self._runner.strategy.timeframe, self._expected() if errors else []
        failing = {symbol: error for symbol in expected if (error := errors.get(Stream(symbol, timeframe)))}
        refused = {symbol: cause for symbol in sorted(overdue) if (cause := self._intakes[symbol].admission.trouble)}
        error = next(iter(failing.values()), None) if len(failing) == len(expected) else None
        self.state = FeedState(
            error=error, troubles={} if error else refused | failing, overdue=overdue, is_dead=is_dead
        )
        if self.state != self._stored:
            save_feed_state(self._journal, self._runner.name, self.state)
            self._stored = self.state

    def _expected(self) -> list[str]:
        """List the symbols whose bars should come: all that it reads, unless they have ended."""
        members = self._runner.engine.state.symbols
        return [symbol for symbol in self._intakes if not (symbol in members and members[symbol].ended)]

    def _alert(self, was_dead: bool) -> None:
        state, now = self.state, self._clock.monotonic()
        if state.is_dead and not was_dead:
            is_refused = any(self._intakes[symbol].admission.trouble for symbol in state.overdue)
            text = "the feed's last bar was not taken" if is_refused else "bars have stopped in an open market"
            text += "; nothing opens"
        elif (
            not state.is_dead
            and (was_dead or state.overdue - self._alerted)
            and now >= self._alerted_at + _BETWEEN_ALERTS
        ):
            text, self._alerted_at = "some symbols' bars have stopped in an open market; the others go on", now
        else:
            return
        self._alerted, symbols = state.overdue, sorted(state.overdue)
        facts = {
            "symbols": listing(symbols) if len(self._intakes) > 1 else None,
            "cause": state.error or next(filter(None, map(state.troubles.get, symbols)), None),
        }
        self._log.error(text, **{key: value for key, value in facts.items() if value})
