"""Finds which column holds what: as the user says, else by the header, else in the usual order."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bot.config.file import FileSettings
from bot.files.dates import is_dated
from bot.files.errors import FileError, choose_ticker, option, quoted
from bot.files.further import RATES, find_further
from bot.files.names import CLOCK_PARTS, DAY_PARTS, PRICES, is_named, only_resembles, part_of, role_of, words
from bot.files.numbers import is_number, to_float
from bot.files.table import Row, Table
from bot.files.timestamps import is_clock
from strategies.market.bars import COLUMNS

_COLUMNS_OPTION = option("columns", "time,open,high,low,close,volume")
CLOSES_OPTION = option("columns", "open=-,high=-,low=-")
_MAX_COLUMNS = 5000


class ColumnLayout(NamedTuple):
    roles: dict[str, int]  # `date` has the day, with or without the time of day; `time` has that alone
    header: Row  # empty for a column without a name
    at_close: bool  # the header calls the times those of the bars' ends
    ticker: str | None  # as a row above the bars or the user names it
    further: dict[str, int]

    def label(self, index: int) -> str:
        return self.header[index] or f"column {index + 1}"

    def as_option(self, renamed: dict[str, str]) -> str:
        """Return the option that lists the columns in their order, with some roles renamed."""
        names = {role: role for role in (*COLUMNS, "date", "ticker")} | renamed
        names |= {} if "time" in self.roles else {"date": "-" if "year" in self.roles else "time"}
        placed = {index: names[role] for role, index in self.roles.items() if role in names}
        return option("columns", ",".join(placed.get(index, "-") for index in range(max(placed) + 1)))


def find_layout(table: Table, settings: FileSettings, wanted: Sequence[str] = ()) -> ColumnLayout:
    """Find the bars' columns, with the rates that the file has and the further columns that are `wanted`."""
    if len(table.sample[0]) > _MAX_COLUMNS:
        raise FileError(f"it has over {_MAX_COLUMNS:,} columns; export one instrument, with a bar in each row")
    columns = list(zip(*table.sample, strict=True))
    header = (_aligned(_header(table.above, len(columns)), table.sample[0]) + [""] * len(columns))[: len(columns)]
    stated = {str(role): _index(name, header) for role, name in settings.columns.items()}
    rates = {name: stated.pop(name) for name in RATES if name in stated}
    roles = {role: index for role, index in stated.items() if index is not None}
    ticker, foreign = _ticker_row(table.above, settings.ticker)
    further = find_further(header, wanted, rates, foreign | set(roles.values()))
    # A policy may also read a column that has a role, such as a count of ticks.
    apart = {index for name, index in further.items() if name in RATES or only_resembles(header[index])}
    named = _by_name(table, header, foreign | apart | set(roles.values()), ticker)
    if "date" not in roles and "time" in roles and not all(map(is_clock, columns[roles["time"]][:5])):
        roles["date"] = roles.pop("time")
    elif "date" not in roles or "time" not in stated:
        times = _times(columns, header, named, roles)
        roles = (times if stated.keys() & {"date", "time"} else _with_parts(columns, header, times)) | roles
    if not any(header):
        roles = _by_position(columns, roles | further) | roles
    chosen = any(stated.get(role) is not None for role in PRICES)  # prices that the user names are read as they are

    for role in (*PRICES, "volume", "spread", "ticker", "zone", "closed", "ask open", "ask close"):
        found = named[role] or named[f"adj {role}"] or (named[f"ask {role}"] if role not in roles else [])
        found = [(rank, index) for rank, index in found if index not in roles.values()]
        if found and role not in stated:
            roles[role] = found[0][1]
            if role in PRICES and len(found) > 1 and found[1][0] == found[0][0]:
                raise FileError(
                    f"columns {found[0][1] + 1} and {found[1][1] + 1} could both be the {role}; choose an instrument "
                    f"with {option('ticker', 'NAME')}, or a column with {option('columns', f'{role}=NUMBER')}"
                )
    roles = {role: index for role, index in roles.items() if stated.get(role, index) is not None}
    points = [index for index, cell in enumerate(header) if words(cell) == ["point"] and index not in roles.values()]
    if "spread" in roles and points:
        roles["point"] = points[0]
    close = roles.get("close")
    if not chosen:
        roles |= _adjusted(columns, named, roles)
    elif close is not None and named["close"] and "open" not in stated and is_named(header[close], "adj close"):
        roles |= {"adj close": close, "close": named["close"][0][1]}  # the rest of the bar has to follow that close
    if not roles.keys() & {*PRICES, "volume"} and "close" not in stated:
        used = {*roles.values(), *further.values()}
        free = [at for at, cells in enumerate(columns) if at not in used and any(map(is_number, cells))]
        roles |= {"close": free[0]} if len(free) == 1 else {}  # a lone series is often named after its instrument

    needed = ("close",) if roles.keys() & set(PRICES) == {"close"} else PRICES
    missing = [role for role in ("date", *needed) if role not in roles]
    if table.code_page and not stated:
        _require_right_code_page(table.code_page, header, bool(missing) or "open" not in roles)
    if missing:
        seen = ", ".join(map(quoted, (header if any(header) else table.sample[0])[:12]))
        closes = f", or read the closes alone with {CLOSES_OPTION}" * ({"date", "close"} <= roles.keys())
        raise FileError(
            f"found no column for the {', '.join(missing).replace('date', 'time')} among {seen}; bars need a time and "
            f"four prices or a close, and ticks are not read; name the columns in their order with "
            f"{_COLUMNS_OPTION}{closes}"
        )
    at_close = any(index == roles["date"] for _, index in named["close time"])
    return ColumnLayout(roles, header, at_close, ticker, further)


def _ticker_row(above: list[Row], wanted: str | None) -> tuple[str | None, set[int]]:
    """Return the instrument, as a row such as `Ticker,A,B,A,B` names it, and the columns of other instruments."""
    for row in above:
        cells = [cell for cell in row if cell and not is_named(cell, "ticker")]
        names = [name for name, count in Counter(cells).items() if count > 1 or len(cells) == 1]
        if len(cells) < sum(map(bool, row)) and sum(cell in names for cell in cells) > len(cells) / 2:
            ticker = choose_ticker(names, wanted)
            return ticker, {index for index, name in enumerate(row) if name in names and name != ticker}
    return wanted, set()


def _adjusted(
    columns: list[tuple[str, ...]], named: dict[str, list[tuple[int, int]]], roles: dict[str, int]
) -> dict[str, int]:
    """Return the adjusted columns: in place of the others if all are there, or else the close by which to scale."""
    found = {role: named[f"adj {role}"][0][1] for role in (*PRICES, "volume") if role in roles and named[f"adj {role}"]}
    if "close" not in found or len(set(columns[found["close"]])) < min(3, len(set(columns[roles["close"]]))):
        return {}  # a flag, or a column that was never filled
    quotes = roles.keys() & {"spread", "ask open", "ask close"}  # these have to be scaled with the prices
    if found["close"] == roles["close"]:
        return found
    if found.keys() >= roles.keys() & set(PRICES) and not quotes:
        return found | {"traded close": roles["close"]}  # it shows the point
    return {"adj close": found["close"]}


def _header(above: list[Row], width: int) -> Row:
    """Return the row with the most known names. One in an unknown language is a header too, so nothing is assumed."""

    def known(row: Row) -> int:
        return len({named[0] for named in map(role_of, row) if named})

    best = max(reversed(above), key=known, default=[])
    if known(best) >= 3:
        return best
    for row in reversed(above):
        if len(row) <= width + 1 and sum(bool(words(cell)) or not cell.isascii() for cell in row) >= min(4, width - 1):
            return row
    return []


def _require_right_code_page(code_page: str, header: Row, incomplete: bool) -> None:
    """Refuse a header that may be garbled, unless a name that is known by its non-ASCII letters confirms the guess."""
    unknown = [cell for cell in header if not cell.isascii() and not role_of(cell)]
    confirmed = any(role_of(cell) and not role_of(cell.encode("ascii", "replace").decode()) for cell in header)
    if unknown and (incomplete or not confirmed):
        raise FileError(
            f"it is not in UTF-8, and read as {code_page} its header has the unknown name {quoted(unknown[0])}; "
            f"save it as UTF-8, or name the columns in their order with {_COLUMNS_OPTION}"
        )


def _aligned(header: Row, first: Row) -> Row:
    """Add the blank names that R and pandas may leave out above the times that begin each row."""
    roles = [named[0] if named else None for named in map(role_of, header)]
    if not 0 < len(header) < len(first) or roles[0] not in PRICES or {"date", "time"} & set(roles):
        return header
    return [""] * is_dated(first[0]) * (1 + (":" in first[1])) + header


def _index(name: str, header: Row) -> int | None:
    if name == "-":
        return None
    if name.isdecimal() and len(name) < 6 and 1 <= int(name) <= len(header):
        return int(name) - 1
    for form in (str, words):
        if form(name) and form(name) in (forms := [form(cell) for cell in header]):
            return forms.index(form(name))
    has = f": {', '.join(map(quoted, header[:12]))}" if any(header) else ", without names"
    raise FileError(f"it has no column {quoted(name)}; it has {len(header)}{has}; correct {option('columns')}")


def _by_name(table: Table, header: Row, taken: set[int], ticker: str | None) -> dict[str, list[tuple[int, int]]]:
    """Return each role's candidates as (rank, column), likeliest first. Those under the ticker's name come first."""
    named = defaultdict(list)
    mention = re.compile(rf"(?i)(?<![a-z0-9]){re.escape(ticker or '')}(?![a-z0-9])")
    for index, cell in enumerate(header):
        if index not in taken and (found := role_of(cell)):
            ours = ticker and any(mention.search(row[index]) for row in table.above if index < len(row))
            named[found[0]].append((found[1] - 1000 * bool(ours), index))
    return defaultdict(list, {role: sorted(found) for role, found in named.items()})


def _times(
    columns: list[tuple[str, ...]], header: Row, named: dict[str, list[tuple[int, int]]], stated: dict[str, int]
) -> dict[str, int]:
    """Choose the date and time columns by their cells, since headers are loose about which is which."""

    def mostly(test: Callable[[str], bool], index: int) -> bool:
        cells = [cell for cell in columns[index][:20] if cell]
        return sum(map(test, cells)) > len(cells) / 2

    dates, times, ends = ([index for _, index in named[role]] for role in ("date", "time", "close time"))
    clocks = [index for index in times if mostly(is_clock, index)]
    dated = [index for index in times + dates if index not in clocks and mostly(is_dated, index)]
    others = [index for index in range(len(columns)) if index not in clocks and index not in stated.values()]
    others = [index for index in others if index == 0 or not role_of(header[index])]
    dated = dated or [index for index in ends + others if mostly(is_dated, index)][:1] or dates or times
    if not dated and "date" not in stated:
        return {}
    date = stated["date"] if "date" in stated else max(dated, key=lambda index: len(set(columns[index])))
    if "date" not in stated and header[date]:
        # Of two columns with one name, such as `t` and `T`, the later is the bar's end.
        twins = (index for index in dated if header[index].lower() == header[date].lower())
        date = min(twins, key=lambda index: (-len(set(columns[index])), columns[index][0]), default=date)
    clocks = [index for index in clocks if index != date]
    if not clocks and date + 1 in others and mostly(is_clock, date + 1):
        # Bare digits after the date are a price, unless they tell the bars of one day apart, or are all zero.
        cells, repeats = columns[date + 1], len(set(columns[date])) <= len(columns[date]) / 2
        if ":" in cells[0] or not "".join(cells).strip("0") or (repeats and cells[0].isdigit()):
            clocks = [date + 1]
    return {"date": date} | ({"time": clocks[0]} if clocks else {})


def _with_parts(columns: list[tuple[str, ...]], header: Row, times: dict[str, int]) -> dict[str, int]:
    """Add the columns of a time's parts (year, month and so on), unless `times` has found whole dates and times."""
    parts = {part: index for index, cell in enumerate(header) if (part := part_of(cell))}
    named = {role: index for role, index in times.items() if role_of(header[index]) or not header[index]}
    if parts.keys() >= set(DAY_PARTS) and not ("date" in named and any(map(is_dated, columns[named["date"]][:20]))):
        hour = {"time": parts["time"]} if "time" in parts else {}
        times = hour | named | {part: parts[part] for part in DAY_PARTS}
    if "time" in times and times["time"] == parts.get("time") and max(map(len, columns[times["time"]][:20])) <= 2:
        times = times | {part: parts[part] for part in CLOCK_PARTS if part in parts}
    return times


def _by_position(columns: list[tuple[str, ...]], known: dict[str, int]) -> dict[str, int]:
    """Take the numbers after the time for four prices and a volume, passing over further prices."""
    if "date" not in known or known.keys() & set(PRICES):
        return {}
    first = max(known["date"], known.get("time", 0)) + 1
    free = [index for index in range(first, len(columns)) if any(map(is_number, columns[index]))][:10]
    if len(free) < len(PRICES):
        return {}
    values, asks = np.array([list(map(to_float, columns[index])) for index in free]), {}
    with np.errstate(all="ignore"):
        for at in range(4, min(6, len(free) - 3)):  # the other side of the quote, at once or after a volume
            if np.mean(np.abs(values[at : at + 4] / values[:4] - 1) < 0.05) > 0.9:
                bid, ask = (0, at) if np.mean(values[at : at + 4] >= values[:4]) > 0.5 else (at, 0)
                asks = {"ask open": free[ask], "ask close": free[ask + 3]}
                free = free[bid : bid + 4] + free[4:at] + free[at + 4 :]
                break
        if not asks and len(free) > 5:  # some put an average price or an adjusted close before the volume
            _, high, low, close, fifth = values[:5]
            follows = np.abs(np.diff(np.log(fifth / close))) < np.abs(np.diff(np.log(close))) / 2
            if ((low <= fifth) & (fifth <= high) | (fifth == 0)).all() or follows.sum() > len(close) / 2:
                del free[4]
    free = [index for index in free if index not in known.values()]
    return dict(zip((*PRICES, "volume"), free, strict=False)) | asks
