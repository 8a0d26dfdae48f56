"""`python -m benchmarks orders` runs 10,000 of these."""

from collections import Counter

from structlog.testing import capture_logs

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
    tally = await tally_of(range(50))
    calls = "account", "quotes", "positions", "histories", "find", "set_stops"
    moments = *calls, "before send", "after send", "before commit", "after commit"
    faults = "lose reply", "lose order", "reject", "half", "say cancelled", "delay", "slow answer", "power cut"
    events = "open", "add", "cut", "close", "turn", "stopped", "shut", "delisted"
    assert min(tally[kind] for kind in (*faults, *events, *(f"crash: {moment}" for moment in moments))) > 0
    assert tally["orders"] > 800
