"""Decides when a step is sealed: when every bar that is expected in it has come, or the rest are overdue."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from bot.clock import Clock
from bot.store.bars import EARLIEST, LATEST
from strategies.market.bars import fresh_until, whole_gap

_SHORTEST, _LONGEST = 0.25, 5.0  # seconds of patience
_MOST_MISSED = 4  # steps, after which a symbol is no longer waited for; a long weekend has fewer
_LONG_WAIT = 6  # times the patience: after a start, and for promised bars once fresh ones have come


class Sealer:
    """Follows how far each symbol has come. `sealed` is the last step that may be decided on."""

    def __init__(self, symbols: Sequence[str], timeframe: int, is_polled: bool) -> None:
        """Wait for these symbols. Where they are polled, old steps wait until `note_poll` has come for each."""
        self._places, self._timeframe, self._is_polled = {s: at for at, s in enumerate(symbols)}, timeframe, is_polled
        self._due = np.full(len(symbols), EARLIEST)  # no further bar of a symbol is expected up to this step
        self._promised = np.full(len(symbols), is_polled)  # its next bars exist, and will come
        self._missed = np.zeros(len(symbols), int)
        self._sealed = self._first_open = self._newest = EARLIEST
        self._is_fresh = False  # the newest step
        self._progress = asyncio.Event()

    @property
    def sealed(self) -> int:
        if self._sealed < self._newest:
            self._sealed = max(self._sealed, min(int(self._due.min()), self._newest))
        return self._sealed

    def resume(self, step: int) -> None:
        """Go on after a step that was sealed before a restart."""
        self._sealed, self._newest = max(self._sealed, step), max(self._newest, step)

    def note_bar(self, symbol: str, step: int, due: int | None, fresh: bool) -> None:
        """Note a bar. `due` is what its feed has said of the next, as the journal stores it."""
        # Only bars that the open steps wait for extend the wait. Later steps must not, or it might never end.
        if step > self._newest == self.sealed:
            self._first_open = step
        if step < self._newest or step == self._first_open:
            self._progress.set()
        if step > self._newest:
            self._newest, self._is_fresh = step, fresh
            if self._is_polled and not fresh:  # after an outage the others have old bars too
                self._promised |= self._due < step
        self.note_due(symbol, step, due, fresh)

    def note_due(self, symbol: str, step: int, due: int | None, fresh: bool) -> None:
        """Note that a symbol has come as far as this step, which does not open the step for the others."""
        place = self._places[symbol]
        self._due[place] = step if due == step else max(step + whole_gap(self._timeframe) - 1, due or EARLIEST)
        self._promised[place], self._missed[place] = due == step or (self._is_polled and not fresh), 0

    def note_poll(self, symbol: str, now: float) -> None:
        """Note that the venue has given all of a symbol's old bars. A fresh one may only be slow to show."""
        place = self._places[symbol]
        self._due[place] = max(self._due[place], int(now) - fresh_until(0, self._timeframe))
        self._promised[place] = False

    def drop_promise(self, symbol: str) -> None:
        """Note that a promised bar has come, though it cannot be taken yet, and that no other is promised."""
        self._promised[self._places[symbol]] &= self._is_polled

    def note_end(self, symbol: str) -> None:
        self._due[self._places[symbol]] = LATEST

    async def keep_deadlines(self, clock: Clock, on_overdue: Callable[[list[str]], None]) -> None:
        """Seal the steps whose missing bars are overdue, for ever, and tell which symbols those are."""
        self._progress.clear()
        waits, least = 0, _LONG_WAIT  # after a start the feed must first connect
        while True:
            is_open, short = self.sealed < self._newest, min(max(self._timeframe / 4, _SHORTEST), _LONGEST)
            with suppress(TimeoutError):
                async with clock.timeout((short if self._is_fresh else _LONGEST) if is_open else None):
                    await self._progress.wait()
            if self._progress.is_set():
                self._progress.clear()
                waits, least = 0, 1
            elif (waits := waits + 1) >= least and (overdue := self._give_up(waits >= _LONG_WAIT and self._is_fresh)):
                on_overdue(overdue)

    def _give_up(self, on_promises: bool) -> list[str]:
        self._promised &= not on_promises
        until = int(self._due[self._promised].min(initial=self._newest))
        if until <= self.sealed:
            return []
        self._sealed, overdue = until, self._due < until
        self._missed[overdue] += 1 if self._is_fresh else _MOST_MISSED
        self._due[overdue] = np.where(self._missed[overdue] < _MOST_MISSED, until, LATEST)
        return [symbol for symbol, place in self._places.items() if overdue[place]]
