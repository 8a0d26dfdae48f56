import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.config.load import preset
from bot.config.strategy import StrategySettings
from bot.research.backtest import backtest
from kernels.device import open_device
from kernels.habi.decide import choose, scratch_for
from kernels.habi.environment import ACCOUNT, target_for, unit_at
from kernels.habi.offline import simulate
from kernels.habi.passes import TrainingData
from kernels.habi.teacher import SIDES, draw_and_label
from kernels.records import TARGET
from strategies.habi.rollout import environment_of, inference_weights, layouts_of, roll_out, states_at
from strategies.policy import Failure
from strategies.portfolio.account import simulate as simulate_account
from strategies.portfolio.account_state import AccountState, PositionState
from tests.bot.engine.driver import Driver
from tests.helpers import block_of, habi, model_of, trending
from tests.kernels.torch_twins import run, torch

FREE = {"commission": "0%", "swap_long": "0%", "swap_short": "0%"}


def posed(strategy, bars, device, seed=0):
    """The world, situations at each of its bars 30 to 199, and the teacher's action in each."""
    env = environment_of(strategy.policy, block_of(strategy, bars), 0.5)
    states = states_at(np.repeat(np.arange(30, 200), SIDES))
    there = states._make(map(device.to_device, states))
    labels = device.to_device(np.zeros((170 * SIDES, 6), np.float32))
    device.parallel_for(
        draw_and_label, (1, 1, len(labels)), there, labels, env._replace(bars=device.to_device(env.bars)), seed
    )
    return env, states._make(map(device.to_host, there)), device.to_host(labels)


def test_the_observation_and_the_published_size():
    large = StrategySettings(symbol="EURUSD", timeframe="1h", **preset("habi-large")).policy
    assert large.inputs.width + ACCOUNT == 229
    assert (large.width, large.latent, large.candidates, large.discount, large.offline.rate) == (
        256,
        256,
        64,
        0.5,
        3e-4,
    )


@given(st.integers(0, 999))
def test_mirroring_the_prices_mirrors_the_teacher(seed):
    strategy, bars, cpu = habi(costs=FREE), trending(600, seed), open_device("cpu")
    for name in ("open", "high", "low", "close"):  # on a binary grid, so that the mirror is exact and ties stay ties
        bars[name] = np.round(bars[name] * 2**17) / 2**17
    strategy, mirror = habi(costs=FREE, instrument={"point": 2**-17}), bars.copy()
    for name, opposite in (("open", "open"), ("high", "low"), ("low", "high"), ("close", "close")):
        mirror[name] = 2.25 - bars[opposite]
    ours, theirs = (posed(strategy, each, cpu)[2].reshape(-1, SIDES, 6) for each in (bars, mirror))
    np.testing.assert_allclose(theirs[:, ::-1][..., [3, 4, 5, 0, 1, 2]], ours, atol=1e-6)
    assert min(ours[..., 0].mean(), ours[..., 3].mean()) > 0.2


def test_the_teacher_takes_profit_at_the_best_excursion_and_stops_beyond_the_worst():
    strategy, bars = habi(costs=FREE), trending(600)
    env, states, labels = posed(strategy, bars, open_device("cpu"))
    index = next(i for i in range(1, len(labels), SIDES) if labels[i, 0] and labels[i, 1] > 0.1)
    t = states.bars[index]
    ahead, reach = bars[strategy.policy.lookback + t :][:12], 20 * env.bars[t, -1]
    assert ahead["open"][0] + 4e-5 + labels[index, 1] * reach == pytest.approx(ahead["high"].max())
    assert ahead["open"][0] + 4e-5 - labels[index, 2] * reach == pytest.approx(ahead["low"].min() - 5e-5)


@given(st.integers(30, 199), st.integers(1, 99))
def test_no_later_bar_reaches_an_observation(t, seed):
    strategy, bars, other, cpu = habi(policy={"bars": 24}), trending(700), trending(700, seed), open_device("cpu")
    other[: strategy.policy.lookback + t] = bars[: strategy.policy.lookback + t]
    (_, ours, labels), (_, theirs, other_labels) = posed(strategy, bars, cpu), posed(strategy, other, cpu)
    assert (ours.accounts[ours.bars <= t] == theirs.accounts[ours.bars <= t]).all()
    assert (strategy.policy.rows(bars)[: t + 1] == strategy.policy.rows(other)[: t + 1]).all()
    assert (labels[ours.bars <= t] != other_labels[ours.bars <= t]).any()  # the teacher does see them


@given(st.integers(0, 999), st.sampled_from(["EURUSD", "USDCHF", "BTCUSDT"]), st.booleans())
def test_the_simulator_and_the_virtual_account_agree_on_any_action(device, seed, symbol, hours):
    keys = {"hours": {"start": "04:00", "end": "22:00"}} if hours else {}
    strategy = habi(
        symbol=symbol, policy={"sizes": 3, "reach_atr": 4, "least_stop_atr": 0}, costs={"slippage": 1}, **keys
    )
    rng, bars = np.random.default_rng(seed), trending(600, seed)
    (env, states, _), block = posed(strategy, bars, device, seed), block_of(strategy, bars)
    picked = rng.integers(0, len(states.bars), 20).astype(np.uint32)
    actions = (rng.random((1, 20, 6)) ** 2).astype(np.float32)
    data = TrainingData(
        env._replace(bars=device.to_device(env.bars)),
        device.to_device(block.rows),
        states._make(map(device.to_device, states)),
    )
    outcomes, refused = device.to_device(np.zeros(20, np.float32)), device.to_device(np.zeros(20, np.float32))
    device.parallel_for(
        simulate, (1, 20, 1), data, device.to_device(picked), device.to_device(actions), (outcomes, refused)
    )

    for index, action, simulated in zip(picked, actions[0].tolist(), device.to_host(outcomes), strict=True):
        t, targets = int(states.bars[index]), np.zeros(25, TARGET)
        order, first = target_for(action, env, t), strategy.policy.lookback - 1 + t
        targets["keep"], targets[0] = True, order
        position = PositionState(**dict(zip(PositionState.model_fields, states.held[index], strict=True)))
        account = AccountState(position=position, target={"keep": True})
        equity = simulate_account(
            account, block.market, bars[first : first + 25], int(bars["time"][first - 1]), targets
        ).profit
        expected = np.diff(equity) @ 0.5 ** np.arange(24) / unit_at(env, t) - 0.5 * order.keep
        assert simulated == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("action", "lots"),
    [
        ((0.99, 0.5, 0.5, 0, 0, 0), 0.09),
        ((0.9, 0.5, 0.5, 0.3, 0, 0), 0.06),
        ((0.1, 0, 0, 0.4, 0.5, 0.5), -0.03),
        ((0.6, 0, 0, 0.5, 0, 0), 0),
        ((0.9, 0.01, 0.5, 0, 0.5, 0.5), None),  # its take-profit lies within twice the spread
        ((np.nan, 0.5, 0.5, 0, 0, 0), None),
    ],
)
def test_what_an_action_means(action, lots):
    strategy = habi(policy={"sizes": 3})
    env = environment_of(strategy.policy, block_of(strategy, trending(600)), 0.5)
    order = target_for(action, env, 5)
    assert (order.keep, order.lots) == (lots is None, pytest.approx(lots or 0))
    assert target_for((0.9, 0.5, 0, 0, 0, 0), env, 5).stop == 6 * env.bars[5, -1]
    assert target_for((0.9, 0.5, 0.5, 0, 0, 0), env._replace(leverage=0.5), 5).keep


def test_a_decision_is_the_candidate_that_the_critic_values_most():
    tensors = model_of(habi(policy={"width": 80, "latent": 4, "candidates": 19}), trending(800)).tensors
    model, layouts = inference_weights(tensors), layouts_of(tensors)

    def through(name, inputs, added=0):
        return run(getattr(layouts, name), torch.tensor(tensors[name]), inputs, added)

    for observation in np.random.default_rng(0).normal(size=(20, layouts.prior.sizes[0])).astype(np.float32):
        code = through("prior", torch.tensor(observation))
        actions = through("decoder", code[:4] + (code[4:] / 2).exp() * torch.tensor(tensors["noise"])).sigmoid()
        best = actions[through("critic", actions, through("context", code)).argmax()]
        np.testing.assert_allclose(choose(model, observation, scratch_for(model)), best, atol=1e-4)


def test_it_learns_a_trend_and_sees_the_account_that_the_engine_keeps(device):
    strategy = habi(training={"window": 4000}, policy={"offline": {"steps": 500, "batch": 256, "rate": 0.005}})
    bars = trending(7000)
    model = model_of(strategy, bars[:4000], device)
    assert model.checksum == model_of(strategy, bars[:4000], device).checksum
    result = backtest(strategy, bars[4000:], model)
    replay = roll_out(strategy.policy, model.tensors, block_of(strategy, bars[4000:]))
    assert result.profit[-1] > 500
    assert replay.states.balances[-1] == result.trades["profit"][result.trades["reason"] != 4].cumsum()[-1]
    assert (result.symbols[0].targets["stop"][result.symbols[0].targets["lots"] != 0] > 0).all()


def test_online_study_changes_the_model_between_trainings_without_making_it_younger(device):
    strategy, bars = habi(policy={"online": {"every": 40}}, training={"every": "99d"}), trending(1000)
    result = backtest(strategy, bars, device)
    assert [attempt.reason for attempt in result.runs] == ["schedule", *["study"] * 4]
    assert len({attempt.model for attempt in result.runs}) == 5
    assert (np.diff(result.relevance[800:, 0]) < 0).all()


def test_a_late_study_delays_no_fresh_bar():
    driver = Driver(habi(policy={"online": {"every": 40}}, training={"every": "99d"}), trending(1000)).feed(801)
    serving = driver.serving
    assert driver.feed(1000, fresh=True).serving == serving
    assert driver.engine.lifecycle.wanted.reason == "study"


def test_too_few_known_outcomes_or_a_wild_rate_fail_the_training():
    assert "known outcome" in model_of(habi(policy={"horizon": 450}), trending(800)).reason
    assert isinstance(model_of(habi(policy={"offline": {"rate": 1e6}}), trending(800)), Failure)
