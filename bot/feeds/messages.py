"""Parses and validates the MQTT protocol's messages, as docs/feed.md describes them."""

import json
import math
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError

from strategies.market.bars import CARRY, COLUMNS, FUNDING, Bars, further_columns, iso, seconds, validity_rules
from strategies.settings import duration_text

MOST_BYTES = 4096


class Stream(NamedTuple):
    symbol: str
    timeframe: int

    def topic(self, kind: str) -> str:
        # Percent-encoding keeps a symbol such as BTC/USDT or #AAPL from reading as topic syntax.
        return f"habibot/{kind}/{quote(self.symbol, safe='')}/{duration_text(self.timeframe)}"


class SkippedMessageError(Exception):
    """A message is not taken. `reason` labels the counter."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class BarMessage(NamedTuple):
    bar: tuple[Any, ...]
    closed: bool | None
    previous: int | None  # the time of the publisher's bar before this one
    point: float | None = 1.0  # what the spread counts in: 1 for a price, and None for points of unstated size
    confirmed: bool = False  # the publisher has screened it, so it is not held
    fresh: bool = False  # it came soon after its close, which the daemon notes on receipt
    further: Mapping[str, float] = {}  # columns, such as `funding`
    next: int | None = None  # the time of the publisher's bar after this one, which it will send
    until: int | None = None  # no later bar of the symbol opens before this
    delisted: bool = False  # it is the symbol's last

    @property
    def time(self) -> int:
        return int(self.bar[0])


class Cursor(NamedTuple):
    decided: int | None
    received: int | None


def _plausible(time: datetime) -> datetime:
    if time.microsecond or not 1900 <= time.year < 9999:  # an offset could carry that year into the next
        raise ValueError("should be a whole second, in the years 1900 to 9998")
    return time


_Time = Annotated[datetime, AfterValidator(_plausible)]


class _Bar(BaseModel):
    time: _Time
    open: float | None = None
    high: float | None = None
    low: float | None = None
    close: float
    volume: float | None = None
    spread: float | None = None
    point: Annotated[float, Field(gt=1e-15, lt=1e15)] | None = None
    closed: bool | None = None
    previous: datetime | None = None
    confirmed: bool | None = None
    funding: Annotated[float, Field(gt=-1, lt=1)] | None = None
    carry: FiniteFloat | None = None
    columns: dict[str, FiniteFloat | None] | None = None
    next: _Time | None = None
    until: _Time | None = None
    delisted: bool | None = None


class _Cursor(BaseModel):
    time: _Time | None
    received: _Time | None


def parse_bar(payload: bytes) -> BarMessage:
    if len(payload) > MOST_BYTES:
        raise SkippedMessageError("oversized", f"{len(payload):,} bytes; the limit is {MOST_BYTES:,}")
    try:
        message = _Bar.model_validate_json(payload)
    except ValidationError as failure:
        error = failure.errors()[0]
        raise SkippedMessageError(
            "malformed", ": ".join((*map(str, error["loc"]), error["msg"].removeprefix("Value error, ")))
        ) from None
    prices = message.open, message.high, message.low, message.close
    if prices[:3] == (None, None, None):
        prices = (message.close,) * 4
    bar = seconds(message.time), *(value or 0.0 for value in (*prices, message.volume, message.spread))
    columns = (message.columns or {}) | {FUNDING: message.funding, CARRY: message.carry}
    further = {name: value for name, value in columns.items() if value is not None}
    if (following := _seconds(message.next)) is not None and following <= bar[0]:
        raise SkippedMessageError("malformed", "next: should be later than time")
    screening = message.closed, _seconds(message.previous), message.point, bool(message.confirmed), False
    return BarMessage(require_valid(bar), *screening, further, following, _seconds(message.until), bool(message.delisted))


def messages_of(bars: Bars) -> Iterator[BarMessage]:
    """Yield a run of closed bars as messages."""
    names = further_columns(bars)
    for bar in bars.tolist():
        further = {name: value for name, value in zip(names, bar[len(COLUMNS) :], strict=True) if not math.isnan(value)}
        yield BarMessage(bar[: len(COLUMNS)], closed=True, previous=None, further=further)


def require_valid(bar: tuple[Any, ...]) -> tuple[Any, ...]:
    for holds, fault in validity_rules(dict(zip(COLUMNS, bar, strict=True))):
        if not holds:
            raise SkippedMessageError("malformed", fault)
    return bar




def bar_payload(message: BarMessage) -> str:
    """Write a bar whose spread is a price. The text counts it in the message's point, and says so."""
    bar, point = message.bar, message.point or 1.0
    fields = dict(zip(COLUMNS, bar, strict=True)) | {"spread": bar[-1] if point == 1 else round(bar[-1] / point, 6)}
    times = {"time": bar[0], "previous": message.previous, "next": message.next, "until": message.until}
    fields |= {name: iso(time) for name, time in times.items() if time is not None}
    others = dict(message.further)
    fields |= {name: others.pop(name) for name in (FUNDING, CARRY) if name in others}
    optional = {"point": point, "columns": others, "confirmed": message.confirmed, "delisted": message.delisted}
    return json.dumps(fields | {name: value for name, value in optional.items() if value})


def parse_cursor(payload: bytes) -> Cursor | None:
    try:
        cursor = _Cursor.model_validate_json(payload[:MOST_BYTES])
    except ValidationError:
        return None
    return Cursor(_seconds(cursor.time), _seconds(cursor.received))


def cursor_payload(cursor: Cursor) -> str:
    decided, received = (None if time is None else iso(time) for time in cursor)
    return json.dumps({"time": decided, "received": received})


def _seconds(moment: datetime | None) -> int | None:
    return None if moment is None else seconds(moment)
