"""What must hold for any portfolio, on symbols with different calendars, time zones, starts and ends."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.engine.engine import Engine
from bot.engine.state import EngineState
from bot.research.backtest import backtest
from bot.training.backends import LocalBackend
from bot.training.prefetch import TrainingPrefetcher
from kernels.device import open_device
from kernels.records import END
from strategies.market.bars import further_columns
from strategies.market.tradeability import SYMPTOMS
from strategies.pooling import markets_of
from strategies.portfolio.panel import Panel
from strategies.settings import DAY
from tests.baskets import START, basket, daily, mixed
from tests.helpers import PRICES, ROOT, same

LEARNING = {"window": 345, "every": "60d"}
POLICIES = {
    "trend": {},
    "whole lots": {"account": {"capital": 20_000}, "instrument": {"lot_step": 1, "min_value": 300}},
    "rule": {"policy": str(ROOT / "examples/cross.py")},
    "apart": {"policy": str(ROOT / "examples/ridge.py"), "training": LEARNING},
    "learned": {"policy": {"kind": "mlp", "fit": {"steps": 50, "members": 1}}, "training": LEARNING},
}
policies, seeds = pytest.mark.parametrize("policy", POLICIES), st.integers(0, 999)


def run(bars, policy="trend", start=None, **keys):
    return backtest(*basket(bars, **POLICIES[policy] | keys), open_device("cpu"), start=start)


def decisions_until(result, step):
    return {each.name: each.targets[each.steps <= step].tolist() for each in result.symbols}


@policies
@settings(max_examples=2)
@given(seeds, st.integers(360, 420), st.sampled_from([0, 1, 7, 14]))
def test_no_decision_sees_a_bar_that_closes_later(policy, seed, day, hour):
    bars, step = mixed(seed), START + day * DAY + 3600 * hour
    other = {name: own.copy() for name, own in bars.items()}
    for own in other.values():
        for column in (*PRICES, *further_columns(own)):
            own[column][own["time"] > step] *= 1.03
    ours, theirs = run(bars, policy), run(other, policy)
    assert decisions_until(ours, step) == decisions_until(theirs, step)
    assert any(lots for targets in decisions_until(ours, step).values() for _, lots, *_ in targets)
    assert not np.array_equal(ours.profit, theirs.profit)


def test_a_bar_that_a_clock_change_cuts_short_closes_before_the_others():
    short, plain = daily(0, 4, weekends=True), daily(1, 4, weekends=True)
    short["time"], plain["time"] = START + np.array([0, 24, 47, 71]) * 3600, START - 1800 + np.arange(4) * DAY
    panel = Panel.of({"PLAIN": plain, "SHORT": short}, DAY)
    assert panel.steps[0][0] < panel.steps[1][0]
    assert panel.steps[0][1] > panel.steps[1][1]  # SHORT's next fill comes half an hour before PLAIN's close


@settings(max_examples=3)
@given(seeds, st.permutations(range(5)))
def test_the_symbols_order_changes_nothing(seed, order):
    bars = mixed(seed)
    shuffled = dict(list(bars.items())[index] for index in order)
    assert same(run(bars).profit, run(shuffled).profit)


@policies
@settings(max_examples=2)
@given(seeds, st.sampled_from(["AAA", "MMM", "ZZZ"]), st.integers(360, 420))
def test_a_symbol_that_starts_later_changes_nothing_before_that(policy, seed, name, day):
    bars = mixed(seed)
    without, with_it = run(bars, policy), run(bars | {name: daily(seed, 300, first=day, hour=3, weekends=True)}, policy)
    count = int((without.times < START + day * DAY).sum())
    assert without.profit[count - 1] != 0
    assert same(without.profit[:count], with_it.profit[:count])
    assert same(without.e_values[:count], with_it.e_values[:count])


@policies
@settings(max_examples=1)
@given(seeds)
def test_blocks_and_restarts_change_nothing(policy, seed):
    strategy, panel = basket(mixed(seed), **POLICIES[policy])
    markets, backend = markets_of(strategy.members, strategy.policy, panel), LocalBackend(open_device("cpu"))
    whole, windows = backtest(strategy, panel, backend), TrainingPrefetcher(strategy, panel, markets, backend)
    engine, models, steps, done, rng = Engine(strategy), {}, [], 0, np.random.default_rng(seed)
    while done < len(panel):
        if step := engine.on_bars(panel[done : done + rng.choice([1, 2, 3, 150])]):
            steps.append(step)
            done += len(step.panel)
        else:
            outcome = backend.run(job := engine.job(windows.window(engine.lifecycle.wanted)))
            models |= {outcome.name: outcome} if hasattr(outcome, "name") else {}
            engine.on_training(job, outcome, worse=False)
        if rng.random() < 0.2:
            state = EngineState.model_validate_json(engine.state.model_dump_json())
            engine = Engine(strategy, None, state, dict(zip(panel.symbols, panel[:done].bars, strict=True)), models)
    assert same(np.concatenate([step.profit for step in steps]), whole.profit)
    assert engine.state.gate == whole.last_gate != EngineState().gate
    for index, symbol in enumerate(whole.symbols):
        fills = np.concatenate([step.symbols[index].fills for step in steps])
        assert same(fills, symbol.fills[symbol.fills["reason"] != END])


def nights(before, after):
    """Count the rollovers at 17:00 in New York between two times. Wednesday's counts three times."""
    before, after = (
        datetime.fromtimestamp(time, UTC).astimezone(ZoneInfo("America/New_York")) for time in (before, after)
    )
    days = (before.replace(hour=17, minute=0) + timedelta(days) for days in range(30))
    return sum((1, 1, 3, 1, 1, 0, 0)[day.weekday()] for day in days if before < day <= after)


def slow_profit(bars, fills, commission=0.0002, swap=(0.02, 0.01)):
    """Follow cash and units bar by bar, and value the units as if they were sold at each close."""
    cash = units = 0.0
    profits = []
    for t, bar in enumerate(bars):
        if units:
            cash -= (
                abs(units) * bar["open"] * swap[units < 0] / 365 * nights(int(bars[t - 1]["time"]), int(bar["time"]))
            )
        for fill in fills[(fills["time"] == bar["time"]) & (fills["reason"] != END)]:
            cash -= fill["lots"] * fill["price"] + abs(fill["lots"]) * fill["price"] * commission
            units += float(fill["lots"])
        if "funding" in bars.dtype.names:
            cash -= units * bar["close"] * bar["funding"]
        profits.append(cash + units * bar["close"] - abs(units) * bar["close"] * commission)
    return np.array(profits)


@pytest.mark.parametrize("policy", ["trend", "whole lots", "rule"])
def test_equity_is_what_the_fills_and_the_bars_give(policy):
    bars = mixed(3)
    result, expected = run(bars, policy), 0
    for symbol in result.symbols:
        own = bars[symbol.name]
        opened = symbol.fills[symbol.fills["reason"] != END]
        assert same(opened["price"], own["open"][own["time"].searchsorted(opened["time"])])
        assert symbol.fills["lots"].sum() == pytest.approx(0, abs=1e-6)
        assert symbol.trades["profit"].sum() == pytest.approx(symbol.profit[-1])
        expected += np.append(0, slow_profit(own, symbol.fills))[own["time"].searchsorted(result.times, "right")]
    assert len(result.trades) > 5
    assert result.profit == pytest.approx(expected, abs=1e-5)


def test_a_symbol_that_ends_is_closed_at_its_last_close_and_leaves_its_risk_to_the_others():
    bars = {"GONE": daily(1, 400), "STAYS": daily(2, 1200)}
    result = run(bars)
    assert result.symbols[0].fills[-1][["time", "price", "reason"]].item() == (
        *bars["GONE"][-1][["time", "close"]].item(),
        END,
    )
    later = run({"STAYS": bars["STAYS"]}, sizing=True).symbols[0].lots[-300:]
    assert result.symbols[1].lots[-300:] == pytest.approx(later, abs=0.15 * np.abs(later).max())


def test_markets_in_several_time_zones_make_one_round_a_day():
    result = run(mixed(0), "apart")
    days = np.unique(result.times // DAY)
    assert np.isfinite(result.evidence).sum() == len(days)
    assert result.times[result.first] // DAY in days[344:346]


@policies
def test_earlier_bars_are_only_learned_from(policy):
    start = START + 350 * DAY
    result = run(mixed(5), policy, start)
    assert result.times[result.first - 1] < start <= result.times[result.first]
    assert start < min(symbol.fills["time"].min(initial=2**62) for symbol in result.symbols) < start + 5 * DAY
    assert result.last_gate.bets == len(np.unique(result.times[result.first :] // DAY))
    assert all(run.last_bar >= start - 3 * DAY for run in result.runs)


def test_a_policy_that_names_lots_trades_each_symbol_as_if_alone():
    bars = {name: daily(seed, 400, weekends=True) for seed, name in enumerate("AB")}
    keys = {"training": {"window": 300, "every": "999d", "lifetime": 999}, "relevance": False}
    for name, symbol in zip(bars, run(bars, "apart", START + 340 * DAY, **keys).symbols, strict=True):
        own = bars[name][bars[name]["time"] >= START + 340 * DAY]
        assert symbol.fills["time"][0] >= own["time"][1]
        assert np.abs(symbol.trades["lots"] * symbol.trades["open_price"]) == pytest.approx(1e6, rel=0.01)


@pytest.mark.parametrize(("timeframe", "count", "first"), [("1d", 760, 500), ("1d", 480, 328), ("1h", 3000, 1500)])
def test_the_first_training_follows_the_timeframe_and_the_history(timeframe, count, first):
    bars = daily(0, count)
    if timeframe == "1h":
        bars["time"] = START + 3600 * np.arange(count)
    result = run({"A": bars}, "learned", timeframe=timeframe, training={})
    assert result.first == first


@pytest.mark.parametrize(("alarmed", "ended", "is_doubted"), [("A", "", False), ("BC", "", True), ("A", "BC", True)])
def test_a_baskets_prices_are_doubted_when_most_of_its_traded_symbols_are(alarmed, ended, is_doubted):
    alarms = {name: bytes([name in alarmed] * len(SYMPTOMS)) for name in "ABC"}
    symbols = {name: {"last_bar": 0, "ended": name in ended, "prices": {"alarms": alarms[name]}} for name in "ABC"}
    assert EngineState(symbols=symbols).symptom == (SYMPTOMS[0] if is_doubted else None)
