"""Reads a file into bars, step by step, and records how it was understood."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bot.config.file import FileSettings
from bot.errors import UserError
from bot.files.columnar import KINDS, columnar_table
from bot.files.delimited import delimited_table
from bot.files.errors import FileError, option, quoted, reported
from bot.files.further import check_funding
from bot.files.json import is_json, json_table
from bot.files.layout import ColumnLayout, find_layout
from bot.files.names import CLOCK_PARTS, DAY_PARTS, PRICES, is_named
from bot.files.numbers import FRACTIONS, decimal_mark, is_plain
from bot.files.resample import resample
from bot.files.screen import screen
from bot.files.series import to_series
from bot.files.spreads import SpreadTerms, convert_spreads, read_spreads, traded_point
from bot.files.table import Cells, Table, distinct
from bot.files.timestamps import Timestamps, join_parts, parse_timestamps
from bot.files.unpack import decoded, require_size, unpack
from bot.files.values import NUMBERS, adjust, further_values, parse_values, select_ticker, to_bars
from strategies.market.bars import FUNDING, Bars, clock_slack, iso, with_columns
from strategies.market.instrument import Instrument, guess_instrument
from strategies.market.narrowest import with_usual_spreads
from strategies.market.settings import MarketSettings
from strategies.market.zones import zone
from strategies.settings import duration_text

_MARKS = {"dot": ".", "comma": ",", FRACTIONS: FRACTIONS}
_WRAPPER = re.compile(rb"\s*(```\w*|~~~\w*|[\w.$]+\()")
_COMMENTS = re.compile(rb"(?s)(?:\s*+(?:(?://|#)[^\n]*+|/\*.*?\*/))++")
_ZONE_IN_HEADER = re.compile(
    r"(?i)(?<![a-z])(?:(?:utc|gmt)(?: ?[-+][0-9:]+)?|[ecmp][sd]?t|[cew]es?t|msk|ist|jst"
    r"|(?:africa|america|asia|australia|europe|pacific|us)/[a-z_/]+)\b"
)


class BarFile(NamedTuple):
    bars: Bars
    timeframe: int
    timezone: str  # the zone that was applied, or that the file states its own
    ticker: str | None  # if the file names its instrument
    facts: dict[str, Any]  # how it was read
    spreads: SpreadTerms = SpreadTerms()

    def charged(self, terms: MarketSettings) -> Bars:
        """Return the bars with the spreads that they are taken to state."""
        return with_usual_spreads(self.bars, terms) if self.spreads.narrowest else self.bars


def read_bars(
    path: Path,
    timezone: str = "UTC",
    timeframe: int | None = None,
    settings: FileSettings | None = None,
    instrument: Instrument | None = None,
    columns: Sequence[str] = (),
    content: memoryview | None = None,
) -> BarFile:
    """Read a file of `timeframe` bars. `timezone` applies to times that name none, or to all with `ignore_zone`.

    `columns` are the further columns that it must have. Where its `content` is given, `path` only names it.
    """
    settings = settings or FileSettings()
    with reported(path):
        table = _open(unpack(path) if content is None else content, settings.ticker)
    with reported(path, table.unit):
        layout = find_layout(table, settings, columns)
        decimal = _decimal(table, layout, settings)
        facts = {"format": table.kind, **_columns(layout), "prices": _prices(layout)}
        facts["decimal"] = next(name for name, mark in _MARKS.items() if mark == decimal)
        cells, ticker = select_ticker(_load(table, layout, "," if decimal == "," else "."), layout)
        del table  # it holds the whole file
        cells, values = parse_values(cells, layout, decimal)
        further = further_values(cells, layout, decimal)
        pa.default_memory_pool().release_unused()  # each step frees much that the next cannot reuse
        stamps = _timestamps(cells, layout, timezone, settings)
        lines, skipped = cells.lines, cells.skipped
        del cells
        pa.default_memory_pool().release_unused()
        bars, widened = to_bars(values, stamps.local, lines, layout, settings.widen)
        if instrument is None or (ticker and not instrument.known):
            instrument = guess_instrument(ticker or path.stem)._replace(point=instrument and instrument.point)
        spreads = read_spreads(bars, values, layout, settings.spread_unit, instrument)
        if "adj close" in values:
            adjust(bars, values["adj close"], lines, layout)
            convert_spreads(bars, "price", instrument._replace(point=spreads.point))  # the point stays as traded
        elif "traded close" in values:
            spreads = spreads._replace(point=traded_point(values["traded close"], instrument))
        bars = with_columns(bars, further) if further else bars
        del values, further

        stamped = settings.stamped or ("close" if layout.at_close else "open")
        expected = None if settings.resample else timeframe
        series = to_series(
            bars, stamps, lines, stamps.zone or timezone, stamped == "close", expected, settings.resample
        )
        if FUNDING in layout.further:
            check_funding(series.bars, series.lines, series.timeframe, layout.label(layout.further[FUNDING]))
        facts |= {"stamped": stamped, "order": series.order, "skipped_rows": skipped}
        facts |= {"duplicates": series.duplicates, "widened": widened, "skipped_longer": series.left_out}
        series, screened = screen(series, settings)
        facts |= screened
        if settings.resample and settings.resample != series.timeframe:
            facts["resampled_from"] = duration_text(series.timeframe)
            series = resample(series, settings.resample, (stamps.zone or timezone) if timezone == "UTC" else timezone)
    if timeframe and timeframe != series.timeframe:
        wanted = duration_text(timeframe)
        fix = "" if timeframe % series.timeframe else f"; make them with {option('resample', wanted)}"
        raise UserError(f"{path} holds {duration_text(series.timeframe)} bars, not {wanted}{fix}")
    ignored = "" if timezone in ("UTC", stamps.zone) else f", not {timezone}; --ignore-zone overrides the file"
    stated = f"{stamps.zone}, as the file states" if stamps.zone else "as the file states"
    applied = stated + ignored if stamps.zone or stamps.offsets is not None else timezone
    return BarFile(series.bars, series.timeframe, applied, ticker, facts, spreads)


def refuse_future(path: Path, bars: Bars, timeframe: int) -> None:
    if len(bars) and bars["time"][-1] + timeframe > time.time() + clock_slack(timeframe):
        raise UserError(f"{path}: the bar of {iso(bars['time'][-1])} has not closed yet; check the file's time zone")


def _open(data: memoryview, ticker: str | None) -> Table:
    if bytes(data[:4]) in KINDS:
        return columnar_table(data)
    data, code_page = decoded(data)
    if re.fullmatch(rb"\s*", data):
        raise FileError("it is empty; export it again")
    if (wrapper := _WRAPPER.match(data)) and is_json(data[wrapper.end() :]):
        raise FileError("its JSON is inside a code fence or a function call; remove what stands before and after it")
    if (comments := _COMMENTS.match(data)) and is_json(data[comments.end() :]):
        raise FileError("its JSON starts with a comment, which JSON does not allow; remove that")
    table = json_table(data, ticker) if is_json(data) else delimited_table(data)
    return table._replace(code_page=code_page)


def _decimal(table: Table, layout: ColumnLayout, settings: FileSettings) -> str:
    if settings.decimal:
        return _MARKS[settings.decimal]
    prices, times = ({layout.roles.get(role) for role in roles} for roles in (PRICES, ("date", "time")))
    cells = [(index in prices, cell) for row in table.sample for index, cell in enumerate(row) if index not in times]
    return decimal_mark([cell for price, cell in cells if price], [cell for price, cell in cells if not price])


def _load(table: Table, layout: ColumnLayout, decimal: str) -> Cells:
    numbers = {index for role, index in layout.roles.items() if role in NUMBERS} | {*layout.further.values()}
    plain = {index for index in numbers if is_plain((row[index] for row in table.sample), decimal)}
    texts = {index for role, index in layout.roles.items() if role not in NUMBERS} | (numbers - plain)
    cells = table.load(texts, plain, decimal)
    require_size(rows=len(cells.lines))
    return cells


def _columns(layout: ColumnLayout) -> dict[str, Any]:
    columns = {role: layout.label(index) for role, index in layout.roles.items()}
    if "time" not in columns and "year" not in columns:
        columns = {"time": columns.pop("date")} | columns
    columns |= {name: layout.label(index) for name, index in layout.further.items()}
    used = {*layout.roles.values(), *layout.further.values()}
    unused = [layout.label(index) for index in range(len(layout.header)) if index not in used]
    return {"columns": columns, "unused": unused}


def _prices(layout: ColumnLayout) -> str:
    close = layout.label(layout.roles["close"])
    kind = "adjusted" if is_named(close, "adj close") else "as written"
    if "adj close" in layout.roles:
        kind = f"adjusted: scaled by {layout.label(layout.roles['adj close'])} over {close}"
    return kind if "open" in layout.roles else f"{kind}; closes only, so orders fill at the next close"


def _timestamps(cells: Cells, layout: ColumnLayout, timezone: str, settings: FileSettings) -> Timestamps:
    """Parse the times, and find their zone: after each time, in a column, or in a header such as Time (UTC).

    The result has offsets, or a zone that is known by its name, or neither.
    """
    columns = {role: cells.columns.get(index) for role, index in layout.roles.items()}
    dates, clocks = join_parts(columns, DAY_PARTS, "-"), join_parts(columns, CLOCK_PARTS, ":")
    stamps = parse_timestamps(dates, clocks, cells.lines, "ymd" if "year" in columns else settings.date_format)
    if settings.ignore_zone:
        return Timestamps(stamps.local)
    listed = distinct(cells.columns[layout.roles["zone"]])[0] if "zone" in layout.roles else []
    headers = " ".join(layout.header[layout.roles[role]] for role in ("date", "time") if role in layout.roles)
    name = stamps.zone or " and ".join(filter(None, listed)) or next(iter(_ZONE_IN_HEADER.findall(headers)), None)
    if stamps.offsets is not None or name is None:
        return stamps._replace(zone=None)
    if fixed := re.fullmatch(r"(?i)(utc|gmt)( ?[-+](0?[0-9]|1[0-4])(:[0-5][0-9])?)?", name):
        return Timestamps(stamps.local, np.full(len(stamps.local), zone(fixed[0]).shift))
    # Several places share letters such as EST, and a zone beside epochs may only be the exchange's.
    if not name.isupper() and not stamps.counted:
        with suppress(ValueError):
            zone(name)
            return stamps._replace(zone=name)
    if timezone == "UTC":
        example = name if "/" in name else "ZONE"
        raise FileError(
            f"its times are in {quoted(name)}; name that zone with {option('timezone', example)}, "
            f"or if they are UTC after all, as true epochs are, give {option('ignore_zone')}"
        )
    return stamps._replace(zone=None)
