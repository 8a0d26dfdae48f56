"""Runs short jobs in forks of this process, such as reading a folder's files or preparing a GPU's trainings.

Threads would queue for the GIL, and a new process takes longer to start than all the jobs to run. A fork is ready in
milliseconds. It must not call CUDA, so it hands that work back to a thread of its parent.
"""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from multiprocessing.connection import wait
from operator import call
from queue import SimpleQueue
from typing import Any

from kernels.cpu import threads
from kernels.workers import FORK_SAFE, Result, WorkerDiedError, in_order

_ROOM = 2**28  # bytes of arrays that a request can pass beside the pipe; only those that are used take memory
_parent: "_Link | None" = None
_servers: set[threading.Thread] = set()
_turn = threading.Lock()  # lets one thread at a time use the GPU while a server runs


class _Link:
    """Joins a fork to its parent. The arrays of a request lie in memory that both see."""

    def __init__(self) -> None:
        self.near, self.far = multiprocessing.Pipe()
        self._room = memoryview(mmap.mmap(-1, _ROOM))

    def ask(self, request: Callable[[], object]) -> Any:
        places: list[slice] = []

        def share(buffer: pickle.PickleBuffer) -> bool:
            data, start = buffer.raw(), -(-places[-1].stop // 64) * 64 if places else 0
            if fits := start + len(data) <= _ROOM:
                places.append(slice(start, start + len(data)))
                self._room[places[-1]] = data
            return not fits

        self.far.send((pickle.dumps(request, 5, buffer_callback=share), places))
        return self.far.recv()

    def answer(self, message: bytes, places: list[slice]) -> None:
        result = in_parent(pickle.loads(message, buffers=[self._room[place] for place in places]))
        with _watching_for_death():
            self.near.send(result)


@contextmanager
def _watching_for_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        raise WorkerDiedError from error


def most_forks() -> int:
    """Return how many cores forks may use. That is 1 beside an unknown thread, whose locks would hang a fork."""
    unknown = [thread for thread in threading.enumerate() if not thread.name.startswith(FORK_SAFE)]
    is_alone = unknown == [threading.current_thread()] and not multiprocessing.current_process().daemon
    return threads.THREADS if is_alone and sys.platform == "linux" else 1


def in_parent(function: Callable[..., Result], *args: object) -> Result:
    """Call a function in the process that has the GPU. That is this one, unless it is a fork."""
    if _parent:
        return _parent.ask(partial(function, *args))
    with _turn if _servers else nullcontext():
        return function(*args)


def in_forks(jobs: Sequence[Callable[[], Result]], count: int) -> Generator[Result]:
    """Run jobs in so many forks, a little ahead of the reader, and yield their results in order.

    If a fork cannot start or is killed, as for want of memory, the remaining jobs run in this process.
    """
    done = 0
    with suppress(WorkerDiedError), closing(_as_completed(jobs, count)) as outcomes:
        for result in in_order(outcomes):
            done += 1
            yield result
    yield from map(call, jobs[done:])


def _as_completed(jobs: Sequence[Callable[[], Result]], count: int) -> Generator[tuple[int, Result | Exception]]:
    links: dict[Any, _Link] = {}
    outcomes: SimpleQueue[Any] = SimpleQueue()
    forks, unread, waiting = [], threading.Semaphore(count), iter(range(count, len(jobs)))
    server = threading.Thread(target=_serve, name=FORK_SAFE, args=(links, waiting, outcomes, unread), daemon=True)
    try:
        with _watching_for_death(), _turn:  # another server may be inside numba, whose locks a fork would inherit
            for index in range(min(count, len(jobs))):
                link = _Link()
                links[link.near] = link
                fork = multiprocessing.get_context("fork").Process(
                    target=_work, args=(jobs, index, link, links), daemon=True
                )
                fork.start()
                forks.append(fork)
                link.far.close()
        _servers.add(server)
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
        if server.is_alive() and not sys.is_finalizing():
            server.join()  # its last request must not share the GPU with whatever comes next


def _serve(
    links: dict[Any, _Link], waiting: Iterator[int], outcomes: SimpleQueue[Any], unread: threading.Semaphore
) -> None:
    """Answer the forks' requests, take their outcomes and give them further jobs, until none is left or one fails."""
    try:
        while links:
            ready: list[Any] = wait(links)
            for near in ready:
                with _watching_for_death():
                    first, second = near.recv()
                if isinstance(first, bytes):
                    links[near].answer(first, second)
                    continue
                with _watching_for_death():
                    near.send(following := next(waiting, None))
                if following is None:
                    del links[near]
                unread.acquire()
                outcomes.put((first, second))
    except Exception as error:
        outcomes.put(error)
    finally:
        _servers.discard(threading.current_thread())


def _work(jobs: Sequence[Callable[[], object]], index: int | None, link: _Link, inherited: dict[Any, _Link]) -> None:
    global _parent
    _parent, threads.THREADS = link, 1  # a fork has none of its parent's threads
    gc.freeze()  # collecting the parent's garbage could call CUDA
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C signals the whole group; the parent ends us
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # at its exit it does so by this signal
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)  # a progress bar may hold the old ones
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
