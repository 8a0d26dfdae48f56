import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.research.backtest import backtest
from kernels.risk import WEEKS, correlations
from kernels.sizing import optimise
from strategies.pooling import markets_of
from strategies.portfolio.sizer import Sizer
from strategies.portfolio.stack import Stack
from tests.baskets import basket, daily

FREE = {"commission": "0%", "swap_long": "0%", "swap_short": "0%"}


def walks(count, bars=1500, seed=0, alike=True):
    common = np.random.default_rng(seed).normal(size=3 * bars) if alike else None
    return {f"S{i}": daily([seed, i], bars, volatility=0.002 * (1 + i % 7), common=common) for i in range(count)}


def sized(bars, forecasts, terms=None, **keys):
    """The last lots for steady forecasts, each times its symbol's price and its true deviation."""
    strategy, panel = basket(bars, terms, sizing=keys.pop("sizing", True), costs=keys.pop("costs", FREE), **keys)
    signals = [np.full(len(own) - 128, forecast) for own, forecast in zip(panel.bars, forecasts, strict=True)]
    markets = markets_of(strategy.members, strategy.policy, panel)
    stack = Stack(panel, markets, list(map(len, signals)))
    lots = Sizer(strategy.sizer, strategy.members, 15).size(
        None, stack, panel.starts_round(86_400), stack.of_traded(signals)
    )[0]
    lots = [lots[span] for span in stack.spans]
    risks = [
        own[-200:] * each["close"][-200:] * np.diff(np.log(each["close"])).std()
        for own, each in zip(lots, panel.bars, strict=True)
    ]
    return np.mean(risks, axis=1) * 16 / strategy.capital


@pytest.mark.parametrize(("count", "target"), [(1, 3), (3, 5), (40, 20)])
def test_the_volatility_is_near_its_target(count, target):
    result = backtest(*basket(walks(count), costs=FREE, sizing={"volatility": f"{target}%"}), None)
    assert np.diff(result.profit[300:]).std() * 16 / 1e6 == pytest.approx(target / 100, rel=0.2)


def test_like_forecasts_get_like_risks_and_twins_share_theirs():
    bars = walks(3, alike=False)
    assert sized(bars, [0.03, -0.03, 0.03]) == pytest.approx(np.array([1, -1, 1]) * 0.1 / 3**0.5, rel=0.2)
    first, twin, other = sized(bars | {"S1": bars["S0"]}, [0.03] * 3)
    assert first == pytest.approx(twin, rel=0.1)
    assert first == pytest.approx(other / 1.5, rel=0.15)


def test_nothing_is_held_that_is_not_worth_its_costs():
    bars = walks(2, alike=False)
    assert not sized(bars, [0.0, 0.0]).any()
    assert not sized(bars, [0.03, -0.03], costs={"commission": "1%"}).any()
    long, short = sized(bars, [0.03, -0.03], costs=FREE | {"swap_long": "5%"})
    assert (long, short) == (0, pytest.approx(-0.1, rel=0.2))


def test_a_faint_forecast_is_not_levered_up_to_the_target():
    assert sized(walks(1), [0.002]) == pytest.approx(0.002 * 16 / 2, rel=0.2)


def test_long_only():
    risks = sized(walks(3), [0.03, -0.03, 0.001], sizing={"long_only": True})
    assert (risks[0] > 0.05, risks[1], risks[2] >= 0) == (True, 0, True)


@settings(max_examples=4)
@given(st.sampled_from([0.01, 1, 25]), st.sampled_from([None, 50]), st.sampled_from([None, 4000]))
def test_orders_are_whole_steps_and_at_least_the_smallest(step, min_lots, min_value):
    instrument = {"lot_step": step, "min_lots": min_lots, "min_value": min_value}
    result = backtest(*basket(walks(4, 500), account={"capital": 50_000}, costs=FREE, instrument=instrument), None)
    for symbol in result.symbols:
        lots = symbol.targets["lots"]
        assert all(abs(each) == symbol.market.terms.contract.round_down(abs(each)) for each in lots.tolist())
        orders = np.abs(np.diff(lots, prepend=0))
        sent = (orders > 0) & (lots != 0)
        assert sent.any()
        assert (orders[sent] >= (min_lots or step) - 1e-9).all()
        assert (orders * symbol.bars["close"] >= (min_value or 0) - 1e-6)[sent].all()


def test_a_small_account_holds_a_few_positions_that_track_the_portfolio():
    keys = {"account": {"capital": 20_000}, "instrument": {"lot_step": 60}}
    small, ideal = (backtest(*basket(walks(30), **keys, sizing={"whole_lots": whole}), None) for whole in (True, False))
    held = sum(np.mean(symbol.lots[200:] != 0) for symbol in small.symbols)
    assert 2 < held < 15
    assert np.corrcoef(np.diff(small.profit), np.diff(ideal.profit))[0, 1] > 0.7


@given(st.integers(0, 999), st.booleans())
def test_no_other_weights_are_better_than_the_optimisers(seed, long_only):
    rng = np.random.default_rng(seed)
    matrix = np.corrcoef(rng.normal(size=(6, 12)))
    terms = np.column_stack([rng.normal(size=6), rng.uniform(0, 0.3, (6, 3))])
    held = np.abs(rng.normal(size=6)) * (1 if long_only else rng.choice([-1, 0, 1], 6))

    def worth(w):
        costs = terms[:, 1] @ np.abs(w - held) + terms[:, 2] @ w.clip(0) + terms[:, 3] @ (-w).clip(0)
        return terms[:, 0] @ w - w @ (matrix + np.eye(6)) @ w / 4 - costs

    optimise(terms, np.arange(6), matrix, weights := held.copy(), long_only)
    others = (weights + rng.normal(0, 0.05, (200, 6))).clip(0 if long_only else None)
    assert worth(weights) >= max(map(worth, others))


@given(st.integers(0, 999))
def test_correlations_are_sound_and_a_newcomers_are_known_at_once(seed):
    rng = np.random.default_rng(seed)
    weeks = 2 * rng.normal(size=(WEEKS, 1)) + rng.normal(size=(WEEKS, 30))
    weeks[np.arange(WEEKS)[:, None] < rng.integers(0, WEEKS - 26, 30) * (np.arange(30) >= 10)] = 0
    correlations(weeks, WEEKS, matrix := np.empty((30, 30)))
    assert np.linalg.eigvalsh(matrix).min() > -1e-9
    assert matrix[:10, 10:].mean() == pytest.approx(0.8, abs=0.1)


def test_the_daily_closing_of_hours_is_a_cost_of_holding():
    bars = walks(1, 600)
    bars["S0"]["time"] = 3600 * np.arange(600)
    keys = {"timeframe": "1h", "costs": FREE | {"commission": "0.01%"}}
    assert sized(bars, [0.003], **keys).all()
    assert not sized(bars, [0.003], hours={"start": "08:00", "end": "16:00"}, **keys).any()
