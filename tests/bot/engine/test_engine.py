import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.engine.schedule import Schedule
from bot.files import read_bars
from bot.research.backtest import backtest
from bot.service.health.blockers import virtual_blocker
from kernels.device import open_device
from strategies.market.bars import COLUMNS
from strategies.market.synthetic import synthetic_bars
from strategies.market.zones import zone
from tests.bot.engine.driver import Driver
from tests.helpers import at, fast_strategy, fitting, habi, regime_bars, same, trending

HOURS = {"start": "02:00", "end": "20:00", "timezone": "Europe/Athens"}


SERIES = "targets", "trades", "profit", "relevance", "gate"
JUMPY = {"floor": 0.7, "cooldown": 40}
STRATEGIES = {
    "search": lambda **keys: fast_strategy(hours=HOURS, policy={"stop_atr": 2}, **keys),
    "fit": fitting,
    "habi": lambda **keys: habi(policy={"online": {"every": 70}, "sizes": 2, "least_stop_atr": 1}, hours=HOURS, **keys),
}


@pytest.mark.parametrize("kind", STRATEGIES)
@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(1, 1499), st.booleans(), st.booleans()), max_size=25), st.integers(1, 120))
def test_results_depend_on_neither_block_size_nor_restarts(kind, cuts, delay):
    strategy, bars = STRATEGIES[kind](training={"delay": delay}, relevance=JUMPY), regime_bars((1100, 0.5), (400, -0.3))
    whole, pieces = Driver(strategy, bars).feed(1500), Driver(strategy, bars)
    for stop, finish_early, restart in sorted(cuts):
        pieces.feed(stop)
        if finish_early and pieces.engine.lifecycle.wanted:
            pieces.finish_training()
        if restart:
            pieces.restart()
    pieces.feed(1500)
    assert all(same(pieces.all(field), whole.all(field)) for field in SERIES)
    assert pieces.engine.state.model_dump(exclude={"lineage"}) == whole.engine.state.model_dump(exclude={"lineage"})


@pytest.mark.parametrize("kind", STRATEGIES)
def test_one_bar_at_a_time_equals_the_backtest(kind):
    strategy, bars = STRATEGIES[kind](relevance=JUMPY), regime_bars((1500, 0.5), (1000, -0.3))
    driver, result = Driver(strategy, bars), backtest(strategy, bars, open_device("cpu"))
    for stop in range(1, 2501):
        driver.feed(stop)
    assert len(result.trades) > 30
    assert {"schedule", "relevance"} <= {attempt.reason for attempt in result.runs}
    assert same(np.concatenate([driver.all("trades"), driver.engine.portfolio.symbols[0].finish()[0]]), result.trades)
    assert all(same(driver.all(field), getattr(result, field)) for field in ("profit", "gate"))


@pytest.mark.parametrize("kind", STRATEGIES)
@settings(max_examples=12)
@given(st.integers(1, 200) | st.integers(480, 999), st.integers(1, 99))
def test_changing_the_bars_after_t_changes_nothing_up_to_t(kind, t, seed):
    strategy, bars, other = STRATEGIES[kind](lots=None), trending(1000), trending(1000, seed)
    for name in ("open", "high", "low", "close"):
        other[name] = other[name] * 3.3333333  # another level, and another price grid
    other["spread"], other["time"] = 0, other["time"] + 86_400 * (seed % 3)
    other[: t + 1] = bars[: t + 1]
    a, b = Driver(strategy, bars).feed(1000), Driver(strategy, other).feed(1000)
    assert all(
        same(a.all(field)[: t + 1], b.all(field)[: t + 1]) for field in ("targets", "profit", "relevance", "gate")
    )
    known = sum(end <= t for end in a.asked)
    assert list(a.models)[:known] == list(b.models)[:known]


@pytest.mark.parametrize(("momentum", "edge"), [(0, False), (0.3, True)])
def test_with_costs_a_planted_trend_shows_an_edge_and_a_random_walk_none(momentum, edge):
    strategy = fast_strategy(training={"window": 1500, "every": "3d"}, policy={"search": {"evaluations": 1200}})
    markets = (synthetic_bars(12_000, 900, 10**9, momentum, seed) for seed in range(4))
    gains = np.concatenate([np.diff(backtest(strategy, bars, open_device("cpu")).profit) for bars in markets])
    assert (gains.mean() / gains.std() * np.sqrt(len(gains)) > 2) == edge


@given(
    st.lists(st.sampled_from([1, 1, 1, 2, 200]), min_size=300, max_size=300), st.integers(1, 150), st.integers(1, 99)
)
def test_the_backtest_foresees_exactly_the_trainings_that_the_engine_asks_for(gaps, delay, every):
    strategy, bars = fast_strategy(training={"delay": delay, "every": f"{every * 7}m"}, relevance=False), trending(800)
    bars["time"][500:] = bars["time"][499] + 900 * np.cumsum(gaps)
    driver = Driver(strategy, bars).feed(800, failing=True)
    if driver.engine.lifecycle.wanted:
        driver.finish_training(failing=True)
    assert driver.asked[1:] == [
        start + 499 for start, _ in Schedule(strategy).upcoming_windows(bars["time"], 500, regime_start=0)
    ]


def test_trainings_lie_on_a_grid_and_take_over_after_the_delay():
    driver = Driver(fast_strategy(training={"delay": 3}, relevance=False), trending(1000)).feed(1000)
    first, *later = driver.asked
    assert first == 499
    assert [(driver.bars["time"][end] + 900) % 86_400 for end in later] == [0] * 5
    handovers = [step.panel.times[0] for step in driver.steps if step.completed_training]
    assert handovers == [driver.bars["time"][end + 3] for end in driver.asked]
    assert not driver.all("targets")["stop"][:502].any()
    assert driver.all("targets")["stop"][502:].all()


@pytest.mark.parametrize("start", ["2024-03-05", "2024-03-26", "2024-10-22", "2024-10-29"])
def test_across_a_change_of_the_clocks_times_only_increase_and_each_slot_trains_once(start, tmp_path):
    """In these weeks America, Europe or both change. The file is in broker time, and trades through the weekend."""
    bars = trending(1300, end=at(start) + 8 * 86_400)
    local = zone("broker").to_local(bars["time"]).astype("datetime64[s]")
    lines = (",".join([str(time), *map(str, bar[1:])]) for time, bar in zip(local, bars.tolist(), strict=True))
    (tmp_path / "bars.csv").write_text("\n".join([",".join(COLUMNS), *lines]))
    read = read_bars(tmp_path / "bars.csv", "broker").bars
    assert same(read, bars)
    asked = Driver(fast_strategy(training={"every": "12h"}, relevance=False), read).feed(1300, failing=True).asked
    assert set(np.diff(read["time"][asked[1:]])) == {43_200}


def test_fresh_bars_never_wait_and_no_second_training_overlaps():
    driver = Driver(fast_strategy(training={"lifetime": 1000, "trial": 0}, relevance=False), trending(1000)).feed(505)
    serving, lifecycle = driver.serving, driver.engine.lifecycle
    wanted = driver.feed(600, fresh=True).engine.lifecycle.wanted
    driver.feed(900, fresh=True)  # three more slots pass while that training hangs
    assert (lifecycle.wanted, driver.serving) == (wanted, serving)
    assert driver.engine.on_bars(driver.bars[900:901]) is None  # an old bar would wait

    driver.finish_training()
    assert driver.engine.on_bars(driver.bars[900:], fresh=True).completed_training is wanted
    assert driver.serving != serving
    assert lifecycle.wanted.last_bar == driver.bars["time"][900]  # the missed slots make one training, at once


def test_after_failed_trainings_the_model_serves_until_it_expires_then_the_bot_says_why_it_is_out():
    driver = Driver(fast_strategy(), trending(1500)).feed(505)
    engine, serving, expiry = driver.engine, driver.serving, 500 + 4 * 96 + 1
    assert driver.feed(expiry, failing=True).serving == serving
    trades = driver.feed(expiry + 2, failing=True).engine.state.of("EURUSD").account.trades
    driver.feed(1100, failing=True)
    assert (
        driver.serving,
        engine.state.of("EURUSD").account.position.lots,
        engine.state.of("EURUSD").account.trades,
    ) == (
        None,
        0,
        trades,
    )
    assert (
        virtual_blocker(engine.strategy, engine.state, 0).text
        == "the model has expired; the last training failed: no memory"
    )
    assert driver.feed(1500).engine.state.of("EURUSD").account.trades > trades
