"""Plain tables for the terminal."""

from decimal import Decimal
from typing import Any


def table(rows: dict[str, Any]) -> str:
    return "\n".join(f"{key.replace('_', ' '):<16}{plain(value)}" for key, value in rows.items())


def plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key.replace('_', ' ')} {plain(each)}" for key, each in value.items())
    if isinstance(value, float):
        return f"{Decimal(f'{value:.10g}'):f}"
    return "none" if value is None else str(value)
