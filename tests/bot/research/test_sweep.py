import csv
import json
import math
import os
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.errors import UserError
from bot.research.backtest import backtest
from bot.research.resolve import StrategyArgs
from bot.research.sweep.grid import build_trials, parse_grid
from bot.research.sweep.ranking import rank_trials
from bot.research.sweep.trial import log10_evidence, out_of_sample_returns, run_trial
from kernels.device import open_device
from tests.helpers import ROOT, fast_strategy, model_of, regime_bars, trending, write_bars
from tests.servers import command, eventually, habibot

RIDGE = ROOT / "examples/ridge.py"
COMMON = [f"policy={RIDGE}", "training.window=500", "training.every=5d"]
FREE = "costs.spread=0", "costs.commission=0%", "costs.swap_long=0%", "costs.swap_short=0%"
FIFTY = ["policy.bars=1,2,3,5,8", "policy.penalty=1,1000", "policy.features=[candle],[rsi],[shape],[cci],[macd]"]


def swept(file, grid, *assignments):
    trials = build_trials([file], grid, StrategyArgs(assignments=[*COMMON, *assignments]))
    return rank_trials(trials, {trial.cache_key: run_trial(trial) for trial in trials})


def test_fifty_settings_over_a_market_with_no_edge_report_none(tmp_path):
    """Without costs, so that luck makes many of them profitable."""
    bars = regime_bars((3000, 0))
    bars["spread"] = 0
    ranking = swept(write_bars(tmp_path / "EURUSD.csv", bars), FIFTY, *FREE)
    assert (ranking["backtests"], ranking["evidence_needed"], ranking["edge"]) == (50, 5000, False)
    assert sum(row["net_profit"] > 0 for row in ranking["results"]) > 10
    assert ranking["verdict"].startswith("No edge")


def test_a_planted_edge_is_found_and_a_faded_one_is_not_claimed(tmp_path):
    grid = ["policy.features=[time],[candle]"]
    ranking = swept(write_bars(tmp_path / "EURUSD.csv", trending(3000)), grid)
    assert [(row["settings"]["policy.features"], row["edge"]) for row in ranking["results"]] == [
        ("[candle]", True),
        ("[time]", False),
    ]
    assert ranking["results"][0]["log10_evidence"] > math.log10(100 * 10_000)  # it would pass in the largest grid
    assert "faded" in swept(write_bars(tmp_path / "EURUSD.csv", regime_bars((3000, 0.4), (1500, 0))), grid)["verdict"]


def test_evidence_that_would_pass_alone_does_not_among_many(tmp_path):
    trials = build_trials([write_bars(tmp_path / "EURUSD.csv", trending(50))], FIFTY, StrategyArgs(assignments=COMMON))
    figures = {trial.cache_key: {"edge": True, "verdict": "", "log10_evidence": 3} for trial in trials}
    assert [rank_trials(trials[:count], figures)["edge"] for count in (1, 10, 11, 50)] == [True, True, False, False]


@pytest.mark.parametrize("frozen", [False, True])
def test_the_evidence_is_the_gates_own_while_that_is_shut(frozen):
    bars, strategy = regime_bars((3000, 0), seed=1), fast_strategy(relevance=False)
    result = backtest(strategy, bars, model_of(strategy, bars[:900]) if frozen else open_device("cpu"))
    assert not result.gate.any()
    assert len(out_of_sample_returns(result)) == result.last_gate.bets
    assert 10 ** log10_evidence(out_of_sample_returns(result)) == pytest.approx(result.last_gate.evidence)


def test_the_evidence_outgrows_a_float():
    assert log10_evidence(np.full(5000, 4.0)) == pytest.approx(5000 * math.log10(1.8) - math.log10(16), abs=0.01)


words = st.from_regex(r"[a-z0-9][a-z0-9.:%]{0,5}[a-z0-9%]", fullmatch=True).filter(lambda word: word != "null")


@given(st.lists(words | st.lists(words, max_size=3), min_size=1, max_size=5, unique_by=str))
def test_a_grid_gives_its_values_as_they_were_typed(values):
    typed = ",".join(value if isinstance(value, str) else f"[{','.join(value)}]" for value in values)
    assert parse_grid([f"a.b={typed}"]) == {"a.b": values}


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        (["training.every=1d,soon"], "with training.every=soon: training.every"),
        (["training.evry=1d"], "`every`"),
        (["policy.hidden=[8],[16"], "not valid YAML"),
        (["policy=mlp,habi", "policy.hidden=[8]"], "policy=habi .* another `kind`"),
        (["training.every"], "KEY=V1,V2"),
        (["lots=1", "lots=2"], "twice"),
        (["a." * 3000 + "b=1"], "unknown key"),
        (["training.cluster=null,tcp://127.0.0.1:1"], "one cluster"),
        ([f"key{index}=1,2,3" for index in range(40)], "the limit is 10,000"),
    ],
)
def test_mistakes_in_the_grid_are_told_before_a_file_is_read(tmp_path, grid, words):
    with pytest.raises(UserError, match=words):
        build_trials([tmp_path / "absent.csv"], grid, StrategyArgs())


def test_each_row_has_the_settings_that_it_shows(tmp_path):
    grid, choices = ["policy.bars=5,7", "policy=mlp,habi"], StrategyArgs(assignments=["policy.features=[rsi]"])
    for trial in build_trials([write_bars(tmp_path / "EURUSD.csv", trending(50))], grid, choices):
        policy = trial.strategy.policy
        assert trial.point == {"policy.bars": str(policy.bars), "policy": policy.kind}
        assert [feature.kind for feature in policy.features] == ["rsi"]


def test_a_result_is_tied_to_the_bars_the_settings_and_the_code(tmp_path, monkeypatch):
    (policy := tmp_path / "own.py").write_text(RIDGE.read_text())

    def cache_key(seed=0, *assignments):
        file = write_bars(tmp_path / "EURUSD.csv", trending(50, seed))
        return build_trials([file], [], StrategyArgs(assignments=[f"policy={policy}", *assignments]))[0].cache_key

    assert cache_key() == cache_key(0, "training.cluster=tcp://127.0.0.1:1")
    seen = [cache_key(), cache_key(1), cache_key(0, "policy.penalty=2"), cache_key(0, "costs.slippage=1")]
    policy.write_text(RIDGE.read_text().replace("cost / 2", "cost"))
    seen.append(cache_key())
    monkeypatch.setattr("bot.research.sweep.grid.release", lambda: "another")
    assert len({*seen, cache_key()}) == 6


def test_a_killed_sweep_resumes_and_a_failure_does_not_end_it(tmp_path):
    file, results = write_bars(tmp_path / "=EURUSD.csv", trending(1500)), tmp_path / "results"
    sweep = ["sweep", file.name, "--policy", RIDGE, "--grid", "training.window=500,600,700,9000", "--results", results]
    sweep += ["--grid", "training.seed=-1,2", "--jobs", 1]
    where = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}, "text": True}
    with subprocess.Popen(command(*sweep), stderr=subprocess.PIPE, **where) as killed:
        eventually(lambda: len(list(results.glob("*.json"))) >= 3)  # the last may be empty yet, and one is cut below
        killed.kill()
        killed.communicate()  # it returns only when the worker, which shares the pipe, has gone too
    next(results.glob("*.json")).write_text('{"cut sh')

    done = subprocess.run(command(*sweep, "--csv", "table.csv"), capture_output=True, check=True, **where)
    assert "Reusing" in done.stderr
    assert done.stdout.count("Failed: =EURUSD.csv training.window=9000") == 2
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [row["rank"] for row in rows] == [*"123456", "", ""]
    assert {(row["file"], row["training.seed"]) for row in rows} == {("'=EURUSD.csv", "-1"), ("'=EURUSD.csv", "2")}
    best = "--set", f"training.window={rows[0]['training.window']}"
    alone = json.loads(habibot("backtest", file, "--policy", RIDGE, *best, "--json").stdout)
    assert float(rows[0]["net_profit"]) == alone["net_profit"]
