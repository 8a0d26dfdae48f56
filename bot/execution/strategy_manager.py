"""Makes one strategy's real positions follow its targets: it sizes them as one, and shares the room among entries."""

from collections import Counter
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import structlog

from bot.engine.snapshot import TargetSnapshot
from bot.execution.blackouts import seconds_left
from bot.execution.ledger import Ledger
from bot.execution.order_manager import OrderManager
from bot.execution.order_tracker import Job
from bot.execution.position import Fill
from bot.execution.pretrade import Entry, OrderDeniedError, Reading
from bot.execution.risk_engine import RiskEngine, Usage
from bot.execution.rules import rules_of
from bot.execution.sizing import Decision
from bot.execution.state import Block, ExecutionState, StrategyState
from kernels.tracking import Rules, size_in_room
from strategies.market.instrument import Kind

if TYPE_CHECKING:
    from strategies.market.market import Market

Readings = Mapping[OrderManager, Reading]


class StrategyManager:
    def __init__(self, state: StrategyState, ledger: Ledger, risk: RiskEngine) -> None:
        self.state, self._ledger, self._risk = state, ledger, risk
        self._log = structlog.get_logger(strategy=state.strategy)
        self.managers: dict[str, OrderManager] = {}
        self.outcomes: Counter[str] = Counter()  # of its orders
        self.snapshot: TargetSnapshot | None = None
        self.rules: Rules | None = None
        self._compared: TargetSnapshot | None = None  # the last one against which fills were priced
        self._scaled_by: str | None = None

    def follow(self, snapshot: TargetSnapshot | None) -> None:
        """Take the engine's latest snapshot. Without one it only watches, and sends only what `flatten` asks for."""
        if snapshot is None:
            self.rules = None
        elif self.snapshot is None or snapshot.strategy is not self.snapshot.strategy:
            self.rules = rules_of(snapshot.strategy)
        self.snapshot = snapshot

    @property
    def may_act(self) -> bool:
        return self.snapshot is not None or self.state.flattened

    @property
    def _block(self) -> Block | None:
        return self.state.entry_block(self._risk.losses) if self.may_act else None

    def compare_with_virtual(self) -> None:
        """Measure the fills and trades that the latest bars have a virtual twin for. It needs a transaction."""
        snapshot, shortfall = self.snapshot, self.state.shortfall
        if snapshot is None or snapshot.targets is None:
            return
        if snapshot is not self._compared:
            self._compared = snapshot
            for state, fill in self._ledger.add_virtual_prices(self.state, snapshot):
                state.position.add_slippage(fill)
                market = snapshot.targets[state.symbol].market
                if snapshot.strategy.tracks and market and fill.bar is not None:
                    shortfall.add_fill(fill.bar // snapshot.strategy.timeframe, _gap(state, fill, market))
        for trip in list(shortfall.waiting):
            target = snapshot.targets.get(snapshot.strategy.symbol)
            if target and (profit := self._ledger.virtual_profit(self.state.strategy, target, trip.bar)) is not None:
                shortfall.compare(trip, profit)

    def is_exit_due(self, now: float) -> bool:
        """Say, before a poll, whether an exit is likely to follow it."""
        snapshot, is_blocked = self.snapshot and self.snapshot.at(now), self._block is not None
        held = (each for each in self.managers.values() if each.state.position.units)
        return any(each.is_exit_due(snapshot and snapshot.target(each.state.symbol), is_blocked, now) for each in held)

    def take_targets(self, now: float) -> list[tuple[OrderManager, Decision]]:
        """Hand each symbol its present target, and return the decisions that have yet to be sized."""
        snapshot = self.snapshot and self.snapshot.at(now)
        block, new = self._block, []
        for symbol, manager in self.managers.items():
            if decision := manager.follow(snapshot and snapshot.target(symbol), self.rules, block):
                new.append((manager, decision))
            if manager.state.goal.adds and not (snapshot and snapshot.may_enter):
                manager.state.goal.stop_adding()
        return new

    def want(self, decisions: list[tuple[OrderManager, Decision]], now: float) -> None:
        """Work out what each of these symbols wants by itself."""
        assert self.snapshot is not None
        profit, equity = self._risk.profits(self.state)[0], self._risk.account.equity
        for symbol, manager in self.managers.items():  # like the virtual account's, it is as if all were closed
            if (
                (target := self.snapshot.target(symbol))
                and target.market
                and (position := manager.state.position).units
            ):
                profit -= _commission(
                    manager.state,
                    position.units,
                    position.quotes[-1].bid if position.quotes else position.price,
                    target.market,
                )
        for manager, decision in decisions:
            # Profit in another currency than the capital's says nothing of how that has grown.
            own = profit if self.state.currency == decision.terms.currency else 0
            if limit := decision.want(own, equity, self.snapshot.may_enter, now):
                self._log.warning("real target made smaller", symbol=manager.state.symbol, limit=limit)

    def settle(
        self, decisions: list[tuple[OrderManager, Decision]], scale: float, is_over: bool, limit: str | None
    ) -> None:
        """Set their goals, given the share of all targets that the limits allow."""
        if limit and limit != self._scaled_by:
            self._log.warning("real targets are scaled down", limit=limit, share=round(scale, 3))
        self._scaled_by = limit
        for manager, decision in decisions:
            if decision.settle(scale, is_over):
                manager.entries.skip("its size is under the venue's smallest order")

    def entries_due(self, readings: Readings, now: float) -> list[tuple[OrderManager, Entry]]:
        """Return the entries that pass their checks."""
        if self.snapshot is None:
            return []
        risk, equity, due = self.snapshot.strategy.risk, self._risk.account.equity, []

        @cache
        def blackout(kind: Kind) -> str | None:
            left = seconds_left(risk.blackouts, kind, np.array([int(now)]))
            return "; ".join(f"risk.blackouts.{name} applies" for name, seconds in left.items() if seconds[0]) or None

        for manager in self.managers.values():
            if manager.state.goal.adds and manager.decision and manager in readings:
                barred = blackout(manager.decision.terms.contract.kind)
                try:
                    if entry := manager.entries.due(manager.decision, readings[manager], risk, barred, equity, now):
                        due.append((manager, entry))
                except OrderDeniedError as denial:
                    manager.entries.skip(str(denial))
        return due

    def share_room(self, due: list[tuple[OrderManager, Entry]], now: float) -> Iterator[tuple[OrderManager, Job]]:
        """Cut the entries alike to the room that the exits under way will leave, and yield those that fit already."""
        assert self.snapshot is not None
        risk = self.snapshot.strategy.risk
        room, at_worst = (self._risk.room(self.state, risk, settled) for settled in (True, False))
        lots = [Usage.of(manager.state, manager.state.units_in_lot, entry.unit_value) for manager, entry in due]
        added = (Usage().plus(lot, max(entry.size - entry.kept, 0)) for lot, (_, entry) in zip(lots, due, strict=True))
        share, limit = room.share_of(Usage.total(added))
        entries_left, entry_limit = self._risk.entries_left(self.state, risk, now)
        for lot, (manager, entry) in zip(lots, due, strict=True):
            assert manager.decision is not None
            size = entry.size
            if limit and size > entry.kept:
                size = min(size_in_room(size, entry.kept, share, room.lots(lot), manager.decision.sizes.step), size)
            limited = entry._replace(size=size, cut_by=limit if size < entry.size else entry.cut_by)
            try:
                if manager.entries.opens and entries_left <= 0:
                    raise OrderDeniedError(f"{entry_limit} is reached")
                units = manager.entries.limit(manager.decision, limited)
            except OrderDeniedError as denial:
                manager.entries.skip(str(denial))
                continue
            used = Usage.of(manager.state, float(units), entry.unit_value)
            room = room.less(used)
            if waits_for := at_worst.share_of(Usage().plus(used, 1 - 1e-9))[1]:
                manager.tracker.note_waiting(f"it waits for the room that exits are making under {waits_for}")
                continue
            at_worst, entries_left = at_worst.less(used), entries_left - manager.entries.opens
            yield manager, manager.entries.begin(manager.decision, limited, units, now)


def _gap(state: ExecutionState, fill: Fill, market: "Market") -> float:
    """Return what a fill cost beyond the virtual one: by its price, and by its commission."""
    slippage = (fill.slippage or 0) * abs(float(fill.units)) * state.position.conversion
    return slippage + fill.fee - _commission(state, fill.units, fill.price, market)


def _commission(state: ExecutionState, units: Decimal, price: float, market: "Market") -> float:
    """Return what the virtual account would pay for a fill."""
    rates = market.rates
    return abs(float(units)) * state.position.conversion * (rates.commission * price + rates.fixed_commission)
