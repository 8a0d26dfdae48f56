import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernels import objectives
from kernels.cpu.network import output_sums
from kernels.device import open_device
from kernels.weights import weight_count
from tests import reference
from tests.kernels.problems import problem

SHAPES = [(1, 1), (16, 16), (64, 32), (), (2,), (3, 2), (8, 8), (9,), (7, 5, 3), (33, 17)]


def score(device, data, sizes, weights):
    return device.to_host(device.scorer(data, sizes, 0.5, weights.shape[1])(device.to_device(weights)))


@pytest.mark.parametrize(
    "sizes", [*((18, *hidden, 1) for hidden in SHAPES), (160, 40, 1), (1, 4, 1), (18, 300, 200, 1)], ids=str
)
def test_each_device_agrees_with_the_reference(device, sizes):
    trades = 0
    for seed, (population, rows) in enumerate([(7, 1001), (1, 31), (19, 300), (3, 6000)]):
        data, weights, expected = problem(sizes, population, rows, seed, margin=0.01)
        np.testing.assert_allclose(score(device, data, sizes, weights), expected, rtol=0, atol=1e-5)
        trades += expected[..., 2:].sum()
    assert trades > 100


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_packed_networks_may_run_as_wide_ones_do(device, monkeypatch):
    monkeypatch.setattr("kernels.cuda.fragments._WIDE", 0)  # or it would take thousands of inputs
    sizes = (18, 2, 2, 1)
    data, weights, expected = problem(sizes, 19, 1001, seed=0, margin=0.01)
    np.testing.assert_allclose(score(device, data, sizes, weights), expected, rtol=0, atol=1e-5)
    assert expected[..., 2:].sum() > 100


@given(
    st.lists(st.integers(1, 13), min_size=1, max_size=4), st.integers(1, 20), st.integers(1, 700), st.integers(0, 999)
)
def test_any_shape_on_the_cpu(widths, population, rows, seed):
    data, weights, expected = problem((*widths, 1), population, rows, seed, margin=1e-3)
    np.testing.assert_allclose(score(open_device("cpu"), data, (*widths, 1), weights), expected, rtol=0, atol=1e-5)


def test_totals_are_the_same_to_the_bit_alone_or_in_a_batch(device):
    sizes = (18, 4, 1)
    data, weights, _ = problem(sizes, 10, 5000, seed=3, windows=40)
    together = score(device, data, sizes, weights)
    for window in (1, 17, 39):
        first, stop, closing = data.windows[window]
        alone = data._replace(
            inputs=data.inputs[first:stop],
            closed=data.closed[first:stop],
            quotes=np.ascontiguousarray(data.quotes[:, [*range(first, stop), closing]]),
            windows=np.array([[0, stop - first, stop - first]]),
        )
        assert (score(device, alone, sizes, weights[window : window + 1])[0] == together[window]).all()


@given(st.integers(1, 600), st.integers(0, 999))
def test_a_rows_output_does_not_depend_on_its_block(cut, seed):
    rng, sizes = np.random.default_rng(seed), np.array([18, 6, 5, 1])
    weights = rng.uniform(-3, 3, weight_count(tuple(sizes))).astype(np.float32)
    inputs = rng.uniform(-1, 1, (601, 18)).astype(np.float32)
    whole = output_sums(sizes, weights, inputs)
    assert (np.concatenate([output_sums(sizes, weights, part) for part in np.split(inputs, [cut])]) == whole).all()
    np.testing.assert_allclose(np.tanh(whole / 2), reference.outputs(sizes, weights, inputs), atol=2e-4)


@pytest.mark.parametrize(
    ("totals", "fitness"),
    [
        ((6, 3, 5, 5), 20),
        ((6, 3, 6, 4), 20),
        ((6, 3, 7, 4), 0.022),
        ((6, 3, 4, 7), 0.022),
        ((6, 3, 5, 0), -np.inf),
        ((0, 0, 0, 0), -np.inf),
        ((6, 0, 1, 1), 1200),
    ],
)
def test_the_published_fitness(device, totals, fitness):
    out = device.to_device(np.zeros((1, 1)))
    device.parallel_for(objectives.published, (1, 1, 1), device.to_device(np.array([[totals]], float)), out, 0.01)
    assert device.to_host(out)[0, 0] == pytest.approx(fitness)
