import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernels.cpu.dense import summed_outputs
from kernels.matrix import Matrix
from kernels.nn.adam import Adam, AdamSettings, Trainable
from kernels.nn.encoding import encode
from kernels.nn.layers import MlpPass, flag_non_finite
from kernels.nn.regression import Regression, RegressionSetup, Samples
from kernels.weights import MlpLayout
from tests.kernels.test_cpu_regression import start
from tests.kernels.torch_twins import assert_close, run, torch, variable


def samples(inputs, targets, members=2, validation=100):
    rows, width = inputs.shape
    scaling = np.tile(np.float32([[0.1], [0.9]]), (members, 1, width))
    choices = np.tile(np.arange(rows, dtype=np.uint32), (members, 1))
    counts = np.tile([rows - validation, validation, 0], (members, 1))
    return Samples(
        np.float32(inputs), np.float32(targets), choices, counts, scaling, np.arange(members, dtype=np.uint64)
    )


@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 1, 1),
        (17, 33, 5),
        (8200, 6, 70),
        (256, 68, 64),
        (68, 2048, 6),
        (8200, 260, 130),
        (8200, 260, 6),
        (60, 8200, 6),
        (60, 8200, 1),
    ],
)
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("way", ["matmul", "batched_matmul"])
def test_products(device, m, k, n, turned, way):
    rng, members = np.random.default_rng(0), 1 if way == "matmul" else 2
    a, b = (rng.normal(size=(members, *shape)).astype(np.float32) for shape in ((m, k), (k, n)))
    factors = [
        Matrix.of(device.to_device(each.mT)).transposed if turned else Matrix.of(device.to_device(each))
        for each in (a, b)
    ]
    out, non_finite = (
        device.to_device(np.full((members, m, n + 4), 7, np.float32)),
        device.to_device(np.zeros(2, np.int32)),
    )
    again = device.capture(lambda: getattr(device, way)(*factors, Matrix.of(out, n), flag_non_finite, non_finite))
    again()
    again()
    np.testing.assert_allclose(device.to_host(out)[..., :n], a @ b, atol=3e-3 * np.sqrt(k))
    assert (device.to_host(out)[..., n:] == 7).all()
    assert not device.to_host(non_finite).any()


@pytest.mark.parametrize(("hidden", "steps"), [((16,), True), ((7, 5, 3), False), ((), False)])
def test_fitting_gradients_match_pytorch(device, hidden, steps):
    rng, width = np.random.default_rng(0), 11 * (1 + steps)
    data = samples(2 * rng.normal(size=(500, 11)), rng.normal(size=(500, 2)))
    layout = MlpLayout((width, *hidden, 2))
    fit = Regression(device, *start(data, RegressionSetup(layout, AdamSettings(0.01), batch=70, steps=50, patience=1)))
    fit.fit()  # away from the small start
    fit.find_gradients()
    for member, picked in enumerate(device.to_host(fit.picked)):
        levels = ((torch.tensor(data.inputs[picked]).double() - 0.1) / 0.9).clamp(-3, 3)
        inputs = torch.cat([levels, (4 * levels).clamp(-1, 1)], 1) if steps else levels
        weights = variable(device.to_host(fit.network.weights)[member])
        ((run(layout, weights, inputs) - torch.tensor(data.targets[picked])) ** 2 / 2).sum(1).mean().backward()
        assert_close(device.to_host(fit.adam.gradients(fit.network).values)[member], weights.grad, device)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("where", ["inputs", "weights", "deltas"])
def test_a_value_that_is_not_finite_is_noticed_in_whichever_layer_it_starts(device, where, bad):
    layout = MlpLayout((5, 20, 12, 2))
    weights = layout.initial(list(map(np.random.default_rng, range(2))))
    given = {"inputs": np.ones((2, 40, 8), np.float32), "weights": weights, "deltas": np.zeros((2, 40, 2), np.float32)}
    given[where].reshape(2, -1)[1, 3] = bad
    network = Trainable(device, layout, weights)
    adam, one = (
        Adam(device, [(network, AdamSettings(0.1))]),
        MlpPass(device, network, 40, device.to_device(given["inputs"])),
    )
    one.forward()
    one.deltas[:] = device.to_device(given["deltas"])
    one.backward(adam.gradients(network))
    assert device.to_host(adam.state.non_finite).tolist() == [0, 1]


def step_with(device, adam, network, gradients):
    """Sets the gradients as a backward pass does: by a product, which watches them."""
    into = adam.gradients(network)
    one = Matrix.of(device.to_device(np.ones((len(gradients), 1, 1), np.float32)))
    out = Matrix(into.values, 0, 1, gradients.shape[1], gradients.shape[1], 1)
    device.matmul(
        one, Matrix.of(device.to_device(np.float32(gradients)[:, None])), out, flag_non_finite, into.non_finite
    )
    adam.step(lambda: None)


def test_adam_with_clipping_decay_and_sparsity_matches_pytorch(device):
    rng, layout = np.random.default_rng(0), MlpLayout((5, 4, 1))
    [initial] = layout.initial([rng], last_gain=1)
    network, theirs = Trainable(device, layout, initial[None]), variable(initial)
    ours = Adam(device, [(network, AdamSettings(0.01, 0.5, 0.02, 0.1))])
    reference = torch.optim.Adam([theirs], 0.01, weight_decay=0.02)
    for _ in range(20):
        gradient = rng.normal(0, 1, layout.size)
        step_with(device, ours, network, gradient[None])
        reference.zero_grad()
        (theirs @ torch.tensor(gradient) + 0.1 * theirs[:20].reshape(5, 4).norm(dim=1).sum()).backward()
        torch.nn.utils.clip_grad_value_([theirs], 0.5)
        reference.step()
    assert_close(device.to_host(network.weights)[0] - initial, theirs - torch.tensor(initial), device)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_refuses_that_members_whole_update(device, bad):
    layout = MlpLayout((3, 1))
    first, second = (Trainable(device, layout, np.ones((2, layout.size), np.float32)) for _ in range(2))
    adam, gradients = (
        Adam(device, [(first, AdamSettings(0.1)), (second, AdamSettings(0.1, decay=1))]),
        np.ones((2, layout.size)),
    )
    gradients[0, 2] = bad
    step_with(device, adam, first, gradients)
    for network in (first, second):
        np.testing.assert_allclose(device.to_host(network.weights)[:, 0], [1, 0.9], rtol=1e-4)
    step_with(device, adam, first, np.ones((2, layout.size)))
    np.testing.assert_allclose(device.to_host(first.weights)[:, 0], [0.9, 0.8], rtol=1e-4)
    assert device.to_host(adam.state.counts).tolist() == [[1, 1], [2, 0]]


def test_early_stopping_keeps_the_weights_that_did_best_on_later_rows(device):
    inputs, layout = np.random.default_rng(0).normal(size=(400, 3)), MlpLayout((3, 1))
    targets = inputs[:, :1] * np.where(np.arange(400) < 300, 1, 0.3)[:, None]  # the rule weakens in the validation rows
    fit = Regression(
        device,
        *start(samples(inputs, targets), RegressionSetup(layout, AdamSettings(0.002), 64, steps=5000, patience=3)),
    )
    assert fit.fit()[:, 0] == pytest.approx(0.27, abs=0.08)
    assert device.to_host(fit.adam.state.counts).max() < 600


@given(st.lists(st.integers(1, 70), min_size=2, max_size=4), st.integers(0, 150), st.integers(0, 99))
def test_decisions_match_pytorch_and_do_not_depend_on_the_block(sizes, cut, seed):
    rng, layout = np.random.default_rng(seed), MlpLayout(tuple(sizes))
    weights = rng.normal(size=(2, layout.size)).astype(np.float32)
    rows = rng.normal(size=(150, sizes[0])).astype(np.float32)
    whole = summed_outputs(layout, weights, rows)
    assert (np.concatenate([summed_outputs(layout, weights, part) for part in np.split(rows, [cut])]) == whole).all()
    expected = sum(
        run(layout, torch.tensor(member).double(), torch.tensor(rows).double()) for member in weights
    ).numpy()
    np.testing.assert_allclose(whole, expected, atol=1e-5 * np.abs(expected).max())


def test_encoding():
    row = encode(np.float32([[12, 10.1, -90]]), np.float32([10] * 3), np.float32([2] * 3), steps=True)
    np.testing.assert_allclose(row[0], [1, 0.05, -3, 1, 0.2, -1], atol=1e-5)
