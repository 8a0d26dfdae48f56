"""No single bar spoils a model, and prices that nobody could trade give no evidence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.markets import generate
from benchmarks.untradeable import FLAWS, MILD, WALKS, bars_of, flawed, opens
from bot.engine.engine import Engine
from bot.engine.snapshot import gate_block_reason
from bot.engine.state import EngineState, Gate, PaperResults
from bot.research.backtest import backtest
from bot.research.summary import summarise
from kernels import indicators
from kernels.device import open_device
from kernels.screening import check_despiked, despike
from strategies.drift import drift_score
from strategies.features.rows import Scaling
from strategies.market.tradeability import PriceWatch, watch_prices
from tests.helpers import PRICES, fast_strategy, fitting, habi, model_of, models_of, same, scaled, trending

BARS = trending(2500)
LEARNERS = {
    "fit": fitting(training={"window": 1500}),
    "search": fast_strategy(training={"window": 1500}, policy={"search": {"optimiser": "cma", "evaluations": 1200}}),
    "habi": habi(training={"window": 1500}, policy={"offline": {"steps": 400, "rate": 0.005, "sparsity": 0.003}}),
}


def later_profit(strategy, window):
    return backtest(strategy, BARS[1500:], model_of(strategy, window)).profit[-1]


@pytest.mark.parametrize(("kind", "cases"), [("fit", 12), ("search", 4), ("habi", 3)])
def test_one_bad_bar_anywhere_changes_later_profit_by_little(kind, cases):
    strategy, rng = LEARNERS[kind], np.random.default_rng(1)
    clean = later_profit(strategy, BARS[:1500])
    assert clean > 0
    for row in (1499, *rng.integers(1500, size=cases - 1)):
        names = [PRICES, ["close"], ["open"], ["high", "low"]][rng.integers(4)]
        bars = scaled(BARS[:1500], row, rng.choice([10, 0.1, 1.05, 1000]), names)
        assert later_profit(strategy, bars) == pytest.approx(clean, rel=0.15)


def test_a_real_crash_in_the_window_spoils_neither_the_unit_nor_the_drift():
    strategy = LEARNERS["fit"]
    clean, crashed = (model_of(strategy, scaled(BARS[:1500], slice(700), factor)).tensors for factor in (1, 1.5))
    assert crashed["unit"][1] == pytest.approx(clean["unit"][1], rel=0.15)
    rows = strategy.policy.rows(BARS[1500:]).copy()
    rows[100] *= 1e6
    assert drift_score(clean, rows, None)[1].min() > 0.8


def test_a_model_does_not_depend_on_the_bars_after_a_spike_at_its_windows_end():
    strategy, bars = fitting(), scaled(BARS[:900], slice(699, None), 0.9)
    together = models_of(strategy, bars, [599, 699, 899])
    assert [each.name for each in together] == [model_of(strategy, bars[: end + 1]).name for end in (599, 699, 899)]


@given(st.integers(0, 999))
def test_looking_at_a_windows_ends_tells_whether_it_is_despiked_as_the_whole_is(seed):
    rng = np.random.default_rng(seed)
    bars, spans = scaled(BARS[:300], rng.integers(0, 300, 12), 1.003), np.sort(rng.integers(0, 301, (200, 2)))
    whole = despike(bars, 20, 3.0)
    expected = [despike(bars[start:stop], 20, 3.0).tobytes() == whole[start:stop].tobytes() for start, stop in spans]
    assert 0 < sum(expected) < len(spans)
    check_despiked(0, len(spans), bars, whole, spans, 20, 3.0, agrees := np.empty(len(spans), np.bool_))
    assert agrees.tolist() == expected


def test_one_row_cannot_set_a_scale():
    rows = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)
    rows[7] = 1e9
    assert Scaling.standard(rows).divisor == pytest.approx([1, 1], rel=0.1)


@pytest.mark.parametrize("names", [PRICES, ["high"], ["close"]])
def test_one_bar_cannot_multiply_the_atr_or_the_volatility(names):
    def measures(bars):
        return indicators.atr(bars["high"], bars["low"], bars["close"], 100), indicators.deviation(bars["close"], 50)

    (atr, deviation), (bad_atr, bad_deviation) = measures(BARS), measures(scaled(BARS, 1000, 10, names))
    assert ((bad_atr / atr).max() < 1.45, (bad_deviation / deviation).max() < 2.3) == (True, True)
    assert same(bad_atr[1002:], atr[1002:])


@pytest.mark.parametrize("flaw", FLAWS)
def test_the_gate_stays_shut_on_a_flawed_random_walk(flaw):
    assert not any(opens(flaw, seed, 1500, 500, open_device("cpu")) for seed in range(2))


def test_the_watch_does_not_depend_on_blocks_or_restarts_and_its_alarm_ends():
    bars, whole, pieces = np.concatenate((flawed("Heikin-Ashi", 0, 200), trending(2000))), PriceWatch(), PriceWatch()
    found = watch_prices(whole, bars, 2e-5).untradeable
    for part in np.array_split(bars, 37):
        watch_prices(pieces := PriceWatch.model_validate_json(pieces.model_dump_json()), part, 2e-5)
    assert (pieces, found[100], found[-1]) == (whole, True, False)


@pytest.mark.parametrize("flaw", ["closes, EMA at 0.8", "bars, EMA at 0.9", "ticks, EMA of 1/4"])
def test_the_gate_stays_shut_on_mild_smoothing_that_the_learner_has_time_to_find(flaw):
    assert not any(opens(flaw, seed, 6000, 1000, open_device("cpu")) for seed in range(4))


@pytest.mark.parametrize("flaw", MILD)
def test_mild_smoothing_gives_little_evidence(flaw):
    for walk in WALKS:
        assert watch_prices(PriceWatch(), flawed(flaw, 1, 6000, walk), 0).suspect[3000:].mean() > 0.9


@pytest.mark.parametrize("ticks", [4, 12, 200])
def test_a_drift_that_ticks_trade_through_keeps_its_evidence(ticks):
    steps = np.random.default_rng(ticks).normal(0, 3e-4 / np.sqrt(ticks), (20_000, ticks))
    steps[1:] += 0.15 * steps[:-1].mean(axis=1, keepdims=True)
    doubts = watch_prices(PriceWatch(), bars_of(1.1 + steps.cumsum().reshape(steps.shape)), 0)
    assert (doubts.suspect.mean() < 0.15, doubts.untradeable.any()) == (True, False)


def test_planted_momentum_keeps_its_evidence():
    doubts = watch_prices(PriceWatch(), generate("momentum", 1, 8000)[0], 0)
    assert (doubts.suspect.mean() < 0.15, doubts.untradeable.any()) == (True, False)


def test_wicks_that_always_lean_one_way_are_no_mild_symptom():
    bars, state = trending(6000), PriceWatch()
    bars["high"] += 1e-4  # as when the highs are asks
    watch_prices(state, bars, 0)
    assert not any(state.alarms[8:])


def test_a_mild_symptom_that_predicts_nothing_withholds_little():
    bars, state = flawed("none", 1, 20_000), PriceWatch()
    bars["high"], bars["low"] = bars["high"] + 3e-5, bars["low"] - 3e-5  # as when the closes are mid prices
    doubts = watch_prices(state, bars, 0)
    assert np.frombuffer(state.e_values)[-3:].max() > 1e6
    assert (doubts.suspect.mean() < 0.2, doubts.untradeable.any()) == (True, False)


@pytest.mark.parametrize("flaw", ["ticks, EMA of 1/4", "bars, an echo", "closes, some stale"])
def test_doubts_of_mild_smoothing_do_not_depend_on_blocks_or_restarts(flaw):
    bars, whole, pieces, parts = flawed(flaw, 1, 2000), PriceWatch(), PriceWatch(), []
    for part in np.array_split(bars, 500):
        parts.append(watch_prices(pieces := PriceWatch.model_validate_json(pieces.model_dump_json()), part, 0))
    assert same(np.hstack(parts), np.array(watch_prices(whole, bars, 0)))
    assert pieces == whole


def test_a_feed_that_turns_untradeable_stops_a_proven_strategy():
    engine, bars = (
        Engine(
            fast_strategy(), state=EngineState(gate=Gate(open=True), paper=PaperResults(trades=30, trades_in_profit=30))
        ),
        flawed("Renko", 0, 300),
    )
    assert gate_block_reason(engine.strategy, engine.state) is None
    while engine.state.bars < len(bars):
        engine.on_bars(bars[engine.state.bars :])
    assert "not prices that anybody could trade" in gate_block_reason(engine.strategy, engine.state)


def test_the_verdict_says_that_nobody_could_trade_them():
    summary = summarise(backtest(fitting(), flawed("Heikin-Ashi", 0, 900), open_device("cpu")), "UTC")
    assert (summary["edge"], "nobody could trade" in summary["verdict"]) == (False, True)
