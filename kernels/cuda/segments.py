"""Trades a candidate's signals in parallel segments, and joins those in a tree: the second pass of CUDA scoring.

A segment cannot know what position it starts with. It notes its first signal and the first change after that, trades
from there on, and leaves the trade between the two to whoever joins it to the segment before.
"""

from typing import TypeAlias

from numba import cuda, int32, uint32, uint64

from kernels.arrays import DeviceArray
from kernels.fills import Rates
from kernels.jit import device_function
from kernels.scoring import (
    BUYS,
    LOST,
    SELLS,
    TILE,
    WON,
    WORD,
    TradeTotals,
    positions,
    results,
    rounding_offset,
    side_at,
    switch_side,
)

FIELDS = 10
FAN_IN = 6  # pieces that one thread joins

Prices: TypeAlias = tuple[DeviceArray, DeviceArray]  # the windows and quotes of a `ScoringData`
Costs: TypeAlias = Rates | None  # a kernel cannot be given None, so it is the default
Head: TypeAlias = tuple[int, float, int]
"""The row and side of a piece's first signal, and the row of its first change. A row is -1 until there is one."""


@device_function
def _lowest(mask: int) -> int:
    """Clear all bits but the lowest."""
    return uint32(mask & uint32(-mask))


@device_function
def _row_of(bit: int, first: int) -> int:
    return uint32(first + 31 - cuda.clz(int32(bit)))


@device_function
def _nothing() -> tuple[Head, TradeTotals]:
    return (int32(-1), 0.0, int32(-1)), (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@device_function
def _read(piece: DeviceArray) -> tuple[Head, TradeTotals]:
    head = int32(piece[0]), piece[1], int32(piece[2])
    return head, (piece[3], piece[4], piece[5], piece[6], piece[7], piece[8], piece[9])


@device_function
def _write(piece: DeviceArray, head: Head, totals: TradeTotals) -> None:
    piece[0], piece[1], piece[2] = head
    piece[3], piece[4], piece[5], piece[6], piece[7], piece[8], piece[9] = totals


@device_function
def trade_segment(
    window: int,
    segment: int,
    candidate: int,
    signals: DeviceArray,
    prices: Prices,
    pieces: DeviceArray,
    rates: Costs = None,
) -> None:
    windows, quotes = prices
    origin = windows[window, 0] // TILE * TILE
    words = (windows[window, 1] - origin + WORD - 1) // WORD
    span = int32(uint32(words + pieces.shape[1] - 1) // uint32(pieces.shape[1]))
    rounding = rounding_offset(quotes, windows[window, 2])
    (first_row, first_side, change_row), totals = _nothing()
    longs = shorts = uint32(0)
    for word in range(int32(segment * span), int32(min(words, (segment + 1) * span))):
        both, row = signals[window, uint32(word), candidate], uint32(origin + word * WORD)
        up, down = uint32(both), uint32(both >> uint64(WORD))
        longs, shorts, turns = positions(up, down, longs, shorts)
        if change_row < 0:
            if first_row < 0 and up | down:
                bit = _lowest(uint32(up | down))
                first_row, first_side = int32(_row_of(bit, row)), side_at(longs, shorts, bit)
                turns = uint32(turns & ~bit)
            if turns:
                change_row = int32(_row_of(_lowest(turns), row))
        while turns:
            bit = _lowest(turns)
            totals = switch_side(totals, side_at(longs, shorts, bit), _row_of(bit, row), quotes, rates, rounding)
            turns = uint32(turns ^ bit)
    _write(pieces[window, segment, :, candidate], (first_row, first_side, change_row), totals)


@device_function
def _joined(
    head: Head, totals: TradeTotals, pieces: DeviceArray, quotes: DeviceArray, rates: Costs, rounding: float
) -> tuple[Head, TradeTotals]:
    """Join each of `pieces` in turn to the piece that `head` and `totals` describe."""
    first_row, first_side, change_row = head
    for index in range(len(pieces)):
        (row, side, change), later = _read(pieces[index])
        if first_row < 0:
            first_row, first_side = row, side
        elif row >= 0 and side != (first_side if change_row < 0 else totals[0]):
            change_row = row if change_row < 0 else change_row
            totals = switch_side(totals, side, row, quotes, rates, rounding)
        if change >= 0:
            change_row = change if change_row < 0 else change_row
            _, _, _, a, b, c, d = switch_side(totals, 0.0, change, quotes, rates, rounding)
            totals = later[0], later[1], later[2], a + later[3], b + later[4], c + later[5], d + later[6]
    return (first_row, first_side, change_row), totals


@device_function
def join_some(
    window: int,
    group: int,
    candidate: int,
    pieces: DeviceArray,
    prices: Prices,
    fewer: DeviceArray,
    rates: Costs = None,
) -> None:
    windows, quotes = prices
    head, totals = _nothing()
    own = pieces[window, group * FAN_IN : (group + 1) * FAN_IN, :, candidate]
    head, totals = _joined(head, totals, own, quotes, rates, rounding_offset(quotes, windows[window, 2]))
    _write(fewer[window, group, :, candidate], head, totals)


@device_function
def join_all(
    window: int, _: int, candidate: int, pieces: DeviceArray, prices: Prices, out: DeviceArray, rates: Costs = None
) -> None:
    windows, quotes = prices
    closing, flat = windows[window, 2], (int32(0), 0.0, int32(0))  # a window is known to start flat
    rounding = rounding_offset(quotes, closing)
    total = out[window, candidate]
    totals = _joined(flat, _nothing()[1], pieces[window, :, :, candidate], quotes, rates, rounding)[1]
    closed = switch_side(totals, 0.0, closing, quotes, rates, rounding)
    total[WON], total[LOST], total[BUYS], total[SELLS] = results(closed)
