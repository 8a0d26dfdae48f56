"""Keeps the state folder from growing with age. Trades, orders and fills are never pruned."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path

from bot.config.service import StorageSettings
from bot.model_files import is_stored_model, model_path
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.store.bars import EARLIEST
from bot.store.database import checkpoint
from bot.store.journal import Journal
from strategies.market.screening import PERIOD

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
    """Delete a strategy's old bars, a few at a time so that no decision waits.

    A sparse, silent or ended symbol keeps the bars that a restart needs, however old they are.
    """
    state, strategy, name = runner.engine.state, runner.strategy, runner.name
    newest = state.lineage.pending.last_bar if state.lineage.pending else state.last_bar
    policy, intakes = strategy.policy, runner.feed.intakes.items()
    spreads = (each.spreads.memory for symbol, each in intakes if strategy.terms_of(symbol).costs.spread != 0)
    memory = max(policy.memory, PERIOD + 1, *spreads, *(link.inputs.memory for link in policy.inputs.links.values()))
    needed = strategy.training.window + (policy.fine_tune_every or 0) + policy.memory
    rounds = max(kept // len(strategy.members), needed, memory)

    def oldest_kept() -> tuple[int, dict[str, int]]:
        with Journal(services.state_dir) as reader:
            cutoff = reader.round_before(name, strategy.traded, strategy.timeframe, newest, rounds)
            if cutoff is None or newest is None:
                return EARLIEST, {}
            counts = reader.count_bars(name, cutoff - 1, newest)
            sparse = [symbol for symbol in strategy.streams if counts.get(symbol, 0) < memory]
            lasts = reader.last_bars(name, sparse, memory, newest)
            return cutoff, {symbol: int(own.steps[0]) for symbol, own in lasts.items() if len(own.steps)}

    for _ in services.journal.drop_before(name, *await asyncio.to_thread(oldest_kept)):
        await asyncio.sleep(0)


def prune_models(state_dir: Path, kept: int) -> None:
    with Journal(state_dir) as reader:
        wanted = {model_path(state_dir, name) for name in reader.models_in_use(kept)}
    for path in (state_dir / "models").iterdir():
        if path not in wanted and is_stored_model(path):
            path.unlink(missing_ok=True)
