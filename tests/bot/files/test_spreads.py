import numpy as np
import pytest

import habibot
from bot.errors import UserError
from bot.files import write_bars
from bot.research.resolve import StrategyArgs, resolve_strategy
from strategies.market.bars import iso
from strategies.market.market import Market
from tests.helpers import trending

PRICES = ("open", "high", "low", "close")


def priced(price, *digits, count=400):
    """Bars near this price. Each equal part of them has its own number of digits."""
    bars = trending(count)
    for part, places in zip(np.array_split(bars, len(digits)), digits, strict=True):
        for name in PRICES:
            part[name] = (part[name] * price / 1.1 * 1.0000123).round(places)
    return bars


def written(folder, symbol, bars, header, cell):
    lines = [
        f"{iso(bar[0])},{','.join(map(str, bar[1:5]))},{cell(bar) if callable(cell) else cell}" for bar in bars.tolist()
    ]
    (path := folder / f"{symbol}.csv").write_text("\n".join([f"time,open,high,low,close,{header}", *lines]))
    return path


def charged(path, **keys):
    strategy, file = resolve_strategy(path, StrategyArgs(), keys)
    return Market.observe(strategy, file.bars[:101]).spreads(file.charged(strategy))


@pytest.mark.parametrize(
    ("symbol", "price", "digits", "header", "cell", "spread"),
    [
        ("XAUUSD", 2100, (2, 3), "ask_open", lambda bar: round(bar[1] + 0.25, 3), 0.25),
        ("XAUUSD", 2100, (2,), "ask_open", lambda bar: round(bar[1] + 0.655, 3), 0.655),
        ("AAPL", 100, (14,), "ask_close", lambda bar: bar[4] + 0.03, 0.03),
        ("US30", 39_000, (1, 2), "spread", 250, 2.5),
        ("US30", 39_000, (2,), "spread", 2.5, 2.5),
        ("XAUUSD", 2100, (2,), "spread", lambda bar: 1.4 if bar[0] % 9000 == 0 else 0.62, 0.62),
        ("XAUUSD", 2100, (2,), "spread,point", "650,0.001", 0.65),
        ("XAUUSD", 2100, (2,), "spread_price", 1, 1),
        ("EURUSD", 1.1, (5,), "spread_pips", 1.2, 0.00012),
        ("EURUSD", 1.1, (4,), "Spread (pips)", 2, 0.0002),
        ("USDJPY", 150, (3,), "SpreadPips", 0.8, 0.008),
        ("USDJPY", 150, (3,), "spread", 0.012, 0.012),
        ("EURUSD", 1.1, (5,), "spread_points", 2.5, 0.000025),
        ("EURUSD", 1.1, (5,), "spread", 12.5, 0.000125),
        ("EURUSD", 1.1, (6,), "spread", 10, 0.0001),
        ("EURUSD", 1.1, (14,), "spread", 10, 0.0001),
        ("BTCUSDT", 100, (4,), "spread_bps", 5, 0.05),
        ("BTCUSDT", 100, (2,), "spread_pct", lambda bar: 5 / bar[1], 0.05),
        ("BTCUSDT", 100, (2,), "relative_spread", lambda bar: 0.05 / bar[1], 0.05),
        ("XAUUSD", 2100, (2,), "avg_spread", 0.62, 0.62),
        ("XAUUSD", 2100, (2,), "Spread (USD)", 1, 1),
        ("XAUUSD", 2100, (2,), "Spread,Point", "650,0.001", 0.65),
        ("EURUSD", 1.1, (5,), "spread_pips,point", "1.2,0.00001", 0.00012),
    ],
)
def test_a_spread_is_charged_in_its_own_unit_and_is_written_without_loss(
    tmp_path, symbol, price, digits, header, cell, spread
):
    path = written(tmp_path, symbol, priced(price, *digits), header, cell)
    assert np.median(costs := charged(path)) == pytest.approx(spread, rel=0.01 if "bps" in header else 1e-9)
    strategy, file = resolve_strategy(path, StrategyArgs())
    write_bars(clean := tmp_path / "clean.csv", file.charged(strategy), strategy.contract)
    assert (charged(clean, symbol=symbol) == costs).all()
    assert (charged(clean) == costs).all()


@pytest.mark.parametrize(
    ("symbol", "price", "digits", "header", "cell", "words"),
    [
        ("EURUSD", 1.1, 5, "spread", 1.2, "file.spread_unit"),
        ("USDJPY", 150, 3, "spread", 0.8, "file.spread_unit"),
        ("XAUUSD", 2100, 2, "spread", 25.3, "file.spread_unit"),
        ("XAUUSD", 2100, 2, "spread_pips", 3, "instrument.point"),
        ("AAPL", 100, 14, "spread", 3, "instrument.point"),
        ("AAPL", 100, 2, "spread,point", "3,0", "`point`"),
    ],
)
def test_an_ambiguous_unit_is_refused_until_it_is_named(tmp_path, symbol, price, digits, header, cell, words):
    path = written(tmp_path, symbol, priced(price, digits), header, cell)
    with pytest.raises(UserError, match=words):
        charged(path)
    settled = charged(path, file={"spread_unit": "points"}, instrument={"point": 0.1})
    assert settled[0] == pytest.approx(float(str(cell).split(",")[0]) / 10)


@pytest.mark.parametrize("seed", range(4))
def test_no_cost_depends_on_where_a_history_starts_or_on_its_digits(tmp_path, seed):
    rng = np.random.default_rng(seed)
    start, digits = int(rng.integers(1, 300)), sorted(rng.integers(0, 3, 2).tolist())
    for header, cell in (("spread", 250), ("ask_open", lambda bar: round(bar[1] + 2.5, 2)), ("spread", 2.5)):
        bars = priced(39_000, *digits, 2)[start:]
        assert set(charged(written(tmp_path, "US30", bars, header, cell))) == {2.5}
    bars = priced(1.1, *rng.integers(4, 9, 3).tolist())[start:]
    assert set(charged(written(tmp_path, "EURUSD", bars, "spread", 12))) == {0.00012}


def test_metatraders_narrowest_spread_is_only_a_floor(tmp_path):
    bars = priced(1.15, 5, count=20)
    path = written(tmp_path, "EURUSD", bars, "tick_volume,spread", lambda bar: f"9,{2 if bar[0] % 1800 else 30}")
    assert set(costs := charged(path)) == {0.00012, 0.0003}
    assert sorted(set(charged(path, costs={"spread": 5}))) == pytest.approx([0.00005, 0.0003])
    strategy, file = resolve_strategy(path, StrategyArgs())
    write_bars(path, file.charged(strategy), strategy.contract)
    assert (charged(path) == costs).all()
    assert path.read_text().startswith("time,open,high,low,close,volume,spread\n")


def test_the_python_api_counts_in_points_and_a_slice_keeps_their_size(tmp_path):
    history = habibot.read_bars(written(tmp_path, "US30", priced(39_000, 1, 2), "spread", 2.5))
    assert (set(history.bars["spread"]), history.point) == ({250}, 0.01)
    assert set(habibot.read_bars(history[:100]).bars["spread"]) == {250}
    assert set(habibot.read_bars(history.bars, symbol="US30").bars["spread"]) == {250}


@pytest.mark.parametrize(
    ("name", "symbol"),
    [("BTC-PERP_1h", "BTC-PERP"), ("SHIB-USD", "SHIBUSD"), ("OANDA_USD_CAD, 60", "USDCAD"), ("my_btc", "my")],
)
def test_a_files_name_gives_its_symbol(tmp_path, name, symbol):
    assert (
        resolve_strategy(written(tmp_path, name, priced(1, 5, count=9), "volume", 1), StrategyArgs())[0].symbol
        == symbol
    )


def test_a_stated_point_goes_with_a_named_unit_and_with_metatraders_floor(tmp_path):
    path = written(tmp_path, "XAUUSD", priced(2100, 2), "spread,point", "650,0.001")
    assert set(charged(path, file={"spread_unit": "points"})) == {0.65}
    path = written(tmp_path, "EURUSD", priced(1.15, 5, count=20), "tick_volume,spread,point", "9,2,0.00001")
    assert set(charged(path)) == {0.00012}


@pytest.mark.parametrize(
    ("ticker", "keys"), [("USDJPY", {}), ("GOLD", {"file": {"ticker": "GOLD"}}), ("", {"symbol": "GOLD"})]
)
def test_spreads_count_in_the_instruments_point_whatever_the_file_is_called(tmp_path, ticker, keys):
    path = written(tmp_path, "EURUSD_and_others", priced(150, 3), "spread,ticker", f"12,{ticker}")
    assert set(charged(path, **keys)) == {0.012}


@pytest.mark.parametrize("names", [["close"], PRICES])
def test_costs_in_points_count_in_those_of_the_prices_as_traded(tmp_path, names):
    def adjusted(bar):
        return ",".join(str(bar[1 + PRICES.index(name)] * 0.912345678912) for name in names)

    path = written(tmp_path, "ACME", priced(50, 2), ",".join(f"adj_{name}" for name in names), adjusted)
    strategy, file = resolve_strategy(path, StrategyArgs())
    write_bars(clean := tmp_path / "clean.csv", file.bars, strategy.contract)
    assert {*charged(path, costs={"spread": 2}), *charged(clean, costs={"spread": 2})} == {0.02}


def test_a_historys_spreads_are_not_counted_in_another_point(tmp_path):
    path, keys = written(tmp_path, "US30", priced(39_000, 2), "spread", 2.5), {"instrument": {"point": 0.001}}
    with pytest.raises(UserError, match="to read_bars too"):
        habibot.backtest(habibot.read_bars(path), **keys)
    assert set(habibot.read_bars(habibot.read_bars(path, **keys), **keys).bars["spread"]) == {2500}
