"""Runs a strategy's symbols together: their signals become positions, and their profits one return a round."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState, OpenRound, SymbolState
from bot.engine.symbol import NO_TRADING, Decide, Draft, Proposal, SymbolEngine
from kernels.arrays import Bools, Floats, Records
from kernels.records import TARGET
from kernels.sizing import sum_rounds
from strategies.market.bars import NO_BARS, Bars, plain
from strategies.market.tradeability import Doubts, watch_prices, watch_symbols
from strategies.model import Model
from strategies.portfolio.account import Trading, simulate_stack
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel
from strategies.portfolio.sizer import Sizer
from strategies.portfolio.sizer_state import SizerState
from strategies.portfolio.stack import Stack


class Outcome(NamedTuple):
    """What a block of steps would do, before the state is changed."""

    panel: Panel
    starts_round: Bools
    drafts: list[Draft]
    sizer: SizerState | None
    stack: Stack | None  # None where each step is a whole round of one symbol
    gains: Floats  # of each stacked bar
    profit: Floats  # of the account so far, after each step
    returns: Floats  # each round's profit, over its deviation
    deviations: Floats
    open_round: OpenRound
    signals: Sequence[Floats]  # that the sizer was given


class Portfolio:
    def __init__(self, strategy: StrategySettings, state: EngineState, recent: Mapping[str, Bars]) -> None:
        self._state, self._sizer = state, None
        self.symbols = [
            SymbolEngine(
                strategy,
                terms,
                state.symbols.setdefault(terms.symbol, SymbolState()),
                recent.get(terms.symbol, NO_BARS),
            )
            for terms in strategy.members
        ]
        names = [terms.symbol for terms in strategy.members]
        removed = state.symbols.keys() - names
        self._removed_profit = sum(state.symbols[name].account.profit for name in sorted(removed))
        if strategy.sizer:
            self._sizer = Sizer(strategy.sizer, strategy.members, strategy.policy.forecast_horizon)
            state.sizer = state.sizer and state.sizer.for_symbols(names)

    def relist(self, strategy: StrategySettings) -> None:
        for symbol, terms in zip(self.symbols, strategy.members, strict=True):
            symbol.terms = symbol.terms if symbol.market else terms
        if strategy.sizer:
            self._sizer = Sizer(strategy.sizer, strategy.members, strategy.policy.forecast_horizon)

    def leading_steps(self, panel: Panel) -> int:
        """Count the steps before any symbol has its lookback."""
        if not all(symbol.missing for symbol in self.symbols):
            return 0
        pairs = zip(self.symbols, panel.steps, strict=True)
        ready = [steps[symbol.missing] for symbol, steps in pairs if len(steps) > symbol.missing]
        return int(panel.times.searchsorted(min(ready))) if ready else len(panel)

    def propose(self, panel: Panel, model: Model | None, decide: Decide) -> list[Proposal] | None:
        """Ask the policy about these steps. Returns None while `decide` has no answer."""
        tensors = [model.tensors_for(symbol) if model else None for symbol in panel.symbols]
        proposals = list(map(SymbolEngine.propose, self.symbols, panel.bars, (each is not None for each in tensors)))
        questions = [(own, each.block) for own, each in zip(tensors, proposals, strict=True) if each.block]
        if (decisions := decide(questions) if questions else []) is None:  # type: ignore[arg-type]
            return None
        answers = iter(decisions)
        return [Proposal(*each[:3], next(answers)) if each.block else each for each in proposals]

    def hold_through(self, panel: Panel) -> list[Trading]:
        """Take bars whose steps are past. They are learned from and booked, but nothing is decided on them."""
        state, symbols = self._state, self.symbols
        if not len(panel):
            return [NO_TRADING] * len(symbols)
        proposals = list(map(SymbolEngine.propose, symbols, panel.bars, repeat(False)))
        stack, before = self._stack(panel, proposals), self._profits()
        targets = np.zeros(len(stack.bars), TARGET)
        targets["keep"] = True
        drafts, profit = self._trade(stack, proposals, targets, map(SymbolEngine.policy_keeps, symbols, proposals))
        gains, doubts = stack.changes(before, profit), self._take(stack, drafts, fresh=False)
        state.open_round.gain += float(gains.sum())
        state.open_round.counted += float(np.nansum(doubts.evidence(gains)))
        if self._sizer:
            state.sizer = self._sizer.observe(state.sizer, panel)
        return [draft.trading for draft in drafts]

    def evaluate(self, panel: Panel, starts_round: Bools, proposals: Sequence[Proposal]) -> Outcome:
        """Size and trade the proposals, and measure the returns, without changing the state."""
        symbols, carried, before, sizer = self.symbols, self._state.open_round, self._profits(), None
        signals: Sequence[Floats] = ()
        if self._sizer:
            stack = self._stack(panel, proposals)
            signals, policy_accounts = zip(*map(SymbolEngine.signals, symbols, proposals), strict=True)
            targets = np.zeros(len(stack.bars), TARGET)
            targets["lots"], risks, sizer = self._sizer.size(
                self._state.sizer, stack, starts_round, stack.of_traded(signals)
            )
            (drafts, profit), risks = self._trade(stack, proposals, targets, policy_accounts), risks * starts_round
        else:
            drafts = list(map(SymbolEngine.follow, symbols, proposals))
            own_risks = list(map(SymbolEngine.deviations, symbols, drafts))
            if len(symbols) == 1 and len(risks := own_risks[0]) == len(panel) and risks.all():
                gains = (profit := drafts[0].trading.profit) - np.concatenate((before, profit[:-1]))
                return Outcome(
                    panel, starts_round, drafts, None, None, gains, profit, gains / risks, risks, carried, ()
                )
            stack = self._stack(panel, proposals)
            profit, risks = (
                stack.of_traded([each.trading.profit for each in drafts]),
                stack.by_step(stack.of_traded(own_risks)),
            )
        gains = stack.changes(before, profit)
        made, gain = sum_rounds(stack.by_step(gains), starts_round, float(carried.gain))
        deviations, deviation = sum_rounds(risks, starts_round, float(carried.deviation))
        deviations[deviations == 0] = np.inf  # nothing could be traded yet
        series = gains, stack.held_over(before, profit) + self._removed_profit, made / deviations, deviations
        return Outcome(
            panel, starts_round, drafts, sizer, stack, *series, OpenRound(gain=gain, deviation=deviation), signals
        )

    def commit(self, outcome: Outcome, fresh: bool) -> tuple[Floats, Bools]:
        """Take on an outcome. Returns what counts as evidence of its returns, and where prices are not to be believed.

        One symbol's doubtful bar counts for nothing. Among several, only that symbol's profit is left out, unless
        most of them are under alarm.
        """
        state, stack, starts_round, first = self._state, outcome.stack, outcome.starts_round, self.symbols[0]
        carried, state.open_round, state.sizer = state.open_round, outcome.open_round, outcome.sizer
        if stack is None and first.market:
            first.commit(outcome.drafts[0], fresh)
            bars = plain(outcome.panel.bars[0])
            doubts = watch_prices(first.state.prices, bars, first.market.round_trip(bars) / 2)
            return doubts.evidence(outcome.returns), doubts.untradeable
        assert stack is not None
        before = np.array([_vote(symbol) for symbol in self.symbols], float)
        doubts = self._take(stack, outcome.drafts, fresh)
        if len(self.symbols) == 1 and stack.is_traded.all():
            return doubts.evidence(outcome.returns), doubts.untradeable
        counted = stack.by_step(np.nan_to_num(doubts.evidence(outcome.gains)))
        sums, state.open_round.counted = sum_rounds(counted, starts_round, float(carried.counted))
        votes = stack.held_over(before, np.where(doubts.untradeable, 1.0, -1.0))
        return sums / outcome.deviations, votes[starts_round] > 0

    def _profits(self) -> Floats:
        return np.array([symbol.state.account.profit for symbol in self.symbols], float)

    def _stack(self, panel: Panel, proposals: Sequence[Proposal]) -> Stack:
        return Stack(panel, [symbol.market for symbol in self.symbols], [each.count for each in proposals])

    def _trade(
        self,
        stack: Stack,
        proposals: Sequence[Proposal],
        targets: Records,
        policy_accounts: Iterable[AccountState | None],
    ) -> tuple[list[Draft], Floats]:
        accounts, previous = [each.state.account for each in self.symbols], lambda at: proposals[at].previous
        tradings, accounts, profit = simulate_stack(accounts, stack, previous, targets)
        return list(map(Draft, (each.history for each in proposals), tradings, accounts, policy_accounts)), profit

    def _take(self, stack: Stack, drafts: Sequence[Draft], fresh: bool) -> Doubts:
        """Commit the drafts, and return the doubts about the prices of the stacked bars."""
        for symbol, draft in zip(self.symbols, drafts, strict=True):
            symbol.commit(draft, fresh)
        watches = [symbol.state.prices for symbol, size in zip(self.symbols, stack.sizes.tolist(), strict=True) if size]
        costs = stack.pricing.round_trip(stack.bars) / 2 * stack.is_traded
        return watch_symbols(watches, plain(stack.bars), costs, stack.ends[stack.sizes > 0])


def _vote(symbol: SymbolEngine) -> float:
    return 0 if symbol.state.first_bars is None else 1 if symbol.state.prices.symptom else -1
