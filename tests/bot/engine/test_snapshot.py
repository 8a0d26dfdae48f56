import numpy as np
import pytest

from bot.engine.engine import Engine
from tests.baskets import basket, mixed
from tests.bot.engine.driver import Driver
from tests.helpers import fast_strategy, trending


def target(driver, later=0):
    engine = driver.engine
    now = engine.state.last_bar + engine.strategy.timeframe + later
    return engine.snapshot().at(now).target(engine.strategy.symbol)


@pytest.mark.parametrize("hours", [None, {"start": "08:00", "end": "17:00"}])
def test_it_names_each_virtual_entry_and_what_the_next_open_will_hold(hours):
    strategy = fast_strategy(gate="off", hours=hours, policy={"threshold": 0.1, "stop_atr": 2})
    driver, entries = Driver(strategy, bars := trending(1200)).feed(600), 0
    for count in range(600, 1200):
        before, trades = target(driver), driver.engine.state.of("EURUSD").account.trades
        account = driver.feed(count + 1).engine.state.of("EURUSD").account
        opens = before.lots and before.lots * before.held <= 0
        if account.position.lots or account.trades == trades:  # or else a stop took it within the bar
            assert account.position.lots == before.lots
            assert bool(opens) == (account.position.time == bars["time"][count])
            assert (before.lots and before.context().stop) == pytest.approx(account.position.stop, abs=1e-9)
        entries += bool(opens)
    assert entries > 10


def test_a_basket_has_each_symbols_own_last_decision_and_later_bars_change_no_snapshot():
    strategy, panel = basket(mixed(1), gate="off")
    engine, done = Engine(strategy), 0
    for stop, fresh in ((900, False), (901, True), (960, False)):
        while done < stop:
            done += len(engine.on_bars(panel[done:stop], fresh).panel)
        if fresh:
            snapshot, symbols = engine.snapshot(), engine.state.symbols
            lots = {name: state.account.target.lots for name, state in symbols.items()}
    for name, bars, steps in zip(panel.symbols, panel[:901].bars, panel[:901].steps, strict=True):
        own = snapshot.target(name)
        assert (own.bar, own.lots, own.fresh) == (bars["time"][-1], lots[name], steps[-1] == panel.times[900])
        assert len(bars) < strategy.policy.lookback or own.context().close == bars["close"][-1]
    assert (any(lots.values()), snapshot.target("OTHER").lots, snapshot.target("OTHER").cause) == (True, 0, "end")


def test_the_clock_ends_trading_hours_when_no_bar_comes():
    driver = Driver(
        fast_strategy(gate="off", hours={"start": "08:00", "end": "17:00"}, policy={"threshold": 0}), trending(900)
    )
    count = 600 + int(np.argmax(trending(900)["time"][600:] % 86_400 == 16 * 3600)) + 1
    assert target(driver.feed(count), later=2699).lots
    for later in (2700, 86_400):
        assert (target(driver, later=later).lots, target(driver, later=later).cause) == (0, "hours")
