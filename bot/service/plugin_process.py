"""Runs a user's own policy in a process of its own, where it cannot hang or crash the daemon."""

import asyncio
from collections.abc import Callable
from functools import partial

from bot.clock import Clock
from bot.engine.plugins import CHECKED_DECISIONS, PolicyError, decider_for
from kernels.workers import Worker
from strategies.policy import Block, PolicySettings, Tensors
from strategies.signals import Decision

_TO_START, _FOR_A_CALL, _FOR_A_BAR = 120, 15, 0.05  # seconds
_deciders: list[Callable[[Tensors, Block], Decision]] = []  # in the process: that of its one policy


class PluginProcess:
    """Answers the engine's calls for targets without blocking the event loop."""

    def __init__(self, settings: PolicySettings, on_answer: Callable[[], None], clock: Clock) -> None:
        self._worker = Worker(partial(_build, settings))
        self._on_answer, self._clock = on_answer, clock
        self._asked: tuple[Tensors, Block, asyncio.Task[Decision]] | None = None
        self._is_started = False

    def decide(self, tensors: Tensors, block: Block) -> Decision | None:
        """Return the decision on a block, or None if it is not there yet; `on_answer` then says when to call again."""
        if self._asked:
            known, asked, answer = self._asked
            same_start = known is tensors and asked.bars["time"][0] == block.bars["time"][0]
            if not answer.done():
                return None
            if (same_start and len(block.rows) <= len(asked.rows)) or answer.exception():
                return answer.result().first(len(block.rows))
        answer = asyncio.create_task(self._ask(tensors, block))
        answer.add_done_callback(lambda _: self._on_answer())
        self._asked = tensors, block, answer
        return None

    def close(self) -> None:
        if self._asked:
            self._asked[2].cancel()
        self._worker.close()

    async def _ask(self, tensors: Tensors, block: Block) -> Decision:
        seconds: float = _TO_START
        try:
            if not self._is_started:
                async with self._clock.timeout(seconds):
                    await asyncio.wrap_future(self._worker.submit(int))
                self._is_started = True
            checks = min(len(block.rows), CHECKED_DECISIONS)
            async with self._clock.timeout(seconds := _FOR_A_CALL + _FOR_A_BAR * (len(block.rows) + checks)):
                return await asyncio.wrap_future(self._worker.submit(partial(_decide, tensors, block)))
        except TimeoutError:
            raise PolicyError(f"the policy gave no answer in {seconds:.0f} s") from None


def _build(settings: PolicySettings) -> None:
    _deciders.append(decider_for(settings))


def _decide(tensors: Tensors, block: Block) -> Decision:
    return _deciders[0](tensors, block)
