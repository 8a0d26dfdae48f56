from itertools import pairwise

import numpy as np
import pytest

from kernels.device import open_device
from strategies.datasets.dataset import Dataset
from strategies.datasets.labels import Forward
from strategies.features.slow import deviations
from strategies.market.bars import with_columns
from strategies.mlp.settings import MlpSettings
from strategies.settings import DAY
from tests.helpers import PRICES, fast_strategy, fitting, models_of, scaled, trending

SLOW = "trend", "returns", "breakout", "skew", "volatility", "carry"


def policy_of(*features):
    return MlpSettings(features=features or SLOW)


def closes(count, seed=0, timeframe=DAY, **columns):
    """Bars with only a close, whose moves have fat tails and a changing size."""
    rng, bars = np.random.default_rng(seed), trending(count, timeframe=timeframe)
    moves = 0.01 * rng.standard_t(4, count) * (1.5 + np.sin(np.arange(count) / 90))
    for name in PRICES:
        bars[name] = 50 * np.exp(np.cumsum(moves))
    return with_columns(bars, columns)


def tapered(values, length):
    last = values[-length:]
    return np.average(last, weights=np.arange(1, length + 1)[-len(last) :])


def usual(sizes):
    return np.abs(sizes).sum() / max(1, np.count_nonzero(sizes))


def by_definition(bars):
    """Return the last row and every deviation, in plain floats."""
    raw = np.append(0, bars["close"][1:] / bars["close"][:-1] - 1)
    caps = np.array([0, 0, *(10 * usual(raw[: t - 1][-64:]) for t in range(2, len(raw)))])
    moves = np.clip(raw, -caps, caps)
    fast = np.array([tapered(moves[3 : t + 1] ** 2, 56) ** 0.5 if t >= 16 else 0 for t in range(len(raw))])
    slow = np.array([usual(fast[: t + 1][-512:]) for t in range(len(raw))])
    unit = 0.7 * fast + 0.3 * slow
    steps = np.append(np.zeros(17), np.clip(moves[17:] / unit[16:-1], -6, 6))
    path = np.cumsum(np.append(np.zeros(1000), steps))
    row = [1.07 * (tapered(path, 3 * n // 2) - tapered(path, 6 * n)) / n**0.5 for n in (2, 4, 8, 16, 32, 64)]
    row += [steps[-n:].sum() / n**0.5 for n in (5, 21, 63, 126, 252, 1000)]
    for n in 40, 160:
        windows = np.lib.stride_tricks.sliding_window_view(path, n)[-60:]
        top, bottom = windows.max(axis=1), windows.min(axis=1)
        row.append(tapered(3 * (windows[:, -1] - (top + bottom) / 2) / (top - bottom), 3 * n // 8))
    centred = steps[1:][-256:] - steps[1:][-256:].mean()
    row += [2 * np.mean(centred**3) / centred.std() ** 3, 3 * np.log(fast[-1] / slow[-1])]
    carry = np.append(np.zeros(16), np.nan_to_num(bars["carry"][16:] / unit[16:] / 365.25**0.5).clip(-2, 2))
    row += [2.5 * tapered(carry, 3 * n // 2) for n in (5, 60, 250)]
    return np.clip(row, -3, 3), unit


@pytest.mark.parametrize("count", [128, 300, 1700])
def test_the_slow_features_are_what_their_definitions_say(count):
    carry = np.random.default_rng(1).normal(0.1, 0.4, count)
    carry[::7] = np.nan
    bars = scaled(closes(count, count, carry=carry), -20, 3)
    row, unit = by_definition(bars)
    np.testing.assert_allclose(policy_of().rows(bars)[-1], row, atol=1e-3)
    np.testing.assert_allclose(deviations(bars), unit, rtol=1e-8)


def test_the_deviation_is_that_of_one_bars_relative_change():
    bars = closes(3000)
    bars["close"] = np.cumprod(1 + 0.02 * np.random.default_rng(0).normal(size=3000))
    assert deviations(bars)[16:].mean() == pytest.approx(0.02, rel=0.03)


@pytest.mark.parametrize("features", [SLOW, ("rsi", *SLOW), *((kind,) for kind in SLOW)])
def test_a_row_is_the_same_to_the_bit_in_any_block_that_holds_its_memory(features):
    rng, policy = np.random.default_rng(len(features[0])), policy_of(*features)
    bars = closes(3000, funding=rng.normal(0, 3e-4, 3000))
    bars = scaled(bars, rng.integers(0, 3000, 60), 1.5)  # so that the cap on moves, which looks furthest back, binds
    bars["time"] += DAY * np.cumsum(rng.random(3000) < 0.2)
    whole = policy.rows(bars)
    cuts = np.unique([policy.lookback - 1, policy.lookback, *rng.integers(policy.lookback, 3000, 200), 3000])
    blocks = [policy.rows(bars[max(0, a + 1 - policy.memory) : b], b - a) for a, b in pairwise(cuts)]
    assert np.concatenate(blocks).tobytes() == np.ascontiguousarray(whole).tobytes()


def test_a_symbol_joins_with_its_128th_bar():
    assert [len(policy_of().rows(closes(count), 2)) for count in (127, 128, 129, 500)] == [0, 1, 2, 2]


def test_the_level_of_prices_changes_nothing():
    bars = closes(600)
    assert (policy_of().rows(scaled(bars, slice(None), 2.0**-20)) == policy_of().rows(bars)).all()


@pytest.mark.parametrize("factor", [1e-6, 0.5, 1e6])
@pytest.mark.parametrize("place", [0, 1, 2, 5, 300])
def test_one_bad_price_spoils_neither_the_deviation_nor_the_trend(place, factor):
    bars, policy = closes(400), policy_of({"kind": "trend", "periods": [16, 64]})
    bad = scaled(bars, place, factor)
    assert np.abs(np.log(deviations(bad)[127:] / deviations(bars)[127:])).max() < np.log(2.5)
    assert np.abs(policy.rows(bad) - policy.rows(bars)).max() < 0.6


@pytest.mark.parametrize("flat", [slice(None), slice(200), slice(150, 900), slice(150, None)])
def test_flat_stretches_give_bounded_values(flat):
    bars = closes(1000, carry=np.full(1000, 0.05))
    bars["close"][flat] = 40
    rows = policy_of().rows(bars)
    assert (np.abs(rows) <= 3).all()
    assert np.isfinite(deviations(bars)).all()
    assert rows.any() == (flat != slice(None))


def test_carry_is_the_column_or_else_the_funding_that_shorts_get_or_else_nothing():
    policy, unknown, rate = policy_of("carry"), np.full(400, np.nan), np.full(400, 0.1)
    carried = policy.rows(closes(400, carry=rate))
    assert (carried > 0).all()
    np.testing.assert_allclose(policy.rows(closes(400, funding=-rate / 365.25)), carried, atol=1e-3)
    np.testing.assert_allclose(policy.rows(closes(400, carry=unknown, funding=-rate / 365.25)), carried, atol=1e-3)
    assert (policy.rows(closes(400, funding=rate, carry=rate)) == carried).all()
    assert not policy.rows(closes(400)).any()
    assert not policy.rows(closes(400, carry=unknown)).any()


def test_funding_that_settles_every_eighth_bar_counts_in_full():
    policy, hourly = policy_of({"kind": "carry", "periods": [250]}), np.full(900, -1e-4)
    settled, spread = (
        policy.rows(closes(900, 0, 3600, funding=each))[-1] for each in (hourly * np.resize([8] + [0] * 7, 900), hourly)
    )
    assert settled == pytest.approx(spread, rel=0.05)


@pytest.mark.parametrize("method", [fitting, fast_strategy])
def test_a_model_is_the_same_alone_and_beside_others_whose_bars_its_memory_could_reach(method, monkeypatch):
    monkeypatch.setattr(open_device("cpu"), "batch_bytes", 2**30)
    strategy, bars, ends = method(policy={"features": ["candle", "trend"]}), trending(900), [499, 700, 899]
    together = models_of(strategy, bars, ends)
    assert [model.checksum for model in together] == [models_of(strategy, bars, [end])[0].checksum for end in ends]


def test_a_datasets_rows_remember_the_bars_before_their_block():
    bars, inputs = closes(2000), policy_of().inputs
    ((_, rows),) = Dataset(bars, inputs, Forward().of(bars, 0)).blocks(np.array([1500, 1900]))
    assert (rows == inputs.rows(bars)[[1500 - 127, 1900 - 127]]).all()
