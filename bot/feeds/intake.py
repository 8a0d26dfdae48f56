"""Takes one symbol's messages for a strategy: it screens each bar, prices its spread, and finds its step."""

from collections.abc import Iterator, Mapping
from itertools import islice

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
        self,
        name: str,
        strategy: StrategySettings,
        terms: MarketSettings,
        earlier: Series,
        spreads: FeedSpreads,
        held: list[BarMessage],
        taken: int | None,
    ) -> None:
        """Go on after the stored bars. `taken` is the engine's last, which may have been pruned since."""
        self.symbol, self.spreads, self._timeframe = terms.symbol, spreads, strategy.timeframe
        self._has_steps = strategy.is_portfolio or len(strategy.streams) > 1
        self._columns = {FUNDING, CARRY, *strategy.columns_of(terms.symbol)}
        self.time = int(earlier.bars["time"][-1]) if len(earlier.bars) else taken  # of the last bar that was admitted
        self.step = int(earlier.steps[-1]) if len(earlier.bars) else taken
        self.admission = Admission(
            name, terms, strategy.file.jumps, plain(earlier.bars[-PERIOD - 1 :]), self.time, held
        )

    def step_for(self, message: BarMessage) -> int:
        """Return the step of the next message."""
        time, following = message.time, message.next
        step = step_of(time, following, self._timeframe) if self._has_steps and following is not None else time
        return step if self.step is None else max(step, self.step + 1)

    def due_after(self, message: BarMessage, step: int) -> int | None:
        """Return what the message of this step says of the next bar, as a row's `due`."""
        if message.delisted:
            return LATEST
        if message.next is not None:
            return step
        return None if message.until is None else message.until - self._timeframe + 1

    def row(self, message: BarMessage) -> Row:
        """Turn the next admitted message into a row of the journal."""
        self.time, self.step = message.time, self.step_for(message)
        due = self.due_after(message, self.step)
        further = message.further and {name: value for name, value in message.further.items() if name in self._columns}
        return bar_row(self.step, self.symbol, self.spreads.priced(message), further, message.fresh, due)


def intakes(
    name: str,
    strategy: StrategySettings,
    state: EngineState,
    feed_terms: Mapping[str, MarketSettings],
    journal: BarTables,
    narrowest: bool,
) -> Iterator[Intake]:
    """Yield an intake for each symbol that the strategy reads. `feed_terms` lack any point that only a file has."""
    streams = iter(strategy.streams)
    while symbols := list(islice(streams, _TOGETHER)):
        implies = any(strategy.terms_of(symbol).costs.spread != 0 for symbol in symbols)
        for symbol, earlier in journal.last_bars(name, symbols, MEMORY if implies else PERIOD + 1).items():
            terms = strategy.terms_of(symbol)
            own = state.symbols.get(symbol) or SymbolState()
            point = terms.contract.point or (own.first_bars.point if own.first_bars else None)
            spreads = FeedSpreads(feed_terms.get(symbol, terms), plain(earlier.bars), point, narrowest)
            held = [BarMessage(tuple(bar), *rest) for bar, *rest in journal.held_bars(name, symbol)]
            yield Intake(name, strategy, terms, earlier, spreads, held, own.last_bar)
