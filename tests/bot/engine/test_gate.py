import numpy as np
import pytest

from bot.engine.engine import Engine
from bot.engine.snapshot import gate_block_reason
from bot.engine.state import EngineState, Gate, PaperResults
from bot.research.backtest import backtest
from bot.research.gated import follow
from bot.research.summary import summarise
from kernels.device import open_device
from kernels.monitors import update_gate
from tests.helpers import ALWAYS, fast_strategy, fitting, model_of, regime_bars, trending


def opens(gains):
    flags = np.zeros(len(gains), bool)
    update_gate(gains, Gate().record(), flags)
    return flags


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, n: rng.standard_t(3, n),
        lambda rng, n: 0.3 * (1 - rng.exponential(1, n)),  # many small gains, and rare large losses
        lambda rng, n: rng.normal(0, 1, n) * np.exp(np.sin(np.arange(n) / 500)),
    ],
)
def test_checked_on_every_bar_it_rarely_opens_on_luck(noise):
    rng = np.random.default_rng(0)
    assert np.mean([opens(noise(rng, 30_000)).any() for _ in range(200)]) <= 0.02


@pytest.mark.parametrize("after", [0.0, 1.0])
def test_it_opens_on_an_edge_that_comes_late_and_shuts_when_it_ends_even_if_trading_stops(after):
    noise = np.random.default_rng(1).normal(size=70_000)
    flags = opens(np.concatenate([noise[:50_000] - 0.02, noise[50_000:60_000] + 0.15, after * noise[60_000:]]))
    assert not flags[:50_000].any()
    assert flags[53_000:60_000].all()
    assert not flags[62_000:].any()


@pytest.mark.parametrize(
    ("stretches", "words"),
    [([(6000, 0.3)], "There is an edge"), ([(5000, 0.3), (3000, 0)], "faded"), ([(6000, 0)], "No edge")],
)
def test_the_verdict(stretches, words):
    strategy = fitting(training={"window": 2500, "every": "10d"}, policy={"fit": {"steps": 300}})
    summary = summarise(backtest(strategy, regime_bars(*stretches), open_device("cpu")), "UTC")
    assert words in summary["verdict"]
    assert summary["gate"]["ever_open"] == (words != "No edge") == (summary["gate"]["net_profit"] > 0)


def test_bars_that_a_frozen_model_learned_from_are_no_evidence():
    strategy, bars = fitting(training={"window": 3000}), trending(3000)
    summary = summarise(backtest(strategy, bars, model_of(strategy, bars)), "UTC")
    assert summary["net_profit"] > 500
    assert (summary["gate"]["ever_open"], summary["verdict"][:10]) == (False, "No verdict")


def test_a_real_account_waits_for_the_next_entry_and_goes_flat_when_the_gate_shuts():
    strategy, bars = fitting(risk=ALWAYS), trending(1500)
    result, gate = backtest(strategy, bars, model_of(strategy, bars[:500])), np.zeros(1500, bool)
    opened, closed = (bars["time"].searchsorted(result.trades[end]) for end in ("open_time", "close_time"))
    first, last = np.flatnonzero(closed - opened > 3)[[10, 30]]
    gate[opened[first] : closed[last] - 1] = (
        True  # it opens inside one trade, and shuts on the signal that ends another
    )
    profit = follow(strategy, result.times, result.symbols, gate).profit
    assert not profit[: closed[first]].any()
    assert profit[closed[last] :] == pytest.approx(result.trades["profit"][first + 1 : last + 1].sum())


@pytest.mark.parametrize(
    ("keys", "is_open", "trades", "words"),
    [
        ({}, False, 99, "evidence"),
        ({}, True, 29, "29 of 30"),
        ({}, True, 30, None),
        ({"gate": "off"}, False, 0, None),
        ({"timeframe": "1d"}, True, 30, None),
    ],
)
def test_going_live_takes_evidence_and_paper_trades(keys, is_open, trades, words):
    reason = gate_block_reason(
        fitting(**keys),
        EngineState(gate=Gate(open=is_open), paper=PaperResults(trades=trades, trades_in_profit=trades)),
    )
    assert words in reason if words else reason is None


@pytest.mark.parametrize(
    ("paper", "words"),
    [
        ([0.3, -0.1] * 40, None),
        ([0.2] * 35 + [-0.2] * 36 + [1, -1] * 20, None),  # a dip after they have stood in profit is the gate's matter
        ([-1.1, 1] * 20, "lost money"),
        ([1.001, -1] * 2000, "far below what the history showed"),
    ],
)
def test_paper_results_must_bear_the_history_out(paper, words):
    state = EngineState(gate=Gate(open=True, edge=0.1))
    for each in paper:
        state.paper.add(np.array([each]), 1, state.gate)
    reason = gate_block_reason(fast_strategy(), state)
    assert words in reason if words else reason is None


@pytest.mark.parametrize(
    ("keys", "paper", "words"),
    [
        ({"timeframe": "1d"}, [0.1] * 59, "59 of the 60 fresh bars"),
        ({"timeframe": "1d"}, [0.1] * 60, None),
        ({"timeframe": "1d"}, [0.1] * 30 + [-0.2] * 40, "lost money"),
        ({"timeframe": "1d", "gate": {"paper_trades": 2}}, [0.1] * 60, "0 of 2 paper trades"),
        ({"gate": {"paper_trades": 0, "paper_time": "1h"}}, [0.1] * 3, "3 of the 4 fresh bars"),
    ],
)
def test_paper_trading_is_measured_in_time_too(keys, paper, words):
    state = EngineState(gate=Gate(open=True))
    for each in paper:
        state.paper.add(np.array([each]), 0, state.gate)
    reason = gate_block_reason(fitting(**keys), state)
    assert words in reason if words else reason is None


def test_the_confidence_sets_the_threshold_and_keeps_its_doublings():
    state = EngineState(gate=Gate(open=True, threshold=400, evidence=450))
    assert Engine(fitting(gate={"confidence": "95%"}), state=state).state.gate == Gate(
        open=True, threshold=80, evidence=450
    )
    assert Engine(fitting(gate={"confidence": "99.9%"}), state=state).state.gate == Gate(threshold=4000, evidence=450)


def test_the_time_to_open_is_what_a_steady_edge_then_takes():
    returns, record = np.tile([1.05, -0.95], 5000), Gate().record()
    update_gate(returns[:2000], record, opens := np.zeros(len(returns), np.bool_))
    state = EngineState(gate=Gate.of(record[0]), since=(0, 1), bars=2001, last_bar=2000 * 86_400)
    update_gate(returns[2000:], record, opens)
    assert state.seconds_to_open / 86_400 == pytest.approx(opens.argmax(), rel=0.25)
    assert f"about {state.seconds_to_open / 86_400 / 365.25:.1f} years more" in gate_block_reason(fitting(), state)
    update_gate(-returns, record := Gate().record(), opens)
    assert Gate.of(record[0]).bars_to_open is None
