"""Lays out a block's shared memory, and lists the products of a pass through it."""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

from numba import int32, uint32, uint64

from kernels.cuda.block_products import TILE, Product, View, pitch_for
from kernels.jit import device_function
from kernels.weights import MlpLayout, padded

_RESERVED = 1024  # bytes of shared memory that the system takes for each block


class Block(NamedTuple):
    rows: int  # that pass through the network together
    warps: int
    sharing: int  # blocks on a multiprocessor, which hide each other's waits


_LONE = Block(256, 32, 1)  # the quickest, when there are multiprocessors to spare
_SHARED = Block(64, 8, 4), Block(128, 16, 2), Block(64, 8, 3), Block(64, 16, 2)
_LARGE = Block(128, 32, 1), Block(64, 32, 1), Block(32, 16, 1)


class Spread(NamedTuple):
    """Places a network's weights, or their gradients, with gaps after their rows, against conflicts of banks."""

    start: int
    layers: tuple[tuple[int, int, int, int], ...]  # each one's first weight, rows, width and gap
    views: tuple[View, ...]
    end: int

    @classmethod
    def of(cls, layout: MlpLayout, start: int, unit: int) -> "Spread":
        """Lengthen the rows to an odd number of units. Shorter ones share their banks without conflict."""
        layers, views, moved = [], [], start
        for first, inputs, width in layout.table.tolist():
            gap = (unit - width) % (2 * unit) if width > 4 else 0
            layers.append((first, padded(inputs), width, gap))
            views.append(View(moved + first, width + gap, 1))
            moved += padded(inputs) * gap
        zeros = TILE * max(view.row_step for view in views)  # whole tiles are read
        return cls(start, tuple(layers), tuple(views), moved + layout.size + zeros)


@device_function
def place_in(spread: Spread, k: int) -> int:
    """Return where the k-th weight, or its gradient, lies."""
    place = uint32(spread.start + k)
    for first, rows, width, gap in spread.layers:
        row = uint32(uint32(max(int32(k - first), int32(0))) // uint32(width))
        place = uint32(place + gap * min(row, uint32(rows)))
    return uint64(place)


class Plan(NamedTuple):
    """Holds the constants of a kernel. Places count floats from the start of shared memory."""

    block: Block
    sizes: tuple[int, ...]
    width: int  # of a row before its encoding
    threads: int
    share: int  # the rows that a warp fetches
    turns: int  # the loads in which a warp fetches one row
    size: int  # how many weights a member has
    weights: Spread
    sums: Spread  # their gradients
    lengths: int  # where the lengths of each input's weights lie
    end: int
    inputs: View
    hidden: tuple[Product, ...]  # the way forward
    last: Product  # its results are the errors, which replace the targets
    back: tuple[tuple[Product, View], ...]  # each with the values whose errors it finds
    gradients: tuple[Product, ...]


def laid_out(layout: MlpLayout, width: int, block: Block) -> Plan:
    (rows, warps, _), sizes = block, layout.sizes
    # A warp reads eight columns of four rows of weights at once, and adds to four columns of eight rows of sums.
    weights = Spread.of(layout, start=0, unit=8)
    sums = Spread.of(layout, start=weights.end, unit=4)
    views, end = [], sums.end + sizes[0]
    for columns in (*(size + 1 for size in sizes[:-1]), *sizes[1:]):
        views.append(View(end, pitch_for(columns), 1))
        end += rows * pitch_for(columns)
    values, errors = [*views[: len(sizes) - 1], views[-1]], views[len(sizes) - 1 :]

    forward, back, gradients, busy = [], [], [], 0
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        layer, own_sums = weights.views[index], sums.views[index]
        forward.append(Product(values[index], layer, values[index + 1], rows, outputs, inputs + 1, warps))
        onward = Product(errors[index], layer.transposed, errors[index - 1], rows, inputs, outputs, warps)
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
        size=layout.size,
        weights=weights,
        sums=sums,
        lengths=sums.end,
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
