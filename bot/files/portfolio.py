"""Reads the files of several symbols for one strategy. Whatever it leaves out, it tells in a note."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from operator import call
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from bot.config.file import FileSettings
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files.errors import option
from bot.files.instruments import NO_ROW, InstrumentRow
from bot.files.market_data import MarketData
from bot.files.members import Members
from bot.files.reader import BarFile, read_bars
from bot.text import listing, printable
from kernels.forks import in_forks, most_forks
from strategies.market.bars import iso, longest_closure
from strategies.market.instrument import Instrument
from strategies.portfolio.panel import MAX_SYMBOLS, Panel
from strategies.settings import duration_text

Reader = Callable[[Path, str, int | None, FileSettings, Instrument, Sequence[str]], BarFile]
Read = TypeVar("Read")
_MOST_ERRORS = 5
_MOST_THREADS, _FILES_A_FORK = 3, 6
_SMALL_FILE = 2**22  # bytes; a larger one on each core would take much memory, and Arrow reads it on all cores anyway


def read_portfolio(
    files: Mapping[str, Sequence[Path]],
    traded: Sequence[str],
    inputs: Sequence[str],
    provisional: StrategySettings,
    keys: Mapping[str, Any],
    rows: Mapping[str, InstrumentRow],
    read: Reader,
) -> MarketData:
    """Read the `traded` symbols, those whose bars are `inputs`, and those that give a rate.

    `provisional` is `keys` as validated without any symbol.
    """
    if len(traded) > MAX_SYMBOLS:
        raise UserError(
            f"there are {len(traded):,} symbols, and the limit is {MAX_SYMBOLS:,}; "
            "move some files away, or choose among them with `symbols`"
        )
    traded = sorted(traded)
    _require_one_file(files, [*traded, *inputs])
    members = Members(provisional, keys, rows, traded, list(files))
    wanted = sorted({*traded, *inputs, *(source.symbol for source in members.rates.values())})
    _require_one_file(files, wanted)

    links, is_traded = provisional.policy.inputs.links, set(traded)

    def read_one(symbol: str) -> BarFile:
        timezone = rows.get(symbol, NO_ROW).cells.get("timezone", provisional.timezone)
        timeframe = provisional.timeframe if "timeframe" in keys else None
        columns = provisional.policy.columns if symbol in is_traded else ()
        columns += links[symbol].inputs.further_columns if symbol in links else ()
        return read(files[symbol][0], timezone, timeframe, provisional.file, members.terms(symbol).contract, columns)

    paths = [files[symbol][0] for symbol in wanted]
    # Another reader may keep notes of its own, which a fork would lose.
    bars = read_all(wanted, read_one, read is read_bars and all(map(_is_small, paths)))
    timeframe = _common_timeframe({files[symbol][0].name: file for symbol, file in bars.items()})
    strategy = members.strategy(timeframe, {symbol: file.spreads.point for symbol, file in bars.items()})
    return MarketData(strategy, bars, paths, members.assumed, list(_rate_notes(members, bars)))


def _require_one_file(files: Mapping[str, Sequence[Path]], symbols: Sequence[str]) -> None:
    if missing := [symbol for symbol in dict.fromkeys(symbols) if symbol not in files]:
        raise UserError(
            f"there are no bars of {listing(missing)}, only of {listing(sorted(files))}; "
            "give a folder that holds a file for each symbol that is traded or that a feature reads, named after it"
        )
    if twice := next((symbol for symbol in symbols if len(files[symbol]) > 1), None):
        raise UserError(
            f"{listing(files[twice])} are all named after {printable(twice)}; keep one or join them, or if they are "
            "different symbols, give their whole names in `symbols` or instruments.csv"
        )


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= _SMALL_FILE


def read_all(symbols: Sequence[str], read_one: Callable[[str], Read], may_fork: bool = False) -> dict[str, Read]:
    """Read each symbol. Several bad files are named at once, which spares the user a run for each."""
    files: dict[str, Read] = {}
    errors: list[str] = []
    with closing(_outcomes([partial(_outcome, read_one, symbol) for symbol in symbols], may_fork)) as outcomes:
        for symbol, outcome in zip(symbols, outcomes, strict=True):
            if not isinstance(outcome, _Refusal):
                files[symbol] = outcome
            elif len(errors := [*errors, outcome.text]) == _MOST_ERRORS:
                break
    if errors:
        raise UserError("\n".join(errors))
    return files


class _Refusal(NamedTuple):
    text: str


def _outcome(read_one: Callable[[str], Read], symbol: str) -> Read | _Refusal:
    try:
        return read_one(symbol)
    except UserError as error:
        return _Refusal(str(error))


def _outcomes(jobs: Sequence[Callable[[], Read]], may_fork: bool) -> Generator[Read]:
    """Run the jobs side by side. Much of a file's time is Python's, so threads gain little and forks much."""
    count = min(most_forks(), len(jobs) // _FILES_A_FORK)
    if may_fork and count > _MOST_THREADS:
        yield jobs[0]()  # loads the kernels once for all
        yield from in_forks(jobs[1:], count)
        return
    threads = ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS))
    try:
        yield from threads.map(call, jobs)
    finally:
        threads.shutdown(cancel_futures=True)


def _common_timeframe(files: Mapping[str, BarFile]) -> int:
    timeframes = sorted({file.timeframe for file in files.values()})
    if len(timeframes) > 1:
        names = ([name for name, file in files.items() if file.timeframe == each] for each in timeframes)
        found = "; ".join(
            f"{duration_text(each)} in {listing(some, 3)}" for each, some in zip(timeframes, names, strict=True)
        )
        raise UserError(
            f"a portfolio has one timeframe, and these differ: {found}. "
            f"Make them alike with {option('resample', duration_text(timeframes[-1]))}, or choose some with `symbols`"
        )
    return timeframes[0]


def _rate_notes(members: Members, files: Mapping[str, BarFile]) -> Iterator[str]:
    for symbol, source in members.rates.items():
        own, rates, timeframe = files[symbol].bars, files[source.symbol].bars, files[symbol].timeframe
        if not len(own) or not len(rates):  # as in an empty slice of a History
            continue
        first, first_rate = (steps[0] for steps in Panel.of({"a": own[:2], "b": rates[:2]}, timeframe).steps)
        start, end = iso(rates["time"][0]), iso(rates["time"][-1])
        if own["time"][-1] < first_rate or rates["time"][-1] < own["time"][0]:
            raise UserError(
                f"{printable(source.symbol)} converts the profit of {printable(symbol)}, but runs from {start} "
                f"to {end}, when that has no bars; bring bars of the same years, or set its instrument.conversion"
            )
        if first < first_rate:
            yield f"The bars of {symbol} before {start} are left out, as {source.symbol} gives no rate for them"
        if own["time"][-1] > rates["time"][-1] + longest_closure(timeframe):
            yield f"{source.symbol} ends at {end}, so the later profit of {symbol} is converted at its last close"
