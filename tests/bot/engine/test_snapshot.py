import numpy as np
import pytest

from tests.bot.engine.driver import Driver
from tests.helpers import fast_strategy, trending


def target(driver, fresh=True, later=0):
    engine = driver.engine
    now = engine.state.last_bar + engine.strategy.timeframe + later
    return engine.snapshot(fresh, may_enter=True).target_at(now)


@pytest.mark.parametrize("hours", [None, {"start": "08:00", "end": "17:00"}])
def test_it_names_each_virtual_entry_and_what_the_next_open_will_hold(hours):
    strategy = fast_strategy(gate="off", hours=hours, policy={"threshold": 0.1, "stop_atr": 2})
    driver, entries = Driver(strategy, bars := trending(1200)).feed(600), 0
    for count in range(600, 1200):
        before, old = target(driver), target(driver, fresh=False)
        assert (old.entry, old.lots) == (None, before.lots)
        trades = driver.engine.state.sole.account.trades
        account = driver.feed(count + 1).engine.state.sole.account
        if account.position.lots or account.trades == trades:  # or else a stop took it within the bar
            assert account.position.lots == before.lots
            assert bool(before.entry) == (account.position.time == bars["time"][count])
            assert before.stop == pytest.approx(account.position.stop, abs=1e-9)
        entries += bool(before.entry)
    assert entries > 10


def test_the_clock_ends_trading_hours_when_no_bar_comes():
    driver = Driver(
        fast_strategy(gate="off", hours={"start": "08:00", "end": "17:00"}, policy={"threshold": 0}), trending(900)
    )
    count = 600 + int(np.argmax(trending(900)["time"][600:] % 86_400 == 16 * 3600)) + 1
    assert target(driver.feed(count), later=2699).lots
    for later in (2700, 86_400):
        assert (target(driver, later=later).lots, target(driver, later=later).cause) == (0, "hours")
