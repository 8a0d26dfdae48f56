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
"""The side held, its price and rollover count at entry; then won, lost, buys and sells so far. Numbers or vectors."""


class ScoringData(NamedTuple):
    """Holds decision rows in time order, shared by windows that may overlap."""

    inputs: Float32s  # (rows, inputs)
    closed: Bools  # rows that force the position flat
    quotes: Floats  # ([SELL, BUY, NIGHTS, CONVERSION], quotes): where each row fills, then the closing quotes
    windows: Integers  # (windows, [first row, stop row, the quote at which the last trade closes])
    rates: Rates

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
def rounding_offset(quotes: Floats, closing: int) -> float:
    """Return a number that, added and then subtracted, rounds a profit to about 1e-11 of the position's value.

    Sums of such profits are exact, so they are the same however threads and batches share the work.
    """
    return 65536.0 * quotes[BUY, closing] * quotes[CONVERSION, closing]


@device_function
def switch_side(totals: TradeTotals, side: Any, row: int, quotes: Floats, rates: Rates, rounding: float) -> TradeTotals:
    """Close the open position at this row's quote, add its profit to the totals, and hold `side` instead.

    Only the rows that trade are visited, so the swap falls on the entry's price and not on each night's.
    """
    held, opened, since, won, lost, buys, sells = totals
    at = uint64(row)
    sell, buy, nights = quotes[SELL, at], quotes[BUY, at], quotes[NIGHTS, at]
    profit = unit_profit(
        held, opened, where(held > 0, sell, buy), unit_swap(held, opened, nights - since, rates), rates
    )
    profit = where(held != 0, (profit * quotes[CONVERSION, at] + rounding) - rounding, 0.0)
    won, lost = where(profit > 0, won + profit, won), where(profit > 0, lost, lost - profit)
    buys, sells = where(held > 0, buys + 1, buys), where(held < 0, sells + 1, sells)
    return side, where(side > 0, buy, sell), nights, won, lost, buys, sells
