"""Stores the real accounts in the journal: the state of each strategy and symbol, the orders and the fills."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from bot.engine.snapshot import TargetPosition, TargetSnapshot
from bot.execution.loss_limits import LossLimitState
from bot.execution.orders import TrackedOrder
from bot.execution.position import Fill
from bot.execution.state import ExecutionState, StrategyState
from bot.store.database import dump
from bot.store.journal import Journal
from bot.text import escape_formula, plain
from bot.venues.venue import Account, InstrumentSpec
from strategies.market.bars import iso
from strategies.market.settings import MarketSettings

_FILL = 'deal, time, units, price, fee, profit, reason, "order", bar, expected'
_STATEMENT = "time,side,lots,price,fee,profit,slippage,reason,order,account,currency,symbol"
_MARKS: Any = {"position": {"quotes", "conversion", "unit_value", "margin_rate", "accrued", "history_cursor"}}
_MARKS_A_SECOND = 4  # the most positions whose prices are written
_CURSOR_LASTS = 600  # seconds


class _Written(NamedTuple):
    """What the journal has of a state."""

    facts: str
    prices: object
    cursor: str | None
    at: float


class Ledger:
    """Holds the one copy in memory of each state. Its writes need a transaction."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._db, self.transaction = journal, journal.db, journal.transaction
        self.owner = f"hb{journal.client_id[:4]}"  # marks our orders at the venue
        self._states: dict[tuple[str, str], dict[str, ExecutionState]] = defaultdict(dict)
        self._written: dict[int, _Written] = {}
        for (text,) in self._db.execute("SELECT state FROM execution_states"):
            state = journal.parse(ExecutionState, text)
            self._states[state.account, state.strategy][state.symbol] = state
        stored = self._db.execute("SELECT account, strategy, state FROM strategy_states")
        self._strategies = {(account, name): journal.parse(StrategyState, text) for account, name, text in stored}
        stored = self._db.execute("SELECT id, losses FROM accounts")
        self._losses = {account: journal.parse(LossLimitState, text) for account, text in stored}

    @property
    def strategies(self) -> list[StrategyState]:
        return list(self._strategies.values())

    @property
    def states(self) -> list[ExecutionState]:
        return [state for strategy in self.strategies for state in self.symbols_of(strategy)]

    def strategy(self, account: str, name: str) -> StrategyState:
        return self._strategies[account, name]

    def accounts_of(self, name: str) -> list[StrategyState]:
        """Return a strategy's state on each account that it has traded, the latest last."""
        return sorted((each for each in self.strategies if each.strategy == name), key=lambda each: each.connected_at)

    def symbols_of(self, strategy: StrategyState) -> list[ExecutionState]:
        return list(self._states[strategy.account, strategy.strategy].values())

    def states_of(self, name: str) -> list[ExecutionState]:
        """Return the state of each symbol that a strategy has had, on any account."""
        return [state for strategy in self.accounts_of(name) for state in self.symbols_of(strategy)]

    def state_for(
        self, account: Account, name: str, terms: MarketSettings, spec: InstrumentSpec | None
    ) -> ExecutionState:
        """Return the state of a strategy's symbol on this account, which is created at its first start."""
        owner = {"account": account.id, "strategy": name, "currency": account.currency}
        self._strategies.setdefault((account.id, name), StrategyState(**owner))
        states, symbol, lot = self._states[account.id, name], terms.symbol, terms.contract.contract_size
        if symbol not in states:
            states[symbol] = ExecutionState(**owner, symbol=symbol, venue_symbol=symbol, units_in_lot=lot)
        if spec:
            states[symbol].note_terms(spec.name, lot)
        return states[symbol]

    def losses(self, account: str) -> LossLimitState:
        return self._losses.setdefault(account, LossLimitState())

    def save_losses(self, account: str) -> None:
        self._db.execute(
            "INSERT INTO accounts VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET losses = excluded.losses WHERE losses != excluded.losses",
            (account, dump(self.losses(account))),
        )

    def flatten(self, name: str) -> list[ExecutionState]:
        """Mark a strategy's positions to be closed, and return the open ones. So is a lost order's late fill."""
        with self.transaction(durable=True):
            for strategy in self.accounts_of(name):
                strategy.flatten()
                self.save_strategy(strategy)
        return [state for state in self.states_of(name) if state.is_open]

    def resume(self, name: str, overall: bool, now: float) -> None:
        """Lift a strategy's locks and halt, and if `overall` also the halt over all strategies."""
        for strategy in self.accounts_of(name):
            for state in self.symbols_of(strategy):
                if state.blocks.lock or strategy.flattened:
                    state.goal.stop_adding()
                state.orders.resume(now)
                state.blocks.resume()
                self.save(state)
            strategy.resume()
            self.save_strategy(strategy)
            if overall:
                self.losses(strategy.account).reset()
                self.save_losses(strategy.account)

    def save_strategy(self, strategy: StrategyState) -> None:
        self._db.execute(
            "INSERT INTO strategy_states VALUES (?, ?, ?) "
            "ON CONFLICT DO UPDATE SET state = excluded.state WHERE state != excluded.state",
            (strategy.account, strategy.strategy, dump(strategy)),
        )

    def save(self, state: ExecutionState) -> None:
        """Store a symbol's state. Its strategy's must be stored by the same transaction at the latest."""
        self._written.pop(id(state), None)
        self._db.execute(
            "INSERT INTO execution_states VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET state = excluded.state WHERE state != excluded.state",
            (state.account, state.strategy, state.symbol, dump(state)),
        )

    def save_changed(self, states: list[ExecutionState], now: float) -> None:
        """Store the states that a poll has changed. Prices and cursors may wait, since the venue gives them again."""
        for state in states:
            position, old = state.position, self._written.get(id(state))
            prices = position.units and ([quote[1:] for quote in position.quotes], position.accrued)
            new = _Written(state.model_dump_json(exclude=_MARKS), prices, position.history_cursor, now)
            if (
                old is None
                or new.facts != old.facts
                or (new.prices != old.prices and abs(now - old.at) >= len(states) / _MARKS_A_SECOND)
                or (new.cursor != old.cursor and (old.cursor is None or abs(now - old.at) >= _CURSOR_LASTS))
            ):
                self.save(state)
                self._written[id(state)] = new

    def save_order(self, state: ExecutionState, order: TrackedOrder) -> None:
        self._db.execute(
            "INSERT INTO orders VALUES (?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET state = excluded.state, details = excluded.details "
            "WHERE details != excluded.details",
            (order.request.id, state.account, state.strategy, state.symbol, order.state, dump(order)),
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

    def fills(self, state: ExecutionState) -> list[Fill]:
        own = self.fills_of(self.strategy(state.account, state.strategy))
        return [fill for each, fill in own if each.venue_symbol == state.venue_symbol]

    def fills_of(
        self, strategy: StrategyState, where: str = "reason != 'foreign' ORDER BY rowid"
    ) -> Iterator[tuple[ExecutionState, Fill]]:
        """Yield a strategy's fills, each with its symbol's state."""
        states = {state.venue_symbol: state for state in self.symbols_of(strategy)}
        query = f"SELECT venue_symbol, {_FILL} FROM fills WHERE account = ? AND strategy = ? AND {where}"
        for name, *row in self._db.execute(query, (strategy.account, strategy.strategy)):
            # Release 0.1.0 kept no state of a symbol that a strategy had given up.
            state = states.get(name) or next(iter(states.values())).model_copy(update={"symbol": name})
            yield state, Fill(*row)._replace(units=Decimal(row[2]))

    def add_virtual_prices(
        self, strategy: StrategyState, snapshot: TargetSnapshot
    ) -> Iterator[tuple[ExecutionState, Fill]]:
        """Give each fill the price that the virtual account got, once the next bar has brought that, and yield it."""
        for state, fill in list(self.fills_of(strategy, "bar IS NOT NULL AND expected IS NULL")):
            target = snapshot.target(state.symbol)
            if not (target and target.market and fill.bar is not None and target.bar > fill.bar):
                continue
            if len(following := self._journal.bars_after(state.strategy, state.symbol, fill.bar, 1)[0]):
                price = target.market.fill_at_open(following, fill.units > 0)
                query = "UPDATE fills SET expected = ? WHERE account = ? AND venue_symbol = ? AND deal = ?"
                self._db.execute(query, (price, state.account, state.venue_symbol, fill.deal))
                yield state, fill._replace(expected=price)

    def virtual_profit(self, name: str, target: TargetPosition, bar: int) -> float | None:
        """Return what the virtual trade decided on this bar earned, in price after costs; None until it has closed."""
        if target.market is None or target.bar <= bar:
            return None
        symbol = target.market.terms.symbol
        if not len(following := self._journal.bars_after(name, symbol, bar, 1)[0]):
            return None
        if trade := self._journal.trade_opened_at(name, symbol, opened := int(following["time"][0])):
            return trade.profit / abs(trade.lots) / target.market.lot_value(trade.close_price)
        return None if target.held and target.opened == opened else 0.0


def statement(ledger: Ledger, name: str) -> Iterator[tuple[str, ...]]:
    """Yield a strategy's real fills as users read them, after a header."""
    yield tuple(_STATEMENT.split(","))
    for strategy in ledger.accounts_of(name):
        for state, fill in ledger.fills_of(strategy):
            side = "buy" if fill.units > 0 else "sell" if fill.units else ""
            figures = abs(float(fill.units)) / state.units_in_lot, fill.price, fill.fee, fill.profit, fill.slippage
            numbers = ("" if figure is None else plain(round(float(figure), 10) + 0.0) for figure in figures)
            texts = fill.reason, fill.order or "", state.account, state.currency, str(escape_formula(state.symbol))
            yield iso(int(fill.time)), side, *numbers, *texts
