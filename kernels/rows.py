"""Moves rows between tables, several times faster than NumPy's indexing does."""

from numba import uintp

from kernels.arrays import Float32s, Integers
from kernels.jit import cpu_kernel


@cpu_kernel
def copy_rows(source: Float32s, picked: Integers, out: Float32s, places: Integers) -> None:
    """Do `out[places] = source[picked]`."""
    for i in range(len(picked)):
        for j in range(source.shape[1]):
            out[uintp(places[i]), j] = source[uintp(picked[i]), j]
