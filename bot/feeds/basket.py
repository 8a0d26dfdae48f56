"""Downloads many symbols into a folder, with an instruments.csv of the venue's terms."""

import asyncio
import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from pydantic import ValidationError

from bot.errors import UserError
from bot.feeds.download import Download, file_name
from bot.files.folder import INSTRUMENTS, Symbols, by_symbol
from bot.files.instruments import read_instruments
from bot.files.names import folded
from bot.text import csv_line, listing, printable
from bot.venues.venue import Venue
from strategies.market.bars import iso
from strategies.market.instrument import InstrumentSettings
from strategies.market.settings import MarketSettings
from strategies.settings import DAY, percent_text

_AT_ONCE = 8  # symbols
_BARS = 3000  # that a new file has at least, as a year of daily bars is too few to learn from
_SIZES = "kind", "base", "quote", "contract_size", "lot_step", "min_lots", "min_value", "point", "margin_rate"
_COSTS = "commission", "swap_long", "swap_short"
_COLUMNS = ["symbol", *(f"instrument.{key}" for key in _SIZES), *(f"costs.{key}" for key in _COSTS)]


async def download_basket(
    venue: Venue,
    members: Sequence[MarketSettings],
    start: int | None,
    end: int,
    folder: Path,
    progress: Callable[[float], None],
) -> tuple[list[str], list[str]]:
    """Fetch each symbol into its file. Return the lines to tell, and why symbols failed, which costs no other."""
    span, turns = max(365 * DAY, _BARS * members[0].timeframe), asyncio.Semaphore(_AT_ONCE)
    shares: dict[str, float] = {}
    failed: dict[str, list[str]] = defaultdict(list)  # symbols, by cause

    async def fetch(each: Download) -> None:
        def note(share: float) -> None:
            shares[each.terms.symbol] = share
            progress(sum(shares.values()) / len(members))

        async with turns:
            if not shares and len(failed) == 1 and len(first := next(iter(failed.values()))) >= _AT_ONCE:
                first.append(each.terms.symbol)  # the fault is the venue's, so the rest would only wait for it too
                return
            try:
                await each.run(venue, start, end, note, span)
            except UserError as error:
                failed[str(error)].append(each.terms.symbol)

    try:
        known = Symbols(read_instruments(table) if (table := folder / INSTRUMENTS).exists() else ())
        downloads = _downloads(members, folder)
        try:
            await asyncio.gather(*map(fetch, downloads))
        finally:
            saved = [each for each in downloads if each.path.exists()]
            _add_rows(table, [each.terms for each in saved if each.terms.listed and not known.find(each.terms.symbol)])
    except OSError as error:
        raise UserError(f"{error.filename or folder}: {error.strerror}") from None
    failures = [printable(f"{listing(sorted(symbols))}: {cause}") for cause, symbols in failed.items()]
    return _summary(saved, folder) if saved else [], failures


def _downloads(members: Sequence[MarketSettings], folder: Path) -> list[Download]:
    """Give each symbol the file that the reader of folders would take for it, or a new one."""
    alike: dict[str, str] = {}
    for symbol in (terms.symbol for terms in members):
        if (other := alike.setdefault(folded(symbol), symbol)) != symbol:
            raise UserError(f"{listing([other, symbol])} differ only in case or punctuation, so would share a file")
    folder.mkdir(parents=True, exist_ok=True)
    files = by_symbol(sorted(folder.glob("*.csv*")), alike.values())
    return [Download(terms, files.get(terms.symbol, [folder / file_name(terms)])[0]) for terms in members]


def _summary(saved: Sequence[Download], folder: Path) -> list[str]:
    told = defaultdict(list)
    earliest = min((each.first_added for each in saved if each.first_added), default=0)
    for each in saved:
        for note in each.notes:
            told[note].append(each.terms.symbol)
        if each.first_added and each.first_added > earliest + max(7 * DAY, each.terms.timeframe):
            told["Begin later than the rest"].append(f"{each.terms.symbol} on {iso(each.first_added)[:10]}")
    added = (
        f"Added {sum(each.added for each in saved):,} bars to {len(saved):,} file{'s' * (len(saved) > 1)} in {folder}"
    )
    return [added, *(f"{note}: {listing(symbols, len(symbols))}" for note, symbols in told.items())]


def _add_rows(table: Path, members: Sequence[MarketSettings]) -> None:
    """Append a row for each symbol, in the columns that the table has. What the user has edited stays."""
    if not members:
        return
    text = table.read_text("utf-8-sig", "replace") if table.exists() else ""
    columns = next(csv.reader(text.splitlines()), _COLUMNS)
    if "symbol" not in columns:
        raise UserError(
            f"the bars are saved, but {table} is not as `download` writes it, and has no row for "
            f"{listing(each.symbol for each in members)}; add them, or remove that file and download again"
        )
    quotes = {terms.account.currency or terms.contract.quote for terms in members}
    rows = (_cells(terms, quotes == {terms.contract.quote}) for terms in sorted(members, key=lambda each: each.symbol))
    with table.open("a", encoding="utf-8", newline="") as file:
        file.write(csv_line(columns) if not text else "" if text.endswith("\n") else "\n")
        file.writelines(csv_line(cells.get(column, "") for column in columns) for cells in rows)


def _cells(terms: MarketSettings, counts_in_its_quote: bool) -> dict[str, str]:
    """Return what the venue states. A row overrules the config, so what that states is left blank."""
    cells, contract = {"symbol": terms.symbol}, terms.contract
    for key in _SIZES:
        value = getattr(contract, key)
        if not value or getattr(terms.instrument, key) or (key == "min_value" and not counts_in_its_quote):
            continue
        text = percent_text(value) if key == "margin_rate" else value if isinstance(value, str) else f"{value:.12g}"
        try:
            InstrumentSettings.model_validate({key: text})
        except ValidationError:
            continue  # such as a coin whose name is no currency's
        cells[f"instrument.{key}"] = text
    stated = terms.costs.model_dump(exclude_none=True)
    for key in _COSTS:
        if getattr(contract, key) is not None and not any(name.startswith(key) for name in stated):
            cells[f"costs.{key}"] = percent_text(getattr(terms.typical, key))
    return cells
