"""Applies the limits of one real account: each strategy's own, and those over all strategies."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import structlog

from bot.config.risk import AccountRiskSettings, RiskSettings
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.orders import GRACE
from bot.execution.state import ExecutionState, StrategyState
from bot.venues.venue import Account, Venue
from kernels import limits
from kernels.limits import ENTRY_WINDOW, LIMITS, NO_LIMIT
from kernels.tracking import Rules
from strategies.settings import percent_text

log = structlog.get_logger()
_ACCOUNT_LASTS = 2  # seconds for which one reading of the account serves


class Usage(NamedTuple):
    """The value of some positions and their margin, or the room for those, in money."""

    value: float = 0
    margin: float = 0

    @classmethod
    def of(cls, state: ExecutionState, units: float, unit_value: float | None = None) -> "Usage":
        """Value a symbol's units: by default as last quoted, but no lower than they were sized."""
        value = abs(units) * (unit_value or max(state.position.unit_value, state.goal.unit_value))
        return cls(value, value * state.position.margin_rate)

    @classmethod
    def total(cls, parts: Iterable["Usage"]) -> "Usage":
        return cls(*map(sum, zip(*parts, strict=True)))

    def plus(self, other: "Usage", times: float = 1) -> "Usage":
        return Usage(self.value + other.value * times, self.margin + other.margin * times)


class Room(NamedTuple):
    """What a strategy's own limits leave, and what those over all strategies do."""

    own: Usage
    overall: Usage

    def share_of(self, wanted: Usage) -> tuple[float, str | None]:
        """Return the share of some positions that fits, and name the limit that leaves no more."""
        own, overall = (limits.share_that_fits(*wanted, *left) for left in self)
        (share, limit), scope = (overall, "the overall ") if overall[0] < own[0] else (own, "")
        return (1.0, None) if limit == NO_LIMIT or share > 1 - 1e-12 else (share, scope + LIMITS[limit])

    def lots(self, lot: Usage) -> float:
        return min(limits.lots_that_fit(*lot, *left) for left in self)

    def less(self, used: Usage) -> "Room":
        return Room(self.own.plus(used, -1), self.overall.plus(used, -1))


class RiskEngine:
    def __init__(self, ledger: Ledger, account: Account, overall: AccountRiskSettings, now: float) -> None:
        self._ledger, self.limits = ledger, overall
        self.account, self._read_at = account, now
        self.account_changed = False  # to another, whose positions say nothing of ours
        self.losses = ledger.losses(account.id)
        self._last_others_margin = 0.0

    @property
    def strategies(self) -> list[StrategyState]:
        return [each for each in self._ledger.strategies if each.account == self.account.id]

    @property
    def states(self) -> list[ExecutionState]:
        return [state for each in self.strategies for state in self._ledger.symbols_of(each)]

    async def refresh_account(self, venue: Venue, now: float) -> None:
        if abs(now - self._read_at) >= _ACCOUNT_LASTS:
            account = await venue.account()
            self.account_changed = account.id != self.account.id
            if self.account_changed:
                raise UserError(f"the account is now {account.id}, not {self.account.id}; restart habibot")
            self.account, self._read_at = account, now

    def allowed(self, risk: AccountRiskSettings | Rules) -> Usage:
        return Usage(risk.max_exposure * self.account.equity, risk.max_margin * self.account.equity)

    def room(self, strategy: StrategyState, risk: RiskSettings, settled: bool = False) -> Room:
        """Return what is left for a strategy. Entries under way count as filled, and if `settled` exits too."""
        used = {each.strategy: self._used(each, settled) for each in self.strategies}
        ours = Usage.total(used.values())
        margin = max(ours.margin + self._others_margin(), 0 if settled else self.account.margin)
        overall = self.allowed(self.limits).plus(Usage(ours.value, margin), -1)
        return Room(self.allowed(risk).plus(used[strategy.strategy], -1), overall)

    def _others_margin(self) -> float:
        """Return the margin of positions that are not ours. The venue's total lags behind our latest orders."""
        orders = (state.orders.latest for state in self.states)
        if all(order is None or (order.finalised and order.age(self._read_at) > GRACE) for order in orders):
            ours = sum(self._used(each, settled=False).margin for each in self.strategies)
            self._last_others_margin = max(self.account.margin - ours, 0)
        return self._last_others_margin

    def _used(self, strategy: StrategyState, settled: bool) -> Usage:
        states = self._ledger.symbols_of(strategy)
        return Usage.total(
            Usage.of(state, float(state.expected_units if settled else state.worst_case_units)) for state in states
        )

    def scales(self, trackers: Mapping[str, Rules], now: float) -> dict[str, tuple[float, bool, str | None]]:
        """Scale the targets of these strategies as one, first to their own limits and then to the overall ones.

        Gives each its share, whether what it holds is past a limit, and the limit that binds.
        """
        left, wanted, held, shares = self.allowed(self.limits), Usage(), Usage(), {}
        left = left.plus(Usage(0, self._others_margin()), -1)
        for strategy in self.strategies:
            own = self._used(strategy, settled=True)
            if (risk := trackers.get(strategy.strategy)) is None:
                left = left.plus(own, -1)
                continue
            states, room = self._ledger.symbols_of(strategy), Room(*[self.allowed(risk)] * 2)
            goals = Usage.total(_wanted(state, now - risk.silence) for state in states)
            share, limit = room.share_of(goals)
            shares[strategy.strategy] = share, room.share_of(own)[1] is not None, limit
            wanted, held = wanted.plus(goals, share), held.plus(own)
        overall = Room(Usage(math.inf, math.inf), left)
        (scale, limit), is_over = overall.share_of(wanted), overall.share_of(held)[1] is not None
        return {name: (share * scale, over or is_over, limit or own) for name, (share, over, own) in shares.items()}

    def entries_left(self, strategy: StrategyState, risk: RiskSettings, now: float) -> tuple[int, str]:
        """Return how many more positions a strategy may open now, and name the limit."""
        made = [(state, len(state.orders.entries_after(now - ENTRY_WINDOW))) for state in self.states]
        own = risk.max_entries - sum(count for state, count in made if state.strategy == strategy.strategy)
        overall = self.limits.max_entries - sum(count for _, count in made)
        return (overall, "the overall risk.max_entries") if overall < own else (own, "risk.max_entries")

    def profits(self, strategy: StrategyState) -> tuple[float, float]:
        """Return a strategy's profit by the worse of each symbol's last two quotes, and by the better."""
        profits = [state.position.profits for state in self._ledger.symbols_of(strategy)]
        return sum(map(min, profits)), sum(map(max, profits))

    def check_losses(self, live: Mapping[str, RiskSettings], now: float) -> None:
        """Halt the live strategies that have lost too much, or all. It needs a transaction."""
        equity, profits = self.account.equity, []
        for strategy in self.strategies:
            profits.append(own := self.profits(strategy))
            if (risk := live.get(strategy.strategy)) is None:
                continue
            halt = strategy.losses.update(*own, equity, risk, now)
            if strategy.shortfall.exceeds(risk.max_shortfall * max(equity, 0)):
                limit = percent_text(risk.max_shortfall)
                halt = strategy.losses.begin_halt(
                    f"real trades did worse than the virtual ones by max_shortfall, {limit}"
                )
            if halt:
                log.error("real trading is halted", strategy=strategy.strategy, cause=halt)
        low, high = sum(low for low, _ in profits), sum(high for _, high in profits)
        if live and (halt := self.losses.update(low, high, equity, self.limits, now)):
            log.error("real trading is halted for all strategies", cause=halt)
        self._ledger.save_losses(self.account.id)


def _wanted(state: ExecutionState, since: float) -> Usage:
    """Value what a symbol wants. One that has long been silent keeps no room from the others but what it holds."""
    goal = state.goal
    if goal.bar is not None and goal.bar < since:
        return Usage.of(state, float(state.expected_units))
    return Usage.of(state, goal.wanted, goal.unit_value)
