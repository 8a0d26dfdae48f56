import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.engine.engine import Engine
from bot.engine.schedule import Schedule
from bot.engine.state import State
from bot.engine.training import train
from bot.research.backtest import backtest
from bot.service.status import why_not_trading
from kernels.device import open_device
from strategies.market.synthetic import synthetic_bars
from strategies.policy import Failure
from tests.helpers import quick, same, trending

HOURS = {"start": "02:00", "end": "20:00", "timezone": "Europe/Athens"}


class Driver:
    """Feeds an engine as the daemon does, training one window at a time when it is asked to."""

    def __init__(self, strategy, bars):
        self.engine, self.bars, self.models, self.steps, self.asked = Engine(strategy), bars, {}, [], []

    def feed(self, stop, fresh=False, failing=False):
        while (done := self.engine.state.bars) < stop:
            if step := self.engine.on_bars(self.bars[done:stop], fresh):
                self.steps.append(step)
            else:
                self.finish_training(failing)
        return self

    def finish_training(self, failing=False):
        engine, end = self.engine, int(self.bars["time"].searchsorted(self.engine.wanted))
        self.asked.append(end)
        if failing:
            return engine.on_training(Failure("out of memory"))
        model = next(train(engine.strategy, engine.market, self.bars[: end + 1], [end], open_device("cpu")))
        self.models[model.name] = model
        return engine.on_training(model)

    def restart(self, strategy=None):
        state = State.model_validate_json(self.engine.state.model_dump_json())
        self.engine = Engine(strategy or self.engine.strategy)
        self.engine.resume(state, self.bars[: state.bars][-self.engine.strategy.policy.lookback :], self.models)
        return self

    def all(self, field):
        return np.concatenate([getattr(step, field) for step in self.steps])


@given(st.lists(st.tuples(st.integers(1, 999), st.booleans(), st.booleans()), max_size=25), st.integers(1, 120))
def test_results_depend_on_neither_block_size_nor_restarts(cuts, delay):
    strategy, bars = quick(hours=HOURS, training={"delay": delay}, policy={"stop_atr": 2}), trending(1000)
    whole, pieces = Driver(strategy, bars).feed(1000), Driver(strategy, bars)
    for stop, finish_early, restart in sorted(cuts):
        pieces.feed(stop)
        if finish_early and pieces.engine.wanted:
            pieces.finish_training()
        if restart:
            pieces.restart()
    pieces.feed(1000)
    assert all(same(pieces.all(field), whole.all(field)) for field in ("targets", "trades", "profit"))
    assert pieces.engine.state.account == whole.engine.state.account


def test_one_bar_at_a_time_equals_the_backtest():
    strategy, bars = quick(hours=HOURS, policy={"stop_atr": 2}), trending(1500)
    driver, result = Driver(strategy, bars), backtest(strategy, bars, open_device("cpu"))
    for stop in range(1, 1501):
        driver.feed(stop)
    assert len(result.trades) > 30
    assert same(np.concatenate([driver.all("trades"), driver.engine.finish()]), result.trades)
    assert same(driver.all("profit"), result.profit)


@given(st.integers(1, 999), st.integers(1, 99))
def test_changing_the_bars_after_t_changes_nothing_up_to_t(t, seed):
    strategy, bars, other = quick(lots=None, hours=HOURS), trending(1000), trending(1000, seed)
    for name in ("open", "high", "low", "close"):
        other[name] = other[name] * 3.3333333  # another level, and another price grid
    other["spread"], other["time"] = 0, other["time"] + 86_400 * (seed % 3)
    other[: t + 1] = bars[: t + 1]
    a, b = Driver(strategy, bars).feed(1000), Driver(strategy, other).feed(1000)
    assert all(same(a.all(field)[: t + 1], b.all(field)[: t + 1]) for field in ("targets", "profit"))
    known = sum(end <= t for end in a.asked)
    assert list(a.models)[:known] == list(b.models)[:known]


@pytest.mark.parametrize(("momentum", "edge"), [(0, False), (0.3, True)])
def test_with_costs_a_planted_trend_shows_an_edge_and_a_random_walk_none(momentum, edge):
    strategy = quick(training={"window": 1500, "every": "3d"}, policy={"search": {"evaluations": 1200}})
    markets = (synthetic_bars(12_000, 900, 10**9, momentum, seed) for seed in range(4))
    gains = np.concatenate([np.diff(backtest(strategy, bars, open_device("cpu")).profit) for bars in markets])
    assert (gains.mean() / gains.std() * np.sqrt(len(gains)) > 2) == edge


@given(
    st.lists(st.sampled_from([1, 1, 1, 2, 200]), min_size=300, max_size=300), st.integers(1, 150), st.integers(1, 99)
)
def test_the_backtest_foresees_exactly_the_trainings_that_the_engine_asks_for(gaps, delay, every):
    strategy, bars = quick(training={"delay": delay, "every": f"{every * 7}m"}), trending(800)
    bars["time"][500:] = bars["time"][499] + 900 * np.cumsum(gaps)
    driver = Driver(strategy, bars).feed(800, failing=True)
    if driver.engine.wanted:
        driver.finish_training(failing=True)
    assert driver.asked == list(Schedule(strategy).foresee(bars["time"]))


def test_trainings_lie_on_a_grid_and_take_over_after_the_delay():
    driver = Driver(quick(training={"delay": 3}), trending(1000)).feed(1000)
    first, *later = driver.asked
    assert first == 499
    assert [(driver.bars["time"][end] + 900) % 86_400 for end in later] == [0] * 5
    handovers = [step.bars["time"][0] for step in driver.steps if step.handover]
    assert handovers == [driver.bars["time"][end + 3] for end in driver.asked]
    assert not driver.all("targets")["stop"][:502].any()
    assert driver.all("targets")["stop"][502:].all()


def test_fresh_bars_never_wait_and_no_second_training_overlaps():
    driver = Driver(quick(), trending(1000)).feed(505)
    serving = driver.engine.state.model
    wanted = driver.feed(600, fresh=True).engine.wanted
    driver.feed(900, fresh=True)  # three more slots pass while that training hangs
    assert (driver.engine.wanted, driver.engine.state.model) == (wanted, serving)
    assert driver.engine.on_bars(driver.bars[900:901]) is None  # an old bar would wait

    driver.finish_training()
    step = driver.engine.on_bars(driver.bars[900:], fresh=True)
    assert step.handover.last_bar == wanted
    assert driver.engine.state.model != serving
    assert driver.engine.wanted == driver.bars["time"][900]  # the missed slots make one training, at once


def test_after_failed_trainings_the_model_serves_until_it_expires_then_the_bot_says_why_it_is_out():
    driver = Driver(quick(), trending(1500)).feed(505)
    engine, serving = driver.engine, driver.engine.state.model
    while engine.state.failures < 3:
        assert engine.state.model == serving
        driver.feed(engine.state.bars + 1, failing=True)
    driver.feed(engine.state.bars + 1, failing=True)
    trades = engine.state.account.trades
    driver.feed(1100, failing=True)
    assert (engine.state.model, engine.state.account.position.lots, engine.state.account.trades) == (None, 0, trades)
    assert "out of memory" in why_not_trading(engine.strategy, engine.state, now=0)
    assert driver.feed(1500).engine.state.account.trades > trades


@pytest.mark.parametrize(
    ("change", "retrains"), [({"device": "auto"}, False), ({"seed": 5}, True), ({"every": "9d"}, True)]
)
def test_changed_settings_retrain_at_once_while_the_old_model_serves(change, retrains):
    driver = Driver(quick(), trending(1000)).feed(510)
    serving, engine = driver.engine.state.model, driver.restart(quick(training=change)).engine
    assert engine.state.model == serving
    assert engine.wanted == (driver.bars["time"][509] if retrains else None)
