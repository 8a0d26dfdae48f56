"""Defines the period between `--from` and `--to`."""

from bisect import bisect_left
from datetime import date, datetime
from typing import NamedTuple, Self

from bot.errors import UserError
from bot.files.market_data import MarketData
from bot.text import excerpt, listing
from strategies.market.bars import iso, seconds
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

    def check(self, data: MarketData) -> list[str]:
        """Refuse a period without bars. Return notes on a portfolio's symbols that cannot be traded in it."""
        times = {member.symbol: data.files[member.symbol].bars["time"] for member in data.strategy.members}
        counts = {symbol: len(own) if self.end is None else bisect_left(own, self.end) for symbol, own in times.items()}
        skipped = {symbol: 0 if self.start is None else bisect_left(own, self.start) for symbol, own in times.items()}
        outside = {symbol: None for symbol in times if counts[symbol] <= skipped[symbol]}
        if len(outside) == len(times) and (ends := [own[at] for own in times.values() if len(own) for at in (0, -1)]):
            raise UserError(f"no bar lies in that period: they run from {iso(min(ends))} to {iso(max(ends))}")
        needed = data.strategy.policy.lookback + 1
        short = [symbol for symbol in times if counts[symbol] < needed and symbol not in outside]
        causes = {"they have no bars in that period": outside, f"a decision and its fill take {needed:,} bars": short}
        notes = [f"Not traded, as {cause}: {listing(symbols)}" for cause, symbols in causes.items() if symbols]
        return notes if data.strategy.is_portfolio else []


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
