"""Shows a real account by strategy and symbol, for `status` and the gauges. It changes nothing, and imports no numba.

Sizes are signed lots, and money is in the account's currency. Any thread may ask.
"""

from typing import NamedTuple

from bot.execution.ledger import Ledger
from bot.execution.state import Block, ExecutionState, StrategyState


class RealPosition(NamedTuple):
    symbol: str
    lots: float
    target: float  # the last decision, as it was sized for this account
    stop: float | None
    value: float  # unsigned, with what an entry under way may add
    lot_value: float  # as last quoted
    profit: float  # so far, after fees, with the open position
    fees: float
    slippage: float
    is_open: bool  # anything of ours is, or may be, at the venue
    last_order: str | None  # its state
    block: Block | None  # what keeps every entry in this symbol out
    trouble: str | None  # with this symbol alone, at the last poll
    waiting: str | None  # why the entry that is due has not gone out
    skipped: str | None  # why the last entry was dropped


class RealAccount(NamedTuple):
    """One strategy's part of a real account."""

    account: str
    strategy: str
    currency: str
    positions: dict[str, RealPosition]  # also of the symbols that are flat, or that it no longer has
    exposure: float
    profit: float
    drawdown: float
    fees: float
    slippage: float
    block: Block | None  # what keeps it flat: a halt, or `flatten`
    venue_error: str | None  # at the last poll

    @property
    def is_open(self) -> bool:
        return any(position.is_open for position in self.positions.values())


def real_account(ledger: Ledger, name: str) -> RealAccount | None:
    """Return a strategy's part of the account that it last traded, if it has ever been live."""
    accounts = ledger.accounts_of(name)
    return _account(ledger, accounts[-1]) if accounts else None


def real_accounts(ledger: Ledger) -> list[RealAccount]:
    """Return every strategy's part of every account, also of those that the config no longer has."""
    return [_account(ledger, strategy) for strategy in ledger.strategies]


def _account(ledger: Ledger, strategy: StrategyState) -> RealAccount:
    positions = {state.symbol: _position(state) for state in ledger.symbols_of(strategy)}
    exposure, profit, fees, slippage = (
        sum(getattr(each, key) for each in positions.values()) for key in ("value", "profit", "fees", "slippage")
    )
    figures = exposure, profit, max(strategy.losses.peak - profit, 0), fees, slippage
    block = strategy.entry_block(ledger.losses(strategy.account))
    owner = strategy.account, strategy.strategy, strategy.currency
    return RealAccount(*owner, positions, *figures, block, strategy.venue_error)


def _position(state: ExecutionState) -> RealPosition:
    position, orders, goal = state.position, state.orders, state.goal
    return RealPosition(
        symbol=state.symbol,
        lots=state.lots,
        target=float(goal.units) / state.units_in_lot if goal.bar is not None else state.lots,
        stop=state.stops.stop if position.units else None,
        value=float(state.worst_case_units) * position.unit_value,
        lot_value=(position.unit_value or goal.unit_value) * state.units_in_lot,
        profit=position.profits[-1],
        fees=position.fees,
        slippage=position.slippage,
        is_open=state.is_open,
        last_order=orders.latest.state if orders.latest else None,
        block=state.entry_block,
        trouble=state.blocks.trouble,
        waiting=orders.skipped if goal.adds else None,
        skipped=None if goal.adds else orders.skipped,
    )
