import csv
import json
from datetime import date
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import habibot
from bot.cli import app
from bot.errors import UserError
from bot.files import portfolio
from bot.files.folder import list_files
from bot.research.period import Period
from bot.research.resolve import StrategyArgs, resolve_data, resolve_strategy
from bot.research.sweep.grid import build_trials
from strategies.market.bars import further_columns, iso, with_columns
from strategies.market.pricing import RATE
from strategies.settings import DAY
from tests.helpers import PRICES, at, scaled, trending, write_bars

END = at("2024-04-10")


def daily(seed, count=30, timeframe=DAY, end=END):
    bars = trending(count, seed, timeframe, end)
    bars["spread"] = 0
    return bars


def fill(folder, *names, instruments=None):
    folder.mkdir(exist_ok=True)
    for seed, name in enumerate(names):
        write_bars(folder / name, daily(seed))
    if instruments:
        (folder / "instruments.csv").write_text(instruments)
    return folder


def resolve(paths, *assignments, config=None):
    found = list_files(paths if isinstance(paths, list) else [paths])
    return resolve_data(found, StrategyArgs(config, assignments=assignments))


def members(data):
    return {member.symbol: member for member in data.strategy.members}


def test_a_files_name_is_its_symbol_and_the_rest_is_told(tmp_path):
    fill(tmp_path, "BRK.B.csv", "BRK.A.CSV", "DAT_EURUSD_M1_2024.csv.gz", "CRUDE_W_1d.csv", "CL_H5.csv", ".hidden.csv")
    fill(tmp_path / "old", "X.csv")
    for name, text in {"README.txt": "1", "a.html": "<", "f.csv": "time,symbol,units,price,cost,reason\n"}.items():
        (tmp_path / name).write_text(text)
    data = resolve(tmp_path)
    assert data.strategy.symbols == data.panel().symbols == ("BRK.A", "BRK.B", "CL_H5", "CRUDE_W", "EURUSD")
    assert_array_equal(data.panel().bars[1], daily(0))
    assert data.notes == ["Not read, as they are no files of bars: README.txt, a.html, f.csv, old/"]
    assert resolve(sorted(tmp_path.glob("[!.o]*"), reverse=True)).strategy.symbols == data.strategy.symbols


def test_symbols_choose_files_and_leave_the_rest_unread(tmp_path):
    fill(tmp_path, "BTC_USDT_USDT_1d.csv", "brk-b.csv", instruments="symbol,slippage\nBRK.B,3\nGONE,1")
    (tmp_path / "BAD.csv").write_text("junk")
    data = resolve(tmp_path, "symbols=['BTC/USDT:USDT', BRK.B]")
    assert {symbol: each.costs.slippage for symbol, each in members(data).items()} == {"BRK.B": 3, "BTC/USDT:USDT": 0}
    assert [note.partition(", ")[0] for note in data.notes] == [
        "Not traded",
        f"{tmp_path}/instruments.csv has no row for BTC/USDT:USDT",
    ]
    one = resolve(tmp_path, "symbol=BRK.B").strategy
    assert (one.symbol, one.is_portfolio, one.costs.slippage) == ("BRK.B", False, 3)


def test_a_folder_of_one_file_is_that_file(tmp_path):
    folder, file = resolve(fill(tmp_path, "DAT_EURJPY_D1.csv")), resolve(tmp_path / "DAT_EURJPY_D1.csv")
    assert folder.strategy == file.strategy
    assert (folder.strategy.symbol, folder.strategy.currency) == ("EURJPY", "JPY")


@pytest.mark.parametrize(
    ("names", "instruments", "assignments", "words"),
    [
        ([], None, [], "found no files of bars"),
        (["A.csv", "a_D1.csv.gz"], None, [], "A.csv, .*a_D1.csv.gz are all named after A"),
        (["EURUSD_2023.csv", "EURUSD_2024.csv"], None, [], "all named after EURUSD"),
        (["A.csv", "B.csv"], None, ["symbols=[A, C]"], "no bars of C, only of A, B"),
        (["A.csv"], None, ["policy.features=[{kind: rsi, symbol: C}]"], "no bars of C"),
        (["A.csv"], "symbol\nA\nC", [], "instruments.csv, line 3: there is no file of C"),
        (["A.csv", "B.csv"], "symbol,lots\nA,1", [], "line 2 gives lots, and B none"),
        (["A.csv", "B.csv"], "symbol,lots\nA,1\nB,1", ["sizing=on"], "lots and sizing"),
        (["A.csv", "B.csv"], "symbol,lots\nA,1\nB,0.001", [], "line 3: B: lots must be a multiple"),
        (["EURUSD.csv", "EURJPY.csv"], None, [], "EURJPY earns in JPY.* add a file of JPYUSD or USDJPY"),
    ],
)
def test_a_mistake_in_a_folder_is_refused(tmp_path, names, instruments, assignments, words):
    with pytest.raises(UserError, match=words):
        resolve(fill(tmp_path, *names, instruments=instruments), *assignments)


def test_each_bad_file_is_named_with_its_line(tmp_path):
    fill(tmp_path, "A.csv", "B.csv", "C.csv")
    for name in ("A.csv", "C.csv"):
        with (tmp_path / name).open("a") as file:
            file.write("2024-04-10T00:00:00Z,1,1,1,x,1,0\n")
    with pytest.raises(UserError, match=r"A.csv, line 32: the close 'x'.*\n.*C.csv, line 32"):
        resolve(tmp_path)


def test_mixed_timeframes_are_refused_with_a_way_out_that_works(tmp_path):
    write_bars(fill(tmp_path, "A.csv") / "B.csv", daily(1, 72, 3600))
    with pytest.raises(UserError, match=r"1h in B\.csv; 1d in A\.csv.*--resample 1d"):
        resolve(tmp_path)
    assert list(map(len, resolve(tmp_path, "file.resample=1d").panel().bars)) == [30, 3]


def test_too_many_symbols_are_refused_before_any_is_read(tmp_path):
    for index in range(2001):
        (tmp_path / f"S{index}.csv").touch()
    with pytest.raises(UserError, match="2,001 symbols, and the limit is 2,000"):
        resolve(tmp_path)


def test_a_cell_goes_over_the_config_and_under_a_typed_key(tmp_path):
    table = "symbol,kind,lot_step,spread,slippage,swap_long_points,lots\nA,crypto,1,2,2,-4,3\nB,,,,,,0.5"
    folder = fill(tmp_path / "bars", "A.csv", "B.csv", instruments=table)
    keys = "instruments: bars/instruments.csv, instrument: {kind: metal, point: 0.5}"
    costs = "costs: {spread: 1, slippage: 1, swap_long: 5%}"
    (config := tmp_path / "a.yaml").write_text(
        f"strategies: {{a: {{symbols: [A, B], timeframe: 1d, {keys}, {costs}}}}}"
    )
    data = resolve(folder, "costs.slippage=9", "account.capital=500", config=config)
    a, b = data.strategy.members
    assert (a.contract.kind, a.contract.point, a.contract.lot_step, a.lots) == ("crypto", 0.5, 1, 3)
    assert (a.costs.spread, a.costs.slippage, a.costs.swap_long, a.costs.swap_long_points) == (2, 9, None, -4)
    assert (b.contract.kind, b.costs.spread, b.costs.slippage, b.costs.swap_long, b.lots) == ("metal", 1, 9, 0.05, 0.5)
    assert {(each.currency, each.capital, each.timeframe) for each in (a, b, data.strategy)} == {("USD", 500, DAY)}
    assert data.strategy.sizer is None
    alone = resolve_strategy(folder / "A.csv", StrategyArgs(config, assignments=["costs.slippage=9"]))[0]
    assert (alone.symbol, alone.costs, alone.contract) == ("A", a.costs, a.contract)


def test_a_lone_file_takes_a_row_only_when_asked_and_then_its_tickers(tmp_path):
    table = fill(tmp_path, instruments="symbol,slippage\nA,1\nB,2") / "instruments.csv"
    (file := tmp_path / "A.csv").write_text("ticker,time,close\nB,2024-01-02,1\nB,2024-01-03,1.001\n")
    assert "is not read for a lone file" in resolve(file).notes[0]
    strategy = resolve(file, f"instruments={table}", "file.ticker=B").strategy
    assert (strategy.symbol, strategy.costs.slippage) == ("B", 2)


def test_only_several_symbols_are_held_to_a_portfolios_rules(tmp_path):
    fill(tmp_path, "A.csv", "B.csv")
    online = "policy={kind: habi, online: on}"
    assert resolve(tmp_path / "A.csv", online).strategy.policy.fine_tune_every
    with pytest.raises(UserError, match="online"):
        resolve(tmp_path, online)


def test_a_folder_read_in_forks_gives_the_same_bars_errors_and_trials(tmp_path, monkeypatch):
    def outcome():
        with pytest.raises(UserError) as error:
            resolve(tmp_path / "bad")
        [trial] = build_trials([tmp_path / "good"], (), StrategyArgs(None), Period.of(None, None))
        return [bars.tobytes() for bars in resolve(tmp_path / "good").panel().bars], str(error.value), trial.cache_key

    for name in ("good", "bad"):
        fill(tmp_path / name, *(f"{letter}.csv" for letter in "ABCDEFGH"))
    for letter in "BDG":
        (tmp_path / "bad" / f"{letter}.csv").write_text("time,close\n")
    expected = outcome()
    monkeypatch.setattr(portfolio, "_FILES_A_FORK", 1)
    monkeypatch.setattr(portfolio, "most_forks", lambda: 4)
    monkeypatch.setattr(portfolio, "in_forks", spy := Mock(wraps=portfolio.in_forks))
    assert outcome() == expected
    monkeypatch.setattr(portfolio, "_SMALL_FILE", 100)
    resolve(tmp_path / "good")
    assert spy.call_count == 2


def test_each_symbol_may_have_its_own_zone(tmp_path):
    fill(tmp_path, instruments="symbol,timezone\nA,UTC+2\nB,")
    for name in ("A.csv", "B.csv"):
        (tmp_path / name).write_text("time,close\n2024-01-02 10:00,1\n2024-01-02 11:00,1.001\n")
    assert [iso(bars["time"][0])[11:16] for bars in resolve(tmp_path).panel().bars] == ["08:00", "10:00"]


@pytest.mark.parametrize(
    ("symbols", "currency", "conversion"),
    [
        ("BTCUSDT ETHUSDT", "USDT", None),
        ("EURUSD USDJPY", "USD", None),
        ("EURGBP EURJPY", "EUR", None),
        ("EURJPY GBPJPY", "JPY", None),
        ("BTCUSDT EURUSD", "USD", "USDT counts as USD: BTCUSDT"),
        ("BTCUSDT ETHBTC", "USD", "USDT counts as USD: BTCUSDT; by BTCUSDT: ETHBTC"),
        ("AAPL MSFT", "USD", "an unknown currency counts as USD: AAPL, MSFT"),
    ],
)
def test_the_accounts_currency(tmp_path, symbols, currency, conversion):
    data = resolve(fill(tmp_path, *(f"{symbol}.csv" for symbol in symbols.split())))
    assert (data.strategy.currency, data.assumed.get("conversion")) == (currency, conversion)


def test_a_future_that_is_named_like_a_pair_needs_no_rate(tmp_path):
    data = resolve(fill(tmp_path, "EURCHF.csv", "GBPEUR.csv"), "instrument.kind=other")
    assert [(each.currency, each.instrument.conversion) for each in data.strategy.members] == [("USD", 1)] * 2


def test_a_fixed_rate_for_all_applies_only_where_one_is_needed(tmp_path):
    data = resolve(fill(tmp_path, "EURGBP.csv", "EURUSD.csv", "USDJPY.csv"), "instrument.conversion=1.25")
    assert [each.instrument.conversion for each in data.strategy.members] == [1.25, None, None]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("source", "power"), [("GBPUSD", 1), ("USDGBP", -1)])
def test_a_rate_is_the_latest_close_that_is_known(tmp_path, seed, source, power):
    random = np.random.default_rng(seed)
    own, rates = daily(0, 60), daily(1, 50)[random.random(50) < 0.8]
    rates["time"] += 3600 * random.choice([-7, 0, 5])
    write_bars(tmp_path / "EURGBP.csv", own)
    write_bars(tmp_path / f"{source}.csv", rates)
    data = resolve(tmp_path, "symbols=[EURGBP]", "account.currency=USD")
    (bars,) = data.panel().bars
    assert_array_equal(bars["time"], own["time"][own["time"] >= rates["time"][0]])
    assert_allclose(bars[RATE], [rates["close"][rates["time"] <= time][-1] ** power for time in bars["time"]])
    assert f"The bars of EURGBP before {iso(rates['time'][0])} are left out" in data.notes[-1]


def test_a_feature_reads_a_column_of_a_symbol_that_is_not_traded(tmp_path):
    write_bars(fill(tmp_path, "A.csv", "B.csv") / "vix.csv", with_columns(daily(2), {"skew": np.arange(30.0)}))
    feature = "policy.features=[{kind: column, name: skew, raw: on, period: 2, symbol: VIX}]"
    panel = resolve(tmp_path, "symbols=A,B", feature, "policy.bars=1").panel()
    assert panel.symbols == ("A", "B")
    assert_array_equal(panel.bars[1][further_columns(panel.bars[1])[0]][2:], np.arange(2, 30))


def test_a_period_includes_both_its_ends():
    assert Period.of("2024-01-02", date(2024, 1, 2)) == (at("2024-01-02"), at("2024-01-03"))
    assert Period.of(None, "2024-01-02T12:00+02:00") == (None, at("2024-01-02 10:00") + 1)
    for first, last, words in (("2024-01-03", "2024-01-02", "--from lies after --to"), (None, "1/2/24", "--to 1/2")):
        with pytest.raises(UserError, match=words):
            Period.of(first, last)


def test_a_sweep_takes_a_folder_as_one_trial_whose_result_is_tied_to_all_of_it(tmp_path):
    def cache_key(instruments="symbol,spread\nA,1", period=Period()):  # noqa: B008
        (trial,) = build_trials([fill(tmp_path, instruments=instruments)], [], StrategyArgs(), period)
        return trial.cache_key

    fill(tmp_path, "A.csv", "B.csv")
    assert cache_key() == cache_key()
    seen = {cache_key(), cache_key("symbol,spread\nA,2"), cache_key(period=Period(end=END))}
    write_bars(tmp_path / "B.csv", daily(7))
    assert len({*seen, cache_key()}) == 4
    trials = build_trials([tmp_path / "A.csv", tmp_path / "B.csv"], [], StrategyArgs())
    assert [trial.strategy.symbol for trial in trials] == ["A", "B"]


FREE = {"policy": "trend", "costs": {"spread": 0, "commission": "0.01%", "swap_long": 0, "swap_short": 0}}
SIZES = {"instrument": {"contract_size": 10, "lot_step": 0.001}}
PERIOD = {"start": "2023-09-01", "end": "2024-03-31"}


@pytest.fixture(scope="module")
def basket(tmp_path_factory):
    """Three symbols: one starts late and has gaps, and one ends early. Their prices move by about 1% a day."""
    folder, bars = tmp_path_factory.mktemp("basket"), [daily(seed, 500) for seed in range(3)]
    for each in bars:
        for name in PRICES:
            each[name] = (100 * (each[name] / 1.1) ** 30).round(3)
    named = {"=A": bars[0], "B,1": bars[1][np.arange(500) % 9 > 0][50:], "C": scaled(bars[2][:-40], slice(None), 2)}
    for symbol, each in named.items():
        write_bars(folder / f"{symbol}.csv", each)
    return folder, named, habibot.backtest(folder, **FREE, **SIZES, **PERIOD)


def test_the_command_writes_fills_that_give_its_profit_and_may_write_them_in_the_folder(basket):
    folder, _, result = basket
    keys = [f"--set={key}={json.dumps(value)}" for key, value in (FREE | SIZES).items()]
    command = ["backtest", str(folder), *keys, "--from", PERIOD["start"], "--to", PERIOD["end"], "--json"]
    for _ in range(2):
        done = CliRunner().invoke(app, [*command, f"--fills={folder}/fills.csv", f"--trades={folder}/trades.csv"])
        assert json.loads(done.stdout) == result.summary
    fills, trades = (
        list(csv.DictReader((folder / name).read_text().splitlines())) for name in ("fills.csv", "trades.csv")
    )
    assert list(fills[0]) == ["time", "symbol", "units", "price", "cost", "reason"]
    assert {row["symbol"] for row in fills} == {row["symbol"] for row in trades} == {"'=A", "B,1", "C"}
    assert "2023-09-01" < fills[0]["time"] < fills[-1]["time"] == "2024-03-31T00:00:00Z"
    cash = sum(-float(row["units"]) * float(row["price"]) - float(row["cost"]) for row in fills)
    assert cash == pytest.approx(result.summary["net_profit"], abs=1e-6)
    assert "is also an input" in str(CliRunner().invoke(app, [*command, f"--fills={folder}/C.csv"]).exception)


def test_the_frames_agree_with_each_other(basket):
    result = basket[2]
    equity, positions, fills, trades = result.equity, result.positions, result.fills, result.trades_frame
    assert str(equity.index[0]) == "2023-09-01 00:00:00+00:00"
    assert equity["equity"].iloc[-1] == 10_000 + result.summary["net_profit"]
    held = fills.pivot_table("units", "time", "symbol", "sum").reindex(positions.index).fillna(0).cumsum()
    assert positions.abs().max().min() > 1
    assert_allclose(positions, held, atol=1e-9)
    assert list(zip(trades["symbol"], trades["side"], trades["profit"], strict=True)) == [
        (trade.symbol, trade.side, trade.profit) for trade in result.trades
    ]


@pytest.mark.parametrize("form", ["dict", "histories", "column", "index", "wide"])
def test_every_form_of_several_symbols_gives_the_same_trades(basket, form):
    import pandas as pd

    folder, named, result = basket
    frames = {symbol: pd.DataFrame(bars).set_index("time") for symbol, bars in reversed(named.items())}
    long = pd.concat(frames, names=["ticker"])
    source = {
        "dict": lambda: frames | {"C": folder / "C.csv"},
        "histories": lambda: [habibot.read_bars(frame, symbol=symbol) for symbol, frame in frames.items()],
        "column": long.reset_index,
        "index": lambda: long,
        "wide": lambda: long.unstack("ticker"),
    }[form]()
    assert habibot.backtest(source, **FREE, **SIZES, **PERIOD).trades == result.trades


def test_symbols_without_enough_bars_in_the_period_are_told_and_change_nothing(basket):
    _, named, result = basket
    more = named | {"LATE": daily(4, 5), "SHORT": daily(5, 15)}
    with pytest.warns(UserWarning, match="Not traded") as told:
        assert habibot.backtest(more, **FREE, **SIZES, **PERIOD).trades == result.trades
    assert [str(note.message).rpartition(": ")[2] for note in told] == ["LATE", "SHORT"]
    with pytest.raises(UserError, match=r"no bar lies in that period: they run from 2022-11-27"):
        habibot.backtest(named, end="2020-01-01", **FREE)


def test_training_on_a_folder_prints_what_it_learned_from_and_no_score(tmp_path):
    for seed, name in enumerate("AB"):
        write_bars(tmp_path / f"{name}.csv", daily(seed, 500))
    keys = "--set", "policy.fit.steps=50", "--set", "instrument.kind=other"
    done = CliRunner().invoke(app, ["train", str(tmp_path), "--out", str(tmp_path / "model"), *keys, "--json"])
    facts = json.loads(done.stdout)
    assert "score" not in facts
    assert facts["diagnostics"]["rows"] == 2 * (500 - 127 - 6)  # less the lookback, and the fill and the label's week
