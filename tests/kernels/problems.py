"""Random scoring problems."""

import numpy as np

from kernels.fills import Rates
from kernels.scoring import CONVERSION, ScoringData
from kernels.weights import weight_count
from tests import reference


def problem(sizes, population, rows, seed, windows=3, margin=0.0):
    """Return scoring data and candidates. No output is within `margin` of the threshold, so rounding is harmless."""
    rng = np.random.default_rng(seed)
    scale = 8 / np.sqrt(max(sizes))
    weights = rng.uniform(-scale, scale, (windows, population, weight_count(sizes))).astype(np.float32)
    inputs = rng.uniform(-1, 1, (rows, sizes[0])).astype(np.float32)
    inputs = inputs[np.arange(rows) // rng.choice([1, 3, 70])]  # some problems change their signal rarely
    outputs = np.array([[reference.outputs(sizes, each, inputs) for each in window] for window in weights])
    closed = (np.abs(np.abs(outputs) - 0.5) < margin).any(axis=(0, 1)) | (rng.random(rows) < rng.choice([0, 0.05]))

    quoted = rows + windows
    bid = 100 + rng.normal(0, 0.1, quoted).cumsum()
    quotes = np.array([bid, bid + rng.uniform(0, 0.02, quoted), np.arange(quoted) // 50, 1000 / bid])
    ends = np.sort(rng.integers(0, rows + 1, (windows, 2)), axis=1)
    ends[0] = 0, rows
    spans = np.column_stack([ends, rows + np.arange(windows)])
    data = ScoringData(inputs, closed, quotes, spans, Rates(1e-4, 2e-4, -1e-4))
    if seed % 3 == 2:
        data, quotes[CONVERSION] = data._replace(rates=None), 1
    expected = [[reference.totals(data, w, each) for each in outputs[w]] for w in range(windows)]
    return data, weights, np.array(expected)
