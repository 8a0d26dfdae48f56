"""A stand-in for the GPU that runs a block's threads as Python's, with warp instructions as the PTX manual has them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np

from kernels.cpu.device import Cpu


class SlowCuda(Cpu):
    """Runs block kernels itself and all else on the CPU. It also stands in for the `cuda` module that they call."""

    stream, shared_memory, multiprocessors = None, 0, 0

    def __init__(self):
        self._own = threading.local()
        self.shared, self.atomic = SimpleNamespace(array=self._shared_array), SimpleNamespace(inc=_increment)
        self.local = SimpleNamespace(array=lambda shape, kind: np.full(shape, np.nan).astype(kind.name))

    def compiled(self, factory, *variant, **_):
        self._kernel = factory(*variant)
        return self

    def capture(self, work):
        return work

    def __getitem__(self, configuration):
        return lambda *args, kernel=self._kernel: self._launch(kernel, *configuration, args)

    def _launch(self, kernel, grid, threads, _, size, args):
        self.gridDim = SimpleNamespace(x=grid[0])
        self._block, self._warps = threading.Barrier(threads), [threading.Barrier(32) for _ in range(threads // 32)]
        self._posted = [None] * threads

        def run(thread):
            self._own.x = thread
            try:
                with np.errstate(all="ignore"):
                    kernel(*args)
            except threading.BrokenBarrierError:
                pass
            except Exception:
                for barrier in (self._block, *self._warps):
                    barrier.abort()
                raise

        with ThreadPoolExecutor(threads) as pool:
            for x, y in np.ndindex(grid):
                self.blockIdx, self._size, self._shared = SimpleNamespace(x=x, y=y), size // 4, {}
                list(pool.map(run, range(threads)))

    def _shared_array(self, shape, kind):
        return self._shared.setdefault((shape, kind), np.full(shape or self._size, np.nan).astype(kind.name))

    @property
    def threadIdx(self):  # noqa: N802
        return self._own

    def _exchange(self, value, barrier, first, count):
        self._posted[self._own.x] = value
        barrier.wait()
        values = self._posted[first : first + count]
        barrier.wait()
        return values

    def _of_warp(self, value):
        return self._exchange(value, self._warps[self._own.x // 32], self._own.x // 32 * 32, 32)

    def threadfence(self):
        pass

    def syncthreads(self):
        self._block.wait()

    def syncthreads_or(self, flag):
        return any(self._exchange(flag, self._block, 0, len(self._posted)))

    def shfl_sync(self, _, value, lane):
        return self._of_warp(value)[lane]

    def shfl_down_sync(self, _, value, distance):
        lane = self._own.x % 32
        return self._of_warp(value)[lane + distance if lane + distance < 32 else lane]

    def multiply_add(self, left, right, sums):
        held, (g, c) = np.float32(self._of_warp((*left, *right))).reshape(8, 4, 6), divmod(self._own.x % 32, 4)
        rows, columns = held[g].T[[0, 2, 1, 3]].reshape(2, 8), held[2 * c : 2 * c + 2, :, 4:].mT.reshape(2, 8)
        return tuple(sums + (rows @ columns.T).ravel())


def _increment(array, index, last):
    old = array[index]
    array[index] = 0 if old >= last else old + 1
    return old
