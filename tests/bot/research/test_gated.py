"""The gated account, on bars few enough to work out by hand, and against the virtual one."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.config.risk import AccountRiskSettings, Blackouts
from bot.execution.blackouts import last_through, seconds_left
from bot.files.folder import list_files
from bot.research import symbol_result
from bot.research.backtest import backtest
from bot.research.gated import follow
from bot.research.resolve import StrategyArgs, resolve_data
from bot.research.symbol_result import SymbolResult
from kernels.records import TARGET
from strategies.market.bars import BAR
from strategies.market.market import Market
from strategies.portfolio.account import simulate
from strategies.portfolio.account_state import AccountState
from strategies.settings import DAY, merged
from tests.baskets import basket, daily, mixed
from tests.helpers import ALWAYS, at, write_bars

LEAD = 60  # quiet bars at 100, whose true range is 1: a long entry's price bound is 101
FREE = dict.fromkeys(("spread", "commission", "swap_long", "swap_short"), 0)
LOOSE = dict.fromkeys(("max_exposure", "max_jump", "max_entries"), 10**6) | ALWAYS
LOOSE |= dict.fromkeys(("max_daily_loss", "max_drawdown", "max_trade_loss"), "100%")
KEEP = None


def account_of(strategy, panel, targets, gate):
    symbols = []
    for terms, bars, steps in zip(strategy.members, panel.bars, panel.steps, strict=True):
        market = Market.observe(terms, bars[:LEAD])
        made = simulate(AccountState(), market, bars, int(bars["time"][0]), targets[terms.symbol])
        series = made.targets, made.lots, made.profit, np.zeros(len(bars)), made.trades, made.fills
        symbols.append(SymbolResult(terms.symbol, market, bars, steps, *series, None))
    return follow(strategy, panel.times, symbols, gate), symbols


def by_hand(wanted, closes=None, gate=None, stop=0, start="2024-04-09T01:00", hours=1, late=(), overall=None, **keys):
    """Follow each symbol's lots, decided at these closes. Returns the lots held after each, and the account."""
    wanted, bars, targets = wanted if isinstance(wanted, dict) else {"A": wanted}, {}, {}
    for name, lots in wanted.items():
        own, targets[name] = np.zeros(LEAD + len(lots) + 1, BAR), np.zeros(LEAD + len(lots) + 1, TARGET)
        own["time"] = at(start) + 3600 * hours * (np.arange(len(own)) - LEAD) + 600 * (name in late)
        own["close"] = [100] * LEAD + [*closes, closes[-1]] if closes else 100
        own["open"] = np.append(100, own["close"][:-1])
        own["high"], own["low"] = np.maximum(own["open"], own["close"]), np.minimum(own["open"], own["close"])
        own["high"], own["low"] = own["high"] + 0.5, own["low"] - 0.5
        targets[name][LEAD:-1] = [(each is KEEP, each or 0, stop, 0) for each in lots]
        bars[name] = own
    usual = {"timeframe": f"{hours}h", "lots": 1, "account": {"capital": 10_000}, "instrument": {"lot_step": 1}}
    strategy, panel = basket(bars, **merged(usual | {"costs": FREE}, keys))
    strategy = strategy.with_overall(overall and AccountRiskSettings.model_validate(overall))
    is_open = np.array([0] * LEAD + [*gate, gate[-1]] if gate else [1] * len(panel), bool)
    account, _ = account_of(strategy, panel, targets, is_open)
    held = [own[LEAD + 1 :].tolist() for own in account.lots]
    return held if len(held) > 1 else held[0], account


@pytest.mark.parametrize(
    ("keys", "lots", "limit", "peak"),
    [
        ({}, 198, "max_exposure", 5.05),  # twice 10,000, at the bound of 101
        ({"risk": {"max_exposure": 0.5}}, 49, "max_exposure", 5.05),
        ({"instrument": {"margin_rate": "50%"}}, 49, "max_margin", 2.525),
        ({"stop": 4, "risk": {"max_exposure": 9}}, 40, "max_trade_loss", 0.25),  # 200, at 5 from the bound to the stop
    ],
)
def test_an_entry_is_cut_to_the_tightest_limit_and_a_reduction_follows_in_proportion(keys, lots, limit, peak):
    held, account = by_hand([500, KEEP, 250, 0], **keys)
    assert held == [lots, lots, lots // 2, 0]
    assert list(account.limits) == [f"risk.{limit}"]
    bound = account.limits[f"risk.{limit}"]
    assert (bound["times"], bound["first"][:13]) == (1, "2024-04-09T01")
    assert (bound["peak"], bound["mean_cut"]) == pytest.approx((peak, 1 - lots / 500), abs=0.002)


def test_the_overall_limits_bind_too_and_their_defaults_leave_a_portfolio_its_own():
    held, account = by_hand([500, KEEP], overall={"max_exposure": 0.5})
    assert (held, list(account.limits)) == ([49, 49], ["the overall risk.max_exposure"])
    keys = {"overall": {"max_entries": 9}, "risk": {"max_exposure": 10.1}}
    assert by_hand([900], **keys)[0] == [495]  # five times 10,000, at the bound of 101
    assert by_hand({"A": [450], "B": [450]}, **keys)[0] == [[450], [450]]


def test_a_backtest_takes_the_overall_limits_from_its_config(tmp_path):
    write_bars(tmp_path / "A.csv", daily(0, 400))
    keys = {"symbol": "A", "timeframe": "1d", "policy": "trend", "gate": "off"}
    (config := tmp_path / "c.yaml").write_text(json.dumps({"risk": {"max_exposure": 0.1}, "strategies": {"a": keys}}))
    data = resolve_data(list_files([tmp_path / "A.csv"]), StrategyArgs(config))
    assert "the overall risk.max_exposure" in backtest(data.strategy, data.panel(), None).gated.limits


def test_a_sized_position_has_a_stop_that_follows_the_closes_both_ways_and_stays_out_after_it():
    keys = {"lots": None, "sizing": {}, "policy": {"kind": "trend", "stop_atr": 4}}
    sinking = [100, 98, 96, 94, 92, 90]  # ten true ranges in all
    assert by_hand([10, *[KEEP] * 5], sinking, **keys)[0] == [10] * 6
    held, account = by_hand([10, KEEP, KEEP, 12, 0, 10], [100, 100, 90, 90, 90, 90], **keys)
    assert (held, account.profit[-1]) == ([10, 0, 0, 0, 0, 10], pytest.approx(-40))


def test_per_trade_sizes_by_the_stop():
    held, account = by_hand([1, KEEP, KEEP], [100, 98, 90], stop=4, risk={"per_trade": "1%"})
    assert (held, account.profit[-1], account.limits) == ([20, 0, 0], -80, {})


@pytest.mark.parametrize("smallest", [{"min_lots": 50}, {"min_value": 5000}])
def test_an_entry_that_is_cut_under_the_smallest_order_is_skipped(smallest):
    held, account = by_hand([60, KEEP], risk={"max_exposure": 0.5}, instrument=smallest)
    assert (held, list(account.limits)) == ([0, 0], ["risk.max_exposure", "the smallest order"])


@pytest.mark.parametrize(("lots", "held"), [(None, [100, 100, 0, -105]), (1, [100, 100, 0, -100])])
def test_sizes_compound_unless_lots_are_stated(lots, held):
    assert by_hand([100, KEEP, 0, -100], [100, 105, 105, 105], lots=lots)[0] == held


def test_a_small_loss_does_not_round_one_lot_away():
    assert by_hand([1, 0, 1], [100, 99, 99], lots=None)[0] == [1, 0, 1]


def test_a_small_loss_does_not_stop_a_sized_accounts_smallest_orders():
    keys = {"lots": None, "sizing": {}, "instrument": {"lot_step": 0.01, "min_value": 980}}
    assert by_hand([100, 0, 10, KEEP], [100, 98, 98, 98], **keys)[0][2:] == pytest.approx([10, 10], abs=0.011)


def test_one_symbol_waits_for_an_entry_after_the_gate_opens_and_a_portfolio_joins_at_once():
    lots, gate = [10, KEEP, KEEP, -10, KEEP], [0, 1, 1, 1, 0]
    assert by_hand(lots, gate=gate)[0] == [0, 0, 0, -10, 0]
    assert by_hand({"A": lots, "B": lots}, gate=gate)[0] == [[0, 10, 10, -10, 0]] * 2


def test_a_days_loss_halts_until_midnight():
    lots, closes = [100, KEEP, -100, 100, -100], [100, 97, 97, 97, 97]
    held, account = by_hand(lots, closes, start="2024-04-09T20:00", risk=ALWAYS)
    assert (held, account.profit[-1], account.halted) == ([100, 0, 0, 0, -100], -300, None)
    assert account.limits["risk.max_daily_loss"]["peak"] == pytest.approx(0.03)


def test_a_drawdown_halts_for_good():
    lots, closes = [100, KEEP, KEEP, KEEP, -100, 100], [100, 102, 99.5, 96.8, 96.8, 96.8]
    held, account = by_hand(lots, closes, hours=24, start="2024-04-08", risk={"max_drawdown": "5%"} | ALWAYS)
    assert (held, account.halted) == ([100, 100, 100, 0, 0, 0], at("2024-04-11"))


def test_entries_are_counted_over_an_hour():
    held, account = by_hand({name: [1, KEEP] for name in "ABC"}, risk={"max_entries": 2})
    assert (held, account.limits["risk.max_entries"]["times"]) == ([[1, 1], [1, 1], [0, 1]], 1)


def test_a_jump_stops_an_entry_and_never_an_exit():
    held, account = by_hand([1, -1, KEEP, 1], [100, 110, 110, 110])
    assert (held, account.limits["risk.max_jump"]["peak"]) == ([1, 0, 0, 1], 11)


@pytest.mark.parametrize(("third", "held"), [(KEEP, [1, 0, 0, -1]), (0, [1, 0, 0, 0])])
def test_a_target_waits_out_a_blackout_unless_it_is_replaced(third, held):
    blackouts = {"daily": [{"start": "03:00", "end": "05:30"}]}  # the bar of 05:00 outlasts it
    assert by_hand([1, -1, third, KEEP], risk={"blackouts": blackouts})[0] == held


def test_a_daily_bar_that_closes_in_the_rollover_fills_at_its_next_open():
    held, account = by_hand([1, -1], hours=24, start="2024-04-07T21:00")
    assert (held, account.limits) == ([1, -1], {})


def test_limits_scale_all_targets_together_and_reductions_make_room():
    held, account = by_hand({"A": [300, KEEP, 100], "B": [100, KEEP, 300]}, risk={"max_exposure": 2.02})
    assert held == [[150, 150, 50], [50, 50, 150]]
    bound = account.limits["risk.max_exposure"]
    assert (bound["mean_cut"], bound["peak"]) == pytest.approx((0.5, 4.04))


def test_a_symbol_is_cut_only_at_its_own_close_and_others_wait_for_that_room():
    held, _ = by_hand({"A": [200, KEEP, KEEP, KEEP], "B": [0, 200, KEEP, KEEP]}, late="B", risk={"max_exposure": 2.02})
    assert held == [[200, 200, 100, 100], [0, 0, 0, 100]]  # once that cut is known to have filled


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([["COIN"], ["WEST"], ["COIN", "EAST", "GONE", "LATE", "WEST"]]))
def test_with_no_gate_no_limit_and_stated_lots_it_is_the_virtual_account(seed, names):
    rng, bars, targets = np.random.default_rng(seed), {name: mixed(seed)[name] for name in names}, {}
    for name, own in bars.items():
        targets[name] = wanted = np.zeros(len(own), TARGET)
        wanted["keep"], wanted["lots"] = rng.random(len(own)) < 0.5, rng.choice([-0.29, -0.1, 0, 0.1, 0.3], len(own))
        wanted["stop"], wanted["take"] = rng.choice([0, 0.3, 2], (2, len(own)))
        wanted[:LEAD] = 0
    strategy, panel = basket(bars, lots=0.1, risk=LOOSE, costs={"spread": 30, "slippage": 5})
    account, symbols = account_of(strategy, panel, targets, np.ones(len(panel), bool))
    assert [own.tolist() for own in account.lots] == [symbol.lots.tolist() for symbol in symbols]
    assert account.profit == pytest.approx(sum(symbol.at(panel.times, symbol.profit) for symbol in symbols))
    assert (account.limits, all(len(symbol.trades) > 20 for symbol in symbols)) == ({}, True)


def test_a_sized_portfolio_keeps_under_its_limit_whatever_the_chunks_and_the_later_bars(monkeypatch):
    bars, keys = mixed(3, 500), {"gate": "off", "risk": {"max_exposure": 0.4}, "instrument": {"lot_step": 1}}
    result = backtest(*basket(bars, **keys), None)
    values = [
        np.abs(symbol.at(result.times, np.append(lots[1:], 0) * symbol.bars["close"]))  # as ordered at each close
        for symbol, lots in zip(result.symbols, result.gated.lots, strict=True)
    ]
    assert 0.39 < (sum(values) / (1e6 + result.gated_profit)).max() < 0.41
    monkeypatch.setattr(symbol_result, "_MOST_STEPS", 97)
    earlier = backtest(*basket({name: own[own["time"] < at("2021-05-01")] for name, own in bars.items()}, **keys), None)
    assert earlier.gated_profit.any()
    assert earlier.gated_profit.tolist() == result.gated_profit[: len(earlier.times)].tolist()


def test_blackouts_that_follow_each_other_cover_a_bar_as_its_minutes_say():
    dates = [{"start": "2024-04-09 23:00", "end": "2024-04-10 03:10"}]
    blackouts = Blackouts.model_validate({"daily": [{"start": "21:10", "end": "23:30"}], "dates": dates})
    minutes = at("2024-04-08") + 60 * np.arange(7 * DAY // 60)
    covered = (sum(seconds_left(blackouts, "forex", minutes).values()) > 0).reshape(-1, 180).all(axis=1)
    assert last_through(blackouts, "forex", minutes[::180], minutes[::180] + 3 * 3600).tolist() == covered.tolist()
    assert covered[15:18].tolist() == [True, True, False]
