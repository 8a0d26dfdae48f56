"""Takes a live strategy's symbols into the account's polls, once the venue has agreed to trade them."""

from collections.abc import Sequence

import structlog

from bot.config.secrets import redacted
from bot.errors import UserError
from bot.execution.account_manager import AccountManager
from bot.execution.ledger import Ledger
from bot.execution.preflight import Specs, require_tradeable
from bot.venues.venue import DelistedError, InstrumentSpec, Venue, VenueError
from strategies.market.settings import MarketSettings


class SymbolIntake:
    def __init__(self, name: str, venue: Venue, account: AccountManager, ledger: Ledger, answers: Specs) -> None:
        """`answers` holds what the venue has said of the symbols already."""
        self._name, self._venue, self._account, self._ledger = name, venue, account, ledger
        self._answers = dict(answers)
        self._settled: dict[str, float] = {}  # the lot of each symbol that is taken up, or delisted
        self._waiting: set[str] = set()  # for another strategy's position to close
        self._log = structlog.get_logger(strategy=name)

    async def take_up(self, members: Sequence[MarketSettings]) -> list[Exception]:
        """Ask about the symbols that are not settled, and return the faults and refusals that may pass.

        Those that the venue agrees to are taken up together, so that the limits scale their targets as one.
        """
        due = [terms for terms in members if self._settled.get(terms.symbol) != terms.contract.contract_size]
        answers = [await self._ask(terms) for terms in due]
        held = self._holders()
        with self._ledger.transaction():
            for terms, answer in zip(due, answers, strict=True):
                self._take(terms, answer, held)
        return [each for each in answers if isinstance(each, Exception) and not isinstance(each, DelistedError)]

    async def _ask(self, terms: MarketSettings) -> InstrumentSpec | Exception:
        if answer := self._answers.pop(terms.symbol, None):
            return answer
        try:
            manager = self._account.manager_of(self._name, terms.symbol)
            spec = manager.spec if manager else await self._venue.spec(terms.symbol)
            await require_tradeable(self._venue, self._name, terms, spec)
        except (VenueError, UserError) as error:
            return error
        return spec

    def _holders(self) -> dict[str, tuple[str, str]]:
        """Map each of the venue's symbols that is open or managed to its strategy, and to its name there."""
        account = self._account
        return {
            state.venue_symbol: (state.strategy, state.symbol)
            for state in account.risk.states
            if state.is_open or account.manager_of(state.strategy, state.symbol)
        }

    def _take(
        self, terms: MarketSettings, answer: InstrumentSpec | Exception, held: dict[str, tuple[str, str]]
    ) -> None:
        account, symbol = self._account, terms.symbol
        spec = answer if isinstance(answer, InstrumentSpec) else None
        is_rivalled = spec is not None and held.get(spec.name, (self._name, symbol)) != (self._name, symbol)
        state = self._ledger.state_for(account.risk.account, self._name, terms, None if is_rivalled else spec)
        if spec is None:
            state.blocks.note_refusal(redacted(str(answer)))
            if isinstance(answer, DelistedError):
                self._settled[symbol] = terms.contract.contract_size
        elif is_rivalled:
            state.blocks.note_refusal(f"{held[spec.name][0]} has a position in {spec.name}")
            self._answers[symbol] = spec
            if symbol not in self._waiting:
                self._log.error(f"another strategy has a position in {spec.name}; this one waits for it")
            self._waiting.add(symbol)
        else:
            state.blocks.note_refusal(None)
            held[spec.name], self._settled[symbol] = (self._name, symbol), terms.contract.contract_size
            account.manage(state, spec)
        self._ledger.save_strategy(account.take_up(self._name).state)
        self._ledger.save(state)
