import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernels import indicators
from strategies.features.oscillators import Rsi
from tests import reference
from tests.helpers import shared, trending


def terminal_values(name):
    return np.genfromtxt(shared(f"indicators/{name}.csv"), delimiter=",", names=True, encoding="utf-8")


def assert_ends_alike(ours, theirs, tolerance):
    count = min(len(ours), len(theirs))
    assert count >= 300
    np.testing.assert_allclose(ours[-count:], theirs[-count:], rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "column", "period", "tolerance"),
    [("mt5_rsi14_EURUSD_M1", "RSI_14", 14, 0.00501), ("mt5_stoch_rsi13_EURUSD_H1", "rsi13", 13, 6e-6)],
)
def test_rsi_matches_metatrader(name, column, period, tolerance):
    data = terminal_values(name)
    assert_ends_alike(indicators.rsi(data["close"], period, Rsi(period=period).memory), data[column], tolerance)


def test_stochastic_matches_metatrader():
    data = terminal_values("mt5_stoch_rsi13_EURUSD_H1")
    assert_ends_alike(indicators.stochastic(data["high"], data["low"], data["close"], 5, 3), data["stoch_main"], 6e-6)


def test_macd_matches_metatrader():
    data = terminal_values("mt4_macd_EURUSD_H1")
    assert_ends_alike(indicators.macd(data["close"], 12, 26, 9, memory=243)[0], data["macd_main"][-300:], 1e-9)


@given(st.integers(1, 30), st.integers(0, 999))
def test_rsi_is_wilders_recursion_from_the_start_of_its_memory(period, seed):
    prices = trending(120, seed)["close"]
    assert indicators.rsi(prices, period, 60)[-1] == pytest.approx(reference.rsi(prices[-61:], period)[-1])


def test_limits_without_losses_or_movement():
    flat, rising = np.ones(30), np.arange(30.0)
    assert set(indicators.rsi(flat, 5, 20)) == {50}
    assert indicators.rsi(rising, 5, 20) == pytest.approx(100)
    assert set(indicators.stochastic(flat, flat, flat, 5, 3)) == {100}


def test_atr_is_the_simple_mean_of_the_true_range():
    high, low, close = np.array([[10, 9, 9.5], [12, 11, 11.5], [11, 8, 9], [9.5, 9, 9]]).T
    assert indicators.atr(high, low, close, 2) == pytest.approx([(2.5 + 3.5) / 2, (3.5 + 0.5) / 2])


def test_the_macd_signal_is_a_simple_mean():
    main, signal = indicators.macd(trending(400)["close"], 12, 26, 9, memory=243)
    assert signal[-1] == pytest.approx(main[-9:].mean())
