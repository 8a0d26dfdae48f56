"""Applies the limits of one real account: each strategy's own, and those over all strategies."""

import structlog

from bot.config.risk import AccountRiskSettings, RiskSettings
from bot.engine.snapshot import TargetSnapshot
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.orders import GRACE
from bot.execution.pretrade import Headroom, OrderDeniedError
from bot.execution.state import ExecutionState
from bot.venues.venue import Account, PositionReport, Venue
from kernels.limits import ENTRY_WINDOW
from strategies.settings import percent_text

log = structlog.get_logger()
_ACCOUNT_LASTS = 2  # seconds for which all strategies share one reading of the account


class RiskEngine:
    def __init__(self, ledger: Ledger, account: Account, limits: AccountRiskSettings, now: float) -> None:
        self._ledger, self.limits = ledger, limits
        self.account, self._read_at = account, now
        self.account_changed = False  # to another, whose positions say nothing of ours
        self.losses = ledger.losses(account.id)
        self._lows: dict[str, float] = {}  # each strategy's profit by the worse of its last two quotes
        self._highs: dict[str, float] = {}  # and by the better
        for state in self.states:
            self.mark(state)

    @property
    def states(self) -> list[ExecutionState]:
        return [state for state in self._ledger.states if state.account == self.account.id]

    async def refresh_account(self, venue: Venue, now: float) -> None:
        if abs(now - self._read_at) >= _ACCOUNT_LASTS:
            account = await venue.account()
            self.account_changed = account.id != self.account.id
            if self.account_changed:
                raise UserError(f"the account is now {account.id}, not {self.account.id}; restart habibot")
            self.account, self._read_at = account, now

    def check_entry(self, state: ExecutionState, report: PositionReport, risk: RiskSettings, now: float) -> None:
        """Raise OrderDeniedError unless this strategy may open a position of some size."""
        if block := state.entry_block(self.losses):
            raise OrderDeniedError(block[1])
        if report.opposing_units:
            raise OrderDeniedError("a position that is not ours shares the symbol")
        if state.orders.unconfirmed_until:
            raise OrderDeniedError("an order that seems unfilled may yet show a fill")
        if len(state.orders.entries_after(now - ENTRY_WINDOW)) >= risk.max_entries:
            raise OrderDeniedError("risk.max_entries is reached")
        if sum(len(each.orders.entries_after(now - ENTRY_WINDOW)) for each in self.states) >= self.limits.max_entries:
            raise OrderDeniedError("the overall risk.max_entries is reached")

    def headroom(self) -> Headroom:
        """Return what the overall limits leave for a new entry. Entries under way count as filled."""
        equity, states = self.account.equity, self.states
        margins = [(state.worst_case_value * state.position.margin_rate, state) for state in states]
        # The venue's figure for margin lags behind our latest entries, but it alone knows others' positions.
        unseen = sum(margin for margin, state in margins if state.orders.entries_after(self._read_at - GRACE))
        used = max(sum(margin for margin, _ in margins), self.account.margin + unseen)
        exposure = self.limits.max_exposure * equity - sum(state.worst_case_value for state in states)
        return Headroom(equity, exposure, margin=self.limits.max_margin * equity - used)

    def mark(self, state: ExecutionState) -> None:
        """Note a strategy's latest profit, so that checking one strategy need not value them all."""
        profits = state.position.profits
        self._lows[state.strategy], self._highs[state.strategy] = min(profits), max(profits)

    def check_losses(self, state: ExecutionState, snapshot: TargetSnapshot, now: float) -> None:
        """Halt this strategy, or all, if they have lost too much. It needs a transaction."""
        name, risk, equity = state.strategy, snapshot.strategy.risk, self.account.equity
        for trip in list(state.shortfall.waiting):
            if (profit := self._ledger.virtual_profit(name, snapshot, trip.bar)) is not None:
                state.shortfall.compare(trip, profit)
        halt = state.losses.update(self._lows[name], self._highs[name], equity, risk, now)
        if state.shortfall.exceeds(risk.max_shortfall * max(equity, 0)):
            limit = percent_text(risk.max_shortfall)
            halt = state.losses.begin_halt(f"real trades did worse than the virtual ones by max_shortfall, {limit}")
        if halt:
            log.error("real trading is halted", strategy=name, cause=halt)
        if halt := self.losses.update(sum(self._lows.values()), sum(self._highs.values()), equity, self.limits, now):
            log.error("real trading is halted for all strategies", cause=halt)
        self._ledger.save_losses(self.account.id)
