"""Works out a strategy's settings from the user's arguments and files of bars."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from bot.config.load import load_part, nested, parse_assignments, preset, strategy_keys, validated, with_model
from bot.config.risk import AccountRiskSettings
from bot.config.schema import RiskConfig
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files import BarFile, read_bars
from bot.files.folder import INSTRUMENTS, Listing, Symbols, by_symbol, spellings
from bot.files.instruments import InstrumentRow, read_instruments
from bot.files.market_data import MarketData
from bot.files.portfolio import Reader, read_portfolio
from bot.text import listing, printable
from strategies.market.instrument import guess_instrument
from strategies.settings import merged

_SYMBOL_KEYS = {"symbol", "symbols"}


@dataclass(frozen=True)
class StrategyArgs:
    """Holds the arguments with which a user chose a strategy.

    Later sources win: a frozen model's own settings, the config, the last preset named, a symbol's row of
    instruments.csv, then single keys.
    """

    config: Path | None = None
    strategy: str | None = None
    preset: str | None = None
    assignments: Sequence[str] = ()
    shorthands: Mapping[str, Any] = field(default_factory=dict)  # options that set one key, such as --timezone

    def to_keys(self, over: Mapping[str, Any]) -> dict[str, Any]:
        """Merge all the sources into the strategy's keys, with `over` winning over the rest."""
        typed, keys = self.typed(over), self._config_keys
        if name := typed.get("preset", self.preset):
            keys = merged(keys, preset(str(name)))
        elif "preset" not in typed and (name := keys.get("preset")):
            keys = merged(preset(name), keys)
        return dict(with_model(_merged(keys, typed), Path()))

    def typed(self, over: Mapping[str, Any]) -> dict[str, Any]:
        """Return the single keys alone."""
        typed = _merged(self._typed_keys, over)
        if isinstance(symbols := typed.get("symbols"), str):  # brackets need quotes in a shell
            typed["symbols"] = symbols.split(",")
        return typed

    @cached_property
    def overall(self) -> AccountRiskSettings | None:
        """The config's limits over all strategies."""
        return load_part(RiskConfig, self.config).risk if self.config else None

    @cached_property
    def _typed_keys(self) -> dict[str, Any]:
        typed = parse_assignments(self.assignments)
        for key, value in self.shorthands.items():
            if value is not None:
                typed = merged(typed, nested(key, str(value)))
        return typed

    @cached_property
    def _config_keys(self) -> dict[str, Any]:
        if self.strategy and not self.config:
            raise UserError("--strategy chooses from a config; name that with -c")
        return strategy_keys(self.config, self.strategy) if self.config else {}


def _merged(keys: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge keys, of which `symbol` and `symbols` replace each other."""
    replaced = _SYMBOL_KEYS if over.keys() & _SYMBOL_KEYS else set()
    return merged({key: value for key, value in keys.items() if key not in replaced}, over)


def resolve_strategy(path: Path, args: StrategyArgs, over: Mapping[str, Any] = {}) -> tuple[StrategySettings, BarFile]:
    """Read one file, for the commands that know no portfolio."""
    if len(symbols := without_terms(args.to_keys(over))[1]) > 1:
        if (symbol := Symbols(symbols).find(*spellings(path))) is None:
            raise UserError(f"{path} is named after none of the strategy's symbols: {listing(symbols)}; rename it")
        over = {**over, "symbol": symbol}
    data = resolve_data(Listing([path]), args, over, with_inputs=False)
    return data.strategy, data.files[data.strategy.symbol]


def resolve_data(
    found: Listing, args: StrategyArgs, over: Mapping[str, Any] = {}, read: Reader = read_bars, with_inputs: bool = True
) -> MarketData:
    """Read the files that the strategy needs, and return it with them. They give any symbols or timeframe it lacks."""
    keys = args.to_keys(over)
    # Mistakes in the settings are reported before a large file is read.
    first, chosen = without_terms(keys)
    table = first.instruments if "instruments" in keys else found.instruments
    rows = {symbol: row.unless(args.typed(over)) for symbol, row in read_instruments(table).items()} if table else {}
    inputs = first.policy.other_symbols if with_inputs else ()
    if found.symbols:
        files = {symbol: [path] for symbol, path in zip(found.symbols, found.files, strict=True)}
    else:
        files = by_symbol(found.files, chosen, inputs, rows)
    named = Symbols(rows)
    row_of = {symbol: name for symbol, paths in files.items() if (name := named.find(symbol, *spellings(paths[0])))}
    lacking = [] if chosen else sorted(rows.keys() - row_of.values())
    if found.is_whole and lacking:
        raise UserError(
            f"{rows[lacking[0]].place}: there is no file of {listing(lacking)}; add one that is named after it, "
            "remove the row, or choose the rest with `symbols`"
        )

    if len(found.files) == 1 and len(chosen) < 2 and not set(inputs) - {*(chosen or files)}:
        stated = chosen or tuple(filter(None, [first.file.ticker]))
        name = named.find(*stated) if stated else next(iter(row_of.values()), None)
        own_keys = {**keys, "symbol": next(iter(files))} if (found.symbols or inputs) and not chosen else keys
        data, has_row = _resolve_file(found.files[0], own_keys, rows, name, read)
        rowless = [data.strategy.symbol] * (not has_row)
    else:
        own = {symbol: rows[name] for symbol, name in row_of.items()}
        data = read_portfolio(files, chosen or list(files), inputs, first, keys, own, read)
        rowless = [member.symbol for member in data.strategy.members if member.symbol not in own]

    untraded = sorted(files.keys() - {*chosen, *inputs}) if chosen else []
    is_lone, beside = len(found.files) == 1, found.files[0].parent / INSTRUMENTS
    told = {
        f"Not read, as they are no files of bars: {listing(found.passed_over)}": found.passed_over,
        f"Not traded, as the strategy names other symbols: {listing(untraded)}": untraded and not is_lone,
        f"Not traded, as only their rows in {table} were given: {listing(lacking)}": lacking and not is_lone,
        f"{table} has no row for {listing(rowless)}, so the strategy's keys apply": table and rowless,
        f"{beside} is not read for a lone file; to use it, set instruments={beside}": (
            not (table or "instruments" in keys or found.symbols) and beside.is_file()
        ),
    }
    notes = [note for note, applies in told.items() if applies]
    return replace(
        data,
        strategy=data.strategy.with_overall(args.overall),
        paths=[*data.paths, *filter(None, [table])],
        assumed={**data.assumed, **({"instruments": str(table)} if table else {})},
        notes=list(map(printable, [*notes, *data.notes])),
    )


def _resolve_file(
    path: Path, keys: Mapping[str, Any], rows: Mapping[str, InstrumentRow], name: str | None, read: Reader
) -> tuple[MarketData, bool]:
    """Read a lone file on the terms of the row with this `name`, or else of its ticker's. Say if there was a row."""
    if name is not None:
        keys = rows[name].over(keys if keys.keys() & _SYMBOL_KEYS else {**keys, "symbol": name})
    first = _provisional_strategy(path, keys)
    how = path, first.timezone, first.timeframe if "timeframe" in keys else None, first.file
    file = read(*how, first.contract, first.policy.columns)
    # The name of a file from which one ticker is chosen may be that of another.
    named = Path() if first.file.ticker else path
    strategy = validate_strategy(keys, _guess_symbol(named, file.ticker), file.timeframe)
    if name is None and (name := Symbols(rows).find(strategy.symbol)):
        return _resolve_file(path, keys, rows, name, read)
    if first.contract.known and strategy.contract != first.contract:  # the spreads were read as another instrument's
        file = read(*how, strategy.contract, first.policy.columns)
    return MarketData(strategy.with_point(file.spreads.point), {strategy.symbol: file}, [path]), name is not None


class _Provisional(StrategySettings):
    """A strategy whose file has yet to give its timeframe, and so the lookback of features with a longer one."""

    @model_validator(mode="after")
    def _window_is_long_enough(self) -> Self:
        return self


class _ForAnySymbol(_Provisional):
    """A strategy whose symbols are not known yet, so that its lots and its currency cannot be checked."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        return self


def without_terms(keys: Mapping[str, Any]) -> tuple[StrategySettings, tuple[str, ...]]:
    """Validate what holds for any symbol. Return that, and the symbols that are chosen."""
    named = {} if keys.get("symbols") else {"symbol": "any"}
    strategy = validated(_ForAnySymbol, {"timeframe": 1, **named, **keys}, lambda _: "")
    return strategy, strategy.symbols or ((strategy.symbol,) if "symbol" in keys else ())


def _provisional_strategy(path: Path, keys: Mapping[str, Any]) -> StrategySettings:
    """Return the strategy as far as it can be known without reading the file."""
    return validate_strategy(keys, _guess_symbol(path))


def validate_strategy(keys: Mapping[str, Any], symbol: str, timeframe: int | None = None) -> StrategySettings:
    named = {} if keys.get("symbols") else {"symbol": symbol}
    return validated(
        StrategySettings if timeframe else _Provisional, {"timeframe": timeframe or 1, **named, **keys}, lambda _: ""
    )


def _guess_symbol(path: Path, ticker: str | None = None) -> str:
    """Find a known kind of symbol in the ticker or the file's name, as in DAT_ASCII_EURUSD_M1.

    Failing that, return the ticker, or the name's first word.
    """
    name = path.name.split(".")[0]
    for candidate in (ticker or "", name):
        if (named := guess_instrument(candidate)).known:
            spellings = f"{named.base}{named.quote}", f"{named.base}-{named.quote or 'PERP'}"
            return next((each for each in spellings if guess_instrument(each) == named), candidate)[:64]
    return (ticker or next(filter(None, re.split(r"[\W_]+", name)), "UNKNOWN"))[:64]
