"""Fits an ensemble of MLPs to labels, and trades when its forecast is worth the cost."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from kernels.arrays import Float32s, Records
from kernels.cpu.dense import summed_outputs
from kernels.device import Device
from kernels.nn.adam import AdamSettings
from kernels.nn.encoding import encode
from kernels.nn.regression import Regression, RegressionSetup, Samples
from kernels.weights import MlpLayout
from strategies.features.base import VOLATILITY_PERIOD
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.mlp.settings import MlpSettings
from strategies.mlp.training_set import TrainingSet, training_set
from strategies.policy import Block, Failure, Fit, Policy, Tensors, Window, in_batches
from strategies.portfolio.account_state import AccountState
from strategies.validation import evaluate

_PARTS = "network", "linear"
_AVERAGING = 0.01
_LINEAR_SPARSITY = 3  # times the network's: the linear model meets noise in every input at full strength
_MOST_MEMBERS = 16_384  # in one launch; CUDA's grid allows 65,535


class FittedMlp(Policy):
    def __init__(self, settings: MlpSettings) -> None:
        self._settings = settings

    def train(self, bars: Bars, windows: Sequence[Window], market: Market, device: Device) -> Iterator[Fit | Failure]:
        settings, members = self._settings, self._settings.fit.members
        longest = max((window.stop - window.start for window in windows), default=0)
        pass_bytes = 8 * (1024 + settings.fit.batch) * sum(settings.sizes)
        member_bytes = 4 * longest + pass_bytes + 32 * MlpLayout(settings.sizes).size
        if settings.memory > settings.lookback:  # each window then has rows of its own
            member_bytes += 8 * longest * settings.inputs.width // members
        size = min(device.batch_bytes // member_bytes, _MOST_MEMBERS) // members
        return in_batches(partial(self._fit_together, market, device), bars, windows, size, device)

    def targets(self, tensors: Tensors, block: Block) -> Records:
        return self._targets(_forecasts(tensors, block.rows, slice(None)), block)

    def _targets(self, forecasts: Float32s, block: Block) -> Records:
        """Take a side when the forecast beats half a round trip: reversing costs one, and gains the forecast twice."""
        direction, move = forecasts[:, 0], forecasts[:, 1] * block.usual_move(VOLATILITY_PERIOD)
        worthwhile = block.market.round_trip(block.bars[-len(move) :]) / 2
        threshold = self._settings.threshold
        long, short = move > worthwhile, move < -worthwhile
        if threshold is not None:
            long, short = long & (direction > threshold), short & (direction < -threshold)
        return self._settings.targets(long, short, block)

    def _fit_together(
        self, market: Market, device: Device, bars: Bars, windows: Sequence[Window]
    ) -> list[Fit | Failure]:
        settings = self._settings
        rows, firsts = _rows(settings, bars, windows)
        blocks = [
            Block(bars[start:stop], rows[first : first + stop - start + 1 - settings.lookback], market, AccountState())
            for first, (start, stop, _) in zip(firsts, windows, strict=True)
        ]
        sets = [
            training_set(settings, block, device, window.seed) for block, window in zip(blocks, windows, strict=True)
        ]
        usable = [
            (each, first, window.seed)
            for each, first, window in zip(sets, firsts, windows, strict=True)
            if isinstance(each, TrainingSet)
        ]
        parts = Regression(device, _samples(rows, usable), _setup(settings)).fit() if usable else []
        ensembles = zip(*(np.split(part, len(usable)) for part in parts), strict=True)
        return [
            self._validated(each, next(ensembles), block) if isinstance(each, TrainingSet) else each
            for each, block in zip(sets, blocks, strict=True)
        ]

    def _validated(self, data: TrainingSet, weights: Sequence[Float32s], block: Block) -> Fit:
        """Score the ensemble by trading each validation row on the forecast of a member that never learned it."""
        tensors = {
            "sizes": np.array(self._settings.sizes),
            "unit": np.array([1, data.unit], np.float32),
            **data.scaling._asdict(),
            **{name: part.copy() for name, part in zip(_PARTS, weights, strict=False)},
        }
        forecasts = np.zeros((len(block.rows), 2), np.float32)
        first = min(rows[0] for _, rows in data.folds)
        for member, (_, rows) in enumerate(data.folds):
            forecasts[rows] = _forecasts(tensors, block.rows[rows], slice(member, member + 1))
        block = block._replace(rows=block.rows[first:])
        evaluation = evaluate(self._targets(forecasts[first:], block), block)
        return Fit(tensors, evaluation.profit, evaluation.return_lower_bound)


def _rows(settings: MlpSettings, bars: Bars, windows: Sequence[Window]) -> tuple[Float32s, list[int]]:
    """Return the windows' rows, and where each one's begin. No row may see a bar before its window."""
    if settings.memory == settings.lookback:
        return np.ascontiguousarray(settings.rows(bars)), [window.start for window in windows]
    own = [settings.rows(bars[start:stop]) for start, stop, _ in windows]
    return np.ascontiguousarray(np.concatenate(own)), [0, *accumulate(map(len, own[:-1]))]


def _layouts(sizes: Sequence[int]) -> tuple[MlpLayout, MlpLayout]:
    return MlpLayout(tuple(sizes)), MlpLayout((sizes[0], sizes[-1]))


def _forecasts(tensors: Tensors, rows: Float32s, members: slice) -> Float32s:
    """Return the members' mean direction, and their mean distance in ATRs."""
    sizes = tensors["sizes"].tolist()
    inputs = encode(np.ascontiguousarray(rows), tensors["centre"], tensors["divisor"], sizes[0] > rows.shape[1])
    parts = [(each, tensors[key][members]) for key, each in zip(_PARTS, _layouts(sizes), strict=True) if key in tensors]
    total: Float32s = reduce(np.add, (summed_outputs(*part, inputs) for part in parts))
    total *= tensors["unit"] / len(parts[0][1])
    return total


def _setup(settings: MlpSettings) -> RegressionSetup:
    how, count = settings.fit, 1 + settings.fit.linear
    network = AdamSettings(how.rate, decay=how.decay, sparsity=how.sparsity, averaging=_AVERAGING)
    adam_settings = network, network._replace(sparsity=_LINEAR_SPARSITY * how.sparsity)
    return RegressionSetup(_layouts(settings.sizes)[:count], adam_settings[:count], how.batch, how.steps, how.patience)


def _samples(rows: Float32s, usable: Sequence[tuple[TrainingSet, int, int]]) -> Samples:
    """Pack several windows for one regression, given each one's training set, first row and seed."""
    choices, counts, scalings, seeds, first_target = [], [], [], [], 0
    for each, first_row, seed in usable:
        for member, (training, validation) in enumerate(each.folds):
            choices.append(np.concatenate([training, validation]) + first_row)
            counts.append((len(training), len(validation), first_target - first_row))
            scalings.append(each.scaling)
            seeds.append((seed + member) % 2**64)
        first_target += len(each.targets)
    table = np.zeros((len(choices), max(map(len, choices))), np.uint32)
    for line, own in zip(table, choices, strict=True):
        line[: len(own)] = own
    targets = np.concatenate([each.targets for each, _, _ in usable])
    return Samples(rows, targets, table, np.array(counts), np.array(scalings), np.array(seeds, np.uint64))
