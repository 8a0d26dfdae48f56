"""Runs work in other processes of this machine: the daemon's trainings, a backtest's, a sweep's trials.

A worker is a plain subprocess on a pipe. Unlike a process pool, it can be killed at any moment without hanging its
parent, and it does not import the user's script again.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

import cloudpickle

Result = TypeVar("Result")
FORK_SAFE = "fork-safe"  # starts the name of a thread that holds no lock that a fork could need
_START = "import sys; sys.path[:] = sys.argv[1:]; from kernels.workers import serve; serve()"


class WorkerDiedError(Exception):
    """The worker's process was killed, or has crashed."""


class Worker:
    """One process that runs jobs in turn. It starts with the first job, and never outlives its parent."""

    def __init__(self, *preparations: Callable[[], object], threads: int | None = None) -> None:
        """`preparations` run first in each new process. `threads` limits the cores that its kernels use."""
        limits = {"NUMBA_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": str(threads)}
        limits = limits if threads else {}
        self._preparations, self._environment = preparations, os.environ | limits
        self._process: subprocess.Popen[bytes] | None = None
        self._one_job, self._one_change = threading.Lock(), threading.Lock()
        self._times_closed = 0

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        """Start a job. If its process dies, it gets one more try in a new one."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()
        threading.Thread(target=self._complete, args=(future, job, self._times_closed), daemon=True).start()
        return future

    def close(self) -> None:
        """Kill the process, whatever it is doing. Jobs submitted so far fail, and a later one starts a new process."""
        if sys.is_finalizing():  # starting a thread would now hang; the process ends by itself when its pipe closes
            return
        with self._one_change:
            self._times_closed += 1
            if process := self._process:
                process.kill()
                threading.Thread(target=process.wait).start()  # freeing a GPU may take a second
            self._process = None

    def _complete(self, future: Future[Result], job: Callable[[], Result], times_closed: int) -> None:
        with self._one_job:
            for _ in range(2):
                try:
                    outcome = self._exchange(job, times_closed)
                except Exception as error:
                    outcome = error
                if not isinstance(outcome, WorkerDiedError):
                    break
        (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)

    def _exchange(self, job: Callable[[], object], times_closed: int) -> Any:
        with self._one_change:
            if times_closed != self._times_closed:
                raise WorkerDiedError("its process was stopped")
            jobs = [job]
            if self._process is None or self._process.poll() is not None:
                command, pipe = [sys.executable, "-c", _START, *sys.path], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=self._environment)
                jobs = [*self._preparations, job]
            process: Any = self._process
        message = cloudpickle.dumps(jobs)
        try:
            pickle.dump(message, process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            process.kill()
            process.communicate()  # closes the pipes
            raise WorkerDiedError("its process was killed, or has crashed") from None
        return pickle.loads(reply)


def as_completed(jobs: Sequence[Callable[[], Result]], cores: int) -> Generator[tuple[int, Result | Exception]]:
    """Run jobs on this many cores, and yield each one's index and outcome as it finishes."""
    count = min(cores, len(jobs))
    workers, waiting = [Worker(threads=cores // count) for _ in range(count)], enumerate(jobs)
    running = {worker.submit(job): (index, worker) for worker, (index, job) in zip(workers, waiting, strict=False)}
    try:
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            finished, worker = running.pop(future)
            if following := next(waiting, None):
                running[worker.submit(following[1])] = following[0], worker
            yield finished, future.exception() or future.result()  # type: ignore[misc]
    finally:
        for worker in workers:
            worker.close()


def in_order(outcomes: Iterable[tuple[int, Result | Exception]]) -> Iterator[Result]:
    """Yield indexed results in the order of their indices. An exception among them is raised."""
    early: dict[int, Result] = {}
    due = 0
    for index, outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
        early[index] = outcome
        while due in early:
            yield early.pop(due)
            due += 1


def serve() -> None:
    """Run in the worker's process: carry out the jobs that come on standard input, until that closes."""
    for number in (signal.SIGINT, signal.SIGTERM):  # Ctrl-C and systemd signal the whole group; the parent ends us
        signal.signal(number, signal.SIG_IGN)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what a job prints must not get into the replies
    messages: SimpleQueue[bytes] = SimpleQueue()

    def read() -> None:
        with suppress(Exception):
            while True:
                messages.put(pickle.load(requests))
        os._exit(1)  # the parent has gone

    threading.Thread(target=read, name=FORK_SAFE, daemon=True).start()
    with suppress(OSError):
        while True:
            pickle.dump(_reply(messages.get()), replies)
            replies.flush()
    os._exit(1)


def _reply(message: bytes) -> Any:
    try:
        return cloudpickle.dumps([job() for job in pickle.loads(message)][-1])
    except Exception as error:
        error.add_note(traceback.format_exc())
        return cloudpickle.dumps(error)
