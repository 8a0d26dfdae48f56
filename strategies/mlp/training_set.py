"""Prepares a window for the networks: it fits the linear part, and leaves them what that does not explain."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernels.arrays import Float32s, Floats, Integers
from kernels.cpu.gemm import one_blas_thread
from kernels.device import Device
from kernels.forks import in_parent
from kernels.nn.encoding import encode
from strategies.datasets.sampling import cells_of, choose
from strategies.features.rows import Scaling
from strategies.learning.decorrelation import decorrelated
from strategies.learning.ridge import fit_ridge
from strategies.learning.sample import Fold, Sample, folds_of, pool
from strategies.mlp.settings import MlpSettings
from strategies.policy import MIN_ROWS, Block, Failure
from strategies.trend.rules import edge, usual_blend

_CLIP, _LARGEST_JUMP, _ENOUGH_FOR_SCALING = 3.0, 30.0, 4096
_DOUBTS = 1, 1, 3  # of the direction, the clipped move and the jump, whose few large values easily seem to be a rule
_CHUNK = 4096  # rows that are encoded at a time, so that no second copy of all is made
_SIGN_SLOPE = 0.8  # the mean sign of a normal value, for each unit of its small mean


class TrainingSet(NamedTuple):
    blocks: Sequence[Block]
    seed: int
    sample: Sample
    scaling: Scaling
    folds: list[Fold]
    linear: Floats  # (folds, [each input's level, 1, the rules], [direction, distance])
    targets: Float32s  # (folds, rows, [direction, distance]): what each fold's linear part leaves
    training: list[Integers]  # the rows of each fold that a network learns from


@one_blas_thread()
def training_set(settings: MlpSettings, blocks: Sequence[Block], device: Device, seed: int) -> TrainingSet | Failure:
    how = settings.fit
    sample = pool(blocks, how.labels)
    folds, count = folds_of(sample, how.validation, how.members), len(sample.rows)
    training = [fold.training(count) for fold in folds]
    if not folds or min(map(len, training)) < MIN_ROWS // 2:
        return Failure(f"only {count} bars in trading hours have a settled label; raise training.window")
    if how.encoding == "steps":
        scaling = Scaling.standard(sample.rows[training[0][:: 1 + len(training[0]) // _ENOUGH_FOR_SCALING]])
    else:
        scaling = settings.inputs.scaling([sample.rows[training[0]]])

    rules, inputs = usual_blend(sample.rows, settings.inputs.names) * how.prior, sample.rows.shape[1] + 2
    prior = edge(blocks[0].market.terms.timeframe) * np.sqrt(sample.horizon) * np.array([_SIGN_SLOPE, 1])
    # Clipped labels learn faster, but hide the rare jumps that ruin a short. So those are a label of their own.
    clipped = sample.labels.clip(-_CLIP, _CLIP)
    columns = np.empty((count, inputs + 3), np.float32)
    for first in range(0, count, _CHUNK):
        columns[first : first + _CHUNK, : inputs - 2] = encode(sample.rows[first : first + _CHUNK], *scaling, False)
    own = 1, rules, np.sign(clipped) - prior[0] * rules, clipped - prior[1] * rules
    for index, values in enumerate((*own, (sample.labels - clipped).clip(-_LARGEST_JUMP, _LARGEST_JUMP)), inputs - 2):
        columns[:, index] = values
    weighed, weights = decorrelated(blocks, sample, columns)
    linear = (
        fit_ridge(columns, weighed, _DOUBTS if how.cautious else (0, 0, 0), folds, sample.horizon)
        if how.linear
        else np.zeros((len(folds), inputs, 3))
    )

    left = np.concatenate([-linear[..., :2], np.broadcast_to(np.eye(3, 2), (len(folds), 3, 2))], axis=1)
    del columns  # it is the largest array, and would raise the peak
    targets = weighed @ left.astype(np.float32)
    targets /= weights[:, None]
    linear[..., 1] += linear[..., 2]
    linear[:, -1, :2] += prior * rules.any()
    if how.kohonen:
        training = [
            in_parent(_sampled, sample.rows, *each, how.kohonen, device, seed)
            for each in zip(targets, training, strict=True)
        ]
    return TrainingSet(blocks, seed, sample, scaling, folds, linear[..., :2], targets, training)


def _sampled(inputs: Float32s, targets: Float32s, rows: Integers, share: float, device: Device, seed: int) -> Integers:
    cells = cells_of(len(rows), lambda some: np.hstack([inputs[rows[some]], targets[rows[some]]]), device, seed)
    return rows[choose(cells, share, seed)]
