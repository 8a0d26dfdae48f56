"""Runs one symbol of a strategy: its recent bars, the policy's decisions on them, and its part of the account."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.recent import RecentBars
from bot.engine.state import FirstBars, SymbolState
from kernels.arrays import Float32s, Floats, Records
from kernels.records import FILL, SIGNAL, TARGET, TRADE
from strategies.market.bars import Bars
from strategies.market.market import RISK_BARS, Market
from strategies.market.settings import MarketSettings
from strategies.policy import Block, Tensors
from strategies.portfolio.account import Trading, close_out, simulate
from strategies.portfolio.account_state import AccountState, TargetState
from strategies.signals import Decision, as_targets, intended_lots

Question = tuple[Tensors, Block]
Decide = Callable[[Sequence[Question]], list[Decision] | None]
"""Asks the policy about each symbol's block. It gives None while it has no answer."""
NO_TRADING = Trading(np.empty(0, TRADE), np.empty(0, FILL), np.empty(0, TARGET), *np.empty((3, 0)))


class Proposal(NamedTuple):
    """What the policy says of a symbol's new bars. Only the last `count` of them have their lookback."""

    history: Bars  # ending with the new bars
    count: int  # type: ignore[assignment]
    block: Block | None = None  # None without a model
    decision: Decision | None = None

    @property
    def previous(self) -> int:
        """The time of the bar before those that have their lookback."""
        return int(self.history[-self.count - 1]["time"]) if self.count else 0

    def without_last(self, dropped: int) -> "Proposal":
        history, count = self.history[: len(self.history) - dropped], max(self.count - dropped, 0)
        if not (count and self.block and self.decision):
            return Proposal(history, count)
        block = self.block._replace(bars=history, rows=self.block.rows[:count])
        return Proposal(history, count, block, self.decision.first(count))


class Draft(NamedTuple):
    """What a symbol's new bars would do, before its state is changed."""

    history: Bars
    trading: Trading
    account: AccountState
    policy_account: AccountState | None


class SymbolEngine:
    def __init__(self, strategy: StrategySettings, terms: MarketSettings, state: SymbolState, recent: Bars) -> None:
        self.terms, self.state, self._policy = terms, state, strategy.policy
        self._lookback = strategy.policy.lookback
        self._is_sized = strategy.sizer is not None
        self._prepared: tuple[object, Float32s] | None = None  # which bars, and their rows
        self._window = RecentBars(recent, strategy.policy.memory - 1)
        self.market = Market(terms, first.point, first.price, first.rate) if (first := state.first_bars) else None

    @property
    def recent(self) -> Bars:
        return self._window.bars

    @property
    def missing(self) -> int:
        """How many more bars will only lead up to the first decision."""
        return max(self._lookback - 1 - len(self.recent), 0)

    @property
    def policy_account(self) -> AccountState:
        return self.state.policy_account or self.state.account

    def propose(self, bars: Bars, has_model: bool) -> Proposal:
        """Prepare these bars for the policy's decision."""
        history = self._window.followed_by(bars) if len(bars) else self.recent
        count = max(min(len(bars), len(history) - self._lookback + 1), 0)
        if count and self.market is None:
            self.market = Market.observe(self.terms, history[: self._lookback])
        if not (count and self.market) or not has_model:
            return Proposal(history, count)
        prepared, self._prepared = self._prepared, None
        rows = (
            prepared[1]
            if prepared and prepared[0] == (self.state.last_bar, count, bars[-1]["time"])
            else self._policy.rows(history, count)
        )
        return Proposal(history, count, Block(history, rows, self.market, self.policy_account))

    def prepare(self, bars: Bars) -> None:
        """Compute the inputs of the next bars now, while their step still waits for other symbols."""
        if self.market and (block := self.propose(bars, has_model=True).block):
            self._prepared = (self.state.last_bar, len(block.rows), bars[-1]["time"]), block.rows

    def signals(self, proposal: Proposal) -> tuple[Floats, AccountState | None]:
        """Return what the sizer needs: forecasts, or else the policy's own positions as shares of a full one."""
        if self._policy.gives_forecasts or not (proposal.count and self.market):
            signals = proposal.decision.signals if proposal.decision else np.zeros(proposal.count)
            return signals, self.state.policy_account
        own, account = self._trade(self.policy_account, proposal, self._targets(proposal))
        return intended_lots(own.targets, own.lots) / self.market.lots, account

    def follow(self, proposal: Proposal) -> Draft:
        """Trade the policy's targets: as they are if `lots` is stated, and else scaled to the capital."""
        targets, own = self._targets(proposal), None
        scales = self.terms.lots is None
        if scales and self._policy.reads_account:
            own = self._trade(self.policy_account, proposal, targets)[1]
        scales &= not (proposal.decision and proposal.decision.is_literal)
        return Draft(proposal.history, *self._trade(self.state.account, proposal, targets, scales), own)

    def policy_keeps(self, proposal: Proposal) -> AccountState | None:
        """Return the policy's own account after holding through bars that came too late for a decision."""
        targets, own = np.zeros(proposal.count, TARGET), self.state.policy_account
        targets["keep"] = True
        return own and self._trade(own, proposal, targets)[1]

    def deviations(self, draft: Draft) -> Floats:
        """Return the deviation of a full position's profit, as known before each traded bar."""
        if not (self.market and len(sizes := draft.trading.sizes)):
            return np.empty(0)
        return self.market.pnl_volatility(draft.history[-len(sizes) - RISK_BARS :]) * (sizes / self.market.lots)

    def commit(self, draft: Draft, fresh: bool) -> None:
        state, market, history = self.state, self.market, draft.history
        if len(history) > len(self.recent):
            self._window.keep(history)
            last = int(history[-1]["time"])
            vars(state).update(
                last_bar=last, fresh=fresh, ended=False, account=draft.account, policy_account=draft.policy_account
            )
        if state.first_bars is None and market and len(draft.trading.profit):
            state.first_bars = FirstBars(point=market.seen_point, price=market.first_price, rate=market.first_rate)

    def finish(self) -> tuple[Records, Records]:
        """Close the position at its last close, and return that trade and its fill."""
        return close_out(self.state.account, self.market, self.recent[-1:]) if self.market else NO_TRADING[:2]

    def end(self) -> tuple[Records, Records]:
        """Finish a symbol that is delisted or removed. Should it come back, it starts flat."""
        closed, state = self.finish(), self.state
        state.account.target, state.policy_account, state.ended = TargetState(), None, True
        return closed

    def resize(self) -> tuple[Records, Records]:
        """Take a changed size: close the position at the last close, and open it anew at the next open."""
        state, market = self.state, self.market
        # The sizer moves to its new lots by itself. A symbol that is added again may have lost its bars.
        if market is None or self._is_sized or not len(self.recent):
            return NO_TRADING[:2]
        account, close = state.account, float(self.recent["close"][-1])
        held, target = account.position, account.target
        if target.keep and held.lots:
            stop, take = (abs(level - close) if level else 0.0 for level in (held.stop, held.take))
            target = TargetState(lots=held.lots, stop=stop, take=take)
        side, account.size = float(np.sign(target.lots)), market.lots_at(close)
        account.target = target.model_copy(update={"lots": side * account.size})
        trades, fills = self.finish()
        trades["reason"] = fills["reason"] = SIGNAL
        if state.policy_account:
            state.policy_account = account.model_copy(
                update={"target": target.model_copy(update={"lots": side * market.lots})}
            )
        return trades, fills

    def _targets(self, proposal: Proposal) -> Records:
        if proposal.block is None or proposal.decision is None:
            return np.zeros(proposal.count, TARGET)  # without a model, be flat
        return as_targets(proposal.decision.signals, self._policy, proposal.block)

    def _trade(
        self, account: AccountState, proposal: Proposal, targets: Records, default_size: bool = False
    ) -> tuple[Trading, AccountState]:
        history, count = proposal.history, proposal.count
        if not (count and self.market):
            return NO_TRADING, account
        account = account.model_copy()
        return simulate(account, self.market, history[-count:], proposal.previous, targets, default_size), account
