"""Virtual trades and fills, as the journal stores them and as users read them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kernels.arrays import Records
from kernels.records import FILL, REASONS
from bot.text import csv_line
from functools import cache, lru_cache
from strategies.market.settings import MarketSettings
from strategies.market.bars import iso

_COMMISSION = (FILL.names or ()).index("commission")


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


class VirtualFill(NamedTuple):
    time: int
    symbol: str
    units: float
    price: float
    cost: float  # the commission
    reason: str


def fills_of(terms: MarketSettings, records: Records) -> list[VirtualFill]:
    symbol, size = terms.symbol, terms.contract.contract_size
    return [
        VirtualFill(fill[0], symbol, fill[1] * size, fill[2], fill[_COMMISSION], REASONS[fill[3]])
        for fill in records.tolist()
    ]


def trades_of(records: Records) -> list[Trade]:
    return [Trade(*record[:-1], REASONS[record[-1]]) for record in records.tolist()]  # type: ignore[call-arg]


def csv_lines(trades: Iterable[Trade]) -> Iterator[str]:
    yield "open_time,close_time,side,lots,open_price,close_price,profit,reason\n"
    for trade in trades:
        numbers = ",".join(f"{n:.12g}" for n in (abs(trade.lots), trade.open_price, trade.close_price))
        profit = f"{trade.profit:.10f}".rstrip("0").rstrip(".")
        yield f"{iso(trade.open_time)},{iso(trade.close_time)},{trade.side},{numbers},{profit},{trade.reason}\n"


def basket_lines(trades: Sequence[tuple[str, Trade]]) -> Iterator[str]:
    """Yield the trades of several symbols as CSV."""
    return map("{},{}".format, ["symbol", *(_cell(symbol) for symbol, _ in trades)], csv_lines(each for _, each in trades))


def fill_lines(fills: Iterable[tuple[int, str, float, float, float, str]]) -> Iterator[str]:
    """Yield fills as CSV, with 15 digits: enough to recompute equity, and too few to show a float's noise."""
    stamp = lru_cache(1)(iso)
    yield csv_line(VirtualFill._fields)
    for time, symbol, units, price, cost, reason in fills:
        yield f"{stamp(time)},{_cell(symbol)},{units:.15g},{price:.15g},{cost:.15g},{reason}\n"


@cache
def _cell(symbol: str) -> str:
    return csv_line([symbol]).removesuffix("\n")
