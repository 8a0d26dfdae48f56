import numpy as np
import pytest

from kernels.device import open_device
from kernels.nn import cpu_regression
from kernels.nn.adam import REFUSED, STEPS, AdamSettings
from kernels.nn.cpu_regression import CpuRegression
from kernels.nn.fitting import initial_weights
from kernels.nn.regression import Regression, RegressionSetup, Samples
from kernels.weights import MlpLayout

_ADAM = AdamSettings(0.01, decay=3e-4, sparsity=0.0025, averaging=0.05)


def samples(width):
    """Return three members with their own rows, scaling and targets. The last one's targets are noise."""
    rng, counts = np.random.default_rng(width), np.array([[700, 101, 0], [333, 7, 900], [60, 300, 1800]])
    inputs = rng.normal(0, 2, (900, width)).astype(np.float32)
    targets = np.concatenate([np.abs(inputs[:, -2:]), -inputs[:, :2], rng.normal(size=(900, 2))], dtype=np.float32)
    choices = np.array([rng.permutation(900) for _ in counts], np.uint32)
    scaling = rng.uniform(0.5, 1.5, (3, 2, width)).astype(np.float32)
    return Samples(inputs, targets, choices, counts, scaling, np.arange(3, dtype=np.uint64))


def start(data, setup):
    """Return the arguments of a fit."""
    return data, setup, initial_weights(setup.layout, data.seeds)


def both(data, setup):
    fits = Regression(open_device("cpu"), *start(data, setup)), CpuRegression(open_device("cpu"), *start(data, setup))
    np.testing.assert_array_equal(fits[0].fit(), fits[1].fit())
    return [fit.adam.state.counts for fit in fits]


@pytest.mark.parametrize(
    ("width", "sizes", "batch"),
    [(19, (38, 16, 2), 512), (2, (2, 1, 2), 1), (16, (16, 33, 15, 2), 300), (40, (80, 7, 32, 5, 2), 70)],
)
@pytest.mark.parametrize("large", [0, np.inf])
def test_it_finds_the_very_weights_that_the_stages_do(monkeypatch, width, sizes, batch, large):
    monkeypatch.setattr(cpu_regression, "_LARGE", large)
    both(samples(width), RegressionSetup(MlpLayout(sizes), _ADAM, batch, steps=100, patience=5))


def test_wide_layers_differ_from_the_stages_only_by_rounding():
    setup = RegressionSetup(MlpLayout((6, 290, 270, 2)), _ADAM._replace(rate=1e-5), 40, steps=50, patience=5)
    staged, ours = (way(open_device("cpu"), *start(samples(3), setup)).fit() for way in (Regression, CpuRegression))
    assert np.linalg.norm(ours - staged) < 0.01 * np.linalg.norm(staged - start(samples(3), setup)[2])


def test_a_member_that_has_stopped_takes_no_more_steps():
    staged, ours = both(samples(5), RegressionSetup(MlpLayout((10, 16, 2)), _ADAM, 64, steps=400, patience=1))
    assert ours[2, STEPS] < ours[0, STEPS] == staged[2, STEPS]


def test_a_row_that_is_not_finite_spoils_only_the_steps_that_drew_it():
    data = samples(5)
    data.inputs[data.choices[0, 0]] = np.nan
    setup = RegressionSetup(MlpLayout((10, 9, 3, 2)), _ADAM._replace(sparsity=0), 70, steps=100, patience=5)
    staged, ours = both(data, setup)
    assert 0 < ours[0, REFUSED] == staged[0, REFUSED] < 30
