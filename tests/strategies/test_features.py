import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from strategies.features import input_rows, lookback
from strategies.mlp.settings import MlpSettings
from tests import reference
from tests.helpers import trending

CLASSIC = MlpSettings(features=["shape", "stochastic", "rsi"]).features


def test_a_row_is_the_published_eighteen_inputs():
    bars = trending(700)
    rsi = reference.rsi((bars["high"] + bars["low"] + bars["close"]) / 3, 14)
    top, bottom, expected = bars["high"][-3:].max(), bars["low"][-3:].min(), []
    for t in (697, 698, 699):
        expected += [2 * (bars[name][t] - bottom) / (top - bottom) - 1 for name in ("high", "low", "open", "close")]
        expected += [reference.stochastic(bars, t) / 50 - 1, rsi[t - 700] / 50 - 1]
    np.testing.assert_allclose(input_rows(CLASSIC, 3, bars)[-1], expected, atol=1e-6)


@given(st.integers(0, 700), st.integers(0, 700), st.integers(1, 6))
def test_a_row_depends_on_its_lookback_alone(start, length, span):
    """Scenario: features that depend on where the series starts."""
    bars = trending(1400)
    part = input_rows(CLASSIC, span, bars[start : start + length])
    assert len(part) == max(0, length - lookback(CLASSIC, span) + 1)
    assert (part == input_rows(CLASSIC, span, bars)[start : start + len(part)]).all()


@given(st.integers(0, 800), st.integers(1, 800), st.sampled_from([1e-9, 1.0, 1e9]))
def test_flat_bars_without_volume_give_finite_inputs(start, length, scale):
    bars = trending(800)
    for name in ("open", "high", "low", "close"):
        bars[name][start : start + length] = 1.1
        bars[name] *= scale
    bars["volume"] = 0
    assert (np.abs(input_rows(CLASSIC, 3, bars)) <= 1 + 1e-6).all()
