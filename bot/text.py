"""Formats tables and users' text for the terminal."""

import csv
import io
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any


def table(rows: dict[str, Any]) -> str:
    return "\n".join(f"{key.replace('_', ' '):<16}{plain(value)}" for key, value in rows.items())


def plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {plain(each)}" for key, each in value.items())
    if isinstance(value, float):
        return f"{Decimal(f'{value:.10g}'):f}"
    return "none" if value is None else printable(str(value))


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey, which files and venues may send."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def csv_line(cells: Iterable[object]) -> str:
    """Format a line of CSV. Text that a spreadsheet would run as a formula starts with an apostrophe."""
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(map(escape_formula, cells))
    return line.getvalue()


def escape_formula(cell: object) -> object:
    """Quote text that a spreadsheet would run as a formula. A plain number keeps its sign."""
    risky = isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) and not re.fullmatch(r"[-+][0-9.]+%?", cell)
    return f"'{cell}" if risky else cell


def listing(names: Iterable[object], most: int = 10) -> str:
    """Join the first few of the user's names for a message, and count the rest."""
    texts = [printable(str(name)) for name in names]
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def excerpt(value: object) -> str:
    """Shorten the user's words for a message that repeats them."""
    text = str(value)
    return printable(text if len(text) <= 80 else f"{text[:80]}...")
