"""Keeps the state folder from growing with age. Trades, orders and fills are never pruned."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path

from bot.config.service import StorageSettings
from bot.model_files import is_stored_model, model_path
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.store.database import checkpoint
from bot.store.journal import Journal

_EVERY = 10  # seconds
_WORTH_IT = 1000  # new bars


async def keep_pruned(
    runners: Iterable[StrategyRunner], services: Services, settings: Callable[[], StorageSettings]
) -> None:
    pruned_at = dict.fromkeys(runners, -_WORTH_IT)
    models_seen = None
    while True:
        for runner, bars in pruned_at.items():
            if runner.engine.state.bars - bars >= _WORTH_IT:
                pruned_at[runner] = runner.engine.state.bars
                await prune_bars(runner, services, settings().bars)
        if (changed := (services.state_dir / "models").stat().st_mtime_ns) != models_seen:
            models_seen = changed
            async with services.models_lock:
                await asyncio.to_thread(prune_models, services.state_dir, settings().models)
        await asyncio.to_thread(checkpoint, services.state_dir)
        await services.clock.sleep(_EVERY)


async def prune_bars(runner: StrategyRunner, services: Services, kept: int) -> None:
    """Delete a strategy's old bars, a few at a time so that no decision waits."""
    state, strategy, journal = runner.engine.state, runner.strategy, services.journal
    newest = state.lineage.pending.last_bar if state.lineage.pending else state.last_bar
    needed = strategy.training.window + (strategy.policy.fine_tune_every or 0) + strategy.policy.memory
    rounds = max(kept // len(strategy.members), needed, *(each.spreads.memory for each in runner.feed.intakes.values()))

    def oldest_kept() -> int | None:
        with Journal(services.state_dir) as reader:
            return reader.round_before(runner.name, strategy.traded, strategy.timeframe, newest, rounds)

    if (cutoff := await asyncio.to_thread(oldest_kept)) is not None:
        while journal.drop_some_before(runner.name, cutoff):  # noqa: ASYNC110
            await asyncio.sleep(0)


def prune_models(state_dir: Path, kept: int) -> None:
    with Journal(state_dir) as reader:
        wanted = {model_path(state_dir, name) for name in reader.models_in_use(kept)}
    for path in (state_dir / "models").iterdir():
        if path not in wanted and is_stored_model(path):
            path.unlink(missing_ok=True)
