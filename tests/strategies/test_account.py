"""The fill rules, on bars small enough to check by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.engine.trade import trades_of
from kernels.records import TARGET
from strategies.market.bars import BAR, with_columns
from strategies.market.market import Market
from strategies.portfolio.account import close_out, simulate
from strategies.portfolio.account_state import AccountState
from tests.helpers import PRICES, at, fast_strategy, trending

START, CALM = at("2024-01-10T09:00"), (100, 101, 99, 100)
KEEP, FLAT = (True, 0, 0, 0), (False, 0, 0, 0)


def hold(lots, stop=0, take=0):
    return False, lots, stop, take


def run(prices, targets, hours_in=None, **keys):
    """Hourly bars with a spread of 0.2. Returns each trade's bars, side, prices, profit and reason."""
    costs = {"commission": "0%", "swap_long": "0%", "swap_short": "0%"} | keys.pop("costs", {})
    market = Market(fast_strategy(**{"symbol": "X", "timeframe": "1h", "costs": costs} | keys), 0.1, 100)
    times = START + 3600 * np.array(hours_in or range(len(prices)))
    bars, account = (
        np.array([(time, *bar, 1, 0.2) for time, bar in zip(times, prices, strict=True)], BAR),
        AccountState(),
    )
    decided = np.array(targets + [KEEP] * (len(bars) - len(targets)), TARGET)
    trades = trades_of(simulate(account, market, bars, START, decided)[0]) + trades_of(
        close_out(account, market, bars[-1:])[0]
    )
    index = times.tolist().index
    return [(index(t[0]), index(t[1]), t.lots, *(round(x, 6) for x in t[3:6]), t.reason) for t in trades]


def test_a_decision_fills_at_the_next_open_and_buying_pays_the_spread():
    prices = [CALM, (102, 103, 101, 102), (105, 106, 104, 105), (104, 104, 100, 101)]
    assert run(prices, [hold(1), hold(-2)]) == [
        (1, 2, 1, 102.2, 105, 2.8, "signal"),
        (2, 3, -2, 105, 101.2, 7.6, "end"),
    ]


@pytest.mark.parametrize(
    ("lots", "bar", "price", "reason"),
    [
        (1, (100, 101, 95.2, 100), 95.2, "stop"),
        (1, (100, 101, 95.3, 100), 100, "end"),
        (1, (90, 101, 89, 100), 90, "stop"),  # gapped over: the open
        (1, (100, 110.2, 99, 100), 110.2, "take"),
        (1, (115, 116, 114, 115), 110.2, "take"),  # a gap in our favour earns no more than was asked
        (1, (100, 120, 90, 100), 95.2, "stop"),  # both touched: the stop wins
        (1, (115, 120, 90, 100), 95.2, "stop"),
        (-1, (100, 104.8, 99, 100), 105, "stop"),  # on the ask
        (-1, (100, 104.7, 99, 100), 100.2, "end"),
        (-1, (110, 111, 99, 100), 110.2, "stop"),
        (-1, (100, 101, 89.9, 100), 100.2, "end"),
        (-1, (100, 101, 89.8, 100), 90, "take"),
        (-1, (100, 120, 80, 100), 105, "stop"),
    ],
)
def test_stops_and_take_profits(lots, bar, price, reason):
    [trade] = run([CALM, CALM, bar], [hold(lots, stop=5, take=10)])
    assert (trade[4], trade[6]) == (price, reason)


def test_a_stop_can_fall_in_the_bar_of_entry():
    assert run([CALM, (100, 100, 90, 91)], [hold(1, stop=5)]) == [(1, 1, 1, 100.2, 95.2, -5, "stop")]


@pytest.mark.parametrize(("second_stop", "level"), [(20, 95.2), (0, 95.2), (2, 98.2)])
def test_a_held_stop_never_widens(second_stop, level):
    [trade] = run([CALM, CALM, (100, 100, 90, 91)], [hold(1, stop=5), hold(1, stop=second_stop)])
    assert trade[4:] == (level, round(level - 100.2, 6), "stop")


def test_after_a_stop_only_a_new_signal_opens_again():
    prices = [CALM, CALM, (90, 91, 89, 90), CALM, CALM]
    assert [trade[:2] for trade in run(prices, [hold(1, 5), hold(1, 5), KEEP, hold(1, 5)])] == [(1, 2), (4, 4)]


def test_commission_slippage_and_a_triple_swap():
    costs = {"commission": "0.1%", "slippage": 1, "swap_long": "36.5%"}
    [trade] = run([CALM] * 3, [hold(2), FLAT], hours_in=[0, 1, 24], costs=costs)  # from Wednesday to Thursday
    assert trade[3:6] == (100.3, 99.9, round(2 * (-0.4 - 0.001 * 200.2 - 3 * 0.001 * 100), 6))


@pytest.mark.parametrize(
    ("keys", "profit"),
    [
        ({"symbol": "USDJPY"}, 100_000 * 24.8 / 125),
        ({"symbol": "EURJPY"}, 100_000 * 24.8),
        ({"symbol": "EURJPY", "account": {"currency": "USD"}, "instrument": {"conversion": 0.01}}, 1000 * 24.8),
    ],
)
def test_profit_is_in_the_accounts_currency(keys, profit):
    assert run([CALM, CALM, (125, 125, 125, 125)], [hold(1), FLAT], **keys)[0][5] == pytest.approx(profit)


def test_positions_exist_only_in_trading_hours():
    trades = run([CALM] * 6, [hold(1)] * 6, hours={"start": "11:00", "end": "13:00"})
    assert [(trade[:2], trade[6]) for trade in trades] == [((2, 4), "hours")]


def test_hours_that_end_in_a_gap_still_close_the_position():
    trades = run([CALM] * 4, [hold(1), hold(1)], hours_in=[0, 1, 25, 26], hours={"start": "09:00", "end": "13:00"})
    assert [(trade[:2], trade[6]) for trade in trades] == [((1, 2), "hours")]


@given(st.integers(0, 999))
def test_any_targets_give_trades_that_add_up_and_never_overlap(seed):
    rng, bars, account = np.random.default_rng(seed), trending(200, seed), AccountState()
    market, targets = Market.observe(fast_strategy(), bars), np.zeros(200, TARGET)
    targets["keep"], targets["lots"] = rng.random(200) < 0.5, rng.choice([-0.2, -0.1, 0, 0.1], 200)
    targets["stop"], targets["take"] = rng.choice([0, 1e-4, 1e-3], (2, 200))
    trades, _, _, profit, *_ = simulate(account, market, bars, 0, targets)
    trades = np.concatenate([trades, close_out(account, market, bars[-1:])[0]])
    assert profit[-1] == pytest.approx(trades["profit"].sum()) == account.realised
    assert (trades["open_time"][1:] >= trades["close_time"][:-1]).all()
    assert (np.diff(trades["open_time"]) > 0).all()


def test_a_resize_trades_only_the_difference():
    prices = [CALM, CALM, (110, 111, 109, 110), (120, 121, 119, 120), (90, 91, 89, 90)]
    # One is bought at 100.2 and three at 110.2; then three are sold at 120 and one at 90.
    assert run(prices, [hold(1), hold(4), hold(1), FLAT]) == [(1, 4, 4, 107.7, 112.5, 19.2, "signal")]


def test_a_stop_closes_the_whole_of_a_resized_position():
    trades = run([CALM, CALM, CALM, (100, 100, 90, 91)], [hold(1, stop=5), hold(3, stop=20), hold(2, stop=20)])
    assert trades == [(1, 3, 3, 100.2, 96.8, -10.2, "stop")]


def test_swap_falls_on_the_present_value():
    prices = [CALM, CALM, (200,) * 4, (300,) * 4]
    [trade] = run(prices, [hold(1)], hours_in=[0, 1, 24, 48], costs={"swap_long": "36.5%"})
    assert trade[5] == round(300 - 100.2 - 0.001 * (3 * 200 + 300), 6)


@pytest.mark.parametrize(
    ("lots", "funding", "costs", "paid"),
    [
        (1, [0.5, 0.01, 0.02, 0.5], {}, 3),
        (-1, [0.5, 0.01, 0.02, 0.5], {}, -3),
        (1, [0.5, 0.01, 0.02, 0.5], {"swap_long": "36.5%"}, 3.2),
        (1, [0.5, 0.01, np.nan, 0.5], {}, 1.03),  # the default swap, for the night before the bar that states none
    ],
)
def test_funding_replaces_the_default_swap(lots, funding, costs, paid):
    strategy = fast_strategy(symbol="BTCUSDT", timeframe="1d", costs={"commission": "0%", "spread": 0} | costs)
    bars = np.array([(86_400 * day, *CALM, 1, 0) for day in range(4)], BAR)
    targets = np.array([hold(lots), KEEP, FLAT, KEEP], TARGET)
    traded = simulate(AccountState(), Market(strategy, 0.1, 100), with_columns(bars, {"funding": funding}), 0, targets)
    assert -traded.profit[-1] == pytest.approx(paid) == traded.fills["swap"].sum() + traded.fills["funding"].sum()


@pytest.mark.parametrize(("symbol", "capital"), [("COINUSDT", 10_000), ("EURJPY", 1e6), ("ETHBTC", 0.1)])
def test_the_default_position_is_worth_the_capital_when_it_opens(symbol, capital):
    bars = trending(300)
    for name in PRICES:
        bars[name] *= np.geomspace(1, 20, 300)
    strategy = fast_strategy(symbol=symbol, lots=None, instrument={"lot_step": 1e-6})
    market, targets = Market.observe(strategy, bars[:1]), np.zeros(300, TARGET)
    targets["lots"] = market.lots * np.tile([1, -1, 0], 10).repeat(10)
    traded = simulate(AccountState(), market, bars, 0, targets, default_size=True)
    values = np.abs(traded.trades["lots"]) * traded.trades["open_price"] * strategy.contract.contract_size
    assert (len(traded.trades), len(traded.fills)) == (20, 40)
    assert values == pytest.approx(capital, rel=0.02)
