import numpy as np
import pytest
from pydantic import ValidationError

from strategies.market.bars import with_columns
from strategies.registry import build_policy
from tests.helpers import block_of, fast_strategy, trending


def forecasts(rows, timeframe="1d", **keys):
    strategy = fast_strategy(timeframe=timeframe, policy={"kind": "trend", **keys})
    block = block_of(strategy, trending(128))._replace(rows=np.array(rows, np.float32))
    return build_policy(strategy.policy).forecasts({}, block)


def test_the_forecast_is_sixty_parts_of_trend_and_forty_of_carry_each_capped():
    rows = [[1, 2, 0, 1, -1, 0], [3, 3, 3, 3, -3, -3], [1, 2, 0, 1, 0, 0]]
    assert forecasts(rows) == pytest.approx(0.025 * np.array([0.6 - 0.2, 1.2 - 0.8, 1]))
    assert forecasts(rows, carry="0%") == pytest.approx(0.025 * np.array([1, 2, 1]))


@pytest.mark.parametrize("kind", ["carry", "breakout"])
def test_one_kind_of_rule_alone_has_all_the_weight(kind):
    assert forecasts([[1, 2]], features=[{"kind": kind, "periods": [20, 40]}]) == pytest.approx([0.025 * 1.5])


@pytest.mark.parametrize(("timeframe", "days"), [("15m", 1 / 96), ("6h", 1 / 4), ("1w", 5)])
def test_other_bars_claim_the_same_yearly_sharpe_ratio(timeframe, days):
    assert forecasts([[1] * 6], timeframe) == pytest.approx([0.025 * days**0.5])


@pytest.mark.parametrize("side", [1, -1])
def test_it_follows_a_drift_and_leans_towards_the_carry(side):
    strategy, bars = fast_strategy(timeframe="1d", policy="trend"), trending(400, timeframe=86_400)
    bars["close"] = np.exp(np.cumsum(np.random.default_rng(0).normal(side * 0.004, 0.01, 400)))
    plain, against = (
        side * build_policy(strategy.policy).forecasts({}, block_of(strategy, each))
        for each in (bars, with_columns(bars, {"carry": np.full(400, -side * 0.1)}))
    )
    assert (plain > 0).all()
    assert (against < plain).all()


def test_rules_on_a_longer_timeframe_have_longer_to_earn_their_costs():
    daily = {"kind": "trend", "timeframe": "1d"}
    policies = ({"kind": "trend", "features": features} for features in ([daily], [daily, "carry"], ["trend"]))
    assert [fast_strategy(timeframe="1h", policy=each).policy.horizon_bars for each in policies] == [360, 15, 15]


def test_a_feature_that_says_no_direction_is_refused():
    with pytest.raises(ValidationError, match="`volatility` is no rule"):
        fast_strategy(policy={"kind": "trend", "features": ["trend", "volatility"]})
