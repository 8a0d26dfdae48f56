"""Works out each symbol's terms for the daemon: from the config, instruments.csv, the venue and the journal."""

from collections.abc import Mapping
from pathlib import Path

import structlog

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files.folder import Symbols, by_symbol, list_files, spellings
from bot.files.instruments import read_instruments
from bot.files.members import Members
from bot.store.journal import Journal
from bot.store.listing import settled
from strategies.market.instrument import Instrument

log = structlog.get_logger()


def on_terms(
    name: str,
    strategy: StrategySettings,
    journal: Journal,
    listed: Mapping[str, Instrument] = {},
    is_strict: bool = False,
) -> StrategySettings:
    """Return a config's strategy with its members. `listed` is what the venue says of its symbols now.

    Terms that cannot be read are taken from the journal, unless it `is_strict`.
    """
    row = journal.strategy(name)
    stored = row.identity if row and journal.last_received(name) is not None else None
    if not (strategy.is_portfolio or strategy.instruments or has_folder(strategy)):
        return settled(name, strategy.listed_as(listed.get(strategy.symbol)), journal)
    known = {symbol: each.listed for symbol, each in (stored.members if stored else {}).items() if each.listed}
    try:
        found = _with_members(strategy, {**known, **listed}, stored.unit.currency if stored and stored.unit else None)
    except UserError as error:
        if is_strict or stored is None or list(stored.members) != strategy.traded:
            raise
        # It may have positions to manage.
        log.error("the terms cannot be read; going on with the last ones", strategy=name, cause=str(error))
        found = stored.with_its_members(strategy)
    sources = stored.rates if stored else {}  # the journal has their bars, whichever pairs are at hand now
    return settled(
        name, found.with_rates({each: sources.get(each, rate) for each, rate in found.rates.items()}), journal
    )


def has_folder(strategy: StrategySettings) -> bool:
    return strategy.history is not None and (strategy.history.is_dir() or strategy.is_portfolio)


def history_files(strategy: StrategySettings) -> dict[str, list[Path]]:
    """Return the files in the history's folder, by symbol."""
    if not (strategy.history and has_folder(strategy)):
        return {}
    if not strategy.history.is_dir():
        raise UserError(f"{strategy.history} is no folder; a portfolio's `history` has a file for each symbol in one")
    return by_symbol(list_files([strategy.history]).files, strategy.traded, strategy.policy.other_symbols)


def instruments_file(strategy: StrategySettings) -> Path | None:
    if "instruments" in strategy.model_fields_set or not (strategy.history and has_folder(strategy)):
        return strategy.instruments
    return list_files([strategy.history]).instruments


def _with_members(
    strategy: StrategySettings, listed: Mapping[str, Instrument], currency: str | None
) -> StrategySettings:
    """Lay the rows of instruments.csv over the keys. A `currency` that the account has begun in stays the default."""
    files, table = history_files(strategy), instruments_file(strategy)
    rows, at_hand = read_instruments(table) if table else {}, list(dict.fromkeys([*strategy.traded, *files]))
    known = Symbols(at_hand)
    at_hand += [] if files else [symbol for symbol in rows if not known.find(symbol)]
    named = Symbols(rows)
    found = {
        symbol: named.find(symbol, *(spellings(files[symbol][0]) if symbol in files else ())) for symbol in at_hand
    }
    keys = strategy.model_dump(mode="json", exclude_unset=True, exclude={"policy"}) | {"policy": strategy.policy}
    if currency and strategy.is_portfolio and not strategy.account.currency:
        strategy = strategy.model_copy(update={"account": strategy.account.model_copy(update={"currency": currency})})
    own = {symbol: rows[row] for symbol, row in found.items() if row}
    return Members(strategy, keys, own, strategy.traded, at_hand, listed).strategy(strategy.timeframe, {})
