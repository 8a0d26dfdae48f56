import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bot.errors import UserError
from bot.files import read_bars, write_bars
from strategies.market.bars import BAR, further_columns, with_columns
from tests.bot.files.exports import BARS, assert_same, clean, read, refusal
from tests.helpers import scaled

NAN = np.nan
RATES = np.where(np.arange(60) % 7 == 3, NAN, np.arange(-20, 40) / 100_000)


def beside(name, values, lines=None):
    cells = [name, *("" if value != value else value for value in values)]
    return [f"{line},{cell}" for line, cell in zip(lines or clean(), cells, strict=True)]


def with_wanted(folder, lines, *columns):
    (folder / "bars").write_text("\n".join(lines))
    return read_bars(folder / "bars", columns=columns).bars


@pytest.mark.parametrize(
    ("header", "name", "unit"),
    [
        *((header, "funding", 1) for header in ("funding", "fundingRate", "Funding Rate", "last_funding_rate")),
        ("Funding (%)", "funding", 100),
        ("funding_bps", "funding", 10_000),
        ("Carry", "carry", 1),
    ],
)
def test_rates_are_read_as_users_name_them(tmp_path, header, name, unit):
    bars = read(tmp_path, beside(header, RATES * unit)).bars
    assert_same(bars)
    assert further_columns(bars) == (name,)
    assert_allclose(bars[name], RATES)


def test_other_columns_stay_out(tmp_path):
    assert read(tmp_path, beside("next_funding_rate", RATES)).bars.dtype == BAR
    assert read(tmp_path, beside("funding", ["junk"] * 60), columns="funding=-").bars.dtype == BAR
    assert_array_equal(read(tmp_path, beside("fr", RATES), columns="funding=fr").bars["funding"], RATES)


def test_cells_may_be_percents_with_decimal_commas(tmp_path):
    lines = [line.replace(",", ";").replace(".", ",") for line in beside("funding", ["-0.01 %", "n/a"] * 30)]
    assert_allclose(read(tmp_path, lines).bars["funding"], [-1e-4, NAN] * 30)


@pytest.mark.parametrize("kind", ["json", "parquet", "feather", "clean"])
def test_every_format_has_them(tmp_path, kind):
    import pandas as pd

    bars, path = with_columns(BARS, {"funding": RATES, "a, b": np.arange(60.0)}), tmp_path / "bars"
    frame = pd.DataFrame(bars)
    if kind == "json":  # a record leaves out what it does not know
        path.write_text(json.dumps([row.dropna().to_dict() for _, row in frame.iterrows()]))
    elif kind == "clean":
        write_bars(path, bars)
    else:
        getattr(frame, f"to_{kind}")(path)
    assert read_bars(path, columns=["a, b"]).bars.tobytes() == bars.tobytes()


def test_a_policys_column_is_neither_taken_for_a_price_nor_missed(tmp_path):
    closes = ["time,SPX", *(",".join(line.split(",")[:5:4]) for line in clean()[1:])]
    bars = with_wanted(tmp_path, beside("High Yield", range(60), beside("carry", RATES, closes)), "high_yield")
    assert_array_equal(bars["high"], BARS["close"])
    assert_array_equal(bars["high_yield"], np.arange(60))
    with pytest.raises(UserError, match="bars: it has no column 'vix' among 'time'"):
        with_wanted(tmp_path, clean(), "vix")


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([0] * 9 + ["soon"] + [0] * 50, "line 11: the funding 'soon' is not a number"),
        ([0] * 9 + ["inf"] + [0] * 50, "line 11: the funding 'inf' is not a number"),
        ([0] * 7 + [0.01] + [0] * 52, "line 9: .* percent or basis points"),
        ([1e-4] * 59 + [3], "line 61: a funding of 3"),
        (np.arange(1, 16).repeat(4) / 100_000, "changes every 4h and is repeated"),
    ],
)
def test_bad_funding_is_refused(tmp_path, values, words):
    with pytest.raises(UserError, match=words):
        read(tmp_path, beside("funding", values))


def test_they_follow_their_bars_through_sorting_and_duplicates(tmp_path):
    header, *lines = beside("funding", RATES)
    mixed = np.random.default_rng(0).permutation(lines + lines[:12]).tolist()
    assert_array_equal(read(tmp_path, [header, *mixed]).bars["funding"], RATES)
    assert "line 5 and line 62" in refusal(tmp_path, [header, *lines, lines[3] + "0.0001"])


def test_a_split_leaves_them_and_a_dropped_bars_funding_is_paid_in_the_next(tmp_path):
    halved = beside("funding", RATES, clean(scaled(BARS, slice(30, None), 0.5)))
    assert_array_equal(read(tmp_path, halved, jumps="all=split").bars["funding"], RATES)
    glitch = beside("funding", RATES, clean(scaled(BARS, 40, 10)))
    assert_allclose(read(tmp_path, glitch, jumps="all=drop").bars["funding"], [*RATES[:40], 41e-5, *RATES[42:]])


def test_resampling_sums_funding_and_keeps_the_last_of_the_rest(tmp_path):
    values = [NAN] * 4 + [1e-4, NAN, 2e-4, NAN] + [1e-4, 0, 0, -3e-4] * 13
    bars = read(tmp_path, beside("carry", values, beside("funding", values)), resample="4h").bars
    assert_allclose(bars["funding"], [NAN, 3e-4] + [-2e-4] * 13)
    assert_allclose(bars["carry"], [NAN, 2e-4] + [-3e-4] * 13)
