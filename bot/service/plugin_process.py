"""Runs a user's own policy in a process of its own, where it cannot hang or crash the daemon."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bot.clock import Clock
from bot.engine.plugins import CHECKED_DECISIONS, PolicyError, decider_for
from bot.engine.symbol import Question
from kernels.indicators import atr
from kernels.workers import Worker
from strategies.policy import PolicySettings
from strategies.signals import Decision

_TO_START, _FOR_A_CALL, _FOR_A_BAR = 120, 15, 0.05  # seconds
_deciders: list[Callable[[Sequence[Question]], list[Decision]]] = []  # in the process: that of its one policy


class PluginProcess:
    """Answers the engine's calls for targets without blocking the event loop."""

    def __init__(self, settings: PolicySettings, on_answer: Callable[[], None], clock: Clock) -> None:
        self._worker = Worker(partial(_build, settings))
        self._on_answer, self._clock = on_answer, clock
        self._asked: tuple[dict[str, Question], asyncio.Task[list[Decision]]] | None = None
        self._is_started = False

    def start(self) -> None:
        """Start the process now. That takes seconds, which would otherwise pass between a fresh bar and its order."""
        self._worker.submit(_load_kernels)

    def decide(self, questions: Sequence[Question]) -> list[Decision] | None:
        """Return the decisions, or None if they are not there yet; `on_answer` then says when to call again."""
        if self._asked:
            asked, answer = self._asked
            if not answer.done():
                return None
            if answer.exception() or all(_covers(asked.get(_symbol(each)), each) for each in questions):
                decisions = dict(zip(asked, answer.result(), strict=True))
                return [decisions[_symbol(each)].first(len(each[1].rows)) for each in questions]
        answer = asyncio.create_task(self._ask(questions))
        answer.add_done_callback(lambda _: self._on_answer())
        self._asked = {_symbol(each): each for each in questions}, answer
        return None

    def close(self) -> None:
        if self._asked:
            self._asked[1].cancel()
        self._worker.close()

    async def _ask(self, questions: Sequence[Question]) -> list[Decision]:
        seconds: float = _TO_START
        try:
            if not self._is_started:
                async with self._clock.timeout(seconds):
                    await asyncio.wrap_future(self._worker.submit(int))
                self._is_started = True
            rows = sum(len(block.rows) for _, block in questions)
            async with self._clock.timeout(seconds := _FOR_A_CALL + _FOR_A_BAR * (rows + min(rows, CHECKED_DECISIONS))):
                return await asyncio.wrap_future(self._worker.submit(partial(_decide, questions)))
        except TimeoutError:
            raise PolicyError(f"the policy gave no answer in {seconds:.0f} s") from None


def _build(settings: PolicySettings) -> None:
    _deciders.append(decider_for(settings))


def _load_kernels() -> None:
    """Have numba set itself up, which it does at the first call of any kernel."""
    prices = np.ones(2)
    atr(prices, prices, prices, 1)


def _decide(questions: Sequence[Question]) -> list[Decision]:
    return _deciders[0](questions)


def _symbol(question: Question) -> str:
    return question[1].market.terms.symbol


def _covers(asked: Question | None, question: Question) -> bool:
    """Say whether the answer to an earlier question holds that to this one."""
    if asked is None or asked[0] is not question[0]:
        return False
    before, block = asked[1], question[1]
    return len(block.rows) <= len(before.rows) and bool(
        before.bars["time"][-len(before.rows)] == block.bars["time"][-len(block.rows)]
    )
