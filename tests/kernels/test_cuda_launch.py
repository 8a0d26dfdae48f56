"""What the driver is given for our arrays and launches, shown without a GPU."""

import ctypes
import gc
import re
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("numba_cuda", reason="needs the cuda extra")

from numba import cuda
from numba.cuda.cudadrv.driver import AutoFreePointer
from numba.cuda.typing.typeof import typeof

from kernels.cuda import kernel, memory
from kernels.cuda.context import address
from kernels.matrix import Matrix


@pytest.fixture
def gpu(monkeypatch):
    """Return a `Memory` whose `held` lists the slabs that have not been freed."""
    gpu, starts = memory.Memory(), iter(range(2**32, 2**40, 2**32))
    gpu.stream, gpu.held = 0, {}

    def memalloc(size):
        start = next(starts)
        gpu.held[start] = AutoFreePointer(None, ctypes.c_void_p(start), size, finalizer=lambda: gpu.held.pop(start))
        return gpu.held[start].own()

    monkeypatch.setattr(cuda, "current_context", lambda: SimpleNamespace(memalloc=memalloc))
    return gpu


def test_small_arrays_lie_apart_in_slabs_that_are_freed_with_their_last(gpu):
    rng = np.random.default_rng(0)
    arrays = [gpu.empty(tuple(rng.integers(1, 80, n % 4)), ("f4", "u1", "f8,?")[n % 3]) for n in range(600)]
    spans = sorted((address(each), address(each) + each.nbytes) for each in arrays)
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))
    assert all(start % 256 == 0 and stop - (slab := start >> 32 << 32) <= gpu.held[slab].size for start, stop in spans)
    assert all(each.strides == np.empty(each.shape, each.dtype).strides for each in arrays)
    assert len(gpu.held) > 2

    view = arrays[2].reshape(arrays[2].size)
    del arrays
    gc.collect()
    assert list(gpu.held)[:-1] == [address(view) >> 32 << 32]


def test_a_launch_passes_the_parameters_that_numba_compiles_a_kernel_for(gpu, monkeypatch):
    def nothing(matrix, numbers):
        pass

    array, numbers = gpu.empty((3, 5), np.float32), (True, 2.5, np.float32(1.5), np.uint32(7), 2**63 + 1)
    args, seen = (Matrix(array, -1, 2, 3, 4, 5), numbers), []
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=(8, 0)))
    ptx, _ = cuda.compile_ptx(nothing, tuple(map(typeof, args)), cc=(8, 0))
    kinds = [np.dtype(f"{kind}{int(bits) // 8}") for kind, bits in re.findall(r"\.param \.([uf])(\d+)", ptx)]

    def launch(_, *settings):
        pointers = (ctypes.c_size_t * len(kinds)).from_address(settings[-2])
        values = [np.frombuffer(ctypes.string_at(at, 8), kind)[0] for at, kind in zip(pointers, kinds, strict=True)]
        seen.append((settings[:-2], values))
        return (kernel.driver.CUresult.CUDA_SUCCESS,)

    monkeypatch.setattr(kernel.driver, "cuLaunchKernel", launch)
    ours = kernel.Kernel(nothing)
    ours._dispatcher = Mock()
    ours._dispatcher.compile.return_value.library.get_cufunc.return_value.handle = 1
    for each in (args, args, (args[0], (False, *numbers[1:])), (args[0], (0, *numbers[1:]))):
        ours[(2, 3), 64, 9, 16](*each)
    fields = [0, 0, 15, 4, address(array), 3, 5, 20, 4]
    assert seen[0] == ((2, 3, 1, 64, 1, 1, 16, 9), [*fields, 2**64 - 1, 2, 3, 4, 5, *numbers])
    assert ours._dispatcher.compile.call_count == 2  # only the last has other types
