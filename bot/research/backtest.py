"""Walks the daemon's engine forward through bars, with its trainings computed ahead, many at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bot.config.schema import Strategy
from bot.engine.engine import Engine
from bot.engine.schedule import Schedule
from bot.engine.state import Attempt
from bot.engine.training import train
from bot.errors import UserError
from kernels.arrays import Floats, Records
from kernels.device import Device
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.model import Model
from strategies.policy import Failure


@dataclass(frozen=True)
class Backtest:
    bars: Bars
    market: Market
    trades: Records
    profit: Floats  # at each bar's close
    trainings: list[Attempt]
    device: str
    frozen: Model | None


def require_bars(bars: Bars, needed: int, purpose: str) -> None:
    if len(bars) < needed:
        raise UserError(f"there are {len(bars):,} bars, and {needed:,} are needed {purpose}")


def backtest(
    strategy: Strategy, bars: Bars, source: Device | Model, progress: Callable[[int], None] = lambda _: None
) -> Backtest:
    """`source` is the device to train on, or a frozen model."""
    frozen = source if isinstance(source, Model) else None
    if frozen:
        require_bars(bars, strategy.policy.lookback + 1, "for one decision and its fill")
    else:
        needed = strategy.training.window + strategy.training.delay + 1
        require_bars(bars, needed, "to train once and trade; bring more, or lower training.window with --set")

    engine, market = Engine(strategy, frozen), Market.observe(strategy, bars[: strategy.policy.lookback])
    outcomes: Iterator[Model | Failure] = iter(())
    if not isinstance(source, Model):
        outcomes = train(strategy, market, bars, list(Schedule(strategy).foresee(bars["time"])), source)
    profit, trades, trainings = np.empty(len(bars)), [], []
    while (done := engine.state.bars) < len(bars):
        if (step := engine.on_bars(bars[done:])) is None:
            engine.on_training(next(outcomes))
            continue
        profit[done : engine.state.bars] = step.profit
        trades.append(step.trades.tobytes())
        if step.handover:
            trainings.append(step.handover)
        progress(engine.state.bars)
    if trainings and not any(attempt.model for attempt in trainings):
        raise UserError(f"every training failed, the last because {trainings[-1].failure}")

    last = engine.finish()
    closed = np.frombuffer(b"".join([*trades, last.tobytes()]), last.dtype)
    return Backtest(
        bars, market, closed, profit, trainings, "cpu" if isinstance(source, Model) else source.name, frozen
    )
