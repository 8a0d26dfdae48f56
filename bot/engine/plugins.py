"""Guards a user's own policy wherever it runs, against nonsense and against looking ahead."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from bot.errors import UserError
from kernels.arrays import Records
from kernels.device import Device
from kernels.records import TARGET
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.policy import Block, Failure, Fit, Policy, PolicySettings, Tensors, Window
from strategies.portfolio.account import simulate
from strategies.portfolio.account_state import AccountState
from strategies.registry import build_policy, is_plugin
from strategies.rules import RuleError
from strategies.signals import Decision, Signals, ask

CHECKED_DECISIONS = 200
_SAMPLES, _SAMPLED_ROWS = 2, 64  # of each later block; a short block is quick to decide on again
_CHECKED_TURNS = 32  # at first; then one of each block
_POOLED_ROWS = 50_000  # up to here, one call for all symbols is quicker than one for each
_MOST_LOTS = 1e6  # times the strategy's size


class PolicyError(UserError):
    """A user's own policy has broken the rules, so that its results would mean nothing."""


def policy_for(settings: PolicySettings, checked_decisions: int = CHECKED_DECISIONS) -> Policy:
    return CheckedPolicy(settings, checked_decisions) if is_plugin(settings) else build_policy(settings)




def decider_for(
    settings: PolicySettings, checked_decisions: int = CHECKED_DECISIONS, is_sized: bool = False
) -> Callable[[Sequence[tuple[Tensors, Block]]], list[Decision]]:
    """Return the function that decides on each symbol's block. The policy is built when it is first called."""
    built = cache(lambda: policy_for(settings, checked_decisions))

    def decide(questions: Sequence[tuple[Tensors, Block]]) -> list[Decision]:
        policy, (tensors, first), sizes = built(), questions[0], [len(block.rows) for _, block in questions]
        if isinstance(policy, CheckedPolicy):
            return [policy.decide(*question) for question in questions]
        if is_sized and len(sizes) > 1 and sum(sizes) <= _POOLED_ROWS and policy.reads_only_rows(tensors):
            rows = np.concatenate([block.rows for _, block in questions])
            forecasts, ends = policy.forecasts(tensors, first._replace(rows=rows)), list(accumulate(sizes))
            return [Decision(forecasts[end - size : end]) for size, end in zip(sizes, ends, strict=True)]
        return [ask(policy, settings, *question, is_sized) for question in questions]

    return decide


def check_policy(settings: PolicySettings, tensors: Tensors, bars: Bars, market: Market) -> None:
    """Raise PolicyError if an own policy's decisions on the last of these bars are nonsense, or look ahead."""
    if is_plugin(settings):
        bars = bars[-(settings.memory + CHECKED_DECISIONS) :]
        rows = settings.rows(bars)[-CHECKED_DECISIONS - 1 :]
        decider_for(settings)([(tensors, Block(bars, rows, market, AccountState()))])


class _WatchedAccount:
    """Stands for the account in a block, and notes whether the policy looks at it."""

    def __init__(self, account: AccountState) -> None:
        self._account = account
        self.seen: AccountState | None = None

    def __getattr__(self, name: str) -> Any:
        self.seen = self.seen or self._account.model_copy(deep=True)
        return getattr(self.seen, name)


class CheckedPolicy(Policy):
    """Gives an own policy only copies of the bars, and checks everything that it returns."""

    def __init__(self, settings: PolicySettings, checked_decisions: int) -> None:
        self._settings, self._policy = settings, build_policy(settings)
        self._unchecked, self._unchecked_turns = checked_decisions, min(checked_decisions, _CHECKED_TURNS)
        self._reads_account = self._reads_lots = False

    def train(self, bars: Bars, windows: Sequence[Window], market: Market, device: Device) -> Iterator[Fit | Failure]:
        """Train on each window alone, so that the policy cannot see the bars after it."""
        for start, stop, seed in windows:
            outcomes = self._policy.train(bars[start:stop].copy(), [Window(0, stop - start, seed)], market, device)
            yield self._checked_fit(
                next(outcomes, None) if isinstance(outcomes, Iterator) else None, "`train` must yield"
            )

    def fit(self, blocks: Sequence[Block], seed: int, device: Device) -> Fit | Failure:
        return self._checked_fit(self._policy.fit(blocks, seed, device), "`fit` must return")

    def fine_tune(self, tensors: Tensors, block: Block, seed: int, device: Device) -> Fit | Failure:
        return self._checked_fit(self._policy.fine_tune(tensors, block, seed, device), "`fine_tune` must return")

    def targets(self, tensors: Tensors, block: Block) -> Signals:
        return self.decide(tensors, block).signals

    forecasts = targets

    def decide(self, tensors: Tensors, block: Block) -> Decision:
        """Decide on the block. A policy that looks at the account is asked bar by bar, as the daemon asks it."""
        signals = None if self._reads_account else self._checked_signals(tensors, block)
        if signals is None or (self._reads_account and len(signals) > 1):
            signals = self._bar_by_bar(tensors, block)
        else:
            self._refuse_look_ahead(tensors, block, signals)
        return Decision(signals, is_literal=not (self._reads_lots or self._settings.gives_forecasts))

    def _bar_by_bar(self, tensors: Tensors, block: Block) -> Records:
        account, targets = block.account.model_copy(), np.zeros(len(block.rows), TARGET)
        for row, stop in enumerate(range(len(block.bars) - len(targets) + 1, len(block.bars) + 1)):
            bars = block.bars[max(stop - self._settings.memory, 0) : stop]
            targets[row] = self._checked_signals(
                tensors, Block(bars, block.rows[row : row + 1], block.market, account)
            )[0]
            simulate(account, block.market, bars[-1:], int(bars["time"][-2]), targets[row : row + 1])
        return targets

    def _refuse_look_ahead(self, tensors: Tensors, block: Block, signals: Signals) -> None:
        """Decide again without the later bars: at first for every row, then for a few of each block."""
        counts = np.arange(1, min(len(signals), max(self._unchecked + 1, _SAMPLED_ROWS)))
        if self._unchecked > 0:
            self._unchecked -= len(counts)
        else:
            counts = np.random.default_rng(abs(int(block.bars["time"][-1]))).permutation(counts)[:_SAMPLES]
        agrees = all(self._agrees(tensors, block, signals, slice(0, count)) for count in counts.tolist())
        if not (agrees and self._agrees_at_turns(tensors, block, signals)):
            raise PolicyError(
                f"the {self._settings.kind} policy's {self._output} change when later bars are added, so it would "
                "trade otherwise on live bars; let each row depend only on its own bar and those before"
            )

    def _agrees_at_turns(self, tensors: Tensors, block: Block, signals: Signals) -> bool:
        """Check rows all over the block at which the answer changes. A long warm-up leaves the first ones blank."""
        answers = signals[["keep", "lots"]] if signals.dtype.names else signals
        turns = 1 + np.flatnonzero(answers[1:-1] != answers[:-2])
        random = np.random.default_rng(abs(int(block.bars["time"][-1])))
        rows = [slice(row, row + 1) for row in random.permutation(turns)[: max(self._unchecked_turns, 1)].tolist()]
        self._unchecked_turns -= len(rows)
        # The bars that the daemon keeps are quicker to decide on, but only all of them can show look-ahead.
        return all(
            self._agrees(tensors, block, signals, row, self._settings.memory)
            or self._agrees(tensors, block, signals, row)
            for row in rows
        )

    def _agrees(self, tensors: Tensors, block: Block, signals: Signals, rows: slice, most_bars: int = 0) -> bool:
        """Say whether these rows get the same answers without the bars after them."""
        bars = block.bars[: rows.stop - len(signals)][-most_bars:]
        early = block._replace(bars=bars, rows=self._settings.rows(bars, rows.stop - rows.start))
        return _agree(self._checked_signals(tensors, early), signals[rows])

    @property
    def _output(self) -> str:
        return "forecasts" if self._settings.gives_forecasts else "targets"

    def _checked_signals(self, tensors: Tensors, block: Block) -> Signals:
        market, account = replace(block.market), _WatchedAccount(block.account)
        own = Block(block.bars.copy(), block.rows.copy(order="K"), market, account)  # type: ignore[arg-type]
        try:
            found = ask(self._policy, self._settings, tensors, own).signals
        except RuleError as error:
            raise PolicyError(f"the {self._settings.kind} rule {error}") from None
        self._reads_account |= account.seen is not None
        self._reads_lots |= self._reads_account or "lots" in vars(market)  # which is cached once it is read
        if self._settings.gives_forecasts:
            mistake = (
                "looks at the account, which only targets may" if self._reads_account else _bad_forecasts(found, block)
            )
        else:
            mistake = _bad_targets(found, block)
        if own.bars.tobytes() != block.bars.tobytes():
            mistake = mistake or "changes the bars, at whose prices its orders fill; work on a copy"
        if mistake:
            raise PolicyError(f"the {self._settings.kind} policy's `{self._output}` {mistake}")
        return found.astype(float) if self._settings.gives_forecasts else found.copy()

    def _checked_fit(self, fit: object, duty: str) -> Fit | Failure:
        kind = self._settings.kind
        if isinstance(fit, Failure):
            return Failure(str(fit.reason))
        if not isinstance(fit, Fit) or not isinstance(fit.tensors, Mapping):
            raise PolicyError(f"the {kind} policy's {duty} a Fit of named arrays, or a Failure")
        tensors = {str(name): np.array(tensor, order="C") for name, tensor in fit.tensors.items()}
        if any(tensor.dtype.kind not in "biuf" for tensor in tensors.values()):
            raise PolicyError(f"the {kind} policy's tensors must be arrays of numbers")
        if not math.isfinite(fit.return_lower_bound):
            raise PolicyError(f"the {kind} policy's Fit has a `return_lower_bound` that is not a number")
        diagnostics = {str(name): float(value) for name, value in fit.diagnostics.items()}
        return Fit(tensors, float(fit.score), float(fit.return_lower_bound), diagnostics)


def _bad_targets(found: object, block: Block) -> str | None:
    if not isinstance(found, np.ndarray) or found.dtype != TARGET or found.shape != (len(block.rows),):
        return "must return np.zeros(len(block.rows), TARGET), filled in"
    if not all(np.isfinite(found[name]).all() for name in ("lots", "stop", "take")):
        return "holds NaN or infinity; set `keep` in such rows"
    if (found["stop"] < 0).any() or (found["take"] < 0).any():
        return "holds a negative `stop` or `take`; they are distances, positive for a short position too"
    if np.abs(found["lots"]).max() > _MOST_LOTS * block.market.lots:
        return "holds over a million times the strategy's `lots`"
    return None


def _bad_forecasts(found: object, block: Block) -> str | None:
    if not isinstance(found, np.ndarray) or found.dtype.kind not in "iuf" or found.shape != (len(block.rows),):
        return "must return an array with a number for each row"
    return None if np.isfinite(found).all() else "holds NaN or infinity; give 0 for no opinion"


def _agree(a: Signals, b: Signals) -> bool:
    """Compare targets or forecasts. A longer block may round differently, which is no look at the future."""
    if a.dtype.names:
        return all(np.allclose(a[key], b[key], rtol=1e-4, atol=0) for key in a.dtype.names)
    return np.allclose(a, b, rtol=1e-4, atol=1e-6)
