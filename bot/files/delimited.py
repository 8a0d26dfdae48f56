"""Reads CSV and the like: finds the separator and the first bar, and has Arrow read from there."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bot.files.dates import is_dated
from bot.files.errors import FileError, quoted
from bot.files.numbers import is_number
from bot.files.table import SAMPLE, Cells, Row, Table
from bot.files.unpack import require_size

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_HEAD, _BLOCK, _PIECE, _LONGEST_LINE = 2**20, 2**18, 2**22, 2**20
_MAX_RAGGED = 100_000  # each is looked at in Python


def delimited_table(text: memoryview) -> Table:
    """Find the separator, the header rows and the first bars in UTF-8 text."""
    require_size(rows=max(_count(text, "\n"), _count(text, "\r")) if len(text) > 2**26 else 0)
    lines = _head(text)
    if sum(bool(re.fullmatch(rb'"([^"]|"")*"\s*', line)) for line in lines[:20]) > len(lines[:20]) / 2:
        # A spreadsheet took each line for one cell, and quoted it.
        text = memoryview(bytes(text).replace(b'""', b"\0").replace(b'"', b"").replace(b"\0", b'"'))
        lines = _head(text)
    probe = lines[:5] + lines[-10:] + lines[len(lines) // 2 :][:5]
    separator = max(_SEPARATORS, key=lambda mark: sum(_values(_split(line, mark)) for line in probe))
    if separator == " ":
        text = memoryview(re.sub(rb"(?m)^ +| +(?= |\r|$)", b"", text))
        lines = _head(text)

    rows = [_split(line, separator) for line in lines]
    start = _first_bar(rows)
    if start and lines[start].count(b'"') % 2 and lines[start - 1].count(b'"') % 2:
        _require_closed_quotes(text[sum(map(len, lines[: start - 1])) :], start)  # the first bar began a line earlier
    width = Counter(len(row) for row in rows[start : start + 20] if _is_data(row)).most_common(1)[0][0]
    sample = [row for row in rows[start:] if len(row) == width and _is_data(row)]
    if separator == "," and start:
        _require_whole_numbers(max(map(len, rows[:start])), sample, start + 1)
    load = partial(_load, text[sum(map(len, lines[:start])) :], start + 1, separator, width)
    return Table(f"text, separated by {_SEPARATORS[separator]}", "line", rows[:start], sample, load)


def _head(text: memoryview) -> list[bytes]:
    return bytes(text[:_HEAD]).splitlines(keepends=True)[:SAMPLE]


def _count(text: memoryview, char: str) -> int:
    blocks = (np.asarray(text[at : at + _BLOCK]) for at in range(0, len(text), _BLOCK))
    return sum(int(np.count_nonzero(block == ord(char))) for block in blocks)


def _split(line: bytes, separator: str) -> Row:
    text = line[: csv.field_size_limit()].decode(errors="replace").rstrip("\r\n")
    cells = next(csv.reader([text], delimiter=separator), []) if '"' in text or not text else text.split(separator)
    return list(map(str.strip, cells))


def _values(row: Row) -> int:
    return sum(is_number(cell) or is_dated(cell) for cell in row) if len(row) > 1 else 0


def _is_data(row: Row) -> bool:
    return len(list(islice(filter(is_number, reversed(row)), 2))) > 1 or any(map(is_dated, row))


def _is_numbering(row: Row) -> bool:
    return [cell for cell in row if cell] == [str(index) for index in range(sum(map(bool, row)))]


def _first_bar(rows: list[Row]) -> int:
    for needed in (4, 2):  # a title can hold as many values as a row of closes
        for start, row in enumerate(rows):
            if len(row) >= needed and _values(row) >= needed and _is_data(row) and not _is_numbering(row):
                # A first bar with broken prices is no title.
                dated = next((index for index, cell in enumerate(row) if is_dated(cell)), 0)
                while start and len(rows[start - 1]) == len(row) and is_dated(rows[start - 1][dated]):
                    start -= 1
                return start
    raise FileError(f"it holds no bars: none of its first {SAMPLE} lines is a row of a time and prices")


def _require_whole_numbers(names: int, sample: list[Row], line: int) -> None:
    """Refuse numbers that commas cut in two, which shows as several extra columns or one of three digits."""
    extra = [[cell for cell in row[names:] if cell] for row in sample]
    if names >= 5 and all(len(cells) > 2 or (cells and len(cells[0]) == 3 and cells[0].isdigit()) for cells in extra):
        raise FileError(
            f"it has {len(sample[0])} fields, and the header {names}; "
            "if the numbers hold commas, export with quotes or another separator",
            line,
        )


def _load(
    text: memoryview,
    first_line: int,
    separator: str,
    width: int,
    texts: Collection[int],
    numbers: Collection[int],
    decimal: str,
) -> Cells:
    ragged: list[int] = []
    short: dict[int, int] = {}  # how many fields a row lacks at its end
    broken: list[FileError] = []

    def on_ragged(row: Any) -> str:
        if _is_data(_split(row.text.encode(), separator)):
            if min(5, width - 1) <= row.actual_columns < width and len(short) < _MAX_RAGGED:
                short[row.number - 1] = width - row.actual_columns
                return "skip"
            cause = f"it has {row.actual_columns} fields, and the other lines {width}: {quoted(row.text)}; correct it"
            broken.append(FileError(cause, first_line + row.number - 1))
            return "error"
        if len(ragged) == _MAX_RAGGED:
            broken.append(FileError(f"over {_MAX_RAGGED:,} lines are no bars; remove them", first_line + ragged[0]))
            return "error"
        ragged.append(row.number - 1)
        return "skip"

    def read(part: memoryview, careful: bool = False) -> Any:
        kinds = {str(index): pa.string() for index in (*texts, *numbers)}
        kinds |= {str(index): pa.float64() for index in numbers if not careful and index not in texts}
        return arrow_csv.read_csv(
            pa.BufferReader(part),
            # Arrow knows a row's number only on one thread, and blank lines are kept so that rows count lines.
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=_LONGEST_LINE if careful else _BLOCK,
                column_names=list(map(str, range(width))),
            ),
            arrow_csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_ragged if careful else None
            ),
            arrow_csv.ConvertOptions(
                column_types=kinds, include_columns=list(kinds), decimal_point=decimal, check_utf8=False
            ),
        )

    try:
        # Arrow's own threads pass each block from core to core, which can take half as long again.
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            table = pa.concat_tables(threads.map(read, _pieces(text))) if len(text) > _PIECE else read(text)
    except pa.ArrowInvalid:
        try:
            table = read(text, careful=True)
        except pa.ArrowInvalid:
            _require_closed_quotes(text, first_line)
            raise broken[0] if broken else FileError(f"a line is longer than {_LONGEST_LINE:,} bytes") from None
    if short:
        _require_closed_quotes(text, first_line)
        return _load(_padded(text, short, separator, first_line), first_line, separator, width, texts, numbers, decimal)
    count = len(table) + len(ragged)
    if count != _count(text, "\n") + (text[-1] != ord("\n")) and _count(text, '"'):
        _require_closed_quotes(text, first_line)
    lines = np.arange(first_line, first_line + count)
    lines = np.delete(lines, ragged) if ragged else lines
    return Cells({int(name): table[name] for name in table.column_names}, lines, len(ragged))


def _padded(text: memoryview, short: dict[int, int], separator: str, first_line: int) -> memoryview:
    """Give rows the empty fields that they leave out at their end, such as a volume."""
    lines = bytes(text).splitlines()
    if len(lines) - 1 in short and text[-1] not in b"\r\n":
        raise FileError("it lacks fields and a line end, so it was cut off; remove it", first_line + len(lines) - 1)
    for row, lacking in short.items():
        lines[row] += separator.encode() * lacking
    return memoryview(b"\n".join([*lines, b""]))


def _pieces(text: memoryview) -> list[memoryview]:
    """Split the text at line ends into pieces that can be read in parallel."""
    cuts = [0]
    while cuts[-1] < len(text):
        end = re.compile(rb"\r\n?|\n").search(text, cuts[-1] + _PIECE)
        cuts.append(end.end() if end else len(text))
    return [text[start:stop] for start, stop in pairwise(cuts)]


def _require_closed_quotes(text: memoryview, first_line: int) -> None:
    """Refuse a quote that is left open, since it would swallow the lines after it."""
    odd = (number for number, line in enumerate(bytes(text).splitlines(), first_line) if line.count(b'"') % 2)
    if (opened := next(odd, None)) is None:
        return
    if (closed := next(odd, None)) is None:
        raise FileError("a quote is not closed; correct it", opened)
    raise FileError(
        f"a cell in quotes runs on to line {closed}, and cells cannot span lines; "
        "remove the line breaks or that column, or close the quote",
        opened,
    )
