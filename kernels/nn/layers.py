"""Runs the forward and backward pass of dense layers, for every network that learns by gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import float32

from kernels.arrays import DeviceArray, reduction_stages
from kernels.device import Device, filled
from kernels.jit import device_function, where
from kernels.matrix import LONG, STRIP, THIN, Matrix, place, unchanged
from kernels.weights import LEAK, MlpLayout, padded

Work = Callable[[], object]
_ADDED = 32  # parts of a thin layer's gradient that one thread adds up


@dataclass(eq=False)
class Mlp:
    layout: MlpLayout
    weights: DeviceArray  # (members, layout.size)


class Gradients(NamedTuple):
    values: DeviceArray  # shaped like the weights
    non_finite: DeviceArray  # for each member, whether any is not finite


@device_function
def leaky(total: float, m: int, i: int, j: int) -> float:
    return max(total, LEAK * total)


@device_function
def _leaky_with(total: float, m: int, i: int, j: int, shared: DeviceArray, repeats: int) -> float:
    return leaky(total + shared[m, np.uint32(i) // np.uint32(repeats), j], m, i, j)


@device_function
def before_leaky(error: float, output: float) -> float:
    return where(output > 0, error, LEAK * error)


@device_function
def _through_leaky(error: float, m: int, i: int, j: int, outputs: DeviceArray) -> float:
    return before_leaky(error, outputs[m, i, j])


@device_function
def flag_non_finite(gradient: float, m: int, _: int, __: int, non_finite: DeviceArray) -> float:
    if not math.isfinite(gradient):
        non_finite[m] = 1
    return gradient


@device_function
def _add_parts(m: int, i: int, j: int, parts: Matrix, fewer: Matrix, non_finite: DeviceArray) -> None:
    total = float32(0)
    for n in range(i * _ADDED, min((i + 1) * _ADDED, parts.rows)):
        total += parts.data[m, place(parts, n, j)]
    fewer.data[m, place(fewer, i, j)] = flag_non_finite(total, m, i, j, non_finite)


@device_function
def _sum_repeats(m: int, i: int, j: int, deltas: DeviceArray, shared: DeviceArray) -> None:
    repeats, total = np.uint32(deltas.shape[1]) // np.uint32(shared.shape[1]), float32(0)
    for repeat in range(repeats):
        total += deltas[m, np.uint64(i * repeats + repeat), j]
    shared[m, i, j] = total


@device_function
def _set_bias_input(m: int, _: int, i: int, width: int, values: DeviceArray) -> None:
    values[m, i, width] = 1


def input_rows(device: Device, members: int, rows: int, width: int) -> DeviceArray:
    """Allocate room for a layer's inputs, with the bias's 1 after each row."""
    values = filled(device, (members, rows, padded(width)))
    device.parallel_for(_set_bias_input, (members, 1, rows), width, values)
    return values


class MlpForward:
    """Runs a batch of rows through each member's network. Fill `inputs`, call `forward` and read `outputs`.

    A `context` is a pass over fewer rows, each of whose outputs is added to the first layer's sums of several of ours.
    """

    def __init__(
        self,
        device: Device,
        mlp: Mlp,
        rows: int,
        inputs: DeviceArray | None = None,
        context: "MlpPass | None" = None,
        is_batched: bool = False,
    ) -> None:
        members, sizes = len(mlp.weights), mlp.layout.sizes
        self._device, self._layout, self._weights, self._context = device, mlp.layout, mlp.weights, context
        self._matmul = device.batched_matmul if is_batched else device.matmul
        is_thin = (is_batched or rows >= LONG) and len(sizes) > 2 + bool(context) and sizes[-1] <= THIN
        self._thin = device.thin_layer(leaky, before_leaky) if is_thin else None
        self.inputs = input_rows(device, members, rows, sizes[0]) if inputs is None else inputs
        self.outputs = filled(device, (members, rows, sizes[-1]))
        self._values = [self.inputs, *(input_rows(device, members, rows, width) for width in sizes[1:-1]), self.outputs]

    def forward(self) -> None:
        """Compute `outputs` from `inputs`. The context's own `forward` must have run."""
        last = len(self._layout.sizes) - 2
        for layer, width in enumerate(self._layout.sizes[1:]):
            factors = Matrix.of(self._values[layer]), self._layer(self._weights, layer)
            out = Matrix.of(self._values[layer + 1], width)
            if self._thin and layer == last:
                self._thin.forward(*factors, out)
            elif layer >= last - bool(self._thin):
                self._matmul(*factors, out)
            elif layer == 0 and self._context:
                repeats = out.rows // self._context.outputs.shape[1]
                self._matmul(*factors, out, _leaky_with, self._context.outputs, repeats)
            else:
                self._matmul(*factors, out, leaky)

    def _layer(self, data: DeviceArray, layer: int) -> Matrix:
        inputs, outputs = self._layout.sizes[layer : layer + 2]
        return Matrix(data, self._layout.starts[layer], padded(inputs), outputs, outputs, 1)


class MlpPass(MlpForward):
    """Also goes back: after `forward`, put the loss's gradient in `deltas` and call `backward`."""

    def __init__(self, device: Device, mlp: Mlp, rows: int, *args: Any, **options: Any) -> None:
        super().__init__(device, mlp, rows, *args, **options)
        members, sizes = len(mlp.weights), mlp.layout.sizes
        self._deltas = [filled(device, (members, rows, width)) for width in sizes]
        self.input_deltas, self.deltas = self._deltas[0], self._deltas[-1]
        if self._thin:
            counts = reduction_stages(-(-rows // STRIP), _ADDED)
            self._parts = [Matrix.of(filled(device, (members, n, padded(sizes[-2]) * sizes[-1]))) for n in counts]

    def backward(
        self, gradients: Gradients | None, to_inputs: Work | None = None, to_context: Work | None = None
    ) -> None:
        """Find the weights' gradients, unless they are frozen.

        Given `to_inputs`, find `input_deltas` and call it; given `to_context`, the same for the context's `deltas`.
        Handing on the rest of the way back lets it overlap with our own gradients, which nothing waits for.
        """
        device, last = self._device, len(self._layout.sizes) - 2

        def weights_of(layer: int, into: Gradients) -> None:
            inputs, deltas = Matrix.of(self._values[layer]).transposed, Matrix.of(self._deltas[layer + 1])
            # A forward value that is not finite, in any layer, reaches the last one's gradient. Only that is checked.
            epilogue = (flag_non_finite, into.non_finite) if layer == last else (unchanged,)
            self._matmul(inputs, deltas, self._layer(into.values, layer), *epilogue)

        def inputs_of(layer: int, then: Work) -> None:
            weights = self._layer(self._weights, layer)._replace(rows=self._layout.sizes[layer]).transposed
            epilogue = (_through_leaky, self._values[layer]) if layer else (unchanged,)
            self._matmul(Matrix.of(self._deltas[layer + 1]), weights, Matrix.of(self._deltas[layer]), *epilogue)
            then()

        def context_of(context: MlpPass, then: Work) -> None:
            device.parallel_for(_sum_repeats, context.deltas.shape, self._deltas[1], context.deltas)
            then()

        def back_from(layer: int) -> None:
            onward = partial(back_from, layer - 1) if layer else to_inputs
            works: list[Work] = [partial(inputs_of, layer, onward)] if onward else []
            if layer == 0 and self._context and to_context:
                works.append(partial(context_of, self._context, to_context))
            if gradients:
                works.append(partial(weights_of, layer, gradients))
            device.concurrently(*works)

        def add_parts(into: Gradients) -> None:
            whole = self._parts[0]._replace(data=into.values, start=self._layout.starts[last], rows=1)
            for parts, fewer in pairwise([*self._parts, whole]):
                shape = len(into.values), fewer.rows, fewer.columns
                device.parallel_for(_add_parts, shape, parts, fewer, into.non_finite)

        if self._thin:
            sums, deltas, errors = map(Matrix.of, (self._values[last], self.deltas, self._deltas[last]))
            self._thin.backward(sums, self._layer(self._weights, last), deltas, errors, self._parts[0])
            beside = [partial(add_parts, gradients)] if gradients else []
            device.concurrently(*beside, partial(back_from, last - 1))
        else:
            back_from(last)
