"""Lays out a block's shared memory, and lists the products of a pass through it."""

from functools import cache
from typing import NamedTuple

from kernels.cuda.block_products import TILE, Product, View, pitch_for
from kernels.weights import MlpLayout

_RESERVED = 1024  # bytes of shared memory that the system takes for each block


class Block(NamedTuple):
    rows: int  # that pass through the network together
    warps: int
    sharing: int  # blocks on a multiprocessor, which hide each other's waits


_LONE = Block(256, 32, 1)  # the quickest, when there are multiprocessors to spare
_SHARED = Block(64, 8, 4), Block(128, 16, 2), Block(64, 8, 3), Block(64, 16, 2)
_LARGE = Block(128, 32, 1), Block(64, 32, 1), Block(32, 16, 1)


class Plan(NamedTuple):
    """Holds the constants of a kernel. Places count floats from the start, where the weights lie."""

    block: Block
    sizes: tuple[int, ...]
    width: int  # of a row before its encoding
    threads: int
    share: int  # the rows that a warp fetches
    turns: int  # the loads in which a warp fetches one row
    weights: int  # how many a member has
    sums: int  # where their gradients lie
    lengths: int  # where the lengths of each input's weights lie
    end: int
    inputs: View
    hidden: tuple[Product, ...]  # the way forward
    last: Product  # its results are the errors, which replace the targets
    back: tuple[tuple[Product, View], ...]  # each with the values whose errors it finds
    gradients: tuple[Product, ...]


def laid_out(layout: MlpLayout, width: int, block: Block) -> Plan:
    (rows, warps, _), sizes = block, layout.sizes
    sums = layout.size + TILE * max(sizes[1:])  # whole tiles are read, so zeros follow the weights
    views, end = [], 2 * sums + sizes[0]
    for columns in (*(size + 1 for size in sizes[:-1]), *sizes[1:]):
        views.append(View(end, pitch_for(columns), 1))
        end += rows * pitch_for(columns)
    values, errors = [*views[: len(sizes) - 1], views[-1]], views[len(sizes) - 1 :]

    forward, back, gradients, busy = [], [], [], 0
    for index, (start, inputs, outputs) in enumerate(layout.table.tolist()):
        weights, own_sums = View(start, outputs, 1), View(sums + start, outputs, 1)
        forward.append(Product(values[index], weights, values[index + 1], rows, outputs, inputs + 1, warps))
        onward = Product(errors[index], weights.transposed, errors[index - 1], rows, inputs, outputs, warps)
        back.append((onward, values[index]))
        shape = inputs + 1, outputs, rows
        gradients.append(Product(values[index].transposed, errors[index], own_sums, *shape, warps, busy, True))
        busy += gradients[-1].tiles
    return Plan(
        block,
        sizes,
        width,
        threads=32 * warps,
        share=rows // warps,
        turns=-(-width // 32),
        weights=layout.size,
        sums=sums,
        lengths=2 * sums,
        end=end + TILE,
        inputs=values[0],
        hidden=tuple(forward[:-1]),
        last=forward[-1],
        back=tuple(back[:0:-1]),
        gradients=tuple(gradients),
    )


@cache
def plan_for(layout: MlpLayout, width: int, shared_memory: int, is_lone: bool) -> Plan | None:
    """Return the quickest plan that fits in the most that a block may have. All plans add in the same order."""
    for block in (_LONE, *_LARGE) if is_lone else (*_SHARED, *_LARGE):
        plan = laid_out(layout, width, block)
        if (4 * plan.end + 2 * _RESERVED) * block.sharing <= shared_memory + _RESERVED:
            return plan
    return None
