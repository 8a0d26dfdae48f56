"""Takes one symbol's messages for a strategy: it screens each bar, prices its spread, and finds its step."""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState, SymbolState
from bot.feeds.admission import Admission
from bot.feeds.messages import BarMessage
from bot.feeds.spreads import FeedSpreads
from bot.store.bars import LATEST, BarTables, Row, bar_row
from strategies.market.bars import CARRY, FUNDING, plain
from strategies.market.implied import MEMORY
from strategies.market.screening import PERIOD
from strategies.market.settings import MarketSettings
from strategies.portfolio.panel import Series, step_of

_TOGETHER = 64  # symbols whose earlier bars are in memory at a time


class Intake:
    def __init__(
        self, name: str, strategy: StrategySettings, terms: MarketSettings, earlier: Series, spreads: FeedSpreads, held: list[BarMessage], taken: int | None
    ) -> None:
        """Go on after the stored bars. `taken` is the engine's last, which may have been pruned since."""
        self.symbol, self.spreads, self._timeframe = terms.symbol, spreads, strategy.timeframe
        self._has_steps = len(strategy.streams) > 1
        link = strategy.policy.inputs.links.get(terms.symbol)
        self._columns = {FUNDING, CARRY, *strategy.policy.columns, *(link.inputs.further_columns if link else ())}
        self.time = int(earlier.bars["time"][-1]) if len(earlier.bars) else taken  # of the last bar that was admitted
        self.step = int(earlier.steps[-1]) if len(earlier.bars) else taken
        self.stored = self.time
        self.admission = Admission(name, terms, strategy.file.jumps, plain(earlier.bars[-PERIOD - 1 :]), self.time, held)

    def row(self, message: BarMessage) -> Row:
        """Turn the next admitted message into a row of the journal."""
        time, timeframe = message.time, self._timeframe
        step = step_of(time, message.next, timeframe) if self._has_steps and message.next else time
        self.time, self.step = time, step if self.step is None else max(step, self.step + 1)
        due = LATEST if message.delisted else self.step if message.next else message.until and message.until - timeframe + 1
        further = message.further and {name: value for name, value in message.further.items() if name in self._columns}
        return bar_row(self.step, self.symbol, self.spreads.priced(message), further, message.fresh, due)


def intakes(
    name: str, strategy: StrategySettings, state: EngineState, feed_terms: Mapping[str, MarketSettings], journal: BarTables, narrowest: bool
) -> Iterator[Intake]:
    """Yield an intake for each symbol that the strategy reads. `feed_terms` lack any point that only a file has."""
    members, streams = {terms.symbol: terms for terms in strategy.members}, iter(strategy.streams)
    while symbols := list(islice(streams, _TOGETHER)):
        implies = any(members[symbol].costs.spread != 0 for symbol in symbols if symbol in members)
        for symbol, earlier in journal.last_bars(name, symbols, MEMORY if implies else PERIOD + 1).items():
            terms = members.get(symbol) or MarketSettings(symbol=symbol, timeframe=strategy.timeframe)
            own = state.symbols.get(symbol) or SymbolState()
            point = terms.contract.point or (own.first_bars.point if own.first_bars else None)
            spreads = FeedSpreads(feed_terms.get(symbol, terms), plain(earlier.bars), point, narrowest)
            held = [BarMessage(tuple(bar), *rest) for bar, *rest in journal.held_bars(name, symbol)]
            yield Intake(name, strategy, terms, earlier, spreads, held, own.last_bar)
