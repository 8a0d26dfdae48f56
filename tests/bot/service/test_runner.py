"""A runner with a real journal and a real trainer process, whose trainings are made to misbehave."""

import asyncio
import os
import signal
import time
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from structlog.testing import capture_logs

from bot.config.schema import Config
from bot.engine.engine import Engine
from bot.feeds.messages import BarMessage
from bot.service import runner as runner_module
from bot.service.health.blockers import virtual_blocker
from bot.service.health.status import status
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.service.start import restore_engine
from bot.service.telemetry.metrics import Metrics
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow
from bot.training.trainer import Trainer, run_on_journal, warm_up_training
from tests.helpers import fast_strategy, store_strategy, trending

BARS = trending(1000)


def hang(folder, *_):
    Path(folder, f"{os.getpid()}.pid").touch()
    time.sleep(600)


def run_out_of_memory(*_):
    raise MemoryError("CUDA_ERROR_OUT_OF_MEMORY")


def die_once(folder, *args):
    if not Path(folder, "died").exists():
        Path(folder, "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return run_on_journal(*args)


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


@asynccontextmanager
async def running(folder, **training):
    """Yields the engine, once a first model serves, and a function that sends bars and waits for their decisions."""
    (folder / "models").mkdir()
    engine = Engine(fast_strategy(training={"lifetime": 1000} | training, relevance=False))
    with Journal(folder, write=True) as journal, closing(Trainer()) as trainer:
        await trainer.run(partial(warm_up_training, engine.strategy), 120)
        runner = StrategyRunner(
            "euro", engine, StrategyRow(Identity.of(engine.strategy)), Services(folder, journal, trainer, Metrics())
        )

        async def send(stop, fresh, late=0):
            for place, bar in enumerate(BARS[engine.state.bars : stop].tolist()):
                runner.feed.receive(
                    "EURUSD", BarMessage(bar, True, None), False, bar[0] + 900 + 10**6 * (place < late or not fresh)
                )
            await until(lambda: engine.state.bars == stop)

        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(runner.decide(lambda: None)), group.create_task(runner.train())
            await send(502, fresh=False)
            assert engine.state.lineage.model
            yield engine, send
            for task in tasks:
                task.cancel()


async def test_a_hanging_training_delays_no_decision_and_its_deadline_ends_it(tmp_path, monkeypatch):
    async with running(tmp_path, deadline="1h") as (engine, send):
        serving = engine.state.lineage.model
        monkeypatch.setattr(runner_module, "run_on_journal", partial(hang, tmp_path))
        await send(600, fresh=True)
        await until(lambda: list(tmp_path.glob("*.pid")))
        await send(900, fresh=True)
        assert engine.lifecycle.wanted is not None  # every bar was decided while the training hung
        assert engine.state.lineage.model == serving

        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + 3600)
        await until(lambda: engine.lifecycle.wanted is None)
        assert "training.deadline, 1h" in engine.state.lineage.pending.failure
        [worker] = tmp_path.glob("*.pid")
        await until(lambda: not Path("/proc", worker.stem).exists())


async def test_a_trainer_that_raises_leaves_the_old_model_until_it_expires(tmp_path, monkeypatch):
    async with running(tmp_path, lifetime=150) as (engine, send):
        serving = engine.state.lineage.model
        monkeypatch.setattr(runner_module, "run_on_journal", run_out_of_memory)
        await send(600, fresh=False)
        assert engine.state.lineage.last_training.failure
        assert engine.state.lineage.model == serving
        await send(700, fresh=False)
        assert (engine.state.lineage.model, engine.state.of("EURUSD").account.position.lots) == (None, 0)
        assert "CUDA_ERROR_OUT_OF_MEMORY" in virtual_blocker(engine.strategy, engine.state, now=0).text


async def test_a_killed_trainer_costs_only_a_retry(tmp_path, monkeypatch):
    async with running(tmp_path) as (engine, send):
        serving = engine.state.lineage.model
        monkeypatch.setattr(runner_module, "run_on_journal", partial(die_once, tmp_path))
        await send(600, fresh=False)
        assert (tmp_path / "died").exists()
        assert engine.state.lineage.last_training.failure is None
        assert engine.state.lineage.model != serving


async def test_two_slots_without_a_new_model_raise_one_alert_and_status_shows_the_attempts(tmp_path, monkeypatch):
    with capture_logs() as logs:
        async with running(tmp_path) as (engine, send):
            monkeypatch.setattr(runner_module, "run_on_journal", run_out_of_memory)
            await send(690, fresh=False)
            assert not [line for line in logs if "two trainings were due" in line["event"]]
            await send(900, fresh=False)
            facts = status(Config(state_dir=tmp_path, strategies={"euro": engine.strategy}))["strategies"]["euro"]
    assert len([line for line in logs if "two trainings were due" in line["event"]]) == 1
    assert facts["overdue"]
    assert "failed: MemoryError" in facts["last_training"]["outcome"]
    assert facts["last_training"]["last_bar"] < facts["last_bar"] < facts["next_training"]


async def test_a_late_bar_does_not_make_fresh_ones_wait_for_a_training(tmp_path, monkeypatch):
    async with running(tmp_path) as (engine, send):
        monkeypatch.setattr(runner_module, "run_on_journal", partial(hang, tmp_path))
        await send(600, fresh=True)
        await send(603, fresh=True, late=1)
        assert engine.lifecycle.awaits_training


def test_a_strategy_that_never_had_a_bar_may_change_its_symbol(tmp_path):
    with Journal(tmp_path, write=True) as journal:
        store_strategy(journal, "euro", paused=True, symbol="EURUDS")
        assert restore_engine("euro", fast_strategy(), journal)[1].paused
