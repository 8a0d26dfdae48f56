import asyncio
import os
import threading
import time
from contextlib import closing
from functools import partial

import pytest

from bot.training.trainer import DeadlineError, Trainer, _lower_priority
from kernels.workers import WorkerDiedError
from tests.servers import eventually


@pytest.fixture
def thread_faults(monkeypatch):
    """Those of the threads that a test has started, once they have ended."""
    faults, before = [], set(threading.enumerate())
    monkeypatch.setattr(threading, "excepthook", faults.append)

    def collect():
        eventually(lambda: set(threading.enumerate()) <= before, 10)
        return faults

    return collect


@pytest.mark.parametrize("turns", [1, 20])
def test_a_job_called_off_before_its_process_is_up_ends_quietly(turns, thread_faults):
    async def call_off():
        with closing(Trainer()) as trainer:
            job = asyncio.create_task(trainer.run(partial(time.sleep, 60), 60))
            for _ in range(turns):
                await asyncio.sleep(0.001)
            job.cancel()
            await asyncio.wait([job])

    for _ in range(10):
        asyncio.run(call_off())
    assert not thread_faults()


async def test_a_job_past_its_deadline_is_killed_and_the_next_gets_a_new_humble_process(monkeypatch):
    monkeypatch.setattr("bot.training.trainer._lower_priority", _lower_priority)
    with closing(Trainer()) as trainer:
        first = await trainer.run(os.getpid, 60)
        with pytest.raises(DeadlineError, match="1s"):
            await trainer.run(partial(time.sleep, 60), 1)
        assert await trainer.run(os.getpid, 60) != first
        assert await trainer.run(partial(os.nice, 0), 60) == 19


def die_while_answering():
    threading.Timer(0.002, os._exit, [1]).start()
    return bytes(2**27)


async def test_a_process_that_dies_in_the_middle_of_its_answer_is_a_failure_and_not_a_hang():
    with closing(Trainer()) as trainer:
        with pytest.raises(WorkerDiedError):
            await trainer.run(die_while_answering, 60)
        with pytest.raises(FileNotFoundError, match="Traceback"):
            await trainer.run(partial(os.stat, "/no such file"), 60)
        assert await trainer.run(partial(abs, -1), 60) == 1
