"""One model for all symbols: what it learns, and where it stays out."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from benchmarks.baskets import generate, strategy_for
from bot.engine.training import train
from bot.research.backtest import backtest
from kernels.device import open_device
from strategies.market.synthetic import synthetic_bars
from strategies.pooling import blocks_of, markets_of
from strategies.portfolio.panel import Panel
from strategies.registry import build_policy
from strategies.settings import DAY
from tests.baskets import basket, daily
from tests.helpers import PRICES, fitting

QUICK = {"kind": "mlp", "fit": {"steps": 100, "batch": 256}}


def forecasts(bars, device=None, policy=QUICK, learned=None):
    """Train on the first `learned` days, and return the forecasts of all, as (symbols, days)."""
    strategy, panel = strategy_for(list(bars), policy=policy), Panel.of(bars, DAY)
    markets = markets_of(strategy.members, strategy.policy, panel)
    [model] = train(strategy, markets, panel, [(0, learned or len(panel))], device or open_device("cpu"))
    policy = build_policy(strategy.policy)
    return np.array([policy.forecasts(model.tensors, block) for block in blocks_of(strategy.policy, panel, markets)])


def test_it_learns_a_faint_reversal_against_its_prior(device):
    bars, expected = generate("slow reversal", 0, symbols=30, days=2600)
    found, true = forecasts(bars, device, learned=2000)[:, -600:-1].ravel(), expected[:, -599:].ravel()
    assert np.corrcoef(found, true)[0, 1] > 0.75
    assert found @ true / (found @ found) == pytest.approx(1, abs=0.4)


def test_it_starts_from_the_rules_and_forecasts_little_more_on_noise():
    bars = generate("none", 0, symbols=10, days=700)[0]
    rules, alone = (
        forecasts(bars, policy=QUICK),
        forecasts(bars, policy=QUICK | {"fit": {"prior": False, "steps": 100}}),
    )
    assert 0.01 < rules.std() < 0.03
    assert alone.std() < 0.005


def test_copies_of_one_symbol_are_little_more_evidence_than_it_is():
    lucky = daily(0, 900, weekends=True)
    for name in PRICES:
        lucky[name] *= np.exp(0.0006 * np.arange(900))
    policy = {"kind": "mlp", "features": ["volatility"], "fit": {"steps": 50}}
    apart = {f"S{seed}": daily(seed, 900, weekends=True) for seed in range(20)}
    for bars in apart.values():
        bars["time"] = lucky["time"]
        for name in PRICES:
            bars[name] *= np.exp(0.0006 * np.arange(900))
    copies = forecasts(dict.fromkeys(apart, lucky), policy=policy).mean()
    assert copies < 0.6 * forecasts(apart, policy=policy).mean()


def test_it_learns_the_rare_jumps_that_ruin_a_short():
    rng, bars = np.random.default_rng(0), generate("none", 0, symbols=30, days=2000)[0]
    for own in bars.values():  # it sinks by 0.1 deviations a day, and jumps win that back
        deviation = np.diff(np.log(own["close"])).std()
        factors = np.cumprod(1 + deviation * (20 * (rng.random(len(own)) < 0.005) - 0.1))
        for name in PRICES:
            own[name] *= factors
    assert abs(forecasts(bars, policy=QUICK | {"features": ["volatility"]}).mean()) < 0.025


def test_one_symbol_without_an_edge_is_mostly_flat():
    strategy = fitting(training={"window": 3000, "every": "5d"}, policy={"fit": {"members": 5}})
    lots = backtest(strategy, synthetic_bars(9000, 900, 10**9), open_device("cpu")).symbols[0].lots
    assert np.mean(lots[3000:] != 0) < 0.25


def test_a_bad_year_throws_no_history_away():
    bars = {f"S{seed}": daily(seed, 2600) for seed in range(8)}
    strategy, panel = basket(bars, policy=QUICK, training={"every": "700d"})
    good = backtest(strategy, panel, open_device("cpu"))
    for symbol, own in zip(good.symbols, panel.bars, strict=True):  # each position loses, for a year
        against = np.ones(len(own))
        against[-500:-250] = 1 - 0.002 * np.sign(symbol.lots[-500:-250])
        for name in PRICES:
            own[name] *= against.cumprod()
    bad = backtest(strategy, panel, open_device("cpu"))
    assert bad.profit[-260] - bad.profit[-510] < -0.1 * strategy.capital
    assert (bad.changes, bad.runs[-1].length) == ([], good.runs[-1].length)


def test_defaults_follow_the_timeframe_and_are_not_taken_for_the_users():
    hourly, slow = (basket({"A": daily(0, 1)}, timeframe=each, policy="mlp")[0].policy for each in ("1h", "1d"))
    assert [(each.features[0].kind, each.fit.labels.horizon) for each in (hourly, slow)] == [("shape", 1), ("trend", 5)]
    assert slow.model_dump(exclude_unset=True) == hourly.model_dump(exclude_unset=True)


def test_a_model_does_not_depend_on_the_number_of_cores():
    bars = generate("trend", 0, symbols=20, days=900)[0]
    with threadpool_limits(1):
        alone = forecasts(bars)
    with threadpool_limits(2):
        assert np.array_equal(forecasts(bars), alone)


def test_a_symbol_that_never_moves_teaches_nothing():
    bars = generate("trend", 0, symbols=3, days=600)[0]
    flat = bars["SYN0"].copy()
    flat[list(PRICES)] = (1, 1, 1, 1)
    assert np.array_equal(forecasts(bars | {"ZERO": flat}), forecasts(bars))


@pytest.mark.parametrize(
    ("keys", "timeframe", "bars_ahead"),
    [
        ({}, "1d", 5),
        ({}, "7d", 1),
        ({}, "4h", 1),
        ({"features": ["returns"]}, "1d", 5),
        ({"fit": {"labels": "forward"}}, "1d", 5),
        ({"fit": {"labels": {"kind": "forward", "horizon": 1}}}, "1d", 1),
        ({"kind": "habi", "features": ["returns"]}, "1d", 5),
        ({"kind": "habi", "forecast_bars": 2}, "1d", 2),
    ],
)
def test_on_daily_bars_a_learner_looks_a_week_ahead_unless_told_otherwise(keys, timeframe, bars_ahead):
    policy = strategy_for(["A", "B"], policy={"kind": "mlp"} | keys, timeframe=timeframe).policy
    assert policy.horizon_bars == 2 * bars_ahead
    assert policy.model_fields_set <= {"kind", "method", *keys}
