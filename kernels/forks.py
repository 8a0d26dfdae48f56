"""Runs short jobs in forks of this process, such as reading a folder's files or preparing a GPU's trainings.

Threads would queue for the GIL, and a new process takes longer to start than all the jobs to run. A fork is ready in
milliseconds. It must not call CUDA, so it hands that work back to a thread of its parent.
"""

import gc
import mmap
import multiprocessing
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from multiprocessing.connection import wait
from queue import SimpleQueue
from typing import Any

from kernels.cpu import threads
from kernels.workers import Result, WorkerDiedError

_ROOM = 2**28  # bytes of arrays that a request can pass without a copy; only those that are used take memory
_parent: "_Link | None" = None
_servers: set[threading.Thread] = set()
_turn = threading.Lock()  # at the GPU, between those and the main thread


class _Link:
    """Joins a fork to its parent. The arrays of a request lie in memory that both see."""

    def __init__(self) -> None:
        self.near, self.far = multiprocessing.Pipe()
        self._room = memoryview(mmap.mmap(-1, _ROOM))

    def ask(self, call: Callable[[], object]) -> Any:
        places: list[slice] = []

        def share(buffer: pickle.PickleBuffer) -> bool:
            data, start = buffer.raw(), -(-places[-1].stop // 64) * 64 if places else 0
            if fits := start + len(data) <= _ROOM:
                places.append(slice(start, start + len(data)))
                self._room[places[-1]] = data
            return not fits

        self.far.send((pickle.dumps(call, 5, buffer_callback=share), places))
        return self.far.recv()

    def answer(self, message: bytes, places: list[slice]) -> None:
        self.near.send(in_parent(pickle.loads(message, buffers=[self._room[place] for place in places])))


def most_forks() -> int:
    """Return how many forks may run. A thread other than the main one belongs to a program that we know nothing of."""
    is_ours = threading.current_thread() is threading.main_thread() and not multiprocessing.current_process().daemon
    return threads.THREADS if is_ours and sys.platform == "linux" else 1


def in_parent(function: Callable[..., Result], *args: object) -> Result:
    """Call a function in the process that has the GPU. That is this one, unless it is a fork."""
    if _parent:
        return _parent.ask(partial(function, *args))
    with _turn if _servers else nullcontext():
        return function(*args)


def in_forks(jobs: Sequence[Callable[[], Result]], count: int) -> Generator[tuple[int, Result | Exception]]:
    """Run jobs in so many forks, a little ahead of the reader. Yield each one's index and outcome as it finishes."""
    links: dict[Any, _Link] = {}
    outcomes: SimpleQueue[Any] = SimpleQueue()
    forks, unread = [], threading.Semaphore(count)
    try:
        for index in range(min(count, len(jobs))):
            link = _Link()
            links[link.near] = link
            fork = multiprocessing.get_context("fork").Process(
                target=_work, args=(jobs, index, link, links), daemon=True
            )
            with _turn:  # an earlier server may still be inside numba, whose locks the fork would inherit
                fork.start()
            forks.append(fork)
            link.far.close()
        waiting = iter(range(count, len(jobs)))
        _servers.add(server := threading.Thread(target=_serve, args=(links, waiting, outcomes, unread), daemon=True))
        server.start()
        for _ in jobs:
            if isinstance(outcome := outcomes.get(), Exception):
                raise outcome
            unread.release()
            yield outcome
    finally:
        for fork in forks:
            fork.kill()
        unread.release(len(jobs) + 1)
        for fork in forks:
            fork.join()


def _serve(
    links: dict[Any, _Link], waiting: Iterator[int], outcomes: SimpleQueue[Any], unread: threading.Semaphore
) -> None:
    """Answer the forks' requests, take their outcomes and give them further jobs, until none is left or one fails."""
    try:
        while links:
            ready: list[Any] = wait(links)
            for near in ready:
                first, second = _receive(near)
                if isinstance(first, bytes):
                    links[near].answer(first, second)
                    continue
                near.send(following := next(waiting, None))
                if following is None:
                    del links[near]
                unread.acquire()
                outcomes.put((first, second))
    except Exception as error:
        outcomes.put(error)
    finally:
        _servers.discard(threading.current_thread())


def _receive(connection: Any) -> Any:
    try:
        return connection.recv()
    except (EOFError, OSError):
        raise WorkerDiedError("a worker process was killed, or has crashed") from None


def _work(jobs: Sequence[Callable[[], object]], index: int | None, link: _Link, inherited: dict[Any, _Link]) -> None:
    global _parent
    _parent, threads.THREADS = link, 1  # a fork has none of its parent's threads
    gc.freeze()  # collecting the parent's garbage could call CUDA
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C signals the whole group; the parent ends us
    for near in inherited:
        near.close()  # so that the parent's end is noticed
    with suppress(EOFError, OSError):
        while index is not None:
            try:
                outcome = jobs[index]()
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = error
            link.far.send((index, outcome))
            index = link.far.recv()
