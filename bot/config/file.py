"""Defines a strategy's `file` section."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import Field, field_validator

from bot.config.jumps import Rulings
from bot.config.values import Name
from strategies.settings import Duration, Settings

Role = Literal["date", "time", "open", "high", "low", "close", "volume", "spread", "ticker", "funding", "carry"]


class FileSettings(Settings):
    """Says how to read a file of bars, where the file itself cannot. docs/data.md explains the keys."""

    columns: dict[Role, str] = Field(default_factory=dict)
    """Columns in order, as `date,time,open,high,low,close,-,volume`, or by name or number: `close=Last,spread=7`."""
    ignore_zone: bool = False
    """Read the times in `timezone`, whatever zone the file states."""
    date_format: str | None = None
    """`dmy`, `mdy`, `ymd`, or a `strptime` format."""
    decimal: Literal["dot", "comma", "32nds"] | None = None
    """The decimal mark: `dot` or `comma`; or `32nds` for prices such as `110'295`."""
    spread_unit: Literal["points", "pips", "price", "bps", "percent"] | None = None
    """What the spread column counts in: `points`, `pips`, `price`, `bps` or `percent`."""
    stamped: Literal["open", "close"] | None = None
    """Which end of its bar a time is: `open` or `close`."""
    ticker: Name | None = None
    """Which instrument, if the file has several."""
    resample: Duration | None = None
    """Merge the file's bars into this longer timeframe."""
    widen: bool = False
    """Stretch a high or low to hold an open or close that lies outside it."""
    jumps: Rulings = Field(default_factory=dict)
    """What each [doubtful jump](data.md#jumps) is, by its bar's time: `real`, `drop`, `split`, or a split's ratio."""
    untradeable: bool = False
    """Read bars whose prices nobody could trade, such as Heikin-Ashi. They still prove no edge."""

    @field_validator("columns", mode="before")
    @classmethod
    def _by_role(cls, columns: object) -> object:
        """Parse `time,open,-,high` or `close=Last,volume=7`, given as text or as a list."""
        items = columns.split(",") if isinstance(columns, str) else columns
        if not isinstance(items, list):
            return columns
        parts = [str(item).partition("=") for item in items]
        pairs = [(role.strip().lower(), name.strip() or str(place)) for place, (role, _, name) in enumerate(parts, 1)]
        pairs = [(role, name) for role, name in pairs if role not in ("", "-", "_")]
        if len(dict(pairs)) < len(pairs) or not dict(pairs).keys() <= set(get_args(Role)):
            raise ValueError(f"name each of {', '.join(get_args(Role))} once at most, and write - for another column")
        return dict(pairs)

    @field_validator("date_format")
    @classmethod
    def _known_format(cls, text: str | None) -> str | None:
        if text is None or text.lower() in ("dmy", "mdy", "ymd"):
            return text and text.lower()
        day = datetime(2001, 2, 3, tzinfo=UTC)
        with suppress(ValueError, re.error):
            if datetime.strptime(day.strftime(text), text).date() == day.date():  # noqa: DTZ007
                return text
        raise ValueError("write dmy, mdy or ymd, or a format with a year, a month and a day, such as %d/%m/%Y %H:%M")
