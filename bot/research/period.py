"""Parses `--from` and `--to`."""

from datetime import date, datetime
from typing import NamedTuple, Self

from bot.errors import UserError
from bot.text import excerpt
from strategies.market.bars import seconds
from strategies.settings import DAY


class Period(NamedTuple):
    """Bounds the opening times of the bars that are traded. Earlier bars are only learned from."""

    start: int | None = None
    end: int | None = None  # the first second after it

    @classmethod
    def of(cls, first: object, last: object, names: tuple[str, str] = ("--from", "--to")) -> Self:
        """Take dates or times, UTC unless they name a zone. Both are included, and a date is its whole day."""
        start = None if first is None else _span(first, names[0])[0]
        end = None if last is None else _span(last, names[1])[1]
        if start is not None and end is not None and start >= end:
            raise UserError(f"{names[0]} lies after {names[1]}; swap them")
        return cls(start, end)


WHOLE = Period()


def _span(moment: object, name: str) -> tuple[int, int]:
    text = str(moment).strip()
    try:
        first = seconds(datetime.fromisoformat(text))
    except ValueError:
        raise UserError(
            f"{name} {excerpt(text)}: write a date or a time, such as 2025-01-31 or 2025-01-31T12:00"
        ) from None
    try:
        date.fromisoformat(text)
    except ValueError:
        return first, first + 1
    return first, first + DAY
