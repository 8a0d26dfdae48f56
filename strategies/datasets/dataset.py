"""Splits labelled rows by time, so that no set knows anything of the bars of a later one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kernels.arrays import Float32s, Floats, Integers
from kernels.device import Device
from strategies.datasets.labels import Labels
from strategies.datasets.sampling import Entropies, cells_of, choose, entropies
from strategies.features.rows import FeatureSet, Scaling
from strategies.market.bars import Bars

_CHUNK = 32_768  # bars at a time, so that memory does not grow with their number times the row's width


@dataclass(frozen=True)
class Dataset:
    """Computes labelled rows when they are asked for. A row is named by the index of its last bar."""

    bars: Bars
    inputs: FeatureSet
    labels: Labels

    def split(self, shares: Sequence[float]) -> list[Integers]:
        """Cut the bars in these proportions. A row whose label is settled only in a later period is dropped."""
        first = self.inputs.lookback - 1
        cuts = first + np.cumsum([0, *shares]) * max(0, len(self.bars) - first) // sum(shares)
        return [np.arange(start, self.labels.known.searchsorted(stop)) for start, stop in pairwise(cuts.astype(int))]

    def blocks(self, rows: Integers) -> Iterator[tuple[Integers, Float32s]]:
        """Yield these ascending rows a block at a time, with their unscaled inputs."""
        for block in np.split(rows, np.flatnonzero(np.diff(rows // _CHUNK)) + 1):
            yield block, self.inputs.rows(self.bars[: block[-1] + 1], block[-1] + 1 - block[0])[block - block[0]]

    def targets(self, rows: Integers) -> Floats:
        some = Labels(self.labels.distance[rows], self.labels.known[rows])
        return np.column_stack([some.direction, some.distance])

    def scaling(self, training: Integers) -> Scaling:
        return self.inputs.scaling(values for _, values in self.blocks(training))

    def sampled(self, training: Integers, share: float, device: Device, seed: int) -> tuple[Integers, Entropies]:
        """Return the training rows that Kohonen sampling keeps, and the sample's entropies."""

        def rows_at(indices: Integers) -> Float32s:
            blocks = self.blocks(training[indices])
            parts = [np.hstack([values, self.targets(rows)], dtype=np.float32) for rows, values in blocks]
            return np.concatenate(parts)

        cells = cells_of(len(training), rows_at, device, seed)
        return training[choose(cells, share, seed)], entropies(cells)
