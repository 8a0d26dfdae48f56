"""The second pass of CUDA scoring: each candidate's signals are traded in segments side by side, which are then joined.

A segment cannot know what position it starts with. It notes its first signal and the first change after that,
trades from there on, and leaves the rest to the join.
"""

from numba import cuda, int32, uint32, uint64

from kernels.arrays import DeviceArray
from kernels.fills import Rates
from kernels.jit import portable
from kernels.tape import BUYS, LOST, SELLS, TILE, WON, WORD, Book, rounder, rows_from, turn

FIELDS = 10
_FIRST_ROW, _FIRST_SIDE, _CHANGE_ROW, _SIDE, _PRICE, _NIGHTS = range(4, FIELDS)  # after the four totals


@portable
def lowest_bit(mask: int) -> int:
    return uint32(cuda.ffs(mask) - 1)


@portable
def changes(up: int, down: int, side: int) -> int:
    """The rows that ask for something other than `side`."""
    return uint32(down if side > 0 else up if side < 0 else up ^ down)


@portable
def side_at(up: int, down: int, bit: int) -> int:
    return int32(int32((up >> bit) & 1) - int32((down >> bit) & 1))


@portable
def empty_book() -> Book:
    return int32(0), 0.0, 0.0, 0.0, 0.0, 0, 0


@portable
def trade_word(book: Book, up: int, down: int, row: int, quotes: DeviceArray, rates: Rates, rounding: float) -> Book:
    """Follow the signals of the word that starts at `row`, visiting only the rows where the position changes."""
    pending = changes(up, down, book[0])
    while pending != 0:
        bit = lowest_bit(pending)
        book = turn(book, side_at(up, down, bit), row + bit, quotes, rates, rounding)
        pending = uint32(changes(up, down, book[0]) & (uint32(0xFFFFFFFE) << bit))
    return book


@portable
def trade_segment(
    window: int,
    segment: int,
    candidate: int,
    signals: DeviceArray,
    windows: DeviceArray,
    quotes: DeviceArray,
    rates: Rates,
    pieces: DeviceArray,
) -> None:
    origin = windows[window, 0] // TILE * TILE
    words = (windows[window, 1] - origin + WORD - 1) // WORD
    span = int32((words + pieces.shape[1] - 1) // pieces.shape[1])
    rounding = rounder(quotes, windows[window, 2])
    first_row, first_side, change_row, book = int32(-1), int32(0), int32(-1), empty_book()
    for word in range(int32(segment * span), int32(min(words, (segment + 1) * span))):
        both, row = signals[window, uint32(word), candidate], int32(origin + word * WORD)
        up, down = uint32(both), uint32(both >> uint64(WORD))
        if change_row < 0:
            unseen = uint32(up | down)
            if first_row < 0 and unseen != 0:
                bit = lowest_bit(unseen)
                first_row, first_side = int32(row + bit), side_at(up, down, bit)
            later = changes(up, down, first_side)
            if later == 0:
                continue
            change_row = int32(row + lowest_bit(later))
            up, down = uint32(up & rows_from(change_row - row)), uint32(down & rows_from(change_row - row))
        book = trade_word(book, up, down, row, quotes, rates, rounding)

    piece = pieces[window, segment, :, candidate]
    piece[_FIRST_ROW], piece[_FIRST_SIDE], piece[_CHANGE_ROW] = first_row, first_side, change_row
    piece[_SIDE], piece[_PRICE], piece[_NIGHTS], piece[WON], piece[LOST], piece[BUYS], piece[SELLS] = book


@portable
def join_segments(
    window: int,
    _: int,
    candidate: int,
    pieces: DeviceArray,
    windows: DeviceArray,
    quotes: DeviceArray,
    rates: Rates,
    totals: DeviceArray,
) -> None:
    rounding, book = rounder(quotes, windows[window, 2]), empty_book()
    for segment in range(pieces.shape[1]):
        piece = pieces[window, segment, :, candidate]
        first_row, first_side, change_row = (
            int32(piece[_FIRST_ROW]),
            int32(piece[_FIRST_SIDE]),
            int32(piece[_CHANGE_ROW]),
        )
        if first_row >= 0 and first_side != book[0]:
            book = turn(book, first_side, first_row, quotes, rates, rounding)
        if change_row >= 0:
            won, lost, buys, sells = turn(book, int32(0), change_row, quotes, rates, rounding)[3:]
            sums = won + piece[WON], lost + piece[LOST], buys + int(piece[BUYS]), sells + int(piece[SELLS])
            book = (int32(piece[_SIDE]), piece[_PRICE], piece[_NIGHTS]) + sums  # noqa: RUF005
    total = totals[window, candidate]
    total[WON], total[LOST], total[BUYS], total[SELLS] = turn(
        book, int32(0), windows[window, 2], quotes, rates, rounding
    )[3:]
