"""Stores the real accounts in the journal: each strategy's execution state, its orders and its fills."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from bot.config.strategy import StrategySettings
from bot.engine.snapshot import TargetSnapshot
from bot.execution.loss_limits import LossLimitState
from bot.execution.orders import TrackedOrder
from bot.execution.position import Fill
from bot.execution.state import ExecutionState
from bot.store.database import dump
from bot.store.journal import Journal
from bot.text import plain
from bot.venues.venue import Account, InstrumentSpec
from strategies.market.bars import iso

_FILL = 'deal, time, units, price, fee, profit, reason, "order", bar, expected'


class Ledger:
    """Holds the one copy in memory of each execution state. Its writes need a transaction."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._db, self.transaction = journal, journal.db, journal.transaction
        self.owner = f"hb{journal.client_id[:4]}"  # marks our orders at the venue
        stored = self._db.execute("SELECT state FROM execution_states")
        self.states = [journal.parse(ExecutionState, text) for (text,) in stored]
        stored = self._db.execute("SELECT id, losses FROM accounts")
        self._losses = {account: journal.parse(LossLimitState, text) for account, text in stored}

    def states_of(self, strategy: str) -> list[ExecutionState]:
        """Return a strategy's state on each account that it has traded, the latest last."""
        return sorted((each for each in self.states if each.strategy == strategy), key=lambda s: s.blocks.polled_at)

    def state_for(
        self, account: Account, name: str, strategy: StrategySettings, spec: InstrumentSpec
    ) -> ExecutionState:
        """Return a strategy's execution state on this account, which is created at its first start.

        If the strategy has changed its symbol or its lot, and is flat, only its profit, limits and blocks are kept.
        """
        old = next((state for state in self.states_of(name) if state.account == account.id), None)
        if old and (old.is_open or old.trades(strategy)):
            return old
        kept: dict[str, Any] = {}
        if old:
            self.states.remove(old)
            money = old.position.model_dump(include={"realised", "fees", "slippage"})
            kept = {"position": money, "losses": old.losses, "blocks": old.blocks}
        state = ExecutionState(
            account=account.id,
            strategy=name,
            symbol=strategy.symbol,
            venue_symbol=spec.name,
            currency=account.currency,
            units_in_lot=strategy.contract.contract_size,
            **kept,
        )
        self.states.append(state)
        return state

    def losses(self, account: str) -> LossLimitState:
        return self._losses.setdefault(account, LossLimitState())

    def save_losses(self, account: str) -> None:
        self._db.execute(
            "INSERT INTO accounts VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET losses = excluded.losses WHERE losses != excluded.losses",
            (account, dump(self.losses(account))),
        )

    def flatten(self, strategy: str) -> list[ExecutionState]:
        """Mark a strategy's positions to be closed, and return them. Flat ones too: a lost order may yet fill."""
        with self.transaction(durable=True):
            for state in (states := self.states_of(strategy)):
                state.blocks.flatten()
                self.save(state)
        return [state for state in states if state.is_open]

    def resume(self, strategy: str, overall: bool, now: float) -> None:
        """Lift a strategy's lock and halt, and if `overall` also the halt over all strategies."""
        for state in self.states_of(strategy):
            state.orders.resume(now)
            state.blocks.resume()
            state.losses.reset()
            self.save(state)
            if overall:
                self.losses(state.account).reset()
                self.save_losses(state.account)

    def save(self, state: ExecutionState) -> None:
        row = state.account, state.strategy, dump(state)
        self._db.execute("REPLACE INTO execution_states VALUES (?, ?, ?)", row)

    def save_order(self, state: ExecutionState, order: TrackedOrder) -> None:
        """Store an order. The table itself refuses a second entry for one bar."""
        entry_bar = None if order.request.reduce_only else order.bar
        self._db.execute(
            "INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET state = excluded.state, details = excluded.details",
            (order.request.id, state.account, state.strategy, entry_bar, order.state, dump(order)),
        )

    def order(self, order_id: str | None) -> TrackedOrder | None:
        text = self._journal.value("SELECT details FROM orders WHERE id = ?", order_id)
        return self._journal.parse(TrackedOrder, text) if text else None

    def has_deal(self, state: ExecutionState, deal: str) -> bool:
        query = "SELECT 1 FROM fills WHERE account = ? AND venue_symbol = ? AND deal = ?"
        return bool(self._journal.value(query, state.account, state.venue_symbol, deal))

    def add_fill(self, state: ExecutionState, fill: Fill) -> None:
        row = state.account, state.venue_symbol, state.strategy, *fill[:2], str(fill.units), *fill[3:]
        self._db.execute(f"INSERT INTO fills VALUES ({', '.join('?' * len(row))})", row)

    def fills(self, state: ExecutionState, where: str = "reason != 'foreign' ORDER BY rowid") -> Iterator[Fill]:
        query = f"SELECT {_FILL} FROM fills WHERE account = ? AND strategy = ? AND {where}"
        rows = self._db.execute(query, (state.account, state.strategy))
        return (Fill(*row)._replace(units=Decimal(row[2])) for row in rows)

    def add_virtual_prices(self, state: ExecutionState, snapshot: TargetSnapshot) -> Iterator[Fill]:
        """Give each fill the price that the virtual account got, once the next bar has brought that, and yield it."""
        for fill in list(self.fills(state, "bar IS NOT NULL AND expected IS NULL")):
            if snapshot.market and len(
                following := self._journal.bars_after(state.strategy, state.symbol, fill.bar, 1)[0]
            ):
                price = snapshot.market.fill_at_open(following, fill.units > 0)
                query = "UPDATE fills SET expected = ? WHERE account = ? AND venue_symbol = ? AND deal = ?"
                self._db.execute(query, (price, state.account, state.venue_symbol, fill.deal))
                yield fill._replace(expected=price)

    def virtual_profit(self, strategy: str, snapshot: TargetSnapshot, bar: int) -> float | None:
        """Return what the virtual trade decided on this bar earned, in price after costs; None until it has closed."""
        if snapshot.market is None or snapshot.last_bar <= bar:
            return None
        opened = int(self._journal.bars_after(strategy, snapshot.strategy.symbol, bar, 1)[0]["time"][0])
        if trade := self._journal.trade_opened_at(strategy, snapshot.strategy.symbol, opened):
            return trade.profit / abs(trade.lots) / snapshot.market.lot_value(trade.close_price)
        return None if snapshot.position_opened == opened else 0.0


def statement(ledger: Ledger, strategy: str) -> Iterator[tuple[str, ...]]:
    """Yield a strategy's real fills as users read them, after a header."""
    yield "time", "side", "lots", "price", "fee", "profit", "slippage", "reason", "order", "account", "currency"
    for state in ledger.states_of(strategy):
        for fill in ledger.fills(state):
            side = "buy" if fill.units > 0 else "sell" if fill.units else ""
            figures = abs(float(fill.units)) / state.units_in_lot, fill.price, fill.fee, fill.profit, fill.slippage
            numbers = ("" if figure is None else plain(round(float(figure), 10) + 0.0) for figure in figures)
            yield iso(int(fill.time)), side, *numbers, fill.reason, fill.order or "", state.account, state.currency
