"""Trains models. A training is a pure function of its window, its settings and a seed from the window's end."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from bot.config.strategy import StrategySettings
from bot.engine.plugins import policy_for
from bot.engine.state import TrainingRun
from kernels.device import Device
from kernels.forks import in_forks, most_forks
from strategies.despiking import despiked
from strategies.drift import fit_reference
from strategies.model import Model, Provenance
from strategies.policy import Block, Failure, Policy, Window
from strategies.pooling import Markets, WindowFitter, fit_windows
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel
from strategies.signals import as_targets, ask
from strategies.validation import evaluate

_ROWS_A_JOB, _FORKS_BYTES = 2**17, 2**32


def train(
    strategy: StrategySettings, markets: Markets, panel: Panel, spans: Sequence[tuple[int, int]], device: Device
) -> Generator[Model | Failure]:
    """Train on each `panel[start:stop]`, and yield the outcomes in order. Closing it ends the work that runs ahead."""
    policy = policy_for(strategy.policy)
    train_on = partial(_train_here, strategy, policy, markets, panel, device)
    count, share = _forks_and_share(policy, panel, spans) if device.name == "cuda" else (1, 1)
    if count < 2:
        yield from train_on(spans)
        return
    jobs = [partial(list[Model | Failure], train_on(spans[at : at + share])) for at in range(0, len(spans), share)]
    with closing(in_forks(jobs, count)) as outcomes:
        yield from chain.from_iterable(outcomes)


def _forks_and_share(policy: Policy, panel: Panel, spans: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """Return how many forks should prepare a GPU's trainings, and how many windows a job should have."""
    if not isinstance(policy, WindowFitter) or len(spans) < 2:
        return 1, 1
    forks, rows = most_forks(), max(sum(map(len, panel[start:stop].bars)) for start, stop in spans)
    held = _FORKS_BYTES // each if (each := policy.bytes_in_a_fork(rows)) else 0  # windows, by all forks together
    share = max(1, min(-(-len(spans) // forks), _ROWS_A_JOB // rows, held // forks))
    return min(forks, held // share), share


def _train_here(
    strategy: StrategySettings,
    built: Policy,
    markets: Markets,
    panel: Panel,
    device: Device,
    spans: Sequence[tuple[int, int]],
) -> Iterator[Model | Failure]:
    times, policy = panel.times, strategy.policy
    windows = [Window(start, stop, _seed(strategy, int(times[stop - 1]))) for start, stop in spans]
    fits = fit_windows(built, policy, panel, markets, windows, device)
    settings = strategy.model_dump(mode="json", include={"symbol", "timeframe", "hours", "policy"})
    settings |= {"symbols": list(panel.symbols), "symbol": f"{len(markets)} symbols"} if len(markets) > 1 else {}
    for (start, stop, seed), fit in zip(windows, fits, strict=True):
        if isinstance(fit, Failure):
            yield fit
            continue
        watched = strategy.relevance.enabled and len(markets) == 1
        drift = fit_reference(policy.rows(despiked(panel.bars[0][start:stop])), seed) if watched else {}
        provenance = Provenance(settings, int(times[start]), int(times[stop - 1]), seed, *fit[1:], device.name)
        yield Model({**fit.tensors, **drift}, provenance)


class TrainingJob(NamedTuple):
    """A requested training with all that it needs, to be run in any process."""

    strategy: StrategySettings
    markets: Markets
    request: TrainingRun
    window: Panel
    serving: Model | None

    def run(self, device: Device) -> Model | Failure:
        strategy, markets, request, window, serving = self
        if serving is None or request.account is None or markets[0] is None:
            return next(train(strategy, markets, window, [(0, len(window) - request.held_out)], device))
        bars = despiked(window.bars[0])
        block = Block(bars, strategy.policy.rows(bars, request.traded), markets[0], request.account)
        fit = policy_for(strategy.policy).fine_tune(serving.tensors, block, _seed(strategy, request.last_bar), device)
        if isinstance(fit, Failure):
            return fit
        made = replace(serving.provenance, last_bar=request.last_bar, diagnostics=fit.diagnostics, device=device.name)
        return Model({**serving.tensors, **fit.tensors}, made)

    def is_clearly_worse(self, outcome: Model | Failure) -> bool:
        """Trade the new and the serving model on the held-out bars, which neither has learned from, and compare."""
        if self.serving is None or isinstance(outcome, Failure) or (market := self.markets[0]) is None:
            return False
        held_out = min(self.request.held_out, int((self.window.times > self.serving.provenance.last_bar).sum()))
        if held_out < 2:
            return False
        settings = self.strategy.policy
        bars = self.window.bars[0][-held_out - settings.memory + 1 :]
        block = Block(bars, settings.rows(bars, held_out), market, AccountState())
        policy = policy_for(settings, checked_decisions=0)
        signals = (ask(policy, settings, model.tensors, block).signals for model in (outcome, self.serving))
        new, old = (evaluate(as_targets(each, settings, block), block) for each in signals)
        return new.clearly_trails(old)


def _seed(strategy: StrategySettings, last_bar: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{strategy.training.seed} {last_bar}".encode()).digest()[:8])
