from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies.features.rows import AnyFeature
from strategies.mlp.settings import MlpSettings
from tests import reference
from tests.helpers import at, trending

KINDS = [feature.model_fields["kind"].default for feature in get_args(get_args(AnyFeature)[0])]
KINDS[KINDS.index("column")] = {"kind": "column", "name": "volume"}


def inputs(*features, span=1):
    return MlpSettings(features=features, bars=span).inputs


def test_a_row_is_the_published_eighteen_inputs():
    bars, classic = trending(700), inputs("shape", "stochastic", "rsi", span=3)
    rsi = reference.rsi((bars["high"] + bars["low"] + bars["close"]) / 3, 14)
    top, bottom, expected = bars["high"][-3:].max(), bars["low"][-3:].min(), []
    for t in (697, 698, 699):
        expected += [2 * (bars[name][t] - bottom) / (top - bottom) - 1 for name in ("high", "low", "open", "close")]
        expected += [reference.stochastic(bars, t) / 50 - 1, rsi[t - 700] / 50 - 1]
    np.testing.assert_allclose(classic.scaling([]).apply(classic.rows(bars))[-1], expected, atol=1e-6)


def test_the_other_features_by_hand():
    bars = trending(700, end=at("2024-04-10T06:15"))
    bars["volume"] = np.arange(700)
    high, low, close, typical = (
        bars["high"],
        bars["low"],
        bars["close"],
        (bars["high"] + bars["low"] + bars["close"]) / 3,
    )
    ranges = np.maximum(high[1:], close[:-1]) - np.minimum(low[1:], close[:-1])
    atr, deviations = ranges[-50:].mean(), typical[-14:] - typical[-14:].mean()
    chosen = inputs(
        "candle", "atr", "volume", "cci", {"kind": "averages", "periods": [12]}, {"kind": "time", "cycles": ["day"]}
    )
    assert dict(zip(chosen.names, chosen.rows(bars)[-1], strict=True)) == pytest.approx(
        {
            "body_0": (close[-1] - bars["open"][-1]) / atr,
            "rise_0": (high[-1] - bars["open"][-1]) / atr,
            "fall_0": (low[-1] - bars["open"][-1]) / atr,
            "atr_0": ranges[-14:].mean() / atr,
            "volume_0": 699 / 674.5,
            "cci_0": deviations[-1] / (0.015 * np.abs(deviations).mean()),
            "average12": (close[-1] - close[-12:].mean()) / 2 / atr,
            "day_sin": 1,
            "day_cos": 0,
        },
        rel=1e-5,
        abs=1e-6,
    )


@given(
    st.lists(st.sampled_from(KINDS), min_size=1, max_size=4),
    st.integers(0, 700),
    st.integers(0, 700),
    st.integers(1, 6),
)
def test_a_row_depends_on_its_memory_alone(kinds, start, length, span):
    bars, chosen = trending(1400), inputs(*kinds, span=span)
    part = chosen.rows(bars[start : start + length])
    assert part.shape == (max(0, length - chosen.lookback + 1), len(set(chosen.names)))
    young = chosen.memory - chosen.lookback if start else 0
    assert (part == chosen.rows(bars)[start : start + len(part)])[young:].all()


@given(st.integers(0, 800), st.integers(1, 800), st.sampled_from([1e-9, 1.0, 1e9]))
def test_flat_bars_without_volume_give_finite_inputs(start, length, scale):
    bars, chosen = trending(800), inputs(*KINDS, {"kind": "macd", "unit": "price"}, span=3)
    for name in ("open", "high", "low", "close"):
        bars[name][start : start + length] = 1.1
        bars[name] *= scale
    bars["volume"][start:] = 0
    rows = chosen.rows(bars)
    assert (np.abs(chosen.scaling([rows]).apply(rows)) <= 20.001).all()
