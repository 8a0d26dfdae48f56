"""What can be shown of the CUDA path without a GPU. With one, the other kernel tests run on it too."""

from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("numba_cuda", reason="needs the cuda extra")

from numba import cuda
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import overload

from kernels import objectives
from kernels.cuda import fragments, launch, segments, thin
from kernels.cuda.fragments import fragment_layout, input_fragments
from kernels.cuda.gemm import elementwise_kernel
from kernels.cuda.scoring import arrange
from kernels.device import open_device
from kernels.kohonen import train_map
from kernels.matrix import Matrix
from kernels.nn.adam import AdamSettings
from kernels.nn.fitting import fit_networks
from kernels.nn.layers import Gradients, Mlp, MlpPass, before_leaky, leaky
from kernels.nn.regression import Regression, RegressionSetup
from kernels.optimisers import OPTIMISERS, Bounds
from kernels.scoring import TILE, WORD
from kernels.weights import LEAK, MlpLayout, padded, weight_count
from strategies.habi.study import study_of
from strategies.registry import build_policy
from tests import reference
from tests.helpers import block_of, habi, model_of, trending
from tests.kernels.dry_cuda import DryCuda
from tests.kernels.problems import problem
from tests.kernels.slow_cuda import SlowCuda
from tests.kernels.test_cpu_regression import start
from tests.kernels.test_nn import samples

overload(cuda.clz, target="cpu")(lambda mask: lambda mask: leading_zeros(mask))


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)])
def test_scoring_compiles_for_tensor_cores(capability):
    gpu = DryCuda(capability)
    for sizes in [(18, 1, 1, 1), (18, 64, 32, 1), (160, 7, 5, 3, 1), (18, 512, 256, 1)]:
        data, weights, _ = problem(sizes, 2, 10, seed=2 * (capability == (9, 0)))  # with and without rates
        gpu.scorer(data, sizes, 0.5, 2)(weights)
    networks = [ptx for name, ptx in gpu.ptx.items() if name.startswith("signals")]
    assert len(networks) == 4
    assert all("mma.sync" in ptx and "tanh.approx" in ptx for ptx in networks)
    assert all(".entry" in ptx for ptx in gpu.ptx.values())


def test_every_optimiser_and_objective_compiles():
    gpu, fitness, totals = DryCuda(), np.zeros((1, 4)), np.zeros((1, 4, 4))
    for kind in OPTIMISERS.values():
        optimiser = kind(gpu, np.zeros(1, np.uint64), 4, 3, Bounds(-1, 1))
        optimiser.ask()
        optimiser.tell(fitness)
    gpu.parallel_for(objectives.profit, (1, 1, 4), totals, fitness)
    gpu.parallel_for(objectives.published, (1, 1, 4), totals, fitness, 1.0)
    assert all(any(f"_{name}_" in kernel for kernel in gpu.ptx) for name in (*OPTIMISERS, "objectives"))


def test_fitting_and_the_kohonen_map_compile():
    gpu, rows = DryCuda(), np.ones((200, 3), np.float32)
    gpu.to_host, gpu.capture = np.copy, lambda work: work
    setup = RegressionSetup(MlpLayout((6, 4, 2)), AdamSettings(0.1, sparsity=0.1), batch=8, steps=1, patience=1)
    fit_networks(gpu, *start(samples(rows, rows[:, :2]), setup))
    Regression(gpu, *start(samples(rows, rows[:, :2]), setup)).fit()
    train_map(gpu, rows, (2, 2), seed=0)
    gpu.compiled(elementwise_kernel, leaky, 0)[1, 1, None, 0](*[Matrix.of(rows[None])] * 3, ())
    assert {name.split("_")[0] for name, ptx in gpu.ptx.items() if "tf32" in ptx} == {"learn", "validate", "matmul"}
    assert all(
        any(name in kernel for kernel in gpu.ptx) for name in ("adam__update", "kohonen__sum_cells", "apply_", "thin_")
    )


@pytest.fixture(params=["emulated", "real"])
def thin_gpu(request, monkeypatch):
    if request.param == "real":
        return open_device("cuda") if cuda.is_available() else pytest.skip("no GPU")
    monkeypatch.setattr(thin, "cuda", gpu := SlowCuda())
    gpu.thin_layer = partial(thin.ThinKernels, gpu)
    return gpu


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4, 1), (18, 132, 2), (7, 36, 6), (4, 260, 8)])
def test_a_thin_layer_activates_its_sums_once_and_writes_only_its_outputs(thin_gpu, rows, depth, columns):
    gpu, rng = thin_gpu, np.random.default_rng(0)
    a, b = (rng.normal(size=(2, *shape)).astype(np.float32) for shape in ((rows, depth), (depth, columns)))
    left, right, out = map(gpu.to_device, (a, b, np.full((2, rows, columns + 1), 7, np.float32)))
    gpu.thin_layer(leaky, before_leaky).forward(Matrix.of(left), Matrix.of(right), Matrix.of(out, columns))
    np.testing.assert_array_equal(gpu.to_host(left), a)
    np.testing.assert_allclose(gpu.to_host(out), np.insert(np.maximum(a, LEAK * a) @ b, columns, 7, axis=2), atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "sizes"), [(1, (3, 1, 1)), (18, (5, 130, 2)), (35, (4, 9, 32, 6)), (16, (2, 40, 8)), (530, (2, 3, 1))]
)
def test_a_thin_layer_finds_what_plain_products_do(thin_gpu, rows, sizes):
    gpu, rng, layout = thin_gpu, np.random.default_rng(0), MlpLayout(sizes)
    weights, deltas = layout.initial([rng] * 3, last_gain=1), np.float32(rng.normal(size=(3, rows, sizes[-1])))
    inputs = np.float32(rng.normal(size=(3, rows, padded(sizes[0]))))
    deltas[2, -1, -1] = np.inf

    def passed(device):
        mlp = Mlp(layout, device.to_device(weights))
        one = MlpPass(device, mlp, rows, device.to_device(inputs), is_batched=True)
        gradients = Gradients(device.zeros(weights.shape, np.float32), device.zeros((3,), np.int32))
        one.forward()
        one.deltas[:] = device.to_device(deltas)
        one.backward(gradients, to_inputs=lambda: None)
        assert bool(one._thin) == (device is gpu)
        assert device.to_host(gradients.non_finite).tolist() == [0, 0, 1]
        return [device.to_host(each)[:2] for each in (one.outputs, one.input_deltas, gradients.values)]

    for found, expected in zip(passed(gpu), passed(open_device("cpu")), strict=True):
        assert np.linalg.norm(found - expected) <= (0.02 if gpu.name == "cuda" else 1e-5) * np.linalg.norm(expected)


def test_every_stage_of_habi_compiles():
    gpu, strategy, bars = DryCuda(), habi(), trending(800)
    gpu.to_host, gpu.capture = np.copy, lambda work: work
    model, block = model_of(strategy, bars), block_of(strategy, bars)
    study_of(strategy.policy, block, gpu, seed=0).trainer.step()
    build_policy(strategy.policy).fine_tune(model.tensors, block._replace(rows=block.rows[-7:]), 0, gpu)
    assert all(
        any(name in kernel for kernel in gpu.ptx)
        for name in ("draw_and_label", "simulate", "_transition", "_add_direct")
    )


@given(st.lists(st.integers(1, 20), min_size=1, max_size=4), st.integers(0, 999), st.sampled_from([1, 4]))
def test_fragments_follow_the_ptx_layout(widths, seed, bundle):
    """Multiplies the fragments as the PTX manual says that mma.m16n8k8 reads them."""
    sizes, rng, (g, c) = (*widths, 1), np.random.default_rng(seed), np.divmod(np.arange(32), 4)
    with patch.object(fragments, "bundle_of", lambda _: bundle):
        plan = fragment_layout(sizes)
    weights = rng.uniform(-2, 2, (1, plan.pack, weight_count(sizes))).astype(np.float32)
    inputs = rng.uniform(-1, 1, (TILE, sizes[0])).astype(np.float32)
    right, biases = (np.zeros((1, 1, len(sources)), np.float32) for sources in (plan.weights, plan.biases))
    for sources, out in ((plan.weights, right), (plan.biases, biases)):
        where = np.array(np.divmod(sources, weight_count(sizes)))
        open_device("cpu").parallel_for(arrange, out.shape, weights, where, plan.pack, out)
    left = input_fragments(inputs, plan.blocks[0]).view(np.float16).reshape(16, plan.blocks[0], 32, 2, 2)

    right = right.reshape(-1, 32, bundle, 2).swapaxes(1, 2)
    step, rights, biases = seed % 16, iter(right.reshape(-1, 32, 2)), iter(biases.reshape(-1, 8))
    values = np.zeros((plan.blocks[0], 16, 8))
    for half, pair in np.ndindex(2, 2):
        values[:, g + 8 * half, 2 * c + pair] = left[step, :, :, half, pair]
    for after in plan.blocks[1:]:
        sums = np.zeros((after, 16, 8))
        for total in sums:
            total += next(biases)
            for block in values:
                matrix = np.zeros((8, 8))
                matrix[2 * c, g], matrix[2 * c + 1, g] = next(rights).T
                total += block @ matrix
        values = np.tanh(sums)

    rows = np.concatenate([WORD * np.arange(8) + 2 * step + half for half in (0, 1)])
    for member in range(plan.pack):
        expected = reference.outputs(sizes, weights[0, member], inputs[rows])
        np.testing.assert_allclose(values[0, :, member], expected, atol=0.01)


@settings(max_examples=150)
@given(st.integers(1, 1500), st.integers(1, 60), st.integers(0, 999))
def test_joined_segments_equal_one_walk(rows, count, seed):
    sizes, cpu = (3, 2, 1), open_device("cpu")
    data, weights, expected = problem(sizes, 4, rows, seed)
    signals = np.zeros((3, rows // WORD + 1, 4), np.uint64)
    for window, candidate in np.ndindex(3, 4):
        (first, stop, _) = data.windows[window]
        outputs = reference.outputs(sizes, weights[window, candidate], data.inputs)
        for row in range(first, stop):
            up, down = (int(wanted or data.closed[row]) for wanted in (outputs[row] > 0.5, outputs[row] < -0.5))
            word, bit = divmod(int(row - first // TILE * TILE), WORD)
            signals[window, word, candidate] |= np.uint64(up << bit | down << (bit + WORD))

    pieces, totals = np.full((3, count, segments.FIELDS, 4), np.nan), np.full((3, 4, 4), np.nan)
    market = data.windows, data.quotes
    cpu.parallel_for(segments.trade_segment, (3, count, 4), signals, market, pieces, data.rates)
    for _ in range(seed % 3):
        fewer = np.full((3, -(-pieces.shape[1] // segments.FAN_IN), segments.FIELDS, 4), np.nan)
        cpu.parallel_for(segments.join_some, (3, fewer.shape[1], 4), pieces, market, fewer, data.rates)
        pieces = fewer
    cpu.parallel_for(segments.join_all, (3, 1, 4), pieces, market, totals, data.rates)
    np.testing.assert_allclose(totals, expected, rtol=0, atol=1e-5)


def test_an_error_while_a_graph_is_recorded_is_not_hidden(monkeypatch):
    codes = launch.driver.CUresult
    monkeypatch.setattr(launch.cuda, "defer_cleanup", nullcontext)
    monkeypatch.setattr(launch.driver, "cuStreamBeginCapture", lambda *_: (codes.CUDA_SUCCESS,))
    monkeypatch.setattr(launch.driver, "cuStreamEndCapture", lambda _: (codes.CUDA_ERROR_STREAM_CAPTURE_UNJOINED, None))
    with pytest.raises(ZeroDivisionError):
        launch.Graph(lambda: 1 / 0, SimpleNamespace(stream=0))()
