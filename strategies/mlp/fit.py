"""Fits an ensemble of MLPs to all symbols together. Each member is the rules, a linear model and a network."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from itertools import chain, groupby

import numpy as np

from kernels.arrays import Float32s, Floats, Records
from kernels.cpu.dense import summed_outputs
from kernels.device import Device
from kernels.forks import in_parent
from kernels.nn.adam import AdamSettings
from kernels.nn.encoding import encode
from kernels.nn.fitting import fit_networks, initial_weights
from kernels.nn.regression import RegressionSetup, Samples
from kernels.records import TARGET
from kernels.weights import MlpLayout
from strategies.features.base import VOLATILITY_PERIOD
from strategies.features.slow import deviations
from strategies.learning.sample import earned
from strategies.mlp.settings import MlpSettings
from strategies.mlp.training_set import TrainingSet, training_set
from strategies.policy import Block, Failure, Fit, Tensors, Window, batches
from strategies.pooling import Markets, WindowFitter, blocks_of
from strategies.portfolio.panel import Panel
from strategies.trend.rules import usual_blend
from strategies.validation import evaluate

_PARTS = "network", "linear"
_AVERAGING = 0.01
_MOST_MEMBERS = 16_384  # in one launch; CUDA's grid allows 65,535
_BATCH, _MOST_BATCH, _SYMBOLS_A_BATCH = 256, 2048, 8
_WORTH_TRADING = 1.5  # standard errors by which validation must have beaten being flat, after costs


class FittedMlp(WindowFitter):
    def __init__(self, settings: MlpSettings) -> None:
        self._settings = settings

    def bytes_in_a_fork(self, rows: int) -> int:
        settings = self._settings
        return rows * (260 + 20 * settings.inputs.width) + 24 * settings.fit.members * MlpLayout(settings.sizes).size

    def fit_windows(
        self, panel: Panel, windows: Sequence[Window], markets: Markets, device: Device
    ) -> Iterator[Fit | Failure]:
        """Train the windows in batches. A GPU needs many at once."""
        settings, members = self._settings, self._settings.fit.members
        longest = max((sum(map(len, panel[start:stop].bars)) for start, stop, _ in windows), default=0)
        pass_bytes = 8 * (1024 + (settings.fit.batch or _BATCH)) * sum(settings.sizes)
        member_bytes = 12 * longest + pass_bytes + 32 * MlpLayout(settings.sizes).size
        size = min(
            device.batch_bytes // (members * member_bytes + 8 * longest * settings.inputs.width),
            _MOST_MEMBERS // members,
        )
        jobs = [partial(self._fit_together, markets, device, *part) for part in batches(panel, windows, max(size, 1))]
        return chain.from_iterable(device.run_all(jobs))

    def forecasts(self, tensors: Tensors, block: Block) -> Floats:
        moves: Floats = self._outputs(tensors, block.rows, slice(None))[:, 1].astype(float)
        if "horizon" in tensors:
            moves /= tensors["horizon"]
        else:
            usual = _deviations(block)
            moves *= _unit(tensors, block) / np.where(usual > 0, usual, np.inf)
        return moves

    def reads_only_rows(self, tensors: Tensors) -> bool:
        return "horizon" in tensors

    def targets(self, tensors: Tensors, block: Block) -> Records:
        if not tensors.get("trades", True):
            return np.zeros(len(block.rows), TARGET)
        return self._targets(self._outputs(tensors, block.rows, slice(None)), _unit(tensors, block), block)

    def _targets(self, outputs: Float32s, unit: Floats, block: Block) -> Records:
        """Take a side when the forecast beats half a round trip: reversing costs one, and gains the forecast twice."""
        direction, move = outputs[:, 0], outputs[:, 1] * unit
        worthwhile = block.market.round_trip(block.bars[-len(move) :]) / 2
        threshold = self._settings.threshold
        long, short = move > worthwhile, move < -worthwhile
        if threshold is not None:
            long, short = long & (direction > threshold), short & (direction < -threshold)
        return self._settings.targets(long, short, block)

    def _outputs(self, tensors: Tensors, rows: Float32s, members: slice, parts: Sequence[str] = _PARTS) -> Float32s:
        """Return the members' mean direction, and their mean distance."""
        sizes = tensors["sizes"].tolist()
        inputs = encode(np.ascontiguousarray(rows), tensors["centre"], tensors["divisor"], sizes[0] > rows.shape[1])
        layouts = dict(zip(_PARTS, _layouts(sizes), strict=True))
        total: Float32s = reduce(
            np.add, (summed_outputs(layouts[key], tensors[key][members], inputs) for key in parts if key in tensors)
        )
        if "rules" in tensors and "linear" in parts:
            total += usual_blend(rows, self._settings.inputs.names)[:, None] * tensors["rules"][members].sum(axis=0)
        total *= tensors["unit"] / len(tensors["network"][members])
        return total

    def _fit_together(
        self, markets: Markets, device: Device, panel: Panel, windows: Sequence[Window]
    ) -> list[Fit | Failure]:
        settings, members = self._settings, self._settings.fit.members
        blocks = [(blocks_of(settings, panel[start:stop], markets), seed) for start, stop, seed in windows]
        sets = [own if isinstance(own, Failure) else training_set(settings, own, device, seed) for own, seed in blocks]
        usable, fits = (each for each in sets if isinstance(each, TrainingSet)), deque[Fit]()
        for setup, group in groupby(usable, lambda each: regression_setup(settings, len(each.blocks))):
            samples = _samples(alike := list(group), members)
            networks = in_parent(fit_networks, device, samples, setup, initial_weights(setup.layout, samples.seeds))
            del samples  # it is large
            fits += map(self._validated, alike, np.split(networks, len(alike)))
        return [each if isinstance(each, Failure) else fits.popleft() for each in sets]

    def _validated(self, data: TrainingSet, networks: Float32s) -> Fit:
        """Scale the networks by what they earned on rows that they never learned. One symbol also trades those rows."""
        settings, blocks, sample, count = self._settings, data.blocks, data.sample, len(data.folds)
        networks = networks.copy()  # or one model would keep the whole batch alive
        layouts, fitted = _layouts(settings.sizes), data.linear[np.arange(len(networks)) % count]
        linear = np.zeros((len(networks), layouts[1].size), np.float32)
        for weights, own in zip(linear, fitted, strict=True):
            [layer] = layouts[1].layers(weights)
            layer[: len(own) - 2], layer[-1] = own[:-2], own[-2]
        tensors = {
            "sizes": np.array(settings.sizes),
            "unit": np.array([1, np.sqrt(sample.horizon)], np.float32),
            "horizon": np.array([sample.horizon]),
            **data.scaling._asdict(),
            "network": networks,
            "linear": linear,
            **({"rules": fitted[:, -1].astype(np.float32)} if fitted[:, -1].any() else {}),
        }

        def out_of_fold(part: str) -> list[Float32s]:
            pairs = enumerate(fold.validation for fold in data.folds)
            return [self._outputs(tensors, sample.rows[rows], slice(k, k + 1), [part]) for k, rows in pairs]

        learned = np.concatenate(out_of_fold("network"))
        left = np.concatenate([own[fold.validation, 1] for own, fold in zip(data.targets, data.folds, strict=True)])
        moves = learned[:, 1].astype(float)
        share = earned(float((moves * left).sum()), sample.horizon * float((moves**2).sum() * left.var()))
        share = share if settings.fit.cautious else 1.0
        for weights in networks:
            layouts[0].layers(weights)[-1] *= share
        if len(blocks) > 1:
            return Fit(tensors, 0, 0, {"network_share": share, "rows": len(sample.rows)})

        places = np.concatenate([sample.places[fold.validation] for fold in data.folds])
        block = blocks[0]._replace(rows=blocks[0].rows[places.min() :])
        outputs = np.zeros((len(block.rows), 2), np.float32)
        outputs[places - places.min()] = share * learned + np.concatenate(out_of_fold("linear"))
        evaluation = evaluate(self._targets(outputs, _deviations(block), block), block)
        tensors["trades"] = np.array([evaluation.beats_flat(_WORTH_TRADING) or not settings.fit.cautious])
        return Fit(tensors, evaluation.profit, evaluation.return_lower_bound, {"network_share": share})


def _deviations(block: Block) -> Floats:
    """Return the deviation of a bar's move at each decision, in price."""
    usual: Floats = deviations(block.bars) * block.bars["close"]
    return usual[-len(block.rows) :]


def _unit(tensors: Tensors, block: Block) -> Floats:
    """Return the price that a distance of 1 stands for. Models without a horizon count in average true ranges."""
    return _deviations(block) if "horizon" in tensors else block.usual_move(VOLATILITY_PERIOD)


def _layouts(sizes: Sequence[int]) -> tuple[MlpLayout, MlpLayout]:
    return MlpLayout(tuple(sizes)), MlpLayout((sizes[0], sizes[-1]))


def regression_setup(settings: MlpSettings, symbols: int) -> RegressionSetup:
    how = settings.fit
    batch = how.batch or min(_BATCH * -(-symbols // _SYMBOLS_A_BATCH), _MOST_BATCH)
    adam_settings = AdamSettings(how.rate, decay=how.decay, sparsity=how.sparsity, averaging=_AVERAGING)
    return RegressionSetup(MlpLayout(settings.sizes), adam_settings, batch, how.steps, how.patience)


def _samples(sets: Sequence[TrainingSet], members: int) -> Samples:
    """Pack several windows for one regression."""
    table = np.zeros((len(sets) * members, max(len(each.sample.rows) for each in sets)), np.uint32)
    lines, counts, scalings, seeds, first_row, first_target = iter(table), [], [], [], 0, 0
    for each in sets:
        rows = len(each.sample.rows)
        for member in range(members):
            fold = member % len(each.folds)
            training, validation = each.training[fold], np.r_[each.folds[fold].validation]
            next(lines)[: len(training) + len(validation)] = np.concatenate([training, validation]) + first_row
            counts.append((len(training), len(validation), first_target + fold * rows - first_row))
            scalings.append(each.scaling)
            seeds.append((each.seed + member) % 2**64)
        first_row, first_target = first_row + rows, first_target + len(each.folds) * rows
    parts = zip(*((each.sample.rows, each.targets.reshape(-1, 2)) for each in sets), strict=True)
    inputs, targets = (np.concatenate(part) if len(part) > 1 else part[0] for part in parts)
    return Samples(inputs, targets, table, np.array(counts), np.array(scalings), np.array(seeds, np.uint64))
