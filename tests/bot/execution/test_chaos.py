"""`python -m benchmarks orders` runs 10,000 of these."""

import asyncio
from collections import Counter

import pytest
from structlog.testing import capture_logs

from bot.execution.goal import Goal
from bot.execution.order_tracker import OrderTracker
from bot.execution.orders import OrderTracking
from bot.execution.position_keeper import PositionKeeper
from bot.execution.risk_engine import Room
from bot.execution.stop_manager import StopManager
from tests.bot.execution.chaos import run


async def tally_of(seeds):
    tally = Counter()
    with capture_logs():
        for seed in seeds:
            try:
                tally += await run(seed)
            except BaseException as error:
                error.add_note(f"seed {seed}")
                raise
    return tally


async def test_no_order_doubles_no_limit_is_passed_and_the_books_agree():
    tally = await tally_of([*range(40), 374, 867, 949])  # the last ones reach rare races
    calls = "account", "quotes", "positions", "histories", "find", "set_stops"
    moments = *calls, "before send", "after send", "before commit", "after commit"
    faults = "lose reply", "lose order", "reject", "half", "say cancelled", "delay", "slow answer", "power cut"
    events = "open", "add", "cut", "close", "turn", "stopped", "shut", "delisted"
    assert min(tally[kind] for kind in (*faults, *events, *(f"crash: {moment}" for moment in moments))) > 0
    assert tally["orders"] > 600


def booking_twice(keeper, fill, before, record=PositionKeeper._record):
    keeper._position.realised -= fill.fee
    record(keeper, fill, before)


MUTANTS = {  # what the oracle must say, and the fault in the product that makes it say so
    "an entry doubled": (OrderTracking, "under_way", property(lambda _: [])),
    "a cut doubled": (OrderTracker, "may_exit", lambda *_: True),
    "limit": (Room, "share_of", lambda *_: (1.0, None)),
    "an entry after a stop": (Goal, "is_stopped", lambda *_: False),
    "a position without a stop": (StopManager, "check", lambda *_: None, "_set", lambda *_: asyncio.sleep(0)),
    "other money": (PositionKeeper, "_record", booking_twice),
    "the target was not reached": (OrderTracker, "may_enter", lambda *_: False),
}


@pytest.mark.parametrize("finding", MUTANTS)
async def test_the_oracle_finds_a_fault_that_is_put_into_the_product(finding, monkeypatch):
    kind, *changes = MUTANTS[finding]
    for name, mutant in zip(changes[::2], changes[1::2], strict=True):
        monkeypatch.setattr(kind, name, mutant)
    for seed in range(60):
        try:
            await tally_of([seed])
        except AssertionError as error:  # one fault may break several promises
            if finding in str(error):
                return
    pytest.fail("no run showed it")
