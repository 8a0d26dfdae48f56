import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import baskets
from bot.config.load import preset
from bot.config.strategy import StrategySettings
from bot.research.backtest import backtest
from kernels.device import open_device
from kernels.habi.decide import LONG, SHORT, choose, scratch_for
from kernels.habi.environment import ACCOUNT, target_for, unit_at
from kernels.habi.offline import simulate
from kernels.habi.passes import TrainingData
from kernels.habi.teacher import SIDES, draw_and_label
from kernels.records import TARGET
from strategies.habi.policy import Habi
from strategies.habi.pooled import fit_pooled
from strategies.habi.rollout import environment_of, inference_weights, layouts_of, leanings, roll_out, scaled, states_at
from strategies.habi.study import study_of
from strategies.market.synthetic import synthetic_bars, synthetic_basket
from strategies.policy import Failure
from strategies.pooling import blocks_of, markets_of
from strategies.portfolio.account import simulate as simulate_account
from strategies.portfolio.account_state import AccountState, PositionState
from strategies.portfolio.panel import Panel
from strategies.settings import DAY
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
    assert (large.inputs.width + ACCOUNT, large.offline.encoding) == (229, "plain")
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

    rows = np.random.default_rng(1).normal(size=(5, len(tensors["centre"]))).astype(np.float32)
    context = through("context", through("prior", torch.tensor(np.pad(scaled(tensors, rows), ((0, 0), (0, ACCOUNT))))))
    long, short = (through("critic", torch.tensor(side), context)[:, 0] for side in (LONG, SHORT))
    np.testing.assert_allclose(leanings(tensors, rows), (long - short) / 2, atol=1e-4)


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
    assert "known outcome" in model_of(habi(policy={"horizon": 500}), trending(660)).reason
    assert isinstance(model_of(habi(policy={"offline": {"rate": 1e6}}), trending(800)), Failure)


def test_validation_rows_are_traded_before_anything_is_learned_from_them():
    strategy, bars, cpu = habi(), trending(800), open_device("cpu")
    count = len(strategy.policy.rows(bars))

    def walked(bars):
        study = study_of(strategy.policy, block_of(strategy, bars), cpu, seed=0)
        return [(part, study.tensors["critic"]) for part in study.walk(count)] + [(None, study.tensors["critic"])]

    ours = walked(bars)
    assert np.r_[tuple(part for part, _ in ours[:-1])].tolist() == list(range(count - count // 2, count))
    for index, (part, critic) in enumerate(ours[:-1]):
        other = bars.copy()
        other[part.start - count :] = trending(800, seed=5)[part.start - count :]
        theirs = walked(other)
        assert (theirs[index][1] == critic).all()
        assert (theirs[index + 1][1] != ours[index + 1][1]).any()


def test_a_model_of_noise_stays_flat_until_online_study_has_seen_it_earn():
    offline, cpu = {"steps": 400, "rate": 0.01, "sparsity": 0.002, "cautious": True}, open_device("cpu")
    strategy = habi(training={"window": 3000}, policy={"offline": offline}, costs=FREE)
    policy, block = Habi(strategy.policy), block_of(strategy, trending(1000, seed=7))
    noise = synthetic_bars(3000, 900, 1_700_000_000, momentum=0, seed=1)
    of_noise = model_of(strategy, noise)
    assert of_noise.provenance.diagnostics["validation_errors"] < 1.5
    assert not policy.targets(of_noise.tensors, block)["lots"].any()
    assert not policy.forecasts(of_noise.tensors, block).any()
    rash = habi(training={"window": 3000}, policy={"offline": offline | {"cautious": False}}, costs=FREE)
    assert policy.targets(model_of(rash, noise).tensors, block)["lots"].any()

    unproven = {**model_of(strategy, trending(3000)).tensors, "record": np.array([0.0, 100.0])}
    assert not policy.targets(unproven, block)["lots"].any()
    proven = {**unproven, **policy.fine_tune(unproven, block, 0, cpu).tensors}
    assert policy.targets(proven, block)["lots"].any()

    moves = np.diff(block.bars["close"][-len(block.rows) :])
    moves, forecasts = moves / moves.std(), policy.forecasts(proven, block)[:-1]
    assert 0.5 < moves @ forecasts / (forecasts @ forecasts) < 2  # so they are in deviations a bar


def pooled(rule, days=900, symbols=6, seed=0, device=None, **policy):
    """A model of a basket's first 600 days, its forecasts of the later ones, and what the rule expects of those."""
    basket, expected = synthetic_basket(symbols, days, baskets.END, rule, seed)
    keys = {"kind": "habi", "width": 16, "offline": {"steps": 200, "batch": 64, "rate": 0.01}} | policy
    strategy, panel = baskets.strategy_for(list(basket), policy=keys), Panel.of(basket, DAY)
    settings = strategy.policy
    markets = markets_of(strategy.members, settings, panel)
    fit = fit_pooled(settings, blocks_of(settings, panel[:600], markets), 0, device or open_device("cpu"))
    later = [each._replace(rows=each.rows[600 - days :]) for each in blocks_of(settings, panel, markets)]
    forecasts = np.array([Habi(settings).forecasts(fit.tensors, each) for each in later])
    return settings, fit, later, forecasts[:, :-1].ravel(), np.array(expected)[:, 601 - days :].ravel()


def test_one_model_of_all_symbols_learns_a_reversal_against_the_rules(device):
    def rule(past):
        return -0.25 * (past[-5:].sum(axis=0) / np.sqrt(5)).clip(-2, 2)

    settings, fit, later, forecasts, expected = pooled(rule, device=device)
    assert (settings.forecast_bars, settings.bars) == (5, 1)
    assert np.corrcoef(forecasts, expected)[0, 1] > 0.6
    assert 0.1 < forecasts.std() / expected.std() < 0.6  # the rule fades over five days, and the evidence is short

    targets = Habi(settings).targets(fit.tensors, later[0])[:-1]
    taken = ~targets["keep"]
    assert taken.mean() > 0.5
    assert (np.sign(targets["lots"]) == np.sign(forecasts[: len(targets)]))[taken].all()
    assert (targets["stop"] > 0).all()


def test_pooled_noise_earns_no_forecast_where_there_are_no_rules():
    runs = [pooled(baskets.RULES["none"], seed=seed, features=["returns"], bars=1) for seed in range(3)]
    assert np.median([np.abs(forecasts).max() for *_, forecasts, _ in runs]) == 0


def test_a_portfolio_trades_one_model_through_the_sizer(device):
    basket = baskets.generate("trend", 0, symbols=3, days=640)[0]
    strategy = baskets.strategy_for(list(basket), policy={"kind": "habi", "offline": {"steps": 12, "batch": 16}})
    result = backtest(strategy, Panel.of(basket, DAY), device)
    assert [run.failure for run in result.runs] == [None] * len(result.runs) != []
    assert all(len(symbol.fills) > 10 for symbol in result.symbols)
