"""The rows that a population trades, and the walk that turns a candidate's signals into totals.

Signals come 32 rows to a word, in two masks: `up` asks for a long, `down` for a short, both for no position,
and neither to keep what is held.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numba import int32, uint32
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload
from numpy.typing import NDArray

from kernels.arrays import Flags, Floats, Integers, Singles
from kernels.fills import Rates, unit_profit
from kernels.jit import portable

SELL, BUY, NIGHTS, CONVERSION = range(4)
WON, LOST, BUYS, SELLS = range(4)
WORD = 32
TILE = 256  # rows that go through a network together, on either device

Book: TypeAlias = tuple[int, float, float, float, float, int, int]
"""The side held, its price and rollover count at entry; then won, lost, buys and sells so far."""


class Tape(NamedTuple):
    """Decisions in time order, shared by windows that may overlap."""

    inputs: Singles  # (rows, inputs)
    closed: Flags  # rows that force the position flat
    quotes: Floats  # ([SELL, BUY, NIGHTS, CONVERSION], quotes): where each row fills, then the closing quotes
    windows: Integers  # (windows, [first row, stop row, the quote at which the last trade closes])
    rates: Rates

    def padded_inputs(self) -> Singles:
        return pad_rows(self.inputs, TILE)

    def closed_words(self) -> NDArray[np.uint32]:
        return np.packbits(pad_rows(self.closed, TILE), bitorder="little").view(np.uint32)


def pad_rows(array: NDArray[np.generic], multiple: int) -> NDArray:  # type: ignore[type-arg]
    padded = np.zeros((-(-len(array) // multiple) * multiple, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def lowest_bit(mask: int) -> int:
    """The index of the lowest set bit. Each device has its own instruction for it."""
    return (mask & -mask).bit_length() - 1


overload(lowest_bit, target="cpu", strict=False)(lambda mask: lambda mask: uint32(trailing_zeros(mask)))


@portable
def rows_from(row: int) -> int:
    """The mask of a word's rows from this one on. The row may lie before or after the word."""
    return uint32(0xFFFFFFFF << min(max(row, 0), WORD))


@portable
def within(signals: int, closed: int, first: int, stop: int) -> int:
    """One mask with the closed rows set, cut to a window whose ends are counted from the word's first row."""
    return uint32((signals | closed) & rows_from(first) & ~rows_from(stop))


@portable
def changes(up: int, down: int, side: int) -> int:
    """The rows that ask for something other than `side`."""
    return uint32(down if side > 0 else up if side < 0 else up ^ down)


@portable
def side_at(up: int, down: int, bit: int) -> int:
    return int32(int32((up >> bit) & 1) - int32((down >> bit) & 1))


@portable
def empty_book() -> Book:
    return int32(0), 0.0, 0.0, 0.0, 0.0, int32(0), int32(0)


@portable
def rounder(quotes: Floats, closing: int) -> float:
    """Adding and subtracting this rounds a profit to about 1e-11 of the position's value.

    Sums of such profits are exact, so they are the same however threads and batches share the work.
    """
    return 65536.0 * quotes[BUY, closing] * quotes[CONVERSION, closing]


@portable
def turn(book: Book, side: int, row: int, quotes: Floats, rates: Rates, rounding: float) -> Book:
    """Close what the book holds at this row's quote, and hold `side` instead."""
    held, opened, since, won, lost, buys, sells = book
    at = uint32(row)
    sell, buy, nights = quotes[SELL, at], quotes[BUY, at], quotes[NIGHTS, at]
    profit = unit_profit(float(held), opened, sell if held > 0 else buy, nights - since, rates)
    profit = (profit * quotes[CONVERSION, at] + rounding) - rounding if held != 0 else 0.0
    gain = profit if profit > 0 else 0.0
    buys, sells = int32(buys + (held > 0)), int32(sells + (held < 0))
    return int32(side), buy if side > 0 else sell, nights, won + gain, lost + (gain - profit), buys, sells


@portable
def trade_word(book: Book, up: int, down: int, row: int, quotes: Floats, rates: Rates, rounding: float) -> Book:
    """Follow the signals of the word that starts at `row`, visiting only the rows where the position changes."""
    pending = changes(up, down, book[0])
    while pending != 0:
        bit = lowest_bit(pending)
        book = turn(book, side_at(up, down, bit), row + bit, quotes, rates, rounding)
        pending = uint32(changes(up, down, book[0]) & (uint32(0xFFFFFFFE) << bit))
    return book
