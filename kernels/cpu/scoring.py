"""Population scoring on the CPU: each tile of rows stays in the first-level cache while the candidates pass over it."""

from typing import NamedTuple

import numpy as np
from numba import int32
from numpy.typing import NDArray

from kernels.arrays import Floats, Integers, Singles
from kernels.cpu.lanes import LANES, greater, load
from kernels.cpu.network import by_lanes, forward, scratch_for
from kernels.cpu.threads import share
from kernels.fills import Rates
from kernels.jit import cpu_kernel, portable
from kernels.network import edge, weight_count
from kernels.tape import TILE, WORD, Book, Tape, rounder, trade_word, turn, within


class _Job(NamedTuple):
    rows: Singles
    closed: NDArray[np.uint32]
    quotes: Floats
    windows: Integers
    rates: Rates
    sizes: Integers
    edge: np.float32


@portable
def _signals(sums: Singles, at: int, edge: np.float32) -> tuple[int, int]:
    up = down = 0
    for lane in range(0, WORD, LANES):
        up |= greater(load(sums, at + lane), edge) << lane
        down |= greater(-edge, load(sums, at + lane)) << lane
    return up, down


@portable
def _read(books: Floats, c: int) -> Book:
    return (
        int32(books[c, 0]),
        books[c, 1],
        books[c, 2],
        books[c, 3],
        books[c, 4],
        int32(books[c, 5]),
        int32(books[c, 6]),
    )


@portable
def _write(books: Floats, c: int, book: Book) -> None:
    books[c, 0], books[c, 1], books[c, 2], books[c, 3], books[c, 4], books[c, 5], books[c, 6] = book


@cpu_kernel
def _score(start: int, stop: int, job: _Job, weights: Singles, scratch: Singles, books: Floats) -> None:
    """Fill the books of candidates `start` to `stop`, counted through all the windows."""
    rows, closed, quotes, windows, rates, sizes, edge = job
    population, size = len(books) // len(windows), len(weights) // len(books)
    books[start:stop] = 0
    for window in range(start // population, -(-stop // population)):
        first, end, closing = windows[window, 0], windows[window, 1], windows[window, 2]
        candidates = range(max(start, window * population), min(stop, (window + 1) * population))
        rounding = rounder(quotes, closing)
        for tile in range(first - first % WORD, end, TILE):
            words = -(-min(TILE, end - tile) // WORD)
            for c in candidates:
                sums = forward(sizes, weights, c * size, rows, tile, words * WORD // LANES, scratch)
                book = _read(books, c)
                for word in range(words):
                    row = tile + word * WORD
                    up, down = _signals(scratch, sums + word * WORD, edge)
                    up = within(up, closed[row // WORD], first - row, end - row)
                    down = within(down, closed[row // WORD], first - row, end - row)
                    book = trade_word(book, up, down, row, quotes, rates, rounding)
                _write(books, c, book)
        for c in candidates:
            _write(books, c, turn(_read(books, c), 0, closing, quotes, rates, rounding))


class CpuScorer:
    def __init__(self, tape: Tape, sizes: tuple[int, ...], threshold: float, population: int) -> None:
        rows, closed, limit = by_lanes(tape.padded_inputs()), tape.closed_words(), np.float32(edge(threshold))
        self._job = _Job(rows, closed, tape.quotes, tape.windows, tape.rates, np.array(sizes), limit)
        self._books = np.zeros((len(tape.windows), population, 7))
        self._nanoseconds = np.mean(tape.windows[:, 1] - tape.windows[:, 0]) * (1 + weight_count(sizes) / 50)

    def __call__(self, weights: Singles) -> Floats:
        flat, books = weights.reshape(-1), self._books.reshape(-1, 7)

        def score(start: int, stop: int) -> None:
            _score(start, stop, self._job, flat, scratch_for(self._job.sizes), books)

        share(score, len(books), self._nanoseconds)
        return self._books[..., 3:]
