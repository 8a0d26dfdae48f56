import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest

from kernels import forks
from kernels.forks import in_forks, in_parent, most_forks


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
    own, served, sums = zip(*in_forks([partial(job, size) for size in sizes], 3), strict=True)
    assert len(set(own) - {os.getpid()}) == 3
    assert set(served) == {os.getpid()}
    assert list(sums) == [[3, sum(range(size)), 5] for size in sizes]


@pytest.mark.parametrize(
    ("job", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: in_parent(int, "one"), ValueError)]
)
def test_a_failure_is_raised_and_ends_the_other_forks(job, error):
    before, outcomes = set(multiprocessing.active_children()), in_forks([partial(time.sleep, 100), job], 2)
    with pytest.raises(error):
        list(outcomes)
    assert set(multiprocessing.active_children()) <= before
    assert not forks._servers


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


@pytest.mark.parametrize("die", [lambda: signal.raise_signal(signal.SIGKILL), lambda: in_parent(kill, os.getpid())])
def test_the_jobs_that_a_killed_fork_leaves_are_done_here(die):
    def job(index, parent):
        return die() if index == 5 and os.getpid() != parent else index

    assert list(in_forks([partial(job, index, os.getpid()) for index in range(9)], 2)) == list(range(9))


def test_jobs_are_done_here_if_no_fork_can_start(monkeypatch):
    monkeypatch.setattr(os, "fork", Mock(side_effect=BlockingIOError))
    assert list(in_forks([os.getpid] * 3, 2)) == [os.getpid()] * 3


SERVING = threading.Event()


def serve_slowly():
    SERVING.set()
    time.sleep(0.3)


def test_closing_waits_for_the_request_that_is_being_served():
    outcomes = in_forks([int, partial(in_parent, serve_slowly)], 1)
    next(outcomes)
    SERVING.wait()
    outcomes.close()
    assert not forks._turn.locked()


def test_forks_are_served_while_the_reader_is_busy_but_run_only_a_little_ahead():
    outcomes = in_forks([partial(in_parent, note_down, index) for index in range(50)], 2)
    next(outcomes)
    before = len(NOTED)  # one fork goes on for as long as the reader waits for the other's first job
    until(lambda: len(NOTED) >= 4)
    time.sleep(0.2)
    assert len(NOTED) <= before + 5
    outcomes.close()


def test_forks_end_when_their_parent_is_killed():
    program = """
import signal
from kernels.forks import in_forks, in_parent
next(in_forks([lambda: in_parent(signal.raise_signal, signal.SIGKILL)] * 3, 3))
"""
    # The forks share its pipes, so this returns only when all have ended.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, b"")


def test_a_program_that_handles_sigterm_exits_while_its_forks_run():
    program = """
import signal, time
from kernels.forks import in_forks
signal.signal(signal.SIGTERM, lambda *_: None)
outcomes = in_forks([int, lambda: time.sleep(100)], 1)
next(outcomes)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_another_programs_thread_does_not_fork():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(most_forks).result() == 1


def test_only_our_own_threads_may_run_beside_a_fork():
    program = """
import threading
from bot.cli.output import progress_bar
from kernels.cpu.threads import parallel_range
from kernels.forks import most_forks
from kernels.workers import Worker
parallel_range(max, 3, 1e9)
with progress_bar("", 1):
    counts = [threading.active_count() > 2, most_forks()]
counts.append(Worker().submit(most_forks).result())
threading.Thread(target=threading.Event().wait, daemon=True).start()
print(*counts, most_forks())
"""
    environment = os.environ | {"NUMBA_NUM_THREADS": "3", "TTY_COMPATIBLE": "1"}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60, env=environment)
    assert done.stdout == "True 3 3 1\n"
