"""What all the runners of a daemon share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bot.clock import SYSTEM_CLOCK, Clock
from bot.service.telemetry.metrics import Metrics
from bot.store.journal import Journal
from bot.training.trainer import Trainer


@dataclass(frozen=True)
class Services:
    state_dir: Path
    journal: Journal
    trainer: Trainer
    metrics: Metrics
    clock: Clock = SYSTEM_CLOCK
    is_exposed: Callable[[str], bool] = lambda _: False  # whether a strategy has a real position
    narrowest_spreads: bool = False  # of the feed's bars
    is_polled: bool = False  # the bars come from the venue
    models_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # keeps pruning off a model not yet named
