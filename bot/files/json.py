"""Reads JSON: finds the table in it, whether that is kept as records, arrays or columns, and however deep."""

import json
import re
from collections.abc import Collection, Iterator, Sized
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bot.files.dates import is_dated
from bot.files.errors import FileError, option, quoted
from bot.files.numbers import is_number
from bot.files.table import SAMPLE, Cells, Table
from bot.text import excerpt

_FEWEST_COLUMNS, _DEEPEST = 5, 20
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)  # cells are text, as in any other file
_SPACE = re.compile(r"[\s,]*")


class _JsonTable(NamedTuple):
    keys: tuple[str, ...]  # that lead to it
    names: list[str]
    columns: list[Any]


def is_json(text: memoryview) -> bool:
    return bool(re.match(rb'\s*(\{\s*["}\']|\[\s*[\[\]{"0-9])', text))


def json_table(text: memoryview, ticker: str | None) -> Table:
    try:
        values = list(_values(str(text, "utf-8")))
        tables = list(_tables(values[0] if len(values) == 1 else values, ()))
    except json.JSONDecodeError as error:
        fix = "look there for a comment, a comma too many, or an end that was cut off"
        raise FileError(f"it is not valid JSON: {error.msg} at column {error.colno}; {fix}", error.lineno) from None
    except RecursionError:
        raise FileError("its JSON is nested too deeply") from None
    narrow = [table for table in tables if len(table.columns) > 1]  # these may hold closes
    tables = [table for table in narrow if len(table.columns) >= _FEWEST_COLUMNS] or narrow
    tables = [table for table in tables if ticker and ticker.upper() in map(str.upper, table.keys)] or tables
    if not tables:
        raise FileError("it holds no bars: its JSON has no table of a time and prices")
    table = max(tables, key=lambda table: len(table.columns[0]))
    if len(alike := [other.keys for other in tables if other.names == table.names]) > 1:
        keys = [next((key for key in keys if not all(key in other for other in alike)), "?") for keys in alike[:10]]
        shown = list(map(excerpt, keys))
        raise FileError(f"it holds several tables ({', '.join(shown)}); choose one with {option('ticker', shown[0])}")

    sample = [list(row) for row in zip(*(_texts(column[:SAMPLE]) for column in table.columns), strict=True)]
    return Table("JSON", "record", [table.names] if table.names else [], sample, partial(_load, table))


def _texts(column: Any) -> list[str]:
    return ["" if cell is None else str(cell) for cell in column]


def _load(table: _JsonTable, texts: Collection[int], numbers: Collection[int], _: str) -> Cells:
    try:
        columns = {at: pa.chunked_array([_texts(table.columns[at])], pa.string()) for at in {*texts, *numbers}}
    except UnicodeEncodeError as error:
        raise FileError(f"{quoted(error.object)} holds half a character; correct it") from None
    return Cells(columns, np.arange(len(table.columns[0])) + 1)


def _values(text: str) -> Iterator[Any]:
    """Yield the one document, or that on each line."""
    at = 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = _DECODER.raw_decode(text, space.end())
        yield value


def _tables(node: Any, keys: tuple[str, ...]) -> Iterator[_JsonTable]:
    if len(keys) > _DEEPEST:
        return
    if isinstance(node, list) and node:
        if all(isinstance(item, list) for item in node) and not any(isinstance(cell, list | dict) for cell in node[0]):
            named = not any(is_dated(str(cell)) or is_number(str(cell)) for cell in node[0])
            _require_filled(node, max(map(len, node)))
            yield _JsonTable(keys, list(map(str, node[0])) if named else [], list(zip_longest(*node[named:])))
        elif all(isinstance(item, dict) for item in node) and not _lists(node[0]):
            yield _from_records(node, keys)
        else:
            for item in node:
                yield from _tables(item, keys)
    elif isinstance(node, dict) and node:
        if is_dated(next(iter(node))) and all(isinstance(item, dict) for item in node.values()):
            yield _from_records([{"": key} | item for key, item in node.items()], keys)
        elif table := _from_columns(node, keys):
            yield table
        else:
            for key, item in node.items():
                for table in _tables(item, (*keys, key)):
                    yield _with_names(table, node)


def _from_records(records: list[dict[str, Any]], keys: tuple[str, ...]) -> _JsonTable:
    if any(isinstance(value, dict) for value in records[0].values()):
        records = [dict(_flat(record, "")) for record in records]
    names = list(dict.fromkeys(chain.from_iterable(records)))
    _require_filled(records, len(names))
    return _JsonTable(keys, names, [[record.get(name) for record in records] for name in names])


def _require_filled(rows: Collection[Sized], width: int) -> None:
    """Refuse very uneven rows. Short ones are padded, so one long row could make a small file into a vast table."""
    if len(rows) * width > 10 * sum(map(len, rows)) + 10_000:
        raise FileError("its JSON has a table whose rows differ too much in length; export it again")


def _flat(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        yield from _flat(value, f"{prefix}{name} "[-100:]) if isinstance(value, dict) else [(prefix + name, value)]


def _lists(node: Any, name: str = "") -> list[tuple[str, list[Any]]]:
    """Return the lists of two or more items under a node, each with its key."""
    if isinstance(node, dict):
        return [found for key, item in node.items() for found in _lists(item, key)]
    if isinstance(node, list) and node:
        return [(name, node)] if len(node) > 1 else _lists(node[0], name)
    return []


def _from_columns(node: dict[str, Any], keys: tuple[str, ...]) -> _JsonTable | None:
    """Make a table of lists of equal length, or of mappings from the same index."""
    first = next(iter(node.values()))
    indexed = isinstance(first, dict) and first and all(key.isdigit() or is_dated(key) for key in first)
    if indexed and len(node) >= 4 and all(isinstance(item, dict) for item in node.values()):
        _require_filled(node.values(), len(first))
        columns = [[item.get(key) for key in first] for item in node.values()]
        return _JsonTable(keys, ["", *node], [list(first), *columns])
    lists = [(name, cells) for name, cells in _lists(node) if not isinstance(cells[0], list | dict)]
    longest = max((len(cells) for _, cells in lists), default=0)
    lists = [(name, cells) for name, cells in lists if len(cells) == longest]
    names = [name for name, _ in lists]
    if len(set(names)) == len(names) >= _FEWEST_COLUMNS or names == list(node):
        return _JsonTable(keys, names, [cells for _, cells in lists])
    return None


def _with_names(table: _JsonTable, parent: dict[str, Any]) -> _JsonTable:
    """Give a table of arrays the column names, and the index, that stand beside it."""
    if table.names or not table.columns:
        return table
    for key in ("columns", "column_names", "fields", "header", "headers"):
        if isinstance(names := parent.get(key), list) and len(names) == len(table.columns):
            table = table._replace(names=list(map(str, names)))
            if isinstance(index := parent.get("index"), list) and len(index) == len(table.columns[0]):
                return _JsonTable(table.keys, ["", *table.names], [index, *table.columns])
    return table
