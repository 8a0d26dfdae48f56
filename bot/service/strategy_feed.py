"""Takes a strategy's messages for all of its symbols, stores them, and says which steps are ready to be decided on."""

import asyncio
from collections.abc import Callable

import structlog

from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.engine.symbol import SymbolEngine
from bot.feeds.intake import Intake, intakes
from bot.feeds.messages import BarMessage, Cursor, SkippedMessageError
from bot.feeds.sealing import Sealer
from bot.feeds.spreads import FeedSpreads
from bot.logs import Throttle
from bot.service.backlog import Backlog
from bot.service.services import Services
from bot.service.telemetry.strategy import StrategyTelemetry
from bot.store.bars import DUE, EARLIEST, LATEST, STEP, Row, by_symbol
from bot.store.identity import Identity
from bot.text import listing
from strategies.market.bars import NO_BARS, fresh_until

_UNSTORED = 0.01  # seconds for which the bars of an open step may be in memory only


class StrategyFeed:
    def __init__(
        self,
        name: str,
        engine: Engine,
        identity: Identity,
        services: Services,
        telemetry: StrategyTelemetry,
        wake: Callable[[], None],
    ) -> None:
        """Go on from the journal. `wake` is called when there is something to decide on, or a cursor has moved."""
        self._name, self._engine, self._telemetry, self._wake = name, engine, telemetry, wake
        self._journal, self._clock, self._narrowest = services.journal, services.clock, services.narrowest_spreads
        strategy, state = engine.strategy, engine.state
        self._symbols = {symbol.terms.symbol: symbol for symbol in engine.portfolio.symbols}
        terms = {each.symbol: each.listed_as(identity.member(each.symbol).listed) for each in strategy.members}
        found = intakes(name, strategy, state, terms, self._journal, self._narrowest)
        self.intakes = {intake.symbol: intake for intake in found}
        self.backlog = Backlog(name, engine, self._journal)
        self.sealer = Sealer(list(self.intakes), strategy.timeframe, services.is_polled and len(self.intakes) > 1)
        self._ending: set[str] = set()  # delisted, and not yet closed
        self.received_at, self.received_fresh = self._clock.now(), False
        self.quote_wanted, self._unstored = asyncio.Event(), asyncio.Event()
        for symbol, intake in self.intakes.items():
            self._resume(symbol, intake)
        if state.last_bar is not None:
            self.sealer.resume(state.last_bar)

    def _resume(self, symbol: str, intake: Intake) -> None:
        if intake.step is None:
            return
        due, own = self._journal.due(self._name, symbol, intake.step), self._engine.state.symbols.get(symbol)
        self.sealer.note_bar(symbol, intake.step, due, fresh=False)
        if (held := intake.admission.held) and held[-1].next is None:
            self.sealer.drop_promise(symbol)
        if own and own.last_bar != intake.time:
            self.backlog.reopen(
                symbol, self._journal.step_after(self._name, symbol, own.last_bar, self._engine.strategy.timeframe)
            )
        elif own and own.ended:
            self.sealer.note_end(symbol)
        if due == LATEST:
            self._ending.add(symbol)

    @property
    def is_behind(self) -> bool:
        """Whether there are bars that the engine could take now."""
        return self.backlog.taken < self.sealer.sealed or bool(self.backlog.late)

    @property
    def has_bars(self) -> bool:
        return any(intake.time is not None for intake in self.intakes.values())

    @property
    def has_delistings(self) -> bool:
        return bool(self._ending)

    def cursor(self, symbol: str) -> Cursor:
        # Bars that were held or dropped need not be sent again, and must not keep a publisher waiting.
        intake, own, taken = self.intakes[symbol], self._engine.state.symbols.get(symbol), self.backlog.taken
        decided = seen = intake.admission.last_seen
        if self._is_pending(intake):
            decided = own.last_bar if own and own.last_bar is not None else None if taken == EARLIEST else taken
        return Cursor(decided, self.backlog.unstored.get(symbol, seen))

    def receive(self, symbol: str, message: BarMessage, retained: bool, now: float) -> None:
        """Take a bar from the feed. Raises SkippedMessageError unless it is the symbol's next one."""
        intake = self.intakes[symbol]
        admission, was_holding = intake.admission, bool(intake.admission.held)
        fresh = not retained and now <= fresh_until(message.time, self._engine.strategy.timeframe)
        try:
            admitted = admission.admit(message := message._replace(fresh=fresh), now)
        except SkippedMessageError as skip:
            if skip.reason in ("filler", "repeated"):
                self._note_untaken(intake, message)
            raise
        for each in admitted:
            self._take(intake, each, now)
        if was_holding or admission.held:
            self._store_held(intake)
        if not admitted and message.time == admission.last_seen:
            self._note_untaken(intake, message)

    def _store_held(self, intake: Intake) -> None:
        with self.backlog.transaction():  # together, so that no kill leaves a hole or loses a released bar
            self.backlog.store()
            self._journal.hold_bars(self._name, intake.symbol, intake.admission.held)
        self._wake()

    def _note_untaken(self, intake: Intake, message: BarMessage) -> None:
        """Learn how far a symbol has come from its latest bar, where that is held, left out or sent again."""
        symbol = intake.symbol
        if message.delisted:
            self.note_delisting(symbol)
        elif intake.admission.held:
            if message.next is None:
                self.sealer.drop_promise(symbol)
        elif message.time != intake.time:  # it is left out, so its step need not wait
            step = intake.step_for(message)
            self.sealer.note_due(symbol, step, intake.due_after(message, step), message.fresh)
            if self.is_behind:
                self._wake()
        elif message.until is not None and intake.step is not None:
            self.sealer.note_due(symbol, intake.step, due := intake.due_after(message, intake.step), message.fresh)
            self._store_due(intake, due)

    def _store_due(self, intake: Intake, due: int | None) -> None:
        """Keep what the feed has said of a symbol after its last bar came."""
        if intake.step is not None:
            with self.backlog.transaction():
                self.backlog.store()
                self._journal.set_due(self._name, intake.symbol, intake.step, due)
        self._wake()

    def _take(self, intake: Intake, message: BarMessage, now: float) -> None:
        symbol, engine, last = intake.symbol, self._engine, intake.time
        if own := self._symbols.get(symbol):
            if message.fresh and last is not None and message.time - last > own.terms.timeframe:
                self._telemetry.gap(own.terms, last, message.time)
            if own.market is None and message.point not in (1, None) and not own.terms.contract.point:
                engine.relist(
                    engine.strategy.with_each(
                        lambda each: each.with_point(message.point) if each.symbol == symbol else each
                    )
                )
        self.backlog.add(row := intake.row(message), last)
        self.sealer.note_bar(symbol, row[STEP], row[DUE], message.fresh)
        (self._ending.add if message.delisted else self._ending.discard)(symbol)
        if own and intake.spreads.wants_quote:
            self.quote_wanted.set()
        self.received_at, self.received_fresh = now, message.fresh
        if message.fresh and not self.is_behind:  # the step's other bars are about to come
            self._unstored.set()
        else:
            self._wake()

    def relist(self, strategy: StrategySettings) -> None:
        """Take the venue's terms before the first bar."""
        for terms in strategy.members:
            self.intakes[terms.symbol].spreads = FeedSpreads(terms, NO_BARS, terms.contract.point, self._narrowest)

    def note_poll(self, symbol: str) -> None:
        self.sealer.note_poll(symbol, self._clock.now())
        if self.is_behind:
            self._wake()

    def note_delisting(self, symbol: str) -> None:
        intake = self.intakes[symbol]
        if intake.admission.held:
            for message in intake.admission.end():
                self._take(intake, message, self._clock.now())
            self._store_held(intake)
        self.sealer.note_end(symbol)
        self._ending.add(symbol)
        self._store_due(intake, LATEST)

    def ended(self) -> list[SymbolEngine]:
        """Return the delisted symbols whose last bars the engine has now had, once."""
        ready = [symbol for symbol in sorted(self._ending) if not self._is_pending(self.intakes[symbol])]
        self._ending.difference_update(ready)
        return [own for symbol in ready if (own := self._symbols.get(symbol)) and not own.state.ended]

    def store(self) -> None:
        if self.backlog.arrived:
            with self.backlog.transaction():
                self.backlog.store()

    async def keep_waiting(self) -> None:
        """Store the bars of open steps, and seal the steps that are overdue, for ever."""
        throttle, log = Throttle(clock=self._clock.monotonic), structlog.get_logger(strategy=self._name)

        def on_overdue(symbols: list[str]) -> None:
            if count := throttle.allows("overdue"):
                log.info("a step was sealed without some symbols", symbols=listing(symbols), steps=count)
            self._wake()

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.sealer.keep_deadlines(self._clock, on_overdue))
            while await self._unstored.wait():
                await self._clock.sleep(_UNSTORED)
                self._unstored.clear()
                self._prepare(self.backlog.arrived)
                self.store()

    def _prepare(self, rows: list[Row]) -> None:
        """Use the wait for an open step's last bars to compute the inputs of those that have come."""
        strategy = self._engine.strategy
        if rows and not (self.is_behind or strategy.inputs or strategy.policy.columns):
            for symbol, own in by_symbol(rows).items():
                if self._symbols[symbol].state.last_bar == self.backlog.unstored[symbol]:  # they are its next ones
                    self._symbols[symbol].prepare(own.bars)

    def _is_pending(self, intake: Intake) -> bool:
        return intake.step is not None and (intake.step > self.backlog.taken or intake.symbol in self.backlog.late)
