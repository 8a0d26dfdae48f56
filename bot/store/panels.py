"""Reads a strategy's stored bars as panels, with the columns that draw on other symbols."""

from collections.abc import Mapping

from bot.config.strategy import StrategySettings
from bot.engine.inputs import lined_up
from bot.engine.state import EngineState, TrainingRun
from bot.store.bars import EARLIEST, BarTables
from strategies.market.bars import Bars, column, further_columns, with_columns
from strategies.portfolio.panel import NO_SERIES, Panel, Series


def as_panel(name: str, strategy: StrategySettings, bars: Mapping[str, Series], journal: BarTables) -> Panel:
    """Line up some of the members' bars. A member that is not among them has none."""
    policy, traded = strategy.policy, {symbol: bars.get(symbol, NO_SERIES) for symbol in strategy.traded}
    if policy.columns:
        traded = {symbol: _with(series, policy.columns) for symbol, series in traded.items()}
    if not (inputs := strategy.inputs):
        return Panel.in_steps(traded)
    ends = [int(step) for series in traded.values() for step in (*series.steps[:1], *series.steps[-1:])] or [0]
    links, before = policy.inputs.links, min(ends) - 1
    earlier = journal.last_bars(name, inputs, max((link.inputs.memory for link in links.values()), default=1), before)
    during = journal.bars_between(name, inputs, before, max(ends))
    known = {symbol: Series.joined([earlier[symbol], during[symbol]]) for symbol in inputs}
    known |= {symbol: _with(known[symbol], link.inputs.further_columns) for symbol, link in links.items()}
    return lined_up(strategy, traded, known)


def recent_bars(name: str, strategy: StrategySettings, state: EngineState, journal: BarTables) -> dict[str, Bars]:
    """Return the bars from which the engine resumes."""
    taken = {symbol: own.last_bar for symbol, own in state.symbols.items() if own.last_bar is not None}
    symbols, until = [symbol for symbol in strategy.traded if symbol in taken], (state.last_bar or 0) + strategy.timeframe
    panel = as_panel(name, strategy, journal.last_bars(name, symbols, strategy.policy.memory, until, taken), journal)
    return dict(zip(panel.symbols, panel.bars, strict=True))


def window(name: str, strategy: StrategySettings, run: TrainingRun, journal: BarTables) -> Panel:
    """Return the rounds that a training learns from."""
    symbols, timeframe = strategy.traded, strategy.timeframe
    if len(symbols) == 1:
        last = journal.last_bars(name, symbols, run.length, run.last_bar + timeframe, {symbols[0]: run.last_bar})
        return as_panel(name, strategy, last, journal)
    first = journal.round_before(name, symbols, timeframe, run.last_bar, run.length)
    bars = journal.bars_between(name, symbols, EARLIEST if first is None else first - 1, run.last_bar)
    return as_panel(name, strategy, bars, journal)


def _with(series: Series, names: tuple[str, ...]) -> Series:
    """Add the columns that the features read and the feed has not brought, as unknown."""
    lacking = {name: column(series.bars, name) for name in names if name not in further_columns(series.bars)}
    return series._replace(bars=with_columns(series.bars, lacking)) if lacking else series
