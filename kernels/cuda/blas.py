"""Multiplies matrices by cuBLASLt, on our arrays and our stream."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cublasLt as lt  # noqa: N813

from kernels.cuda.context import address
from kernels.cuda.launch import Launcher
from kernels.matrix import Matrix

_FLOAT32, _TF32 = 0, 77  # CUDA_R_32F and CUBLAS_COMPUTE_32F_FAST_TF32
_ONE_AND_ZERO = np.array([1, 0], np.float32)
_WORKSPACE = 2**25  # what NVIDIA recommends
_MANY = 40  # members for which a batched product's algorithm is chosen


class _Operand(NamedTuple):
    """Describes a matrix as cuBLAS, which is column-major, sees its memory."""

    rows: int
    columns: int
    pitch: int
    stride: int  # from member to member
    is_turned: bool
    alignment: int  # in bytes

    @classmethod
    def of(cls, matrix: Matrix) -> "_Operand":
        stored = matrix if matrix.column_step == 1 else matrix.transposed
        pitch, stride = max(stored.row_step, stored.columns), matrix.data.shape[1]
        alignment = 4 * int(np.gcd.reduce([4, pitch, stride, matrix.start]))
        return cls(stored.columns, stored.rows, pitch, stride, stored is not matrix, alignment)


_handle = cache(lt.create)


def _set(setter: Any, descriptor: int, attribute: int, value: np.generic) -> None:
    buffer = np.array([value])
    setter(descriptor, attribute, buffer.ctypes.data, buffer.nbytes)


@cache
def _descriptors(operands: tuple[_Operand, ...], members: int) -> list[int]:
    """Return the descriptors of the operation and of its four matrices, the last two of which are the result."""
    found = [lt.matmul_desc_create(_TF32, _FLOAT32)]
    for attribute, operand in zip(("TRANSA", "TRANSB"), operands, strict=False):
        _set(lt.matmul_desc_set_attribute, found[0], lt.MatmulDescAttribute[attribute], np.int32(operand.is_turned))
    for operand in operands:
        found.append(layout := lt.matrix_layout_create(_FLOAT32, *operand[:3]))
        for attribute, value in ("BATCH_COUNT", np.int32(members)), ("STRIDED_BATCH_OFFSET", np.int64(operand.stride)):
            _set(lt.matrix_layout_set_attribute, layout, lt.MatrixLayoutAttribute[attribute], value)
    return [*found, found[-1]]


@cache
def _algorithm(operands: tuple[_Operand, ...], members: int) -> Any:
    """Return cuBLAS's first choice. Trying several and keeping the quickest would make models differ between runs."""
    wishes: dict[str, np.generic] = {"MAX_WORKSPACE_BYTES": np.uint64(_WORKSPACE)}
    # Only a lone product may have its terms split, and then in the way that adds them in a fixed order.
    wishes["REDUCTION_SCHEME_MASK"] = np.uint32(lt.ReductionScheme["NONE" if members > 1 else "COMPUTE_TYPE"])
    for name, operand in zip("ABCD", (*operands, operands[-1]), strict=True):
        wishes[f"MIN_ALIGNMENT_{name}_BYTES"] = np.uint32(operand.alignment)
    preference, found, count = lt.matmul_preference_create(), lt.MatmulHeuristicResult(), np.zeros(1, np.int32)
    for name, value in wishes.items():
        _set(lt.matmul_preference_set_attribute, preference, lt.MatmulPreferenceAttribute[name], value)
    lt.matmul_algo_get_heuristic(
        _handle(), *_descriptors(operands, members), preference, 1, found.ptr, count.ctypes.data
    )
    lt.matmul_preference_destroy(preference)
    return found


def multiply(device: Launcher, a: Matrix, b: Matrix, out: Matrix, is_batched: bool) -> None:
    """Compute `a @ b`, by asking for its transpose, b.T @ a.T. The algorithm does not depend on the members' number."""
    matrices, needs = (b, a, out), lt.MatmulHeuristicResult()
    operands = tuple(map(_Operand.of, matrices))
    descriptors, algorithm = _descriptors(operands, len(out.data)), _algorithm(operands, _MANY if is_batched else 1).ptr
    lt.matmul_algo_check(_handle(), *descriptors, algorithm, needs.ptr)
    workspace = device.workspace(needs.workspace_size)
    left, right, result = (
        (address(matrix.data) + 4 * matrix.start, layout)
        for matrix, layout in zip(matrices, descriptors[1:], strict=False)
    )
    one, room = _ONE_AND_ZERO.ctypes.data, (address(workspace), workspace.nbytes)
    lt.matmul(
        _handle(), descriptors[0], one, *left, *right, one + 4, *result, *result, algorithm, *room, int(device.stream)
    )
