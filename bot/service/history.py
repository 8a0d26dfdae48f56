"""Finds the bars from before a start, in the strategy's `history` and at the venue, and stores those that are new."""

import asyncio
import heapq
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import structlog

from bot.clock import Clock
from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.feeds.polling import latest
from bot.files import read_bars, refuse_future
from bot.files.folder import Symbols
from bot.files.instruments import NO_ROW, read_instruments
from bot.files.portfolio import read_all
from bot.service.terms import has_folder, history_files, instruments_file
from bot.store.bars import LATEST, Row, rows_of
from bot.store.journal import Journal
from bot.text import listing
from bot.venues.venue import Venue, VenueError
from strategies.market.bars import NO_BARS, Bars, clock_slack, joined, longest_closure, min_gap
from strategies.market.implied import with_implied_spreads
from strategies.market.narrowest import with_usual_spreads
from strategies.portfolio.panel import Series

log = structlog.get_logger()
_PIECE = 256  # of a symbol's bars are Python objects at a time


class History(NamedTuple):
    bars: Mapping[str, Bars] = {}
    points: Mapping[str, float | None] = {}  # that the files show


async def gather_history(
    name: str, strategy: StrategySettings, journal: Journal, source: Venue | None, clock: Clock
) -> History:
    """Read the history, and if it is too short, put the venue's bars before it."""
    try:
        history = await asyncio.to_thread(read_history, strategy, clock.now())
    except UserError as error:  # a strategy that has its bars starts without, as it may have a position to manage
        last = journal.last_received(name)
        if journal.round_before(name, strategy.traded, strategy.timeframe, last, strategy.bars_needed) is None:
            raise
        log.error("the history file cannot be read; going on from the journal", strategy=name, cause=str(error))
        history = History()
    have = journal.engine_state(name).bars + max(map(len, history.bars.values()), default=0)
    if source is None or not 0 < have < strategy.bars_needed:
        return history
    longer = [
        _extended(history.bars.get(symbol, NO_BARS), strategy, symbol, source, clock) for symbol in strategy.streams
    ]
    return history._replace(bars=dict(zip(strategy.streams, await asyncio.gather(*longer), strict=True)))


def read_history(strategy: StrategySettings, now: float) -> History:
    """Read the finished bars of each symbol that has a file."""
    if strategy.history is None:
        return History()
    files = history_files(strategy) if has_folder(strategy) else {strategy.symbol: [strategy.history]}
    if not (symbols := [symbol for symbol in strategy.streams if symbol in files]):
        raise UserError(f"{strategy.history} has no file that is named after {listing(strategy.traded)}")
    if twice := next((files[symbol] for symbol in symbols if len(files[symbol]) > 1), None):
        raise UserError(f"{listing(twice)} are named after the same symbol; keep one, or join them")
    rows = read_instruments(table) if (table := instruments_file(strategy)) else {}
    named = Symbols(rows)

    def read_one(symbol: str) -> tuple[Bars, float | None]:
        zone = rows.get(named.find(symbol) or "", NO_ROW).cells.get("timezone", strategy.timezone)
        return _read(files[symbol][0], strategy, symbol, zone, now)

    read = read_all(symbols, read_one)
    return History(
        {symbol: bars for symbol, (bars, _) in read.items()}, {symbol: point for symbol, (_, point) in read.items()}
    )


def _read(path: Path, strategy: StrategySettings, symbol: str, timezone: str, now: float) -> tuple[Bars, float | None]:
    """Read a file's bars and its point. Terminals export the forming bar too: it closes after the file's time."""
    terms, timeframe = strategy.terms_of(symbol), strategy.timeframe
    file = read_bars(path, timezone, timeframe, strategy.file, terms.contract, strategy.columns_of(symbol))
    bars = file.charged(terms.with_point(file.spreads.point))
    refuse_future(path, bars[:-1], timeframe)
    written = min(path.stat().st_mtime, now) + clock_slack(timeframe)
    return bars[:-1] if bars["time"][-1] + timeframe > written else bars, file.spreads.point


async def _extended(history: Bars, strategy: StrategySettings, symbol: str, source: Venue, clock: Clock) -> Bars:
    """Put the venue's bars before a symbol's history. If that fails, the feed will say what is wrong."""
    with suppress(VenueError, UserError):
        earlier = await latest(source, Stream(symbol, strategy.timeframe), strategy.bars_needed, 3, clock)
        earlier = with_usual_spreads(earlier, strategy.terms_of(symbol)) if source.narrowest_spreads else earlier
        return joined(earlier[earlier["time"] < history["time"][0]], history) if len(history) else earlier
    return history


def store_history(
    name: str, strategy: StrategySettings, history: Mapping[str, Bars], journal: Journal, is_whole: bool = True
) -> None:
    """Store the bars that the journal lacks. Earlier ones count only while the strategy awaits its first model.

    If the history `is_whole`, the feed will bring no bar from before its end, and none is waited for.
    """
    first, state, gap = journal.first_received(name), journal.engine_state(name), min_gap(strategy.timeframe)
    last = {symbol: own.last_bar for symbol, own in state.symbols.items() if own.last_bar is not None}
    stored = journal.last_bars(name, history, 1)
    last |= {symbol: int(own.bars["time"][0]) for symbol, own in stored.items() if len(own.bars)}
    # Pruning spares a silent symbol's old bars, so a new walk must ask where each symbol's own begin.
    firsts = journal.first_steps(name) if history and not state.bars else {}
    earlier, later = {}, {}
    for symbol, bars in history.items():
        bars = with_implied_spreads(bars, strategy.terms_of(symbol))
        own = Series.of(bars, strategy.timeframe) if len(strategy.streams) > 1 else Series(bars, bars["time"])
        later[symbol] = own.at(bars["time"] >= last[symbol] + gap) if symbol in last else own
        if first is not None and symbol in last and (before := own.steps <= firsts.get(symbol, first) - gap).any():
            earlier[symbol] = own.at(before)
    if earlier and state.bars:
        if journal.round_before(name, strategy.traded, strategy.timeframe, state.last_bar, state.bars) is None:
            earlier = {}  # the journal has had them, and they were pruned
        elif state.lineage.last_requested or state.lineage.model:
            text = "history from before the journal's first bar is left out; a new name would use it"
            log.warning(text, strategy=name, bars=sum(len(own.bars) for own in earlier.values()))
            earlier = {}
    end = max((int(own.steps[-1]) for own in later.values() if len(own.steps)), default=None) if is_whole else None
    with journal.transaction():
        for part, due in ((earlier, None), (later, end)):
            journal.add_bars(
                name, heapq.merge(*(_rows(symbol, own, due, strategy.timeframe) for symbol, own in part.items()))
            )
        if earlier and state.bars:
            journal.save_engine_state(name, EngineState(gate={"threshold": state.gate.threshold}, odds=state.odds))


def _rows(symbol: str, series: Series, end: int | None, timeframe: int) -> Iterator[Row]:
    """Yield a symbol's rows, piece by piece. If it stops before the `end`, they say so, or that it is delisted."""
    due = None
    if len(series.steps) and end is not None and (last := int(series.steps[-1])) < end:
        due = LATEST if last < end - longest_closure(timeframe) else end
    pieces = (series.at(slice(start, start + _PIECE)) for start in range(0, len(series.steps), _PIECE))
    return chain.from_iterable(rows_of(symbol, piece, due) for piece in pieces)
