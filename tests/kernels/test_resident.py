from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("numba_cuda", reason="needs the cuda extra")

from kernels.cuda import block_products
from kernels.device import open_device
from kernels.nn import regression
from kernels.nn.adam import REFUSED, STEPS, AdamSettings
from kernels.nn.fitting import fit_networks, in_halves, initial_weights
from kernels.nn.regression import Regression, RegressionSetup
from kernels.nn.resident import passes, update
from kernels.nn.resident import regression as resident
from kernels.nn.resident.plan import Block, Spread, laid_out, place_in
from kernels.nn.resident.regression import ResidentRegression
from kernels.weights import MlpLayout
from tests.kernels.slow_cuda import SlowCuda
from tests.kernels.test_cpu_regression import samples, start

_ADAM = AdamSettings(0.001, decay=3e-4, sparsity=0.0025, averaging=0.05)
on_gpu = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def only(data, members):
    return data._replace(**{key: getattr(data, key)[members] for key in ("choices", "counts", "scaling", "seeds")})


def distance(found, expected, setup):
    """Return how far apart two fits are, as a share of how far the expected one moved."""
    return np.linalg.norm(found - expected) / np.linalg.norm(
        expected - initial_weights(setup.layout, range(len(found)))
    )


@pytest.mark.parametrize(("width", "sizes", "batch"), [(3, (6, 3, 2), 40), (34, (34, 2), 70), (9, (18, 17, 3, 2), 40)])
def test_the_kernels_find_the_weights_and_losses_that_the_stages_do(monkeypatch, width, sizes, batch):
    gpu, data = SlowCuda(), only(samples(width), [0])
    data.counts[0, 1], setup = 67, RegressionSetup(MlpLayout(sizes), _ADAM, batch, steps=2, patience=5)
    for module in (resident, regression):
        monkeypatch.setattr(module, "ROUND", 2)
    for module in (resident, passes, update, block_products):
        monkeypatch.setattr(module, "cuda", gpu)
    monkeypatch.setattr(block_products, "multiply_add", gpu.multiply_add)
    monkeypatch.setattr(resident, "_SLICE", 64)
    monkeypatch.setattr(resident, "_MOST_WORK", 64 * 100)  # so that the last network's slices are halved
    monkeypatch.setattr(resident, "plan_for", lambda *shape: laid_out(*shape[:2], Block(32, 2, 1)))
    ours, staged = ResidentRegression(gpu, *start(data, setup)), Regression(open_device("cpu"), *start(data, setup))
    assert distance(ours.fit(), staged.fit(), setup) < 1e-3
    assert ours._least == pytest.approx(staged._least, rel=1e-5)


@on_gpu
@pytest.mark.parametrize(
    ("width", "sizes", "batch"),
    [(19, (38, 16, 2), 2048), (2, (2, 1, 2), 1), (40, (80, 7, 32, 5, 2), 70), (70, (140, 100, 2), 600)],
)
def test_a_gpu_finds_nearly_the_weights_that_a_cpu_does(device, width, sizes, batch):
    data, setup = samples(width), RegressionSetup(MlpLayout(sizes), _ADAM, batch, steps=100, patience=5)
    ours, staged = ResidentRegression(device, *start(data, setup)), Regression(open_device("cpu"), *start(data, setup))
    assert distance(ours.fit(), staged.fit(), setup) < 0.05
    assert device.to_host(ours._least) == pytest.approx(staged._least, rel=0.01)


@pytest.mark.parametrize(
    ("sizes", "batch"), [((38, 16, 2), 256), ((38, 16, 2), 2048), ((38, 300, 130, 2), 200), ((38, 64, 48, 2), 2100)]
)
def test_a_member_is_the_same_alone_and_beside_others(device, sizes, batch):
    data, setup = samples(19), RegressionSetup(MlpLayout(sizes), _ADAM, batch, steps=50, patience=1)
    copies = 100 if device.name == "cuda" else 1
    together = fit_networks(device, *start(only(data, [0, 1, 2] * copies), setup))
    alone = [fit_networks(device, *start(only(data, [member]), setup))[0] for member in range(3)]
    np.testing.assert_array_equal(together, alone * copies)


@on_gpu
@pytest.mark.parametrize("batch", [70, 700])
def test_a_gpu_stops_members_and_refuses_steps_as_a_cpu_does(device, batch):
    data = samples(5)
    data.targets[data.choices[0, 0]] = np.nan
    setup = RegressionSetup(MlpLayout((10, 16, 2)), _ADAM._replace(rate=0.01), batch, steps=400, patience=1)
    ours, staged = ResidentRegression(device, *start(data, setup)), Regression(open_device("cpu"), *start(data, setup))
    assert np.isfinite(ours.fit()).all()
    staged.fit()
    counts = device.to_host(ours.adam.state.counts)
    assert 0 < counts[0, REFUSED] <= staged.adam.state.counts[0, REFUSED]
    assert counts[2, STEPS] < counts[0].sum()


def test_a_gpus_way_to_measure_wide_layers_changes_only_the_rounding():
    gpu, setup = SlowCuda(), RegressionSetup(MlpLayout((10, 72, 2)), _ADAM, 40, steps=50, patience=5)
    gpu.name = "cuda"
    fits = [Regression(each, *start(samples(5), setup)) for each in (gpu, open_device("cpu"))]
    assert distance(fits[0].fit(), fits[1].fit(), setup) < 1e-3
    assert [len(fit.adam._lanes) for fit in fits] == [1, 0]


def test_widening_layers_for_cublas_changes_no_weight():
    gpu, setup = SlowCuda(), RegressionSetup(MlpLayout((10, 9, 3, 2)), _ADAM, 40, steps=50, patience=5)
    gpu.name = "cuda"
    widened, plain = (fit_networks(each, *start(samples(5), setup)) for each in (gpu, open_device("cpu")))
    np.testing.assert_array_equal(widened, plain)


def test_two_halves_that_stop_at_different_times_find_what_the_whole_does():
    gpu = SlowCuda()
    gpu.twin, gpu.stream = gpu, SimpleNamespace(synchronize=lambda: None)
    gpu.to_host = lambda array, out=None: array.copy() if out is None else np.copyto(out, array)
    data = only(samples(5), [2, 0, 1])
    setup = RegressionSetup(MlpLayout((10, 8, 2)), _ADAM._replace(rate=0.01), 40, steps=400, patience=3)
    whole = fit_networks(open_device("cpu"), *start(data, setup))
    np.testing.assert_array_equal(in_halves(Regression, gpu, *start(data, setup)), whole)


@given(st.lists(st.integers(1, 34), min_size=2, max_size=4), st.sampled_from([4, 8]))
def test_each_weight_has_its_own_place_and_a_warp_meets_each_bank_once(sizes, unit):
    layout = MlpLayout(tuple(sizes))
    spread = Spread.of(layout, 11, unit)
    places = np.array([place_in(spread, k) for k in range(layout.size)], int)
    assert (np.diff([10, *places, spread.end]) > 0).all()
    for layer, view in zip(layout.layers(places), spread.views, strict=True):
        rows, columns = np.indices(layer.shape)
        np.testing.assert_array_equal(layer, view.start + rows * view.row_step + columns)
        read = layer[: 32 // unit, :unit]
        assert len(np.unique(read % 32)) == read.size
