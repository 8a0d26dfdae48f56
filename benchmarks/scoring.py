"""Every candidate trades every bar; billions of candidate-bars a second, with the totals brought to the host."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measure import agree, timed
from kernels.arrays import Float32s, Floats
from kernels.device import Device
from kernels.fills import Rates
from kernels.scoring import ScoringData
from kernels.weights import weight_count

COST, THRESHOLD = 3e-5, 0.5
TUNED = {
    "cuda": [
        ((18, 1, 1), 50, 10_000),
        ((18, 1, 1), 4096, 100_000),
        ((18, 16, 16), 256, 10_000),
        ((18, 16, 16), 4096, 100_000),
        ((18, 64, 32), 1024, 100_000),
    ],
    "cpu": [((18, 1, 1), 50, 10_000), ((18, 16, 16), 256, 10_000), ((18, 64, 32), 64, 10_000)],
}
UNTUNED = [
    ((18, 24), 500, 50_000),
    ((18, 12, 12, 12), 500, 50_000),
    ((18, 37, 5), 333, 50_001),
    ((160, 40, 10), 500, 50_000),
    ((18, 3), 7, 99_999),
    ((18, 400, 300), 32, 20_000),
    ((60, 1000, 1000), 20, 10_000),
]


class Problem(NamedTuple):
    sizes: tuple[int, ...]
    inputs: Float32s
    prices: Float32s
    weights: Float32s


def problem(sizes: tuple[int, ...], population: int, bars: int) -> Problem:
    rng = np.random.default_rng(1)
    inputs = rng.uniform(-1, 1, (bars, sizes[0])).astype(np.float32)
    for _ in range(2):  # neighbouring rows are alike, as real ones are
        inputs[1:] = 0.5 * (inputs[1:] + inputs[:-1])
    prices = np.cumsum(rng.normal(0, 3e-4, bars)).astype(np.float32)
    return Problem(sizes, inputs, prices, rng.uniform(-5, 5, (population, weight_count(sizes))).astype(np.float32))


def ours(device: Device, job: Problem) -> Callable[[], Floats]:
    bars, bids = len(job.prices), 2.0 + np.append(job.prices, job.prices[-1]).astype(float)
    quotes = np.array([bids, bids + COST, np.zeros(bars + 1), np.ones(bars + 1)])
    data = ScoringData(job.inputs, np.zeros(bars, bool), quotes, np.array([[0, bars, bars]]), Rates(0.0, 0.0, 0.0))
    score, weights = device.scorer(data, job.sizes, THRESHOLD, len(job.weights)), device.to_device(job.weights[None])
    totals, again = score(weights), device.capture(lambda: score(weights))

    def run() -> Floats:
        again()
        return device.to_host(totals)[0]

    run()
    return run


def peers(device: Device, job: Problem, tuned: bool) -> Iterator[tuple[str, Callable[[], Floats]]]:
    from benchmarks.peers import jax_scoring

    yield "JAX", jax_scoring.scorer(*job, scan=False)
    yield "JAX", jax_scoring.scorer(*job, scan=True)
    if tuned and device.name == "cuda" and find_spec("torch"):
        from benchmarks.peers import torch_scoring

        yield "torch.compile", torch_scoring.scorer(*job)


def run(device: Device, _: Path | None) -> None:
    shrink = 1 if device.name == "cuda" else 8
    untuned = [(layers, population, bars // shrink) for layers, population, bars in UNTUNED]
    for layers, population, bars in TUNED[device.name] + untuned:
        job, best, error = problem((*layers, 1), population, bars), {}, 0.0
        seconds, totals = timed(ours(device, job), repeats=15)
        for name, peer in peers(device, job, tuned=(layers, population, bars) not in untuned):
            theirs, answer = timed(peer)
            best[name] = min(theirs, best.get(name, theirs))
            error = max(error, agree(totals[:, :2], answer, 0.02, name))
        rates = {name: population * bars / time / 1e9 for name, time in ({"habibot": seconds} | best).items()}
        print(
            f"  {'-'.join(map(str, layers)):>12}, {population:>5,} × {bars:>7,}: "
            + ", ".join(f"{name} {rate:.3g}" for name, rate in rates.items())
            + f": {min(best.values()) / seconds:.1f}× (answers within {error:.0e})",
            flush=True,
        )
