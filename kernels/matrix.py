"""Views flat rows of float32 as a matrix for each member of a batch, so that slices and transposes are free."""

from typing import NamedTuple

from numba import uint64

from kernels.arrays import DeviceArray
from kernels.jit import device_function

LONG = 8192  # rows or terms, from which on a GPU leaves even a lone product to cuBLAS
THIN = 8  # columns
STRIP = 16  # rows, over which a thin layer's gradient is summed at a time


class Matrix(NamedTuple):
    data: DeviceArray  # (members, values)
    start: int
    rows: int
    columns: int
    row_step: int
    column_step: int

    @classmethod
    def of(cls, array: DeviceArray, columns: int | None = None) -> "Matrix":
        """View the first columns of a contiguous (members, rows, width) array."""
        members, rows, width = array.shape
        return cls(array.reshape(members, rows * width), 0, rows, columns or width, width, 1)

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.data, self.start, self.columns, self.rows, self.column_step, self.row_step)


@device_function
def place(matrix: Matrix, i: int, j: int) -> int:
    """Return an element's index in its member's data. The matrix must not be transposed."""
    return uint64(matrix.start + i * matrix.row_step + j)


@device_function
def unchanged(value: float, m: int, i: int, j: int) -> float:
    """Return the value as it is. This is the default epilogue of a matrix product."""
    return value
