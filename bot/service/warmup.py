"""Warms up before the first bar: it opens each strategy's device, and compiles the kernels in both processes."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np
import structlog

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.errors import UserError
from bot.service.runner import StrategyRunner
from bot.training.trainer import DeadlineError, Trainer, for_warm_up, warm_up_training
from kernels.records import TARGET
from strategies.model import Model, Provenance
from strategies.registry import is_plugin
from strategies.signals import Decision

log = structlog.get_logger()
_DEADLINE = 600  # a cold compilation must not count against a short training.deadline
_NO_MODEL = Model({}, Provenance({}, 0, 0, 0, 0, 0, {}, "cpu"))


async def warm_up_decisions(runners: Iterable[StrategyRunner]) -> None:
    """Compile what the serving models' decisions need, in a thread. An own policy is not run here."""
    for runner, *_ in _alike(runners):
        if is_plugin(runner.strategy.policy):
            with suppress(Exception):  # its runner will meet the same fault, and report it
                await asyncio.to_thread(_decide, runner.strategy, _NO_MODEL)
        elif model := runner.engine.lifecycle.model:
            await asyncio.to_thread(_decide, runner.strategy, model)


async def warm_up_trainings(runners: Iterable[StrategyRunner], trainer: Trainer, strict: bool) -> None:
    """Train once on invented bars for each kind of strategy. If `strict`, a device that cannot be used is an error."""
    for alike in _alike(each for each in runners if each.strategy.trains and not is_plugin(each.strategy.policy)):
        device = await warm_up_device(alike[0].name, alike[0].strategy, trainer, strict)
        for runner in alike:
            runner.note_device(device)


async def warm_up_device(name: str, strategy: StrategySettings, trainer: Trainer, strict: bool) -> str | None:
    """Return the device that the strategy trains on; None if the trainer failed."""
    try:
        async with trainer.turn:
            result = await trainer.run(partial(warm_up_training, strategy), _DEADLINE)
    except Exception as error:  # there may be a stored model to serve, and a position to look after
        if strict and isinstance(error, UserError):
            raise
        if isinstance(error, DeadlineError) and (cluster := strategy.training.cluster):
            log.warning("the cluster is lost, and this machine is too slow to train in its place", strategy=name)
            return f"the cluster at {cluster.address}"
        log.error("the trainer failed its warm-up; starting anyway", strategy=name, cause=repr(error), exc_info=error)
        return None
    log.info("training device", strategy=name, device=result.description)
    if isinstance(result.outcome, Model):
        await asyncio.to_thread(_decide, strategy, result.outcome)
    return result.device


def _alike(runners: Iterable[StrategyRunner]) -> Iterable[list[StrategyRunner]]:
    """Group the runners that need the same kernels on the same device."""
    groups: dict[object, list[StrategyRunner]] = {}
    for runner in runners:
        keys = runner.strategy.model_dump_json(include={"policy": True, "training": {"device", "cluster"}})
        groups.setdefault(
            (type(runner.strategy.policy), keys, runner.strategy.is_portfolio, runner.strategy.sizer), []
        ).append(runner)
    return groups.values()


def _decide(strategy: StrategySettings, model: Model) -> None:
    strategy, panel = for_warm_up(strategy)
    engine, done = Engine(strategy, frozen=model), 0
    if model is _NO_MODEL:
        dtype = float if strategy.policy.gives_forecasts else TARGET
        engine.decide_with(lambda questions: [Decision(np.zeros(len(block.rows), dtype)) for _, block in questions])
    while step := engine.on_bars(panel[done:-1]) if done < len(panel) - 1 else None:
        done += len(step.panel)
    engine.on_bars(panel[-1:])
