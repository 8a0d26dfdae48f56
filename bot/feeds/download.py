"""Downloads a venue's history into a clean CSV file, which a second run continues."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.feeds.polling import fetch_bars, pages
from bot.files.clean import needs_point, write_rows
from bot.retry import retry
from bot.venues.venue import DelistedError, Venue, VenueError
from strategies.market.bars import COLUMNS, FUNDING, Bars, further_columns, in_columns, iso, seconds
from strategies.market.narrowest import with_usual_spreads
from strategies.market.points import point_for
from strategies.market.settings import MarketSettings
from strategies.settings import DAY, duration_text

Row = tuple[int, list[float]]  # a bar's time and prices
_TRIES, _TAIL = 6, 4096


def _header(has_funding: bool, has_point: bool) -> bytes:
    return f"{','.join(COLUMNS)}{f',{FUNDING}' * has_funding}{',point' * has_point}\n".encode()


_HEADERS = {_header(funding, point): (funding, point) for funding in (False, True) for point in (False, True)}


def file_name(terms: MarketSettings) -> str:
    """Name a file so that the reader of folders finds it by its symbol."""
    return re.sub(r"[\W_]+", "_", terms.symbol) + f"_{duration_text(terms.timeframe)}.csv"


@dataclass
class Download:
    """Fetches one symbol's bars into its file, and remembers what there is to tell, also if it fails."""

    terms: MarketSettings  # with the venue's instrument, once that has answered
    path: Path
    added: int = 0
    first_added: int | None = None  # in a new file
    notes: dict[str, None] = field(default_factory=dict)  # a set, in order

    async def run(
        self, venue: Venue, start: int | None, end: int, progress: Callable[[float], None], span: int = 365 * DAY
    ) -> None:
        """Add bars to the file. A new one begins `span` before the end, unless there is a `start`."""
        try:
            await self._fetch(venue, start, end, progress, span)
        except DelistedError:
            if not self.path.exists():
                raise
            self.notes["Delisted"] = None
        except VenueError as error:
            raise UserError(
                f"{error}; {self.added:,} bars were saved, and the same command goes on from there"
            ) from None
        except OSError as error:
            raise UserError(f"{self.path}: {error.strerror}") from None

    async def _fetch(
        self, venue: Venue, start: int | None, end: int, progress: Callable[[float], None], span: int
    ) -> None:
        stream = Stream(self.terms.symbol, self.terms.timeframe)
        listed = await retry(partial(venue.instrument, stream.symbol), (VenueError,), tries=_TRIES)
        self.terms = self.terms.listed_as(listed)
        first, last, whole = _extent(self.path)
        if first is not None and last is not None:
            await _require_same(venue, stream, start, first, last, self.path)
            start = last[0] + 1
        start = max(end - span, 0) if start is None else start
        if self.path.exists():
            os.truncate(self.path, whole if first else 0)  # a kill may have cut the last line short
        async for bars, reached in pages(venue, stream, start, end, _TRIES):
            if len(bars):
                with self.path.open("a+b") as file:
                    self._append(file, with_usual_spreads(bars, self.terms) if venue.narrowest_spreads else bars)
            progress((reached - start) / (end - start))
        if not (first or self.added):
            self.path.unlink(missing_ok=True)
            raise UserError(f"the venue has no {duration_text(stream.timeframe)} bars from {iso(start)} to {iso(end)}")

    def _append(self, file: BinaryIO, bars: Bars) -> None:
        """Write bars in the columns that the file has, or begin it with theirs."""
        point, is_funded = point_for(bars, self.terms.contract), FUNDING in further_columns(bars)
        file.seek(0)
        header = file.readline(_TAIL)
        if is_new := not header:  # later prices can only show the point better than these
            file.write(header := _header(is_funded, needs_point(bars, point, self.terms.contract)))
            self.first_added = int(bars["time"][0])
        has_funding, has_point = _HEADERS[header]
        bars = in_columns(bars, [FUNDING] * has_funding)
        if is_funded and not has_funding:
            self.notes["Continued without funding, for which the file has no column (remove it to fetch both)"] = None
        if has_funding and np.isnan(bars[FUNDING][int(is_new) :]).any():  # a listing may begin between settlements
            self.notes["Some funding is unknown, so those bars pay the default swap"] = None
        write_rows(file, bars, point, has_point)
        self.added += len(bars)


def _extent(path: Path) -> tuple[Row | None, Row | None, int]:
    """Return a file's first and last bars, and how many of its bytes are whole lines."""
    if not path.exists():
        return None, None, 0
    with path.open("rb") as file:
        header, first = file.readline(_TAIL), file.readline(_TAIL)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _TAIL))
        *lines, cut = file.read().split(b"\n")
    with suppress(ValueError, IndexError):
        if any(known.startswith(header) for known in _HEADERS):
            whole = size - len(cut)
            return (_row(first), _row(lines[-1]), whole) if first.endswith(b"\n") else (None, None, whole)
    raise UserError(f"{path} was not written by `habibot download`; choose another name")


def _row(line: bytes) -> Row:
    time, *numbers = line.decode().split(",")
    return seconds(datetime.fromisoformat(time)), [float(numbers[column]) for column in range(4)]


async def _require_same(venue: Venue, stream: Stream, start: int | None, first: Row, last: Row, path: Path) -> None:
    """Refuse a file whose last bar is not the venue's, so that symbols, timeframes and venues are never mixed."""
    known = await fetch_bars(venue, stream, last[0], last[0] + 1, _TRIES)
    if not len(known) or not np.allclose(known[0].item()[1:5], last[1], rtol=1e-9, atol=0):
        raise UserError(f"{path} does not end with the venue's bar of {iso(last[0])}; choose another name")
    async for earlier, _ in pages(venue, stream, first[0] if start is None else start, first[0], _TRIES):
        if len(earlier):
            raise UserError(f"{path} begins at {iso(first[0])}; for earlier bars, choose another name")
