"""Feeds an engine as the daemon does, training one window at a time when it is asked to."""

import numpy as np

from bot.engine.engine import Engine
from bot.engine.state import EngineState
from kernels.device import open_device
from kernels.records import TARGET
from strategies.policy import Failure


class Driver:
    def __init__(self, strategy, bars):
        self.engine, self.bars, self.models, self.steps, self.asked = Engine(strategy), bars, {}, [], []

    def feed(self, stop, fresh=False, failing=False):
        while (done := self.engine.state.bars) < stop:
            if step := self.engine.on_bars(self.bars[done:stop], fresh):
                self.steps.append(step)
            else:
                self.finish_training(failing)
        return self

    def job(self):
        wanted = self.engine.lifecycle.wanted
        stop = int(self.bars["time"].searchsorted(wanted.last_bar)) + 1
        self.asked.append(stop - 1)
        return self.engine.job(self.bars[stop - wanted.length : stop])

    def finish_training(self, failing=False, change=lambda model: model):
        job = self.job()
        outcome = Failure("no memory") if failing else change(job.run(open_device("cpu")))
        if not isinstance(outcome, Failure):
            self.models[outcome.name] = outcome
        self.engine.on_training(job, outcome, job.is_clearly_worse(outcome))

    def restart(self, strategy=None):
        state = EngineState.model_validate_json(self.engine.state.model_dump_json())
        strategy = strategy or self.engine.strategy

        recent = self.bars[: state.bars][-strategy.policy.memory :]
        self.engine = Engine(strategy, None, state, recent, self.models)
        return self

    @property
    def serving(self):
        return self.engine.state.lineage.model

    def all(self, field):
        return np.concatenate([_field(step, field) for step in self.steps])


def _field(step, name):
    """A field of a step or of its one symbol. Targets are flat before the lookback is full."""
    [bars], [own] = step.panel.bars, step.symbols
    targets = own.targets if len(own.targets) else np.zeros(len(bars), TARGET)
    return (step._asdict() | {"bars": bars, "targets": targets, "trades": own.trades})[name]
