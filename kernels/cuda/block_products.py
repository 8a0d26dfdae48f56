"""Multiplies matrices that lie in shared memory, with all the warps of a block.

Places and sizes are constants of the calling kernel, so the loops unroll and the addresses cost no instructions.
"""

from typing import Any, NamedTuple

from numba import cuda, float32, int32, uint64
from numba.extending import overload

from kernels.arrays import DeviceArray
from kernels.cuda.tensor_cores import multiply_add
from kernels.jit import device_function

TILE = 16  # a warp's rows and columns at a time


class View(NamedTuple):
    start: int
    row_step: int
    column_step: int

    @property
    def transposed(self) -> "View":
        return View(self.start, self.column_step, self.row_step)


class Product(NamedTuple):
    """Describes `out = left @ right`. Past `depth`, up to a multiple of 8, one must hold zeros and the other no NaN."""

    left: View
    right: View
    out: View
    rows: int
    columns: int
    depth: int
    warps: int  # of the block
    first_warp: int = 0  # so that products with few tiles can run side by side
    accumulates: bool = False

    @property
    def tiles(self) -> int:
        return -(-self.rows // TILE) * -(-self.columns // TILE)


def pitch_for(width: int) -> int:
    """Return a length of rows at which a warp's reads, along them or across, fall in different banks."""
    return -(-width // 8) * 8 + 4


def for_each(function: Any, items: tuple[Any, ...], *args: Any) -> None:
    """Call `function(item, *args)` for each item. In a kernel the loop is unrolled, so constant items stay constant."""
    for item in items:
        function(item, *args)


@overload(for_each, strict=False, jit_options={"forceinline": True})
def _unrolled(function: Any, items: Any, *args: Any) -> Any:
    def first_and_rest(function: Any, items: Any, *args: Any) -> None:
        function(items[0], *args)
        for_each(function, items[1:], *args)

    return first_and_rest if len(items) else lambda function, items, *args: None


@device_function
def at(view: View, i: int, j: int) -> int:
    return uint64(view.start + i * view.row_step + j * view.column_step)


@device_function
def _sums_so_far(room: DeviceArray, own: Product, i: int, j: int) -> tuple[float, float, float, float]:
    if not own.accumulates:
        return float32(0), float32(0), float32(0), float32(0)
    out = own.out
    return room[at(out, i, j)], room[at(out, i, j + 4)], room[at(out, i + 8, j)], room[at(out, i + 8, j + 4)]


@device_function
def _store(room: DeviceArray, own: Product, i: int, j: int, sums: Any, epilogue: Any, args: Any) -> None:
    for n in range(4):
        row, column = i + 8 * (n >> 1), j + 4 * (n & 1)
        if (own.rows % TILE == 0 or row < own.rows) and (own.columns % TILE == 0 or column < own.columns):
            room[at(own.out, row, column)] = epilogue(sums[n], room, own, row, column, *args)


@device_function
def multiply(own: Product, room: DeviceArray, epilogue: Any, args: Any) -> None:
    """Set each `out[i, j]` to `epilogue(sum, room, own, i, j, *args)`. Whole tiles are read, even past the edges."""
    left, right, thread = own.left, own.right, cuda.threadIdx.x
    g, c, across = thread >> 2 & 7, thread & 3, -(-own.columns // TILE)
    # The order of the terms and of the columns is free, and this one spares the banks their conflicts.
    near, far = (c, c + 4) if left.column_step == 1 else (2 * c, 2 * c + 1)
    column = (g >> 1) + 4 * (g & 1)
    tile = int32((thread >> 5) - own.first_warp & own.warps - 1)
    while tile < -(-own.rows // TILE) * across:
        i, side = int32(uint64(tile) // uint64(across) * TILE) + g, int32(uint64(tile) % uint64(across) * TILE)
        first, second, j = _sums_so_far(room, own, i, side + c), _sums_so_far(room, own, i, side + c + 8), side + column
        for k in range(0, own.depth, 8):
            a, b = k + near, k + far
            rows = room[at(left, i, a)], room[at(left, i + 8, a)], room[at(left, i, b)], room[at(left, i + 8, b)]
            first = multiply_add(rows, (room[at(right, a, j)], room[at(right, b, j)]), first)
            if own.columns > 8:
                second = multiply_add(rows, (room[at(right, a, j + 8)], room[at(right, b, j + 8)]), second)
        _store(room, own, i, side + c, first, epilogue, args)
        if own.columns > 8:
            _store(room, own, i, side + c + 8, second, epilogue, args)
        tile = int32(tile + own.warps)
