"""Parses numbers as people write them: 1,234.5 and 1.234,5 and 1 234,5 and $12 and 1.2K, and a bond's 110'295."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bot.files.errors import FileError, option, quoted
from bot.files.table import Column, distinct, filter_rows, matches, to_numpy
from kernels.arrays import Bools, Floats

SPACES = " \t\u00a0\u202f\u2009"
_GROUPING = f"{SPACES}'\u2019"
_CURRENCIES = "$€£¥₹₽₩"
_MULTIPLES = {"[Kk]": "e3", "M": "e6", "B": "e9", "万": "e4", "[亿億]": "e8"}
NO_VALUE = rf"(?i)^[{SPACES}]*(|-+|—|\.|null|none|nan|#?n/?a)[{SPACES}]*$"
FRACTIONS = "32nds"  # stands for the decimal mark of prices that are written in fractions
# Whole points, and then eighths, or 32nds with or without a digit for the eighths of one.
_FRACTION = re.compile(r"([0-9]{1,9})['\u2019-](?:([0-7])|([0-2][0-9]|3[01])([0-35-8+]?))")
_ONLY_DOTS = re.compile(r"(?:[^\n.,]*+(?:\.[^\n.,]*+)?\n)*+")  # no line has a comma, or two dots
_EIGHTHS = {"": 0, "+": 4} | {str(eighths * 10 // 8): eighths for eighths in range(8)}  # .125 is written 1, .75 is 7


def _pattern(decimal: str) -> str:
    """Return a regular expression for a number, which both Python and Arrow understand."""
    group, around = f"[{_GROUPING}{'.' if decimal == ',' else ','}]", f"[{SPACES}{_CURRENCIES}]*"
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    scale = f"([eE][-+]?[0-9]{{1,3}}| ?({'|'.join(_MULTIPLES)}))?"
    return f"^{around}[-+]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+){scale}{around}$"


_PATTERNS = {mark: re.compile(_pattern(mark)) for mark in ".,"}


def is_number(cell: str) -> bool:
    return bool(_PATTERNS["."].match(cell) or _PATTERNS[","].match(cell) or _FRACTION.fullmatch(cell))


def readings(cell: str) -> list[str]:
    """Return the decimal marks under which the cell is a number."""
    return [mark for mark, pattern in _PATTERNS.items() if pattern.match(cell)]


def plain_number(cell: str, decimal: str) -> str:
    """Respell a number so that `float` takes it."""
    for pattern, plain in _respellings(decimal).items():
        cell = re.sub(pattern, plain, cell)
    return cell


def _respellings(decimal: str) -> dict[str, str]:
    return {f"[{_GROUPING}{_CURRENCIES}{'.' if decimal == ',' else ','}]": "", ",": "."} | _MULTIPLES


def to_float(cell: str) -> float:
    """Return a cell's value where it has no thousands marks, and otherwise NaN."""
    return float(cell.replace(",", ".")) if re.fullmatch(r"[0-9]+([.,][0-9]*)?([eE][-+]?[0-9]+)?", cell) else np.nan


def is_plain(cells: Iterable[str], decimal: str) -> bool:
    """Tell whether Arrow's own parser will take these cells."""
    return all(map(re.compile(rf"[-+0-9eE{decimal}]*|null|NaN|nan").fullmatch, cells))


def decimal_mark(prices: list[str], others: list[str]) -> str:
    """Return the mark under which more cells are numbers. 1.234 is one under both, so other columns may decide."""
    if _are_fractions(prices):
        return FRACTIONS
    if _ONLY_DOTS.fullmatch("\n".join([*prices, *others, ""])):
        return "."
    for cells in (prices, [cell.removesuffix("%") for cell in others]):
        dot, comma = (sum(map(bool, map(pattern.match, cells))) for pattern in _PATTERNS.values())
        if dot != comma:
            return "." if dot > comma else ","
    if unclear := next((cell for cell in prices if "," in cell and is_number(cell)), None):
        raise FileError(
            f"the comma in {quoted(unclear)} could mark decimals or thousands; "
            f"name the decimal mark with --decimal dot or {option('decimal', 'comma')}"
        )
    return "."


def _are_fractions(prices: list[str]) -> bool:
    """Tell 110'295 in 32nds from the same with a thousands mark: 32nds leap from '315 to the next point's '000."""
    found = [match for match in map(_FRACTION.fullmatch, prices) if match]
    if not found or len(found) <= 0.9 * sum(map(is_number, prices)):
        return False
    if len({match[1] for match in found}) == 1 and all(_PATTERNS["."].match(match[0]) for match in found):
        raise FileError(
            f"the apostrophe in {quoted(found[0][0])} could mark thousands or 32nds; "
            f"say which with --decimal dot or {option('decimal', FRACTIONS)}"
        )
    return True


def _parse_fractions(column: Column) -> tuple[Floats, Bools]:
    texts, which = distinct(column)
    found = list(map(_FRACTION.fullmatch, texts))
    in_32nds = any(match and match[3] for match in found)  # then a single digit could be either
    values = np.array([float(text) if text.isascii() and text.isdigit() else np.nan for text in texts])
    for at, match in enumerate(found):
        if match and (match[3] or not in_32nds):
            part = (int(match[3]) + _EIGHTHS[match[4]] / 8) / 32 if in_32nds else int(match[2]) / 8
            values[at] = int(match[1]) + part
    wrong = np.isnan(values) & [not re.match(NO_VALUE, text) for text in texts]
    return values[which], wrong[which]


def parse_numbers(column: Column, decimal: str) -> tuple[Floats, Bools]:
    """Return the values, with NaN where there is none, and which cells held something other than a number."""
    wrong = np.zeros(len(column), np.bool_)
    if column.type == pa.float64() or pa.types.is_integer(column.type):
        return to_numpy(column, np.float64, np.nan), wrong
    if decimal == FRACTIONS:
        return _parse_fractions(column)
    column = column.cast(pa.string())
    readable = matches(column, _PATTERNS[decimal].pattern)
    wrong[~readable] = matches(others := filter_rows(column, ~readable), ".") & ~matches(others, NO_VALUE)
    text = filter_rows(column, readable)
    if matches(text, "[^0-9.]" if decimal == "." else "[^0-9]").any():
        for pattern, plain in _respellings(decimal).items():
            if matches(text, pattern).any():
                text = pc.replace_substring_regex(text, pattern, plain)
    values = np.full(len(column), np.nan)
    values[readable] = to_numpy(text, np.float64)
    return values, wrong
