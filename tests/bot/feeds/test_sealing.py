"""When a step is sealed."""

import asyncio
from contextlib import contextmanager

from bot.clock import Clock
from bot.feeds.sealing import Sealer
from bot.store.bars import EARLIEST
from strategies.settings import DAY


class Stopwatch(Clock):
    """Times out only when the test says that the time is over."""

    def timeout(self, seconds):
        self.seconds, self._timeout = seconds, asyncio.timeout(None)
        return self._timeout

    async def run_out(self, times=1):
        for _ in range(times):
            await settle()
            if self.seconds is not None:
                self._timeout.reschedule(0)
        await settle()


async def settle():
    for _ in range(5):
        await asyncio.sleep(0)


@contextmanager
def deadlines(sealer):
    clock, overdue = Stopwatch(), []
    task = asyncio.create_task(sealer.keep_deadlines(clock, overdue.append))
    try:
        yield clock, overdue
    finally:
        task.cancel()


def send(sealer, step, symbols, fresh=True, promised=False):
    for symbol in symbols:
        sealer.note_bar(symbol, step, step if promised else None, fresh)


def test_a_step_is_sealed_by_its_last_bar_and_does_not_wait_for_markets_that_close_at_other_hours():
    sealer = Sealer("ABC", DAY, is_polled=False)
    send(sealer, 0, "AB")
    send(sealer, 36_000, "C")
    send(sealer, DAY, "A")
    assert sealer.sealed < DAY
    send(sealer, DAY, "B")
    assert sealer.sealed == DAY


async def test_a_silent_symbol_costs_one_short_wait_even_while_later_steps_keep_coming():
    sealer = Sealer("ABC", 60, is_polled=False)
    with deadlines(sealer) as (clock, overdue):
        await settle()
        send(sealer, 0, "ABC", fresh=False)
        send(sealer, 60, "AB", fresh=False)
        await settle()
        waiting = clock._timeout
        send(sealer, 120, "AB", fresh=False)
        await settle()
        assert (clock._timeout is waiting, clock.seconds, sealer.sealed) == (True, 5, 59)
        await clock.run_out()
        assert (overdue, sealer.sealed) == ([["C"]], 120)
        send(sealer, 180, "AB", fresh=False)
        assert sealer.sealed == 180


async def test_a_promised_bar_is_waited_for_until_fresh_bars_show_that_its_publisher_is_gone():
    sealer = Sealer("AB", 60, is_polled=False)
    with deadlines(sealer) as (clock, overdue):
        await settle()
        send(sealer, 0, "AB", fresh=False, promised=True)
        send(sealer, 60, "A", fresh=False, promised=True)
        await clock.run_out(20)
        assert sealer.sealed == 0
        send(sealer, 120, "A")
        await clock.run_out(6)
        assert (overdue, sealer.sealed) == ([["B"]], 120)


async def test_after_a_start_an_open_step_waits_longer_for_the_feed_to_connect():
    sealer = Sealer("AB", 60, is_polled=False)
    send(sealer, 0, "A", fresh=False)
    with deadlines(sealer) as (clock, _):
        await clock.run_out(5)
        assert sealer.sealed == EARLIEST
        await clock.run_out()
        assert sealer.sealed == 0


def test_old_steps_of_a_venue_wait_for_each_symbols_poll_and_a_fresh_one_is_not_settled_by_it():
    sealer = Sealer("AB", DAY, is_polled=True)
    for step in (0, DAY):
        send(sealer, step, "A", fresh=False)
    send(sealer, 2 * DAY, "A")
    assert (sealer._give_up(on_promises=False), sealer.sealed) == ([], EARLIEST)
    sealer.note_poll("B", now=3 * DAY + 1)
    assert DAY <= sealer.sealed < 2 * DAY
