"""Simulates the real account: it follows the virtual one under the gate, `risk` and blackouts, and compounds."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.snapshot import ATR_PERIOD
from bot.execution.blackouts import last_through
from bot.execution.rules import overall_limits, rules_of
from bot.research.symbol_result import SymbolResult, chunks
from kernels.arrays import Bools, Floats, Integers, Records
from kernels.fills import Rates
from kernels.gated import ACCOUNT, BOOK, BOUND, ROW, Books, follow_steps
from kernels.limits import DRAWDOWN, LIMITS
from kernels.records import POSITION, TARGET
from strategies.market.bars import iso
from strategies.market.market import Market
from strategies.settings import DAY


class GatedAccount(NamedTuple):
    profit: Floats  # so far, after each step
    lots: list[Floats]  # of each symbol, held at each of its closes
    limits: dict[str, dict[str, Any]]  # those that bound, as docs/commands.md describes them
    halted: int | None  # the step on which a halt until `resume` began


def follow(strategy: StrategySettings, times: Integers, symbols: Sequence[SymbolResult], gate: Bools) -> GatedAccount:
    """Follow the symbols' targets on the steps at which the gate is open."""
    strategy, names = _under_the_overall_limits(strategy)
    profit, lots = np.zeros(len(times)), [np.zeros(len(symbol.bars)) for symbol in symbols]
    traded = [(symbol, symbol.market, own) for symbol, own in zip(symbols, lots, strict=True) if symbol.market]
    if not (gate.any() and traded):
        return GatedAccount(profit, lots, {}, None)
    state, rules = _books(strategy, [market for _, market, _ in traded], times), rules_of(strategy)
    waits = [_waits(strategy, symbol, market) for symbol, market, _ in traded]
    first = int(gate.argmax())
    for book, (symbol, _, _) in zip(state.books, traded, strict=True):  # a position that is joined has its levels
        if len(earlier := np.flatnonzero(~symbol.targets["keep"][: symbol.steps.searchsorted(times[first])])):
            book["stop"], book["take"] = symbol.targets[["stop", "take"]][earlier[-1]]
    for steps, spans in chunks(times, [symbol for symbol, _, _ in traded], first):
        ends = np.cumsum([0, *(span.stop - span.start for span in spans)])
        rows, held = np.zeros(ends[-1], ROW), np.empty(ends[-1])
        state.books["row"], state.books["end"] = ends[:-1], ends[1:]
        places = list(map(slice, ends, ends[1:]))
        for (symbol, market, _), span, place, waiting in zip(traded, spans, places, waits, strict=True):
            if span.stop > span.start:
                _write_rows(rows[place], symbol, market, span, waiting)
        follow_steps(times[steps], gate[steps], rows, rules, state, profit[steps], held)
        for (_, _, own), span, place in zip(traded, spans, places, strict=True):
            own[span] = held[place]
    halt = state.bounds[DRAWDOWN]
    bound = {name: _described(each) for name, each in zip(names, state.bounds, strict=True) if each["times"]}
    return GatedAccount(profit, lots, bound, int(halt["first"]) if halt["times"] else None)


def _under_the_overall_limits(strategy: StrategySettings) -> tuple[StrategySettings, list[str]]:
    """Give a strategy the tighter of its own and the overall limits, and name each limit by the one that holds."""
    overall = overall_limits(strategy.overall, [strategy]) if strategy.overall else ()
    tighter = {key: value for key, value in overall if value < getattr(strategy.risk, key)}
    names = [f"the overall {name}" if name.removeprefix("risk.") in tighter else name for name in LIMITS]
    return strategy.model_copy(update={"risk": strategy.risk.model_copy(update=tighter)}), names


def _described(bound: np.void) -> dict[str, Any]:
    return {
        "times": int(bound["times"]),
        "first": iso(bound["first"]),
        "mean_cut": float(bound["cut"] / bound["times"]),
        "peak": float(bound["peak"]) or None,
    }


def _books(strategy: StrategySettings, markets: Sequence[Market], times: Integers) -> Books:
    count, whole = len(markets), strategy.sizer is None or strategy.sizer.whole_lots
    books, account = np.zeros(count, BOOK), np.zeros(1, ACCOUNT)
    for book, market in zip(books, markets, strict=True):
        stated = market.terms.contract
        book["margin_rate"], book["slippage"] = stated.margin_rate or 0, market.slippage
        if whole:
            book["lot_step"] = market.terms.contract.lot_step
            book["min_lots"], book["min_value"] = stated.min_lots or 0, stated.min_value or 0
    account["day"], account["halt_ends"] = times[0] // DAY, -np.inf
    rates = np.array([market.rates for market in markets], float).reshape(count, len(Rates._fields))
    entries = np.full(min(strategy.risk.max_entries, 3600 * count), -np.inf)  # a symbol has one a second at most
    positions, orders = np.zeros(count, POSITION), np.zeros(count, TARGET)
    return Books(books, positions, orders, rates, account, entries, np.zeros(len(LIMITS), BOUND))


def _waits(strategy: StrategySettings, symbol: SymbolResult, market: Market) -> Bools:
    """Mark the decisions that the next one replaces before their blackout is over."""
    opens, closes = symbol.bars["time"][1:], symbol.steps[1:] + strategy.timeframe
    return np.append(last_through(strategy.risk.blackouts, market.terms.contract.kind, opens, closes), False)


def _write_rows(rows: Records, symbol: SymbolResult, market: Market, span: slice, waits: Bools) -> None:
    bars, targets = symbol.bars[span], symbol.targets[span]
    costs = market.bar_costs(symbol.bars[span.start : span.stop + 1], int(symbol.bars["time"][max(span.start - 1, 0)]))
    for name in ("time", "open", "high", "low", "close"):
        rows[name] = bars[name]
    for name in ("spread", "nights", "conversion", "allowed", "funding"):
        rows[name] = getattr(costs, name)[: len(rows)]
    for name in ("keep", "lots", "stop", "take"):
        rows[name] = targets[name]
    outside = np.flatnonzero(~costs.allowed[1:])  # no order goes out after `hours`
    rows["keep"][outside] = rows["lots"][outside] = 0
    rows["step"], rows["held"], rows["waits"] = symbol.steps[span], symbol.lots[span], waits[span]
    rows["close_conversion"] = market.conversions(bars, "close")
    if (first := max(span.start, ATR_PERIOD + 1)) < span.stop:  # no decision is earlier
        judged, before = rows[first - span.start :], symbol.bars[first - ATR_PERIOD - 1 : span.stop - 1]
        judged["atr"], last = market.usual_move(before, ATR_PERIOD), before["close"][ATR_PERIOD:]
        judged["move"] = np.maximum(judged["high"], last) - np.minimum(judged["low"], last)
