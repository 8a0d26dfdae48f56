"""Finds an MLP's weights by population search, as published. Its one output says long, short or keep."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from kernels import objectives
from kernels.arrays import DeviceArray, Float32s, Floats, Records
from kernels.cpu.network import output_sums
from kernels.device import Device, open_device
from kernels.fills import BarCosts, Rates, fill_price
from kernels.optimisers import OPTIMISERS, Bounds
from kernels.scoring import ScoringData
from kernels.weights import sum_threshold, weight_count
from strategies.features.rows import Scaling
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.mlp.settings import MlpSettings
from strategies.policy import MIN_ROWS, Block, Failure, Fit, Policy, Tensors, Window, in_batches

_MOST_WINDOWS = 16_384  # in one launch; CUDA's grid allows 65,535


class SearchedMlp(Policy):
    def __init__(self, settings: MlpSettings) -> None:
        self._settings = settings

    def train(self, bars: Bars, windows: Sequence[Window], market: Market, device: Device) -> Iterator[Fit | Failure]:
        settings, size = self._settings, 1  # windows are searched together only if they share their rows and scaling
        if windows and settings.memory == settings.lookback and not settings.inputs.has_fitted_scale:
            size = min(device.batch_bytes // _bytes_a_window(settings, windows), _MOST_WINDOWS)
        return in_batches(partial(_search_together, settings, market, device), bars, windows, size, device)

    def targets(self, tensors: Tensors, block: Block) -> Records:
        rows = Scaling(tensors["centre"], tensors["divisor"]).apply(block.rows)
        sums = output_sums(tensors["sizes"], tensors["weights"], rows)
        limit = sum_threshold(self._settings.threshold or 0)
        return self._settings.targets(sums > np.float32(limit), sums < np.float32(-limit), block)


def _bytes_a_window(settings: MlpSettings, windows: Sequence[Window]) -> int:
    """Estimate a window's memory: the optimiser's populations, two bits of signal a bar, and the bars that it adds."""
    candidate = 20 * weight_count(settings.sizes) + max(window.stop - window.start for window in windows) // 4
    new_bars = (windows[-1].stop - windows[0].stop) // len(windows)
    return settings.search.population * candidate + new_bars * (100 + 12 * settings.sizes[0])


def _fitness_function(
    settings: MlpSettings, data: ScoringData, device: Device, population: int
) -> Callable[[DeviceArray], DeviceArray]:
    """Return a function from each window's candidates to their fitness."""
    score = device.scorer(data, settings.sizes, settings.threshold or 0, population)
    how = settings.search
    fitness, shape = device.to_device(np.zeros((len(data.windows), population))), (len(data.windows), 1, population)

    def fitness_of(candidates: DeviceArray) -> DeviceArray:
        if how.objective == "profit":
            device.parallel_for(objectives.profit, shape, score(candidates), fitness)
        else:
            device.parallel_for(objectives.published, shape, score(candidates), fitness, float(how.published_cost))
        return fitness

    return fitness_of


def _search_together(
    settings: MlpSettings, market: Market, device: Device, bars: Bars, windows: Sequence[Window]
) -> list[Fit | Failure]:
    how = settings.search
    data, scaling = scoring_data(settings, bars, windows, market)
    seeds = np.array([window.seed for window in windows], np.uint64)
    bounds = Bounds(-how.weight_limit, how.weight_limit, how.weight_step or 0.0)
    optimiser = OPTIMISERS[how.optimiser](device, seeds, how.population, weight_count(settings.sizes), bounds)
    winners, _ = optimiser.maximise(
        _fitness_function(settings, data, device, how.population), how.evaluations // how.population
    )

    # The GPU searches in float16. The score that we report comes from the arithmetic that will make the decisions.
    scores = _fitness_function(settings, data, open_device("cpu"), population=1)(winners[:, None])[:, 0]
    rows = np.diff(np.append(0, np.cumsum(~data.closed))[data.windows[:, :2]])[:, 0].tolist()
    return [_outcome(settings, scaling, *each) for each in zip(winners, scores.tolist(), rows, strict=True)]


def _outcome(settings: MlpSettings, scaling: Scaling, weights: Float32s, score: float, rows: int) -> Fit | Failure:
    if rows < MIN_ROWS:
        return Failure(f"only {rows} bars of the window lie in trading hours, and {MIN_ROWS} are needed")
    if not math.isfinite(score):
        return Failure("no candidate both bought and sold")
    return Fit({"sizes": np.array(settings.sizes), "weights": weights, **scaling._asdict()}, score)


def scoring_data(
    settings: MlpSettings, bars: Bars, windows: Sequence[Window], market: Market
) -> tuple[ScoringData, Scaling]:
    """Turn bars into the data on which candidates are scored, under the same costs as the virtual account.

    A window's first `lookback` bars lead up to its first decision, and its last trade closes at its last close.
    """
    starts, stops = np.array([window[:2] for window in windows]).T
    lookback = settings.lookback
    bar_costs, lots = market.bar_costs(bars, previous=bars["time"][0]), market.lots
    if is_published := settings.search.objective == "published":
        bar_costs, lots = _flat_fee(bar_costs, settings.search.published_cost), 1.0

    # A row is named by the bar at whose open it fills. Outside trading hours one row closes the position,
    # and the rest need no scoring.
    fills = np.flatnonzero(bar_costs.allowed[lookback:] | bar_costs.allowed[lookback - 1 : -1]) + lookback
    rows = settings.rows(bars[:-1])
    scaling = settings.inputs.scaling([rows])
    quoted = np.concatenate([fills, stops - 1])
    bids = np.concatenate([bars["open"][fills], bars["close"][stops - 1]])
    prices = (fill_price(bids, bar_costs.spread[quoted], bar_costs.slippage, buying) for buying in (False, True))
    spans = fills.searchsorted(starts + lookback), fills.searchsorted(stops), len(fills) + np.arange(len(windows))
    data = ScoringData(
        inputs=scaling.apply(rows[fills - lookback]),
        closed=~bar_costs.allowed[fills],
        quotes=np.array([*prices, bar_costs.nights[quoted], bar_costs.conversion[quoted] * lots]),
        windows=np.stack(spans, axis=1),
        rates=None if is_published else bar_costs.rates,
    )
    return data, scaling


def _flat_fee(bar_costs: BarCosts, cost: float) -> BarCosts:
    """Return the costs of the published fitness, which counts in price and charges one fixed cost a trade."""
    nothing: Floats = np.zeros_like(bar_costs.spread)
    return BarCosts(nothing + cost, nothing, nothing + 1, bar_costs.allowed, nothing, 0.0, Rates(0.0, 0.0, 0.0))
