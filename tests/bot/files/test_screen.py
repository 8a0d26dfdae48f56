"""Jumps, filler and untradeable prices in files."""

import numpy as np
import pytest
from pydantic import ValidationError

from benchmarks.markets import generate
from benchmarks.untradeable import flawed
from bot.config.file import FileSettings
from bot.errors import UserError
from bot.files import read_bars
from strategies.market.bars import iso
from strategies.market.synthetic import synthetic_bars
from tests.helpers import PRICES, at, same, scaled, shared, write_bars

BARS = synthetic_bars(300, 3600, at("2024-04-10"))
BARS["spread"] = 0


@pytest.fixture
def read(tmp_path):
    return lambda bars, **keys: read_bars(write_bars(tmp_path / "a.csv", bars), settings=FileSettings(**keys))


def time_of(row):
    return iso(BARS["time"][row])


@pytest.mark.parametrize("row", [0, 2, 150, 299])
@pytest.mark.parametrize(
    ("factor", "names"),
    [
        *((factor, PRICES) for factor in (10, 0.01, 1.05, 2)),
        *((factor, [name]) for factor in (10, 0.95) for name in ("open", "close")),
        (1.05, ["high"]),
        (0.1, ["low"]),
    ],
)
def test_a_glitch_is_refused_with_its_line_and_can_be_dropped_or_kept(read, row, factor, names):
    bars = scaled(BARS, row, factor, names)
    with pytest.raises(UserError, match=rf"line {row + 2}: the price jumps.*--jumps {time_of(row)}=drop"):
        read(bars)
    assert same(read(bars, jumps=f"{time_of(row)}=drop").bars, np.delete(BARS, row))
    assert same(read(bars, jumps="all=real").bars, bars)


@pytest.mark.parametrize("ratio", [4, 2, 1.5, 10, 0.1, 0.05, 100])
@pytest.mark.parametrize("row", [3, 200])
def test_a_split_is_refused_and_once_named_is_adjusted_away(read, ratio, row):
    bars = scaled(BARS, slice(row), ratio)
    with pytest.raises(UserError, match=rf"line {row + 2}: .*=real.*=split .* by {ratio:g} "):
        read(bars)
    for ruling in ("split", ratio):
        file = read(bars, jumps={time_of(row): ruling})
        assert file.facts["splits"] == 1
        assert all(np.allclose(file.bars[name], BARS[name]) for name in PRICES)
    assert same(read(bars, jumps={time_of(row): "real"}).bars, bars)


@pytest.mark.parametrize("factor", [100, 1.08])
def test_a_run_in_another_unit_is_refused_as_a_whole(read, factor):
    bars = scaled(BARS, slice(100, 140), factor)
    with pytest.raises(UserError, match=r"line 102: .*back on line 142.*these 40 bars"):
        read(bars)
    assert same(read(bars, jumps="all=drop").bars, np.delete(BARS, np.s_[100:140]))


def test_a_run_in_another_unit_can_be_converted(read):
    assert np.allclose(read(scaled(BARS, slice(100, 140), 100), jumps="all=split").bars["close"], BARS["close"])


@pytest.mark.parametrize("factor", [0.95, 0.8, 0.72, 0.6, 1.3])
def test_a_real_gap_passes_whole(read, factor):
    bars = scaled(BARS, slice(200, None), factor)
    assert same(read(bars).bars, bars)


@pytest.mark.parametrize("factor", [0.8, 0.5, 0.1, 5])
def test_a_crash_within_a_bar_passes_whole(read, factor):
    bars = scaled(scaled(BARS, slice(201, None), factor), 200, factor, ["close"])
    assert same(read(bars).bars, bars)


def test_a_flash_crash_that_the_next_open_bears_out_passes_whole(read):
    bars = scaled(scaled(BARS, 200, 0.9, ["close"]), 201, 0.9, ["open"])
    assert same(read(bars).bars, bars)


def test_a_bad_close_that_the_next_open_copies_is_refused(read):
    with pytest.raises(UserError, match="line 202"):
        read(scaled(scaled(BARS, 200, 10, ["close"]), 201, 10, ["open"]))


def test_a_jump_is_judged_before_resampling_can_hide_it(read):
    with pytest.raises(UserError, match="line 152"):
        read(scaled(BARS, 150, 10), resample="4h")


@pytest.mark.parametrize("jumps", ["tomorrow=real", "2024-01-01=maybe", "2024-01-01=0", "2024-01-01"])
def test_a_ruling_that_means_nothing_is_refused(jumps):
    with pytest.raises(ValidationError):
        FileSettings(jumps=jumps)


@pytest.mark.parametrize(("flat", "volume"), [(True, 0), (True, 1), (False, 0), (False, 100)])
def test_filler_is_left_out(read, flat, volume):
    bars = BARS.copy()
    for name in PRICES:
        bars[name][100:148] = bars["close" if flat else name][99]
    bars["volume"][100:148] = volume
    file = read(bars)
    assert same(file.bars, np.delete(BARS, np.s_[100:148]))
    assert file.facts["filler_bars"] == 48


def test_one_absurd_spread_is_cut_back_and_wide_ones_that_are_usual_are_not(read):
    bars = BARS.copy()
    bars["spread"], bars["spread"][100] = 0.0001, 0.99999
    assert read(bars).bars["spread"][99:102] == pytest.approx([0.0001, 0.005 * bars["open"][100], 0.0001])
    bars["spread"], bars["spread"][::3] = 0.02, 0
    assert read(bars).bars["spread"] == pytest.approx(bars["spread"])


def test_a_thin_stocks_flat_days_are_kept_if_they_were_traded(read):
    bars = synthetic_bars(70, 86_400, at("2024-04-08"))  # from a Monday
    bars = bars[np.arange(70) % 7 < 5]
    for name in PRICES:
        bars[name][20:30] = bars["close"][19]
    bars["volume"] = 1000 + 100 * np.arange(50)
    assert same(read(bars).bars["time"], bars["time"])


def test_a_close_that_comes_twice_is_filler_only_at_a_weekend(read):
    bars = synthetic_bars(70, 86_400, at("2024-04-08"))  # from a Monday
    bars["close"][[2, 5, 6]], bars["volume"] = bars["close"][[1, 4, 4]], 0
    bars["open"] = bars["high"] = bars["low"] = bars["close"]
    assert same(read(bars).bars["time"], np.delete(bars["time"], [5, 6]))


@pytest.mark.parametrize("flaw", ["Heikin-Ashi", "Renko", "mean of 5 bars", "stale opens"])
def test_prices_that_nobody_could_trade_are_refused(read, flaw):
    bars = flawed(flaw, 1, 500)
    with pytest.raises(UserError, match=r"line \d+: these are not prices that anybody could trade.*--untradeable"):
        read(bars)
    assert len(read(bars, untradeable=True).bars) > 490


def test_a_bounce_and_a_planted_edge_are_tradeable(read):
    bars, sides = flawed("none", 0, 2000), np.random.default_rng(0).choice([0, 0.003], (2, 2000))
    bars["open"], bars["close"], bars["high"] = bars["open"] + sides[0], bars["close"] + sides[1], bars["high"] + 0.0031
    for each in (bars, generate("momentum", 1, 2000)[0]):
        assert len(read(each).bars) == 2000


@pytest.mark.parametrize("folder", ["series", "portfolios/perpetuals", "portfolios/futures"])
def test_real_markets_pass_unasked(folder):
    for path in shared(folder).glob("*.csv.gz"):
        assert read_bars(path).facts["dropped_bars"] == 0


@pytest.mark.parametrize(
    ("rows", "factor", "names", "ruling"),
    [
        (150, 10, ["close"], "split"),
        (150, 10, ["high"], "split"),
        (150, 10, ["open"], 0.1),
        (slice(150), 0.1, PRICES, 10),
    ],
)
def test_a_split_that_does_not_explain_the_jump_is_refused(read, rows, factor, names, ruling):
    with pytest.raises(UserError, match=r"line 152: .*does not explain"):
        read(scaled(BARS, rows, factor, names), jumps={"all": ruling})


@pytest.mark.parametrize("ruling", [f"{time_of(200)}=1.25", f"{time_of(200)[:10]}=split"])
def test_a_small_split_is_adjusted_once_it_is_named_and_only_where_it_is(read, ruling):
    file = read(scaled(BARS, slice(200), 1.25), jumps=ruling)
    assert np.allclose(file.bars["close"], BARS["close"])
    assert file.facts["splits"] == 1
    assert same(read(BARS, jumps=ruling).bars, BARS)
