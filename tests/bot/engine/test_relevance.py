import numpy as np
import pytest

from bot.engine.engine import Engine
from bot.research.backtest import backtest
from kernels.device import open_device
from strategies.model import Model
from tests.bot.engine.driver import Driver
from tests.helpers import fitting, model_of, regime_bars, trending

TRAINING, POLICY = {"window": 3000, "every": "10d"}, {"fit": {"steps": 300}}


def walk(bars, **keys):
    return backtest(fitting(training=TRAINING, policy=POLICY, **keys), bars, open_device("cpu"))


def test_a_change_is_noticed_the_bars_before_it_are_dropped_and_the_new_rule_is_learned():
    bars = regime_bars((6000, 0.3), (3000, -0.3))
    result, blind = walk(bars), walk(bars, relevance="off")
    [noticed] = result.changes
    first = next(attempt for attempt in result.runs if attempt.reason == "change")
    learned_from = bars["time"].searchsorted(first.last_bar) - first.length + result.strategy.policy.lookback
    assert 6000 < noticed < 6250
    assert abs(learned_from - 6000) < 150
    assert first.held_out == 0
    assert result.gate[5900]
    assert not result.gate[noticed]
    assert result.profit[8000] > result.profit[noticed]
    assert blind.profit[7500] < blind.profit[noticed]


def test_a_steady_market_is_left_in_peace_and_early_trainings_do_not_move_the_grid():
    bars = trending(13_000, seed=2)
    calm, jumpy = walk(bars), walk(bars, relevance={"floor": 0.9, "cooldown": 300})
    assert {attempt.reason for attempt in calm.runs} == {"schedule"}
    assert [each.last_bar for each in jumpy.runs if each.reason == "schedule"] == [each.last_bar for each in calm.runs]
    waits = [
        b.handover - a.handover for a, b in zip(jumpy.runs, jumpy.runs[1:], strict=False) if b.reason == "relevance"
    ]
    assert len(waits) > 5
    assert min(waits) >= 300


def test_inputs_that_drift_lower_their_part_alone_and_retrain_early():
    bars = regime_bars((4000, 0.3), (900, 0.3))
    bars["high"][4000:] += 0.003  # long upper wicks, which no training has seen
    result = backtest(fitting(training={"window": 3900, "every": "99d"}), bars, open_device("cpu"))
    early = next(attempt for attempt in result.runs if attempt.reason == "relevance")
    age, drift, results = result.relevance[early.handover - 1]
    assert result.relevance[3999, 1] == 1
    assert drift < 0.2 < min(age, results)


def inverted(model):
    return Model({**model.tensors, "unit": -model.tensors["unit"]}, model.provenance)


@pytest.mark.parametrize(("lifetime", "refused"), [(None, True), (1500, False)])
def test_a_clearly_worse_model_does_not_take_over_unless_the_old_one_is_about_to_expire(lifetime, refused):
    driver = Driver(
        fitting(training=TRAINING | {"lifetime": lifetime}, policy=POLICY), trending(6000, end=86_400 * 10_000)
    ).feed(3001)
    serving, engine = driver.feed(3200).serving, driver.engine
    while not (wanted := engine.lifecycle.wanted) or engine.lifecycle.age < 600:
        driver.feed(engine.state.bars + 1)
        serving = driver.serving
    driver.finish_training(change=inverted)
    driver.feed(engine.state.bars + 1)
    challenger, champion = driver.models[wanted.model].provenance, driver.models[serving].provenance
    assert champion.last_bar < challenger.last_bar == wanted.last_bar - 250 * 900
    assert (wanted.refused, driver.serving == serving) == (refused, refused)


def test_a_training_begun_before_a_change_never_serves():
    bars = regime_bars((3950, 0.3), (1000, -0.3))
    driver = Driver(fitting(training=TRAINING | {"every": "1d", "lifetime": 9999}, policy=POLICY), bars).feed(3800)
    stale = driver.feed(3950, fresh=True).job()
    driver.feed(4500, fresh=True)
    assert driver.serving is None
    driver.engine.on_training(stale, stale.run(open_device("cpu")), worse=False)
    assert driver.feed(4510, fresh=True).serving is None
    assert not np.any(driver.all("targets")["lots"][-100:])
    assert driver.feed(4520).serving


def test_a_model_that_was_called_off_does_not_come_back_when_the_next_training_fails():
    driver = Driver(fitting(training={"delay": 20}), trending(1000)).feed(505)
    driver.finish_training()
    driver.engine.lifecycle.on_regime_change(bars_ago=200)
    assert driver.feed(560, failing=True).serving is None


def test_a_frozen_models_relevance_does_not_depend_on_the_blocks():
    strategy, bars = fitting(training=TRAINING, policy=POLICY), regime_bars((800, -0.3), (1200, 0.3))
    model, courses = model_of(strategy, trending(3000)), []
    for size in (7, 2000):
        engine, steps = Engine(strategy, model), []
        while (done := engine.state.bars) < 2000:
            steps.append(engine.on_bars(bars[done : done + size]))
        courses.append(np.concatenate([step.relevance for step in steps]))
    assert (courses[0] == courses[1]).all()
    assert courses[0][200:800, 2].min() == 0 < courses[0][-1, 2]


def test_pinning_another_model_starts_the_gate_again_and_a_frozen_one_ends_with_its_key():
    driver = Driver(fitting(training=TRAINING, policy=POLICY), trending(5000)).feed(5000)
    engine, first = driver.engine, next(iter(driver.models.values()))
    engine.pin(engine.lifecycle.model)
    assert engine.state.gate.open
    engine.pin(first)
    assert (engine.state.gate.open, engine.state.relevance.overall) == (False, 1)
    engine.unpin()
    assert engine.state.relevance.overall == 1  # the model serves on, and no bar has spoken against it
    engine.pin(first)
    driver.engine = Engine(engine.strategy, driver.models[list(driver.models)[-1]], engine.state, driver.bars[-200:])
    assert driver.restart().engine.lifecycle.wanted
