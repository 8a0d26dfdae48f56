"""Turns a portfolio's positions and its symbols' blockers into a bounded number of readings."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bot.engine.symbol import SymbolEngine
from bot.execution.view import RealAccount
from bot.service.health.blockers import SYMBOL_CODES, URGENT, Blocker

_LARGEST, _NAMED = 25, 10  # symbols that get series of their own: by size, and for each reason


class Reading(NamedTuple):
    name: str
    about: str
    value: float
    labels: Mapping[str, str] = {}


class Holding(NamedTuple):
    """A symbol's position and its target, as signed values."""

    symbol: str
    position: float
    target: float

    @property
    def gap(self) -> float:
        return abs(self.target - self.position)


def virtual_holdings(symbols: Sequence[SymbolEngine]) -> Iterator[Holding]:
    for symbol in symbols:
        account, last = symbol.state.account, symbol.recent[-1:]
        if (account.position.lots or account.intended_lots) and symbol.market and len(last):
            lot = float(last["close"][0] * symbol.market.conversions(last, "close")[0])
            yield Holding(symbol.terms.symbol, account.position.lots * lot, account.intended_lots * lot)


def real_holdings(real: RealAccount) -> Iterator[Holding]:
    for each in real.positions.values():
        if each.lots or each.target:
            yield Holding(each.symbol, each.lots * each.lot_value, each.target * each.lot_value)


def exposure(account: str, holdings: Sequence[Holding], by_symbol: bool) -> Iterator[Reading]:
    """Yield an account's exposure, and `by_symbol` its largest positions and its widest gaps to the targets."""
    labels = {"account": account}
    yield Reading(
        "gross_exposure", "The value of long and short positions", sum(abs(each.position) for each in holdings), labels
    )
    yield Reading(
        "net_exposure", "That of the long ones less the short", sum(each.position for each in holdings), labels
    )
    yield Reading(
        "target_exposure", "The gross exposure of the targets", sum(abs(each.target) for each in holdings), labels
    )
    yield Reading(
        "target_gap", "The value still to be traded to reach them", sum(each.gap for each in holdings), labels
    )
    yield Reading("positions", "How many symbols are held", sum(bool(each.position) for each in holdings), labels)
    if by_symbol:
        largest = heapq.nlargest(_LARGEST, holdings, lambda each: abs(each.position))
        for each in sorted({*largest, *heapq.nlargest(_NAMED, holdings, lambda each: each.gap)}):
            own = {**labels, "symbol": each.symbol}
            yield Reading("symbol_position_value", "Of the largest positions; negative is short", each.position, own)
            yield Reading("symbol_target_value", "Their targets", each.target, own)


def blocked(blockers: Mapping[str, Blocker | None]) -> Iterator[Reading]:
    """Count the symbols for each reason, and name the first few where it calls for an operator."""
    found: dict[str, list[str]] = defaultdict(list)
    for symbol, blocker in blockers.items():
        found[blocker.code if blocker else "none"].append(symbol)
    for code in ("none", *SYMBOL_CODES):
        yield Reading("symbols", "How many are held back for each reason", len(found[code]), {"reason": code})
        for symbol in sorted(found[code])[:_NAMED] if code in URGENT else ():
            yield Reading("symbol_not_trading", "1 for the first few of them", 1, {"symbol": symbol, "reason": code})
