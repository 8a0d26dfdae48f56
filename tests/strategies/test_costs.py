import pickle

import numpy as np
import pytest

from benchmarks.markets import SHAPES, bouncing
from bot.research.backtest import backtest
from bot.research.summary import costs_paid
from kernels.device import open_device
from kernels.records import TARGET
from strategies.market.bars import BAR
from strategies.market.costs import TYPICAL
from strategies.market.implied import MEMORY, ImpliedSpread, with_implied_spreads
from strategies.market.instrument import Instrument, of_kind
from strategies.market.market import Market
from strategies.portfolio.account import simulate
from strategies.portfolio.account_state import AccountState
from tests.helpers import at, fast_strategy, fitting, trending

FREE = {"spread": 0, "commission": "0%", "swap_long": "0%", "swap_short": "0%"}
COIN = fast_strategy(symbol="BTCUSDT", timeframe="1h")


def profit(strategy, opened, closed, lots=1):
    """Of one position, held over one night."""
    start, prices = at("2024-01-08"), (opened, opened, closed)
    bars = np.array([(start + 86_400 * day, *[price] * 4, 1, 0) for day, price in enumerate(prices)], BAR)
    targets = np.array([(False, lots, 0, 0), (False, 0, 0, 0), (False, 0, 0, 0)], TARGET)
    return simulate(AccountState(), Market.observe(strategy, bars), bars, 0, targets).profit[-1]


@pytest.mark.parametrize("symbol", ["GOLD", "AAPL", "WIF-USD", "mEURUSD"])
def test_an_unknown_symbol_pays_the_dearest_of_each_cost(symbol):
    assert Market(fast_strategy(symbol=symbol), 0.01, 100).costs == (2e-4, 5e-4, 0.1095, 0.01)
    assert Market(fast_strategy(symbol=symbol, instrument={"kind": "other"}), 0.01, 100).costs == TYPICAL["other"]


def test_the_users_word_goes_over_the_venues_that_over_the_files_and_all_reach_a_training():
    gold = of_kind("metal", "XAU", "USD")._replace(point=0.001)
    listed = fast_strategy(symbol="GOLD", instrument={"contract_size": 10}).listed_as(gold).with_point(0.01)
    assert pickle.loads(pickle.dumps(listed)).contract == gold._replace(contract_size=10)
    assert Market.observe(fast_strategy().with_point(0.01), trending(100)).point == 0.01


EURO = of_kind("forex", "EUR", "USD")._replace(lot_step=0.1, min_lots=0.2, min_value=5, margin_rate=0.02, commission=0)


@pytest.mark.parametrize(
    ("today", "paid"),
    [((0.05, -0.02), (0.05, 0.015)), ((0.01, 0.03), (0.02, 0.03)), ((0, 0), (0, 0)), ((-0.03, 0.01), (0, 0.01))],
)
def test_a_venues_swap_is_never_a_credit_and_each_side_pays_at_least_the_markup(today, paid):
    strategy = fast_strategy(costs={"spread": 0}).listed_as(EURO._replace(swap_long=today[0], swap_short=today[1]))
    nights = [profit(strategy, 1.0, 1.0, lots) * -365 / 100_000 for lots in (1, -1)]
    assert nights == pytest.approx(paid)


def test_the_users_terms_go_over_the_venues_and_the_assumptions_say_whose_they_are():
    listed = EURO._replace(swap_long=0.05, swap_short=-0.02)
    venues = Market(fast_strategy(lots=None).listed_as(listed), 1e-5, 1.1).assumptions()
    assert [venues[key] for key in ("lot_step", "min_lots", "min_value", "margin_rate")] == [0.1, 0.2, 5, "2%"]
    assert venues["commission"] == "0% a side, as the venue states"
    assert venues["swap"] == "5% a year long, 1.5% short (from the venue's rates today, with no credit)"
    stated = {
        "costs": {"commission": "0.01%", "swap_short_points": 2},
        "instrument": {"min_lots": 1, "margin_rate": "5%"},
    }
    market = Market(fast_strategy(**stated).listed_as(listed), 1e-5, 1.1)
    assert market.rates[:6] == pytest.approx((1e-4, 0.05 / 365, 0, 0, 0, -2e-5))
    assert (market.terms.contract.min_lots, market.terms.contract.margin_rate) == (1, 0.05)
    assert market.assumptions()["swap"].endswith("a night (the long from the venue's rates today, with no credit)")


def test_a_venues_sizes_count_in_the_users_lots_and_currency_and_a_stated_size_holds():
    def contract(**keys):
        return fast_strategy(**{"lots": None} | keys).listed_as(EURO).contract

    assert (mini := contract(instrument={"contract_size": 10_000})).lot_step == 1 == mini.min_lots / 2
    assert contract(account={"currency": "JPY"}, instrument={"conversion": 150}).min_value == 750
    assert contract(account={"currency": "EUR"}).min_value is None
    assert (contract(lots=0.3).lot_step, contract(lots=0.05).round_down(0.05)) == (0.1, 0.05)


def test_a_futures_point_value_reaches_the_virtual_account():
    future = fast_strategy(symbol="MES", costs=FREE)
    assert profit(future.listed_as(Instrument(quote="USD", point_value=5)), 5000, 5010, lots=2) == 100
    assert profit(fast_strategy(symbol="MES", costs=FREE, instrument={"point_value": 5}), 5000, 5010) == 50


def test_a_stated_spread_is_the_least_that_any_bar_pays():
    bars = trending(3)
    bars["spread"] = 0, 4e-5, 50e-5
    assert Market(fast_strategy(costs={"spread": 20}), 1e-5, 1.1).spreads(bars) == pytest.approx([2e-4, 2e-4, 5e-4])


@pytest.mark.parametrize(("symbol", "price", "point", "value"), [("EURUSD", 1.1, 1e-5, 1), ("USDJPY", 125, 1e-3, 0.8)])
@pytest.mark.parametrize(("lots", "swap"), [(2, -7), (-2, 3)])
def test_costs_per_lot_and_in_points(symbol, price, point, value, lots, swap):
    costs = {"spread": 0, "commission_per_lot": 3.5, "swap_long_points": -7, "swap_short_points": 3}
    strategy = fast_strategy(symbol=symbol, costs=costs, instrument={"point": point})
    assert profit(strategy, price, price, lots) == pytest.approx(2 * (-7 + swap * value))


def test_the_summary_counts_them():
    costs = {"commission_per_lot": 2, "swap_long_points": -7, "swap_short_points": -1}
    result = backtest(fast_strategy(costs=costs), trending(900), open_device("cpu"))
    paid, trades = costs_paid(result), result.trades
    assert paid["commission"] == pytest.approx(0.4 * len(trades))
    before = 1e5 * trades["lots"] @ (trades["close_price"] - trades["open_price"])
    assert (paid["swap"] > 0, before - paid["commission"] - paid["swap"]) == (True, pytest.approx(result.profit[-1]))


def test_one_swap_in_two_units_is_refused():
    with pytest.raises(ValueError, match="remove one"):
        fast_strategy(costs={"swap_long": "1%", "swap_long_points": -3})


@pytest.mark.parametrize("digits", [2, 3, 4, 5, 6, 15])
def test_the_typical_spread_does_not_depend_on_the_digits(digits):
    bars = bouncing(0, 200, 0)
    for name in ("open", "high", "low", "close"):
        bars[name] = (bars[name] * np.pi).round(digits)
    assert Market.observe(COIN, bars).spreads(bars) == pytest.approx(1e-4 * bars["open"])


def shares(bars):
    return with_implied_spreads(bars, COIN)["spread"] / bars["open"]


@pytest.mark.parametrize("shape", SHAPES)
def test_bounce_is_charged_in_full_and_clean_bars_are_not(shape):
    assert 0.003 < shares(bouncing(1, 8000, 0.003, shape))[3000:].mean() < 0.0038
    assert np.mean([shares(bouncing(seed, 3000, 0, shape)) > 0 for seed in range(10)]) < 0.01


def test_a_bad_tick_neither_hides_a_spread_nor_makes_one():
    for spread in (0, 0.003):
        clean = shares(bars := bouncing(2, 4000, spread))
        bars["high"][2000] = bars["close"][2000] = bars["open"][2001] = bars["high"][2001] = 1000
        assert shares(bars)[2100:].mean() == pytest.approx(clean[2100:].mean(), rel=0.1)


def test_a_spread_depends_on_no_later_bar_no_start_and_no_restart():
    bars = bouncing(3, MEMORY + 3000, 0.003, "thin")
    bars = bars[np.random.default_rng(0).random(len(bars)) < 0.97]
    whole = with_implied_spreads(bars, COIN)["spread"]
    assert (with_implied_spreads(bars[:1234], COIN)["spread"] == whole[:1234]).all()
    assert (with_implied_spreads(bars[777:], COIN)["spread"][MEMORY:] == whole[777 + MEMORY :]).all()
    for restart in (0, 1, 2, 700, len(bars) - 900):
        implied = ImpliedSpread(COIN, bars[:restart][-MEMORY:])
        later = slice(restart, restart + 900)
        assert [implied.add(bar) for bar in bars[later].tolist()] == whole[later].tolist()


def test_a_bars_own_spread_and_a_stated_zero_stand():
    bars = bouncing(1, 2000, 0.01)
    assert not with_implied_spreads(bars, fast_strategy(timeframe="1h", costs={"spread": 0}))["spread"].any()
    bars["spread"][1500] = 0.01
    assert with_implied_spreads(bars, COIN)["spread"][1500] == 0.01


def walked(seed, spread, shape, /, **costs):
    """With no commission to hide behind."""
    keys = {"symbol": "X", "timeframe": "1h", "instrument": {"kind": "other"}, "costs": costs, "relevance": "off"}
    strategy = fitting(**keys, training={"window": 1000, "every": "60d"}, policy={"fit": {"members": 1}})
    return backtest(strategy, bouncing(seed, 3000, spread, shape), open_device("cpu"))


def test_bounce_does_not_open_the_gate():
    free, charged = (walked(0, 0.01, "joined", **costs).profit[-1] for costs in ({"spread": 0}, {}))
    assert charged <= 0 < 50 < free
    markets = [(seed, spread, shape) for seed in range(5) for spread in (0.001, 0.003, 0.01) for shape in SHAPES]
    assert sum(walked(*market).gate.any() for market in markets) <= 0.02 * len(markets)
