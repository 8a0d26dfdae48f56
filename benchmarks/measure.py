"""Clocks, and inputs that several suites share."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import numpy as np
from loky import cpu_count

from bot.files import write_bars
from kernels.workers import as_completed, in_order
from strategies.market.bars import Bars
from strategies.market.synthetic import synthetic_bars

Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 7) -> tuple[float, Result]:
    """The median seconds of a call, after one that compiles and warms, and its result."""
    result, seconds = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return median(seconds), result


def in_processes(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The results of whole jobs, each run on a core of its own."""
    return list(in_order(as_completed(jobs, cpu_count())))


class Process(NamedTuple):
    seconds: float
    mebibytes: float
    output: str


def python(*args: object, repeats: int = 3, before: Callable[[], object] = lambda: None) -> Process:
    """A whole process with warm caches: its median time, and its peak memory."""

    def once() -> tuple[float, str]:
        before()
        # Linux hands a parent's peak memory down to its child, so a small process stands between us.
        peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        command = [sys.executable, "-IS", "-c", peak, sys.executable, *map(str, args)]
        done = subprocess.run(
            command,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        output, _, kibibytes = done.stdout.rstrip().rpartition("\n")
        return int(kibibytes) / 1024, output

    seconds, (mebibytes, output) = timed(once, repeats)
    return Process(seconds, mebibytes, output)


def distance(ours: object, theirs: object) -> float:
    return float(np.linalg.norm(np.subtract(ours, theirs)) / np.linalg.norm(theirs))


def agree(ours: object, theirs: object, tolerance: float, peer: str) -> float:
    """The relative distance between two answers. Beyond the tolerance their times would mean nothing."""
    error = distance(ours, theirs)
    if not error <= tolerance:
        raise SystemExit(f"our answer is {error:.1e} away from that of {peer}, and {tolerance:.0e} is allowed")
    return error


def five_minute_bars(count: int) -> Bars:
    return synthetic_bars(count, 300, end=1_700_000_000, momentum=0.05)


def bars_file(bars: Bars, path: Path) -> Path:
    write_bars(path, bars)
    return path
