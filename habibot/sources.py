"""Turns what the API is given into a strategy and its bars: paths, tables and Histories, of one symbol or several."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import feather

from bot.config.file import FileSettings
from bot.errors import UserError
from bot.files import BarFile, read_bars
from bot.files.folder import Listing, list_files
from bot.files.market_data import MarketData
from bot.files.names import is_named, only_resembles
from bot.research.resolve import StrategyArgs, resolve_data, without_terms
from habibot.history import History
from strategies.market.bars import Bars
from strategies.market.instrument import Instrument


class DataFrame(Protocol):
    """Stands for a pandas DataFrame in types, so that pandas is not loaded for them."""

    def to_records(self) -> Any: ...


Source: TypeAlias = str | PathLike[str] | History | DataFrame | Bars
Sources: TypeAlias = Source | Sequence[str | PathLike[str]] | Sequence[History] | Mapping[str, Source]
_EXPECTED = "give a path, a History, a pandas DataFrame or an array of records, or a dict of these by symbol"


def resolve_source(source: Sources, args: StrategyArgs, over: Mapping[str, Any], with_inputs: bool) -> MarketData:
    parts: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if parts and all(isinstance(part, str | PathLike) for part in parts):
        return resolve_data(list_files([Path(part).expanduser() for part in parts]), args, over, read_bars, with_inputs)
    named = _by_symbol(source, args.to_keys(over))
    if padded := [symbol for symbol in named if symbol != symbol.strip()]:
        raise UserError(f"the symbol {padded[0]!r} begins or ends with a space; remove that")
    sources = {_label(symbol, each, len(named)): each for symbol, each in named.items()}
    if len(sources) < len(named):
        raise UserError("two symbols have the same bars; give each its own")

    def read(
        path: Path,
        timezone: str,
        timeframe: int | None,
        settings: FileSettings,
        instrument: Instrument,
        columns: Sequence[str],
    ) -> BarFile:
        if isinstance(own := sources[path], History):
            return own.as_file({timeframe, settings.resample}, instrument, columns)
        content = None if isinstance(own, str | PathLike) else _as_feather(own)
        return read_bars(path, timezone, timeframe, settings, instrument, columns, content)

    return resolve_data(Listing(list(sources), symbols=list(named)), args, over, read, with_inputs)


def _by_symbol(source: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(source, Mapping):
        if not source or not all(isinstance(symbol, str) for symbol in source):
            raise UserError('a dict has a symbol for each key, as in {"EURUSD": frame}')
        return dict(source)
    if isinstance(source, History):
        return {source.symbol: source}
    if isinstance(source, list | tuple):
        if not source or not all(isinstance(part, History) for part in source):
            raise UserError(f"{_EXPECTED}; a list holds paths or Histories")
        if len(named := {history.symbol: history for history in source}) < len(source):
            raise UserError("two Histories have the same symbol; give `symbol` to read_bars")
        return named
    settings, symbols = without_terms(keys)
    frames = {} if settings.file.ticker else _split(source)
    if frames and (len(symbols) != 1 or symbols[0] in frames):
        return frames
    if not symbols:
        raise UserError('say what the bars are of, as in symbol="EURUSD"; the costs of trading depend on it')
    return {symbols[0]: source}


def _split(frame: Any) -> dict[str, Any]:
    """Split a frame by its symbols: in a column, a level of its index, or a level of its columns, as yfinance's."""
    if not hasattr(frame, "groupby") or not hasattr(frame, "columns"):
        return {}
    if frame.columns.nlevels == 2:
        level = int(any(is_named(str(name), "close") and len(str(name)) > 1 for name in frame.columns.unique(0)))
        return {str(symbol): frame.xs(symbol, axis=1, level=level) for symbol in frame.columns.unique(level)}
    texts = [
        name for name in (*frame.index.names, *frame.columns) if isinstance(name, str) and not only_resembles(name)
    ]
    if (name := next((name for name in texts if is_named(name, "ticker")), None)) is None:
        return {}
    frame = frame.reset_index(name) if name not in frame.columns else frame
    if (blank := frame[name].isna().to_numpy()).any() and frame[name].nunique() > 1:
        raise UserError(f"the table, row {blank.argmax() + 1}: its {name} is empty; fill it in, or drop the row")
    if blank.any():
        return {}
    return {str(symbol): own.drop(columns=name) for symbol, own in frame.groupby(frame[name].to_numpy(), sort=False)}


def _label(symbol: str, source: Any, count: int) -> Path:
    """Return the name by which errors call a source."""
    if isinstance(source, str | PathLike):
        return Path(source).expanduser()
    return Path("the table" if count == 1 else f"the table of {symbol}")


def _as_feather(source: Any) -> memoryview:
    """Write a table as a file in memory, so that its columns and times are understood and checked as a file's are."""
    try:
        if isinstance(source, np.ndarray):
            table = pa.table({name: source[name] for name in source.dtype.names or ()})
        else:
            frame = source.to_frame("close") if hasattr(source, "to_frame") else source
            # Evenly spaced epochs become a RangeIndex, which Arrow would leave out.
            table = pa.Table.from_pandas(frame, preserve_index=True if frame.index.name else None)
    except (pa.ArrowException, AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{_EXPECTED} ({error})") from None
    feather.write_feather(table, file := pa.BufferOutputStream(), compression="uncompressed")
    return memoryview(file.getvalue())
