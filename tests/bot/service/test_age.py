"""Counted, not timed: `python -m benchmarks replay` measures the real process."""

import gc
import tracemalloc

import pytest

from bot.engine.engine import Engine
from bot.feeds.messages import BarMessage
from bot.service.pruning import prune_bars
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.service.telemetry.metrics import Metrics
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow
from bot.store.panels import window
from bot.training.trainer import run_job
from tests.helpers import fast_strategy, trending

TENTH = 20_000


async def test_memory_work_and_storage_are_level_over_200000_bars_and_100_trainings(tmp_path):
    bars, engine = trending(10 * TENTH), Engine(fast_strategy(training={"every": "20d"}, relevance=False))
    tenths, instructions = [], []
    with Journal(tmp_path, write=True) as journal:
        runner = StrategyRunner(
            "euro",
            engine,
            StrategyRow(Identity.of(engine.strategy)),
            services := Services(tmp_path, journal, None, Metrics()),
        )
        journal.db.set_progress_handler(lambda: instructions.append(1), 10_000)
        for tenth, part in enumerate(bars.reshape(10, -1, 500)):
            if tenth == 7:  # tracing triples the time, and whatever grows does so at the end too
                tracemalloc.start()
            for block in part:
                for bar in block.tolist():
                    runner.feed.receive("EURUSD", BarMessage(bar, True, None), False, 2e9)
                while runner.feed.is_behind:
                    if not runner._step():
                        wanted = engine.lifecycle.wanted
                        job = engine.job(window("euro", engine.strategy, wanted, journal))
                        engine.on_training(job, *run_job(job))
            await prune_bars(runner, services, kept=1000)
            stored = journal.value("SELECT (SELECT count(*) FROM bars) + (SELECT count(*) FROM decisions)")
            gc.collect()
            tenths.append((tracemalloc.get_traced_memory()[0], len(instructions), stored))
            instructions.clear()
        tracemalloc.stop()
        assert journal.count_trainings("euro") >= 100
    (_, work, stored), last = tenths[1], tenths[-1]
    assert last[0] - tenths[7][0] < 3 * 2 * TENTH  # bytes
    assert (last[1], last[2]) == (pytest.approx(work, rel=0.05), stored)
