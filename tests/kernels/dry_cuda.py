"""A stand-in for the GPU that compiles every kernel it is asked to launch, and runs none."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from numba import cuda
from numba.cuda.typing.typeof import typeof

from kernels.cuda.device import Cuda


class DryCuda(Cuda):
    stream = recording = None
    shared_memory, multiprocessors = 227 * 1024, 132

    def __init__(self, capability=(9, 0)):
        self.capability, self.ptx = capability, {}

    def compiled(self, factory, *variant, lto=None, **options):
        return _Launcher(self, factory(*variant), options)

    def batched_matmul(self, *args):
        with patch("kernels.cuda.blas.multiply"):
            super().batched_matmul(*args)

    def zeros(self, shape, dtype):
        return np.zeros(shape, dtype)

    def to_device(self, array):
        return array.copy()

    copy = to_device


def _holds_none(value):
    return any(map(_holds_none, value)) if isinstance(value, tuple) else value is None


class _Launcher:
    def __init__(self, device, kernel, options):
        self.device, self.kernel, self.options = device, kernel, options

    def __getitem__(self, configuration):
        assert configuration[3] <= self.device.shared_memory
        return self

    def __call__(self, *args):
        assert not _holds_none(args), "numba compiles such a kernel, but cannot launch it"
        if self.kernel.__name__ not in self.device.ptx:
            signature = tuple(typeof(arg) for arg in args)
            gpu = SimpleNamespace(compute_capability=self.device.capability)
            with patch("numba.cuda.dispatcher.get_current_device", return_value=gpu):
                ptx, _ = cuda.compile_ptx(self.kernel, signature, cc=self.device.capability, **self.options)
            self.device.ptx[self.kernel.__name__] = ptx
