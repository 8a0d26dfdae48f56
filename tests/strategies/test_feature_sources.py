"""Features of a further column, of a longer timeframe, and of another symbol."""

import pickle
from itertools import pairwise

import numpy as np
import pytest

from bot.errors import UserError
from bot.model_files import load_model_for, save_model
from strategies.features.base import MissingInputError
from strategies.features.links import as_of, with_links
from strategies.market.bars import with_columns
from strategies.market.merging import merged_bars
from strategies.portfolio.panel import Panel
from strategies.settings import DAY
from tests.helpers import ROOT, at, fast_strategy, fitting, model_of, scaled, trending

NAN, HOUR = np.nan, 3600


def policy_of(*features, timeframe="1h", bars=1):
    policy = {"features": features, "bars": bars}
    return fast_strategy(timeframe=timeframe, policy=policy, training={"window": 10**6}).policy


def hourly(count, seed=0):
    """Bars that begin at a Monday's midnight."""
    bars = trending(count, seed, HOUR)
    bars["time"] = at("2024-01-01") + HOUR * np.arange(count)
    return bars


def test_a_column_is_its_latest_known_value_raw_or_standardised():
    bars = with_columns(hourly(9), {"open interest": np.array([1, 2, 6, NAN, NAN, NAN, 0.1, 0.1, np.inf])})
    column = {"kind": "column", "name": "open interest", "period": 3}
    policy = policy_of(column, column | {"raw": True}, {"kind": "column", "name": "volume", "period": 3})
    standard, raw, _ = policy.inputs.rows(bars).T
    assert raw == pytest.approx([6, 6, 6, 0, 0.1, 0.1, 0.1])
    assert standard == pytest.approx([3 / np.std([1, 2, 6]), 1, 0, 0, 0, 0, 0])
    assert policy.columns == ("open interest",)
    assert policy.inputs.names[0] == "f1_column_open_interest_0"


def test_a_missing_column_or_symbol_is_named():
    bars = hourly(300)
    with pytest.raises(MissingInputError, match="column 'vix', but the bars have only time, open"):
        policy_of({"kind": "column", "name": "vix"}).rows(bars)
    linked = policy_of({"kind": "rsi", "symbol": "DXY"})
    with pytest.raises(MissingInputError, match="symbol DXY"):
        linked.rows(bars)
    with pytest.raises(MissingInputError, match="symbol DXY"):
        with_links(Panel.single("A", bars), linked)


def test_merged_bars_sum_their_funding_and_keep_other_columns_last_known_value():
    values = np.array([1, 2, NAN, NAN, NAN, 4])
    merged = merged_bars(with_columns(hourly(6), {"funding": values, "carry": values}), np.array([0, 3, 5]))
    np.testing.assert_array_equal([merged["funding"], merged["carry"]], [[3, NAN, 4], [2, NAN, 4]])


def test_a_longer_timeframe_gives_the_features_of_the_last_day_that_has_closed():
    bars, kinds = hourly(24 * 140), ("shape", "candle", "volume", "trend")
    days = bars[::24].copy()
    for name, merge in ("high", np.max), ("low", np.min), ("volume", np.sum):
        days[name] = merge(bars[name].reshape(-1, 24), axis=1)
    days["close"] = bars["close"][23::24]
    daily = policy_of(*kinds, timeframe="1d", bars=2).rows(days)
    rows = policy_of(*({"kind": kind, "timeframe": "1d"} for kind in kinds), bars=2).rows(bars)
    np.testing.assert_array_equal(rows[-49:], daily[[-3] * 24 + [-2] * 24 + [-1]])


def test_a_week_runs_from_monday_and_is_seen_once_a_bar_has_closed_at_or_after_its_end():
    bars = hourly(100)
    bars["time"] = at("2024-01-01") + DAY * np.flatnonzero(np.arange(140) % 7 < 5)
    close = {"kind": "column", "name": "close", "raw": True, "period": 2, "timeframe": "1w"}
    seen = policy_of(close, timeframe="1d").inputs.rows(bars)[-6:, 0]
    assert seen == pytest.approx(bars["close"][[89, 94, 94, 94, 94, 94]])


@pytest.mark.parametrize("seed", range(3))
def test_longer_bars_see_no_later_bar_and_no_block_boundary_even_with_gaps_and_short_bars(seed):
    rng, bars = np.random.default_rng(seed), hourly(4500, seed)
    gaps = rng.choice([HOUR, HOUR // 2, 3 * HOUR, 50 * HOUR], len(bars), p=[0.9, 0.05, 0.04, 0.01])
    bars["time"] = at("2024-01-01") + np.cumsum(gaps)
    trend = {"kind": "trend", "periods": [4], "timeframe": "4h"}
    policy = policy_of("candle", {"kind": "stochastic", "timeframe": "1d"}, trend, bars=2)
    cuts = np.unique([policy.lookback - 1, *rng.integers(policy.lookback, len(bars), 150), len(bars)])
    blocks = [policy.rows(bars[max(0, a + 1 - policy.memory) : b], b - a) for a, b in pairwise(cuts)]
    assert policy.memory < len(bars) - 1000
    np.testing.assert_array_equal(np.concatenate(blocks), policy.rows(bars))


def test_the_strategys_own_timeframe_is_as_none():
    bars = hourly(400)
    assert (policy_of({"kind": "rsi", "timeframe": "1h"}).rows(bars) == policy_of("rsi").rows(bars)).all()


def test_an_own_policy_takes_its_timeframe_to_other_processes():
    keys = {"kind": str(ROOT / "tests/released/0.1.0/ridge.py"), "features": [{"kind": "cci", "timeframe": "4h"}]}
    policy, bars = fast_strategy(policy=keys).policy, trending(600)
    assert (pickle.loads(pickle.dumps(policy)).rows(bars) == policy.rows(bars)).all()


def test_as_of_takes_the_latest_value_that_is_not_later():
    found = as_of(np.array([1, 2, 3, 5, 9]), np.array([2, 4, 5]), np.array([10.0, 20, 30]))
    np.testing.assert_array_equal(found, [NAN, 10, 10, 30, 30])
    assert np.isnan(as_of(np.array([1]), np.empty(0, np.int64), np.empty(0))).all()


@pytest.mark.parametrize("traded", [True, False])
def test_another_symbols_features_are_those_of_its_own_latest_bar_that_closed_no_later(traded):
    own, other = hourly(700), hourly(700, 1)[np.arange(700) % 5 != 0][150:]
    other["time"][200:] += HOUR // 2
    kinds = "stochastic", "shape", "trend"
    policy = policy_of("cci", *({"kind": kind, "symbol": "DXY"} for kind in kinds), bars=2)
    panels = (
        [Panel.of({"A": own, "DXY": other}, HOUR)] if traded else [Panel.single("A", own), Panel.single("DXY", other)]
    )
    rows = policy.rows(with_links(panels[0], policy, *panels[1:]).bars[0])
    theirs, inputs = np.array(["cci" not in name for name in policy.inputs.names]), policy_of(*kinds, bars=2).inputs
    for row, time in zip(rows[::-7], own["time"][::-7], strict=False):
        known = inputs.rows(other[other["time"] <= time], 1)
        np.testing.assert_array_equal(row[theirs], known[0] if len(known) else inputs.scaling([]).centre)
    assert (rows[:, ~theirs] == policy_of("cci", bars=2).rows(own)).all()
    assert (policy.other_symbols, policy.lookback) == (("DXY",), 101)


def test_a_later_bar_of_the_other_symbol_changes_no_earlier_row():
    own, other = hourly(900), hourly(900, 1)
    policy = policy_of({"kind": "candle", "symbol": "B", "timeframe": "4h"})
    rows = [
        policy.rows(with_links(Panel.of({"A": own, "B": each}, HOUR), policy).bars[0])
        for each in (other, scaled(other, slice(801, None), 1.01))
    ]
    assert np.flatnonzero((rows[0] != rows[1]).any(axis=1))[0] + policy.lookback - 1 == 803


@pytest.mark.parametrize(("key", "words"), [({"timeframe": "1h"}, "at 1h"), ({"symbol": "DXY"}, "of DXY")])
def test_a_model_is_refused_where_a_feature_reads_other_bars(tmp_path, key, words):
    learned = fitting(policy={"features": [{"kind": "cci", "timeframe": "30m"}]})
    save_model(model_of(learned, trending(500)), path := tmp_path / "model.safetensors")
    assert load_model_for(learned, path)
    with pytest.raises(UserError, match=f"fingerprint mismatch.* at 30m.* {words}"):
        load_model_for(fitting(policy={"features": [{"kind": "cci", "timeframe": "30m"} | key]}), path)


def test_a_feature_without_these_keys_is_stored_as_before():
    assert policy_of("cci").model_dump()["features"] == ({"kind": "cci", "period": 14, "price": "typical"},)
