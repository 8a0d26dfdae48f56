"""Finds, parses and checks the further columns of a file: `funding`, `carry`, and those that a policy reads."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bot.files.errors import FileError, option, quoted, require
from bot.files.names import folded, words
from bot.files.numbers import FRACTIONS, parse_numbers
from bot.files.table import Column, Row, matches
from kernels.arrays import Floats, Integers
from strategies.market.bars import CARRY, COLUMNS, FUNDING, Bars
from strategies.settings import duration_text

_NAMES = {
    FUNDING: "funding fundingrate fundingrates fundrate lastfundingrate fundingsum fundingratesum realizedfundingrate",
    CARRY: "carry carryrate rollyield",
}
RATES = tuple(_NAMES)  # read wherever a file has them
_UNITS = {"pct": 100, "percent": 100, "bp": 10_000, "bps": 10_000, "share": 1}
_SETTLEMENT = 8 * 3600  # the longest usual time between two
_MOST_USUAL = 0.002  # twenty times the usual rate of a settlement, and a fifth of it in percent


def find_further(
    header: Row, wanted: Sequence[str], stated: Mapping[str, int | None], taken: Collection[int]
) -> dict[str, int]:
    """Return the place of each further column. `stated` has those that the user has placed, or left out as None."""
    found = {}
    free = {index: cell for index, cell in enumerate(header) if index not in taken}
    for name in dict.fromkeys((*RATES, *(name for name in wanted if name not in COLUMNS))):
        if name in stated:
            places = [index for index in [stated[name]] if index is not None]
        else:
            places = [index for index, cell in free.items() if cell == name]
            places = places or [index for index, cell in free.items() if _is_spelling(cell, name)]
        if len(places) > 1:
            fix = f"choose one with {option('columns', f'{name}=NUMBER')}" if name in RATES else "rename one"
            raise FileError(f"columns {places[0] + 1} and {places[1] + 1} could both be the {name}; {fix}")
        if places:
            found[name] = places[0]
        elif name in wanted:
            has = f"among {', '.join(map(quoted, header[:20]))}" if any(header) else "and no header"
            raise FileError(f"it has no column {quoted(name)} {has}; add it, or take it out of the policy's features")
    return found


def _is_spelling(cell: str, name: str) -> bool:
    if name in _NAMES:
        return "".join(word for word in words(cell) if word not in _UNITS) in _NAMES[name].split()
    return folded(cell) == folded(name)


def _divisor(label: str) -> int | None:
    """Return how many of the unit that a header names make 1."""
    return 100 if "%" in label else next((_UNITS[word] for word in words(label) if word in _UNITS), None)


def parse_further(name: str, label: str, column: Column, lines: Integers, decimal: str) -> Floats:
    """Parse a further column. An empty cell is NaN, and a rate whose cell or header names its unit becomes a share."""
    divisors = np.full(len(column), (_divisor(label) or 1) if name in RATES else 1)
    bare = column
    if column.type == pa.string() and (percent := matches(column, r"[0-9]\s*%\s*$")).any():
        bare, divisors[percent] = pc.replace_substring_regex(column, r"\s*%\s*$", ""), 100
    values, wrong = parse_numbers(bare, "." if decimal == FRACTIONS else decimal)
    leave_out = f", or read none with {option('columns', f'{name}=-')}" * (name in RATES)
    require(
        ~wrong & ~np.isinf(values),
        lines,
        lambda row: (
            f"the {name} {quoted(column[row].cast(pa.string()).as_py())} is not a number; "
            f"correct it, or leave the cell empty{leave_out}"
        ),
    )
    shares: Floats = values / divisors
    return shares


def check_funding(bars: Bars, lines: Integers, timeframe: int, label: str) -> None:
    """Refuse funding that is not the sum of the shares settled in each bar, since it would be charged many times."""
    funding = np.nan_to_num(bars[FUNDING])
    if not len(rows := np.flatnonzero(funding)):
        return
    sizes, leave_out = np.abs(funding[rows]), f"or read none with {option('columns', 'funding=-')}"
    most = _MOST_USUAL * max(1, timeframe / _SETTLEMENT)
    if _divisor(label) is None and np.median(sizes) > most:
        row = rows[(sizes > most).argmax()]
        raise FileError(
            f"a funding of {funding[row]:g} would be {funding[row]:.2%} of the position in one bar, and most are as "
            "large, so they must be in percent or basis points; name the column funding_pct or funding_bps "
            f"(funding_share if they are shares after all), {leave_out}",
            int(lines[row]),
        )
    require(sizes < 1, lines[rows], lambda at: f"a funding of {funding[rows[at]]:g} is the whole position; correct it")
    changes = bars["time"][1:][np.diff(funding) != 0]
    if len(changes) < 10 or len(rows) < 0.75 * np.count_nonzero(~np.isnan(bars[FUNDING])):
        return
    for period in (_SETTLEMENT, _SETTLEMENT // 2, 3600):
        in_step = np.unique(changes % period, return_counts=True)[1].max() > 0.9 * len(changes)
        if period > timeframe and in_step and len(rows) > 1.5 * len(changes):
            raise FileError(
                f"its funding changes every {duration_text(period)} and is repeated in the bars between, each of which "
                f"would pay it; keep it in the bar in which it was settled and write 0 in the others, {leave_out}",
                int(lines[rows[0]]),
            )
