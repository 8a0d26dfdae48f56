"""Holds what both devices share to backtest a population: its input, and the step from signals to trade totals.

Signals come 32 rows to a word, in two masks: `up` asks for a long, `down` for a short, both for no position,
and neither to keep what is held.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import uint32, uint64
from numpy.typing import NDArray

from kernels.arrays import Bools, Float32s, Floats, Integers
from kernels.fills import Rates, unit_profit, unit_swap
from kernels.jit import device_function, where

SELL, BUY, NIGHTS, CONVERSION = range(4)
WON, LOST, BUYS, SELLS = range(4)
WORD = 32
TILE = 256  # rows that go through a network together, on either device

TradeTotals: TypeAlias = tuple[Any, Any, Any, Any, Any, Any, Any]
"""The side held, its price and rollover count at entry; then the sums over the trades of profit, |profit|, side and
|side|. These need no branch, and give won, lost, buys and sells. Each is a number or a vector."""


class ScoringData(NamedTuple):
    """Holds decision rows in time order, shared by windows that may overlap."""

    inputs: Float32s  # (rows, inputs)
    closed: Bools  # rows that force the position flat
    quotes: Floats  # ([SELL, BUY, NIGHTS, CONVERSION], quotes): where each row fills, then the closing quotes
    windows: Integers  # (windows, [first row, stop row, the quote at which the last trade closes])
    rates: Rates | None  # None if a profit is the difference of two quotes and no more, which halves the work

    def closed_words(self) -> NDArray[np.uint32]:
        return np.packbits(pad_rows(self.closed, TILE), bitorder="little").view(np.uint32)


def pad_rows(array: NDArray[Any], multiple: int, spare: int = 0) -> NDArray[Any]:
    padded = np.zeros((-(-len(array) // multiple) * multiple + spare, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


@device_function
def _rows_from(row: int) -> int:
    """Return the mask of a word's rows from this one on. The row may lie before or after the word."""
    return uint32(0xFFFFFFFF << min(max(row, 0), WORD))


@device_function
def clip_signals(signals: int, closed: int, first: int, stop: int) -> int:
    """Set the closed rows in a signal mask, and cut it to a window whose ends count from the word's first row."""
    return uint32((signals | closed) & _rows_from(first) & ~_rows_from(stop))


@device_function
def _held(entries: int, keeps: int, before: int) -> tuple[int, int]:
    """Extend each entry through the rows after it that keep the position: a carry ripples along each such run."""
    last = uint32(before) >> uint32(WORD - 1)
    held = uint32(entries | (((entries << 1 | last) + keeps) ^ keeps) & keeps)
    return held, uint32(held ^ (held << 1 | last))


@device_function
def positions(up: int, down: int, longs: int, shorts: int) -> tuple[int, int, int]:
    """Return a word's long rows, its short rows and its turns, given the long and short rows of the word before."""
    keeps = uint32(~(up | down))
    longs, long_turns = _held(uint32(up & ~down), keeps, longs)
    shorts, short_turns = _held(uint32(down & ~up), keeps, shorts)
    return longs, shorts, uint32(long_turns | short_turns)


@device_function
def side_at(longs: Any, shorts: Any, bit: int) -> Any:
    return where(longs & bit != 0, 1.0, where(shorts & bit != 0, -1.0, 0.0))


@device_function
def rounding_offset(quotes: Floats, closing: int) -> float:
    """Return a number that, added and then subtracted, rounds a profit to about 1e-11 of the position's value.

    Sums of such profits are exact, so they are the same however threads and batches share the work.
    """
    return 65536.0 * quotes[BUY, closing] * quotes[CONVERSION, closing]


@device_function
def switch_side(
    totals: TradeTotals, side: Any, row: int, quotes: Floats, rates: Rates | None, rounding: float
) -> TradeTotals:
    """Close the open position at this row's quote, add its profit to the totals, and hold `side` instead.

    Only the rows that trade are visited, so the swap falls on the entry's price and not on each night's.
    """
    held, opened, since, net, gross, balance, trades = totals
    at = uint64(row)
    sell, buy = quotes[SELL, at], quotes[BUY, at]
    closed = where(held > 0, sell, buy)
    if rates is None:
        profit, nights = held * (closed - opened), 0.0
    else:
        nights = quotes[NIGHTS, at]
        swap = unit_swap(held, opened, nights - since, rates)
        profit = where(held != 0, unit_profit(held, opened, closed, swap, rates), 0.0) * quotes[CONVERSION, at]
    profit = (profit + rounding) - rounding
    sums = net + profit, gross + abs(profit), balance + held, trades + abs(held)
    return side, where(side > 0, buy, sell), nights, sums[0], sums[1], sums[2], sums[3]


@device_function
def results(totals: TradeTotals) -> tuple[Any, Any, Any, Any]:
    """Return won, lost, buys and sells."""
    _, _, _, net, gross, balance, trades = totals
    return (gross + net) / 2, (gross - net) / 2, (trades + balance) / 2, (trades - balance) / 2
