"""Runs a strategy's symbols together: their signals become positions, and their profits one return a round."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.state import EngineState, OpenRound, SymbolState
from bot.engine.symbol import Decide, Draft, Proposal, SymbolEngine
from kernels.arrays import Bools, Floats
from kernels.sizing import sum_rounds
from strategies.market.bars import NO_BARS, Bars
from strategies.model import Model
from strategies.portfolio.account import Trading
from strategies.portfolio.panel import Panel
from strategies.portfolio.sizer import Sizer
from strategies.portfolio.sizer_state import SizerState


class Outcome(NamedTuple):
    """What a block of steps would do, before the state is changed."""

    panel: Panel
    starts_round: Bools
    drafts: list[Draft]
    sizer: SizerState | None
    gains: list[Floats]  # of each symbol's traded bars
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
            self._sizer = Sizer(strategy.sizer, strategy.members, strategy.policy)
            state.sizer = state.sizer and state.sizer.for_symbols(names)

    def relist(self, strategy: StrategySettings) -> None:
        for symbol, terms in zip(self.symbols, strategy.members, strict=True):
            symbol.terms = symbol.terms if symbol.market else terms
        if strategy.sizer:
            self._sizer = Sizer(strategy.sizer, strategy.members, strategy.policy)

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
        state, tradings = self._state, []
        for symbol, bars in zip(self.symbols, panel.bars, strict=True):
            gains = symbol.gains(draft := symbol.keep(symbol.propose(bars, has_model=False)))
            state.open_round.gain += float(gains.sum())
            state.open_round.counted += float(np.nansum(symbol.commit(draft, fresh=False).evidence(gains)))
            tradings.append(draft.trading)
        if self._sizer:
            state.sizer = self._sizer.observe(state.sizer, panel)
        return tradings

    def evaluate(self, panel: Panel, starts_round: Bools, proposals: Sequence[Proposal]) -> Outcome:
        """Size and trade the proposals, and measure the returns, without changing the state."""
        symbols, carried, sizer = self.symbols, self._state.open_round, None
        signals: Sequence[Floats] = ()
        if self._sizer:
            signals, accounts = zip(*map(SymbolEngine.signals, symbols, proposals), strict=True)
            markets = [symbol.market for symbol in symbols]
            lots, risks, sizer = self._sizer.size(self._state.sizer, panel, starts_round, markets, signals)
            drafts, risks = list(map(SymbolEngine.hold, symbols, proposals, lots, accounts)), risks * starts_round
        else:
            drafts = list(map(SymbolEngine.follow, symbols, proposals))
            risks = _by_step(panel, list(map(SymbolEngine.deviations, symbols, drafts)))
        gains = list(map(SymbolEngine.gains, symbols, drafts))
        if len(symbols) == 1 and len(gains[0]) == len(panel) and risks.all():  # each step is a whole round
            profit = drafts[0].trading.profit
            return Outcome(panel, starts_round, drafts, sizer, gains, profit, gains[0] / risks, risks, carried, signals)
        before = [symbol.state.account.profit for symbol in symbols]
        profit = _held_over(panel, before, [draft.trading.profit for draft in drafts]) + self._removed_profit
        made, gain = sum_rounds(_by_step(panel, gains), starts_round, float(carried.gain))
        deviations, deviation = sum_rounds(risks, starts_round, float(carried.deviation))
        deviations[deviations == 0] = np.inf  # nothing could be traded yet
        open_round = OpenRound(gain=gain, deviation=deviation)
        series = gains, profit, made / deviations, deviations
        return Outcome(panel, starts_round, drafts, sizer, *series, open_round, signals)

    def commit(self, outcome: Outcome, fresh: bool) -> tuple[Floats, Bools]:
        """Take on an outcome. Returns what counts as evidence of its returns, and where prices are not to be believed.

        One symbol's doubtful bar counts for nothing. Among several, only that symbol's profit is left out, unless
        most of them are under alarm.
        """
        state, panel, starts_round = self._state, outcome.panel, outcome.starts_round
        before = [_vote(symbol) for symbol in self.symbols]
        doubts = list(map(SymbolEngine.commit, self.symbols, outcome.drafts, repeat(fresh)))
        carried, state.open_round, state.sizer = state.open_round, outcome.open_round, outcome.sizer
        if len(doubts) == 1 and len(outcome.gains[0]):
            return doubts[0].evidence(outcome.returns), doubts[0].untradeable
        counted = [np.nan_to_num(each.evidence(gains)) for each, gains in zip(doubts, outcome.gains, strict=True)]
        sums, state.open_round.counted = sum_rounds(_by_step(panel, counted), starts_round, float(carried.counted))
        votes = _held_over(panel, before, [np.where(each.untradeable, 1.0, -1.0) for each in doubts])
        return sums / outcome.deviations, votes[starts_round] > 0


def _vote(symbol: SymbolEngine) -> float:
    return 0 if symbol.state.first_bars is None else 1 if any(symbol.state.prices.alarms) else -1


def _by_step(panel: Panel, values: Sequence[Floats]) -> Floats:
    """Sum the values of each symbol's last bars by their steps."""
    if len(values) == 1 and len(values[0]) == len(panel):
        return values[0]
    total = np.zeros(len(panel))
    for steps, own in zip(panel.steps, values, strict=True):
        total[panel.times.searchsorted(steps[len(steps) - len(own) :])] += own
    return total


def _held_over(panel: Panel, before: Sequence[float], values: Sequence[Floats]) -> Floats:
    """Sum each symbol's latest value at each step, given those of its last bars and the one before them."""
    total = np.zeros(len(panel))
    for steps, first, own in zip(panel.steps, before, values, strict=True):
        total += np.append(first, own)[steps[len(steps) - len(own) :].searchsorted(panel.times, "right")]
    return total
