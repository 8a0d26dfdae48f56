"""Trains the MLP by population search, on many windows at once."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kernels import objectives
from kernels.arrays import DeviceArray
from kernels.device import Device, open_device
from kernels.network import weight_count
from kernels.optimisers import OPTIMISERS, Bounds
from kernels.tape import Tape
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.mlp.settings import MlpSettings
from strategies.mlp.tape import build_tape
from strategies.policy import FEWEST_ROWS, Failure, Fit, Window

_MOST_WINDOWS = 16_384  # in one launch; CUDA's grid allows 65,535


def search(
    settings: MlpSettings, bars: Bars, windows: Sequence[Window], market: Market, device: Device
) -> Iterator[Fit | Failure]:
    if not windows:
        return
    size = min(_MOST_WINDOWS, max(1, device.batch_bytes // _bytes_a_window(settings, windows)))
    for first in range(0, len(windows), size):
        yield from _search_together(settings, bars, windows[first : first + size], market, device)


def _bytes_a_window(settings: MlpSettings, windows: Sequence[Window]) -> int:
    """The optimiser's copies of the population, two bits of signal a bar, and the bars that the window adds."""
    candidate = 20 * weight_count(settings.sizes) + (windows[0].stop - windows[0].start) // 4
    new_bars = (windows[-1].stop - windows[0].stop) // len(windows)
    return settings.search.population * candidate + new_bars * (100 + 12 * settings.sizes[0])


def _judge(settings: MlpSettings, tape: Tape, device: Device, population: int) -> Callable[[DeviceArray], DeviceArray]:
    """A function from each window's candidates to their fitness."""
    score, how = device.scorer(tape, settings.sizes, settings.threshold, population), settings.search
    fitness, shape = device.put(np.zeros((len(tape.windows), population))), (len(tape.windows), 1, population)

    def judge(candidates: DeviceArray) -> DeviceArray:
        if how.objective == "profit":
            device.each(objectives.profit, shape, score(candidates), fitness)
        else:
            device.each(objectives.published, shape, score(candidates), fitness, float(how.published_cost))
        return fitness

    return judge


def _search_together(
    settings: MlpSettings, bars: Bars, windows: Sequence[Window], market: Market, device: Device
) -> Iterator[Fit | Failure]:
    how, tape = settings.search, build_tape(settings, bars, windows, market)
    seeds = np.array([window.seed for window in windows], np.uint64)
    bounds = Bounds(-how.weight_limit, how.weight_limit, how.weight_step or 0.0)
    optimiser = OPTIMISERS[how.optimiser](device, seeds, how.population, weight_count(settings.sizes), bounds)
    winners, _ = optimiser.maximise(_judge(settings, tape, device, how.population), how.evaluations // how.population)

    # The GPU searches in float16. The score that we report comes from the arithmetic that will make the decisions.
    scores = _judge(settings, tape, open_device("cpu"), population=1)(winners[:, None])[:, 0]
    for weights, score, (first, stop, _) in zip(winners, scores, tape.windows, strict=True):
        if (rows := np.count_nonzero(~tape.closed[first:stop])) < FEWEST_ROWS:
            yield Failure(f"only {rows} bars of the window lie in trading hours, and {FEWEST_ROWS} are needed")
        elif not np.isfinite(score):
            yield Failure("no candidate both bought and sold")
        else:
            yield Fit({"sizes": np.array(settings.sizes), "weights": weights}, float(score))
