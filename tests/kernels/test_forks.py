import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from kernels import forks
from kernels.forks import in_forks, in_parent, most_forks
from kernels.workers import WorkerDiedError, in_order


def where_and_sums(*arrays):
    return os.getpid(), [array.sum() for array in arrays]


NOTED = []


def note_down(index):
    NOTED.append(index)


def until(condition):
    while not condition():
        time.sleep(0.01)


def test_jobs_run_in_forks_and_their_requests_in_the_parent(monkeypatch):
    monkeypatch.setattr(forks, "_ROOM", 4096)  # so that the larger arrays must take the pipe

    def job(size):
        return os.getpid(), *in_parent(where_and_sums, np.ones(3, np.uint8), np.arange(size), np.ones(5))

    sizes = range(0, 1000, 100)
    own, served, sums = zip(*in_order(in_forks([partial(job, size) for size in sizes], 3)), strict=True)
    assert len(set(own) - {os.getpid()}) == 3
    assert set(served) == {os.getpid()}
    assert list(sums) == [[3, sum(range(size)), 5] for size in sizes]


@pytest.mark.parametrize(
    ("job", "error"),
    [
        (lambda: 1 / 0, ZeroDivisionError),
        (lambda: in_parent(int, "one"), ValueError),
        (lambda: signal.raise_signal(signal.SIGKILL), WorkerDiedError),
    ],
)
def test_a_failure_is_raised_and_ends_the_other_forks(job, error):
    before, outcomes = set(multiprocessing.active_children()), in_forks([partial(time.sleep, 100), job], 2)
    with pytest.raises(error):
        list(in_order(outcomes))
    outcomes.close()
    assert set(multiprocessing.active_children()) <= before


def test_forks_are_served_while_the_reader_is_busy_but_run_only_a_little_ahead():
    outcomes = in_forks([partial(in_parent, note_down, index) for index in range(50)], 2)
    next(outcomes)
    until(lambda: len(NOTED) >= 4)
    time.sleep(0.2)
    assert len(NOTED) <= 6
    outcomes.close()
    until(lambda: not forks._servers)


def test_forks_end_when_their_parent_is_killed():
    program = """
import signal
from kernels.forks import in_forks, in_parent
next(in_forks([lambda: in_parent(signal.raise_signal, signal.SIGKILL)] * 3, 3))
"""
    # The forks share its pipes, so this returns only when all have ended.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"")


def test_another_programs_thread_does_not_fork():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(most_forks).result() == 1
