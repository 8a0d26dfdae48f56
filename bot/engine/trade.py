"""A closed trade, as the journal stores it and as users read it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kernels.arrays import Records
from kernels.records import REASONS
from strategies.market.bars import iso


class Trade(NamedTuple):
    open_time: int
    close_time: int
    lots: float  # negative for a sale
    open_price: float
    close_price: float
    profit: float
    reason: str

    @property
    def side(self) -> str:
        return "buy" if self.lots > 0 else "sell"


def trades_of(records: Records) -> list[Trade]:
    return [Trade(*record[:-1], REASONS[record[-1]]) for record in records.tolist()]  # type: ignore[call-arg]


def csv_lines(trades: Iterable[Trade]) -> Iterator[str]:
    yield "open_time,close_time,side,lots,open_price,close_price,profit,reason\n"
    for trade in trades:
        numbers = ",".join(f"{n:.12g}" for n in (abs(trade.lots), trade.open_price, trade.close_price))
        profit = f"{trade.profit:.10f}".rstrip("0").rstrip(".")
        yield f"{iso(trade.open_time)},{iso(trade.close_time)},{trade.side},{numbers},{profit},{trade.reason}\n"
