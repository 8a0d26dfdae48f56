"""Reads instruments.csv: a row for each symbol, with its `instrument` and `costs` keys, its zone and its lots."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PositiveFloat

from bot.config.load import validated
from bot.errors import UserError
from bot.files.errors import FileError, quoted, reported
from bot.files.names import folded
from bot.files.numbers import NO_VALUE, SPACES, plain_number, readings
from bot.files.unpack import decoded, unpack
from strategies.market.costs import CostSettings
from strategies.market.instrument import InstrumentSettings
from strategies.market.settings import Symbol
from strategies.market.zones import ZoneName
from strategies.settings import Settings

_SECTIONS: dict[str, type[Settings]] = {"instrument": InstrumentSettings, "costs": CostSettings}
_KEYS = ["symbol", "timezone", "lots", *(f"{name}.{key}" for name, of in _SECTIONS.items() for key in of.model_fields)]
_KEY_OF = {folded(name): key for key in _KEYS for name in (key, key.rpartition(".")[2])} | {folded("ticker"): "symbol"}
_TEXTS = "symbol", "timezone", "instrument.kind", "instrument.base", "instrument.quote"
_REMARKS = re.compile(r"(?i)#.*|(name|description|note|comment|remark|sector|exchange)s?")  # columns for people
_MAX_BYTES = 2**24


class _Cells(Settings):
    symbol: Symbol
    timezone: ZoneName = "UTC"
    lots: PositiveFloat | None = None
    instrument: InstrumentSettings | None = None
    costs: CostSettings | None = None


class InstrumentRow(NamedTuple):
    place: str  # its file and line
    cells: dict[str, str]  # by dotted key

    def unless(self, keys: Mapping[str, Any]) -> "InstrumentRow":
        """Return the row without the cells that these keys overrule."""
        stated = {*keys, *(f"{name}.{key}" for name in _SECTIONS for key in _section(keys, name))}
        return self._replace(cells={key: cell for key, cell in self.cells.items() if not _same(key) & stated})

    def over(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Lay the cells over a strategy's keys, one by one: unlike a policy's, another `kind` keeps the rest."""
        result = dict(keys)
        for key, cell in self.cells.items():
            name, _, inner = key.partition(".")
            below = {each: value for each, value in _section(result, name).items() if each not in _same(inner)}
            result[name] = below | {inner: cell} if inner else cell
        return result


NO_ROW = InstrumentRow("", {})


def _section(keys: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return section if isinstance(section := keys.get(name), Mapping) else {}


def _same(key: str) -> set[str]:
    """Return the keys that state what this one does: a swap may be in percent or in points."""
    return {key, key.removesuffix("_points"), f"{key}_points"}


def read_instruments(path: Path) -> dict[str, InstrumentRow]:
    """Return each symbol's row. A blank cell states nothing."""
    with reported(path):
        if len(data := unpack(path)) > _MAX_BYTES:
            raise FileError(f"it is larger than {_MAX_BYTES:,} bytes; it should have one row for each symbol")
        text = str(decoded(data)[0], "utf-8")
        separator = max(",;\t|", key=lambda each: _header(_split(text, each)))
        lines = list(_lines(_split(text, separator)))
        mark = _decimal_mark([cell for _, cells in lines for key, cell in cells.items() if key not in _TEXTS])
        rows: dict[str, InstrumentRow] = {}
        seen: dict[str, int] = {}
        for line, cells in lines:
            if "symbol" not in cells:
                raise FileError("the column symbol is empty; name the symbol, or remove the line", line)
            cells = {
                key: cell if key in _TEXTS else _number(key, cell, mark, separator, line) for key, cell in cells.items()
            }
            if "instrument.kind" in cells:
                cells["instrument.kind"] = cells["instrument.kind"].lower()
            symbol, row = cells.pop("symbol"), InstrumentRow(f"{path}, line {line}", cells)
            if (first := seen.setdefault(symbol.upper(), line)) != line and rows.get(symbol, NO_ROW).cells != cells:
                raise FileError(f"{quoted(symbol)} has two rows; keep one", first, line)
            _check(symbol, row)
            rows[symbol] = row
    return rows


def _check(symbol: str, row: InstrumentRow) -> None:
    swaps = [key for key in row.cells if f"{key}_points" in row.cells]
    if swaps:
        raise UserError(f"{row.place}: {swaps[0]} and {swaps[0]}_points both state the same swap; empty one")
    validated(_Cells, row.over({"symbol": symbol}), lambda _: row.place)


def _lines(rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the number of each line below the header, and its filled cells by key."""
    width, start = _header(rows)
    if not width:
        raise FileError("found no header with the column `symbol`; begin it with a line such as symbol,costs.spread")
    (line, header), *rows = rows[start:]
    keys = _keys(header, line)
    for line, row in rows:
        if stray := [at for at, cell in enumerate(row) if cell and not (header[at:] and (header[at] or not at))]:
            raise FileError(
                f"column {stray[0] + 1} holds {quoted(row[stray[0]])} and has no name; "
                "name it, or if a number holds a comma, put that in quotes",
                line,
            )
        # NA and NAN are shares too.
        cells = {key: cell for key, cell in zip(keys, row, strict=False) if key and cell}
        cells = {key: cell for key, cell in cells.items() if key == "symbol" or not re.match(NO_VALUE, cell)}
        if cells and row != header:
            yield line, cells


def _split(text: str, separator: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip(f"{SPACES}\ufeff\u200b") for cell in row]) for row in reader]
    except csv.Error as error:
        raise FileError(f"it is not readable as CSV ({error}); correct it", reader.line_num) from None
    return [(line, row) for line, row in rows if any(row) and not (row[0].startswith("#") and not any(row[1:]))]


def _header(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
    """Return the width and the index of the first row that names the column `symbol`; 0 and 0 if none does."""
    found = (at for at, (_, row) in enumerate(rows[:50]) if "symbol" in (_KEY_OF.get(folded(cell)) for cell in row))
    return next(((len(rows[at][1]), at) for at in found), (0, 0))


def _keys(header: list[str], line: int) -> list[str | None]:
    keys = [_KEY_OF.get(folded(name)) for name in header]
    for at, (name, key) in enumerate(zip(header, keys, strict=True)):
        if key and key in keys[:at]:
            raise FileError(f"columns {keys.index(key) + 1} and {at + 1} are both {key}; keep one", line)
        if name and not key and not _REMARKS.fullmatch(name):
            nearest = get_close_matches(name.lower(), _KEYS, n=1, cutoff=0)[0]
            raise FileError(
                f"column {at + 1}, {quoted(name)}, is no key; the nearest is {nearest}; "
                "correct it, or begin its name with # to have it passed over",
                line,
            )
    return keys


def _decimal_mark(cells: list[str]) -> str | None:
    """Return the mark that the cells show, if they agree: 0,5 shows one, and 1,000 does not."""
    shown = {marks[0] for cell in cells if len(marks := readings(cell.removesuffix("%"))) == 1}
    return shown.pop() if len(shown) == 1 else None


def _number(key: str, cell: str, mark: str | None, separator: str, line: int) -> str:
    """Spell a number as a config does. What is none is left for the schema to refuse."""
    digits = cell.removesuffix("%").replace("\u2212", "-")
    if not (marks := readings(digits)):
        return cell
    # Semicolons go with decimal commas, and so with dots between thousands.
    if len(marks) > 1 and mark is None and re.search("[.,]" if separator == ";" else ",", digits):
        raise FileError(
            f"{key}: the mark in {quoted(cell)} could be for decimals or thousands; write 1234 or 1.2340",
            line,
        )
    return plain_number(digits, mark if mark in marks else marks[0]) + cell[len(digits) :]
