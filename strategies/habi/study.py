"""Runs Habi's offline study. It walks forward through its window, so that the later part validates and then teaches."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kernels.arrays import DeviceArray, Float32s, Integers
from kernels.device import Device, filled
from kernels.habi.environment import ACTION, ALLOWED, Environment
from kernels.habi.networks import Networks
from kernels.habi.offline import OfflineParams, OfflineTrainer
from kernels.habi.passes import TrainingData
from kernels.habi.teacher import FORESIGHT, OLDEST, SIDES, States, draw_and_label
from kernels.nn.adam import AdamSettings, Trainable
from strategies.features.rows import Scaling
from strategies.habi.rollout import environment_of, layouts_of, scaled, states_at
from strategies.habi.settings import HabiSettings
from strategies.policy import Block, Failure, Tensors

NOT_FINITE = Failure("its gradients were not finite; lower policy.offline.rate")
_MIN_LABELLED, _AVERAGING, _BETA_RATE, _ENOUGH_FOR_SCALING = 20, 0.01, 0.05, 4096
_PARTS = 3  # of the validation rows
_USUAL_MOVES = 10_000  # for which `sparsity` is stated
_FEW_MOVES = 5000


class Lessons(NamedTuple):
    """Holds states in the order of time, and the teacher's action in each."""

    data: TrainingData
    labels: DeviceArray
    settled: Integers  # for each state, how many rows of the window its label and its outcomes draw on
    moves: float  # how many independent moves they hold in all


class Study:
    def __init__(self, settings: HabiSettings, fixed: Tensors, lessons: Lessons, device: Device, seed: int) -> None:
        """Make new networks. `fixed` holds the tensors that learning does not change."""
        self._how, self._fixed, self._lessons, self._device = settings.offline, fixed, lessons, device
        how, rng = settings.offline, np.random.default_rng([seed, 1])
        self.networks = Networks(
            *(Trainable(device, layout, layout.initial([rng], last_gain=1)) for layout in layouts_of(fixed))
        )
        plain = AdamSettings(how.rate, averaging=_AVERAGING)
        sparse = plain._replace(sparsity=how.sparsity)
        on_prior = how.critic_on == "prior"
        params = OfflineParams(how.batch, settings.candidates, how.beta, _BETA_RATE, how.kl_target, on_prior, seed)
        adam_settings = Networks(sparse, sparse, plain, plain, plain)
        self.trainer = OfflineTrainer(device, self.networks, adam_settings, lessons.data, lessons.labels, params)

    @property
    def tensors(self) -> Tensors:
        """The model as it stands."""
        learned = {name: self._device.to_host(each.averaged)[0] for name, each in self.networks._asdict().items()}
        return {**self._fixed, **learned}

    def walk(self, rows: int) -> Iterator[slice]:
        """Learn, and yield each part of the validation rows before anything has been learned from it."""
        first = rows - max(int(rows * self._how.validation), 2 * _PARTS)
        cuts, later = np.linspace(first, rows, _PARTS + 1).astype(int).tolist(), self._how.steps // (2 * _PARTS)
        self._learn(first, self._how.steps - _PARTS * later)
        for start, stop in pairwise(cuts):
            yield slice(start, stop)
            self._learn(stop, later)

    def diagnostics(self) -> dict[str, float] | Failure:
        found = self.trainer.diagnostics()
        return found if all(map(math.isfinite, found.values())) else NOT_FINITE

    def _learn(self, rows: int, steps: int) -> None:
        settled, moves = self._lessons.settled, self._lessons.moves
        if states := int(settled.searchsorted(rows, "right")):
            # Noise in a gradient's mean falls with the root of the moves. Few are also soon learned by heart.
            lasso = math.sqrt(_USUAL_MOVES / moves * len(settled) / states) * max(_FEW_MOVES / moves, 1)
            self.trainer.study(states, steps, lasso)


def study_of(settings: HabiSettings, block: Block, device: Device, seed: int) -> Study | Failure:
    """Prepare to learn from one symbol's bars, under its account's own fills and costs."""
    env, ahead = environment_of(settings, block, settings.discount), max(FORESIGHT, settings.horizon)
    # A bar is labelled only if its account's past and its outcome's future lie inside the block.
    labelled = np.arange(OLDEST + 2, len(block.rows) - ahead)
    if len(labelled := labelled[env.bars[labelled + 1, ALLOWED] != 0]) < _MIN_LABELLED:
        return Failure(f"only {len(labelled)} bars in trading hours have a known outcome; raise training.window")
    fixed, bars = fixed_tensors(settings, block.rows, seed), np.repeat(labelled, SIDES)
    data = to_device(device, env, scaled(fixed, block.rows), states_at(bars))
    labels = filled(device, (len(bars), ACTION))
    device.parallel_for(draw_and_label, (1, 1, len(bars)), data.states, labels, data.env, seed % 2**63)
    return Study(settings, fixed, Lessons(data, labels, bars + ahead + 1, len(labelled)), device, seed)


def fixed_tensors(settings: HabiSettings, rows: Float32s, seed: int) -> Tensors:
    """Return the tensors that learning does not change. Inputs are scaled by the rows before the validation."""
    noise = np.random.default_rng(seed).normal(size=(-(-settings.candidates // 2), settings.latent))
    earlier = rows[: math.ceil(len(rows) * (1 - settings.offline.validation))]
    inputs = settings.inputs.width * (2 if settings.offline.encoding == "steps" else 1)
    return {
        "sizes": np.array([inputs, settings.width, settings.latent]),
        "discount": np.array([settings.discount], float),
        "noise": np.concatenate([noise, -noise], dtype=np.float32)[: settings.candidates],  # opposites cover more
        **Scaling.standard(earlier[:: 1 + len(earlier) // _ENOUGH_FOR_SCALING])._asdict(),
    }


def to_device(device: Device, env: Environment, rows: Float32s, states: States) -> TrainingData:
    env = env._replace(bars=device.to_device(env.bars))
    return TrainingData(env, device.to_device(rows), States(*map(device.to_device, states)))
