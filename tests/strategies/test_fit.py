import multiprocessing
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bot.config.load import preset
from bot.engine import training
from bot.research.backtest import backtest
from kernels.cpu import device as cpu
from kernels.device import open_device
from strategies.market.synthetic import synthetic_bars
from strategies.mlp.training_set import training_set
from strategies.policy import Failure
from tests.helpers import block_of, fast_strategy, fitting, habi, model_of, models_of, trending
from tests.strategies.test_datasets import LABELS


def test_it_learns_a_trend_and_promises_nothing_on_a_random_walk(device):
    strategy, bars = fitting(training={"window": 4000}, policy={"fit": {"steps": 400}}), trending(8000)
    model = model_of(strategy, bars[:4000], device)
    later = backtest(strategy, bars[4000:], model)
    assert later.profit[-1] > 0.5 * model.provenance.score > 100
    assert model.provenance.return_lower_bound > 0.05
    assert model_of(strategy, synthetic_bars(4000, 900, 10**9), device).provenance.return_lower_bound == 0


@pytest.mark.parametrize(
    "policy", [{}, {"fit": {"kohonen": "70%"}}, preset("zigzag")["policy"]], ids=["default", "kohonen", "zigzag"]
)
def test_windows_fitted_together_give_the_models_of_one_at_a_time(device, policy, monkeypatch):
    strategy, bars = fitting(policy=policy, training={"window": 2500}), trending(4000)
    ends = [2000, 2499, 2500, 3999]
    alone = [model_of(strategy, bars[: end + 1], device).checksum for end in ends]
    monkeypatch.setattr(device, "batch_bytes", 2**30)
    assert [model.checksum for model in models_of(strategy, bars, ends, device)] == alone


class SmallGpu(cpu.Cpu):
    name, shared_memory = "cuda", 0


@pytest.mark.parametrize("policy", [{}, {"fit": {"kohonen": "70%"}}], ids=["default", "kohonen"])
def test_windows_prepared_in_forks_give_the_models_of_one_at_a_time(policy, monkeypatch):
    pytest.importorskip("numba_cuda", reason="needs the cuda extra")
    strategy, bars, ends = fitting(policy=policy, training={"window": 2500}), trending(4000), [2000, 2499, 2500, 3999]
    alone = [model_of(strategy, bars[: end + 1], SmallGpu()).checksum for end in ends]
    monkeypatch.setattr(training, "most_forks", lambda: 3)
    monkeypatch.setattr(training, "in_forks", spy := Mock(wraps=training.in_forks))
    assert [model.checksum for model in models_of(strategy, bars, ends, SmallGpu())] == alone
    spy.assert_called_once()


def test_forks_hold_few_windows_of_a_large_network(monkeypatch):
    strategy = fitting(policy={"hidden": [1024, 1024]}, training={"window": 2500})
    monkeypatch.setattr(training, "most_forks", lambda: 16)
    monkeypatch.setattr(training, "in_forks", spy := Mock(return_value=(none for none in ())))
    models_of(strategy, trending(4000), range(3000, 4000), SmallGpu())
    jobs, count = spy.call_args.args
    assert 1000 / len(jobs) * count * strategy.policy.fit.members * 4 * 1024**2 < 2**30  # the models alone


def test_an_interrupted_backtest_leaves_no_fork(monkeypatch):
    def interrupt(_):
        if set(multiprocessing.active_children()) - before:
            raise KeyboardInterrupt

    pytest.importorskip("numba_cuda", reason="needs the cuda extra")
    before, strategy = set(multiprocessing.active_children()), fitting(training={"window": 2500, "every": 50})
    monkeypatch.setattr(training, "most_forks", lambda: 2)
    monkeypatch.setattr(training, "_ROWS_A_JOB", 1)
    with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps it, with all its frames
        backtest(strategy, trending(4000), SmallGpu(), interrupt)
    assert kept.tb
    assert set(multiprocessing.active_children()) <= before


@settings(max_examples=15)
@given(LABELS, st.integers(1, 7))
def test_no_member_learns_from_the_bars_behind_its_validation_labels(labels, members):
    strategy, bars = fitting(policy={"fit": {"labels": labels, "members": members}}), trending(3000)
    blocks = [block_of(strategy, bars), block_of(strategy, trending(3000, seed=1)[400:-300])]
    data, lead = training_set(strategy.policy, blocks, open_device("cpu"), 0), strategy.policy.lookback - 1
    known = [labels.of(block.bars, 1e-5).known for block in blocks]

    def bars_behind(rows):
        pairs = zip(data.sample.symbols[rows], lead + data.sample.places[rows], strict=True)
        return {time for k, row in pairs for time in blocks[k].bars["time"][row + 1 : known[k][row] + 1].tolist()}

    assert data.training[0].max() < data.folds[0].validation.start
    assert not any(
        bars_behind(rows) & bars_behind(fold.validation) for rows, fold in zip(data.training, data.folds, strict=True)
    )


def test_too_few_labels_fail_that_window_alone(monkeypatch):
    strategy = fitting(policy=preset("zigzag")["policy"], training={"window": 3000})
    bars = trending(3000)
    cpu = open_device("cpu")
    monkeypatch.setattr(cpu, "batch_bytes", 2**30)
    short, long = models_of(strategy, bars, [600, 2999])
    assert isinstance(short, Failure)
    assert "settled label" in short.reason
    assert long.checksum == model_of(strategy, bars).checksum


def test_flat_bars_fit_a_model_that_stays_out():
    strategy, bars = fitting(), trending(900)
    bars["open"] = bars["high"] = bars["low"] = bars["close"] = 1.1
    assert len(backtest(strategy, bars, model_of(strategy, bars)).trades) == 0


def test_dearer_trading_means_fewer_trades():
    bars, model = trending(3000), model_of(fitting(training={"window": 3000}), trending(3000, seed=1))
    counts = [len(backtest(fitting(costs={"slippage": points}), bars, model).trades) for points in (0, 5, 500)]
    assert counts[0] > counts[1] > counts[2] == 0
    assert np.isfinite(model.tensors["network"]).all()


@pytest.mark.parametrize("make", [fitting, habi, fast_strategy])
def test_trainings_in_other_processes_give_the_same_models(make, monkeypatch):
    strategy, bars, ends = make(), trending(1400), [900, 1000, 1100, 1200, 1399]
    monkeypatch.setattr(open_device("cpu"), "batch_bytes", 1)
    here = [model.checksum for model in models_of(strategy, bars, ends)]
    monkeypatch.setattr(cpu, "WORTH_PROCESSES", 0)
    monkeypatch.setattr(cpu, "THREADS", 2)
    assert [model.checksum for model in models_of(strategy, bars, ends)] == here
