"""Works out what a backtest is compared with: holding long, and the same signals without lot steps."""

import numpy as np

from bot.research.backtest import Backtest
from bot.research.metrics import Daily
from bot.research.symbol_result import SymbolResult, chunks
from kernels.arrays import Floats
from kernels.records import TARGET
from kernels.risk import YEAR
from strategies.market.market import RISK_BARS, Market
from strategies.portfolio.account import simulate
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.settings import SizingSettings
from strategies.portfolio.sizer import Sizer
from strategies.portfolio.stack import Stack

_NOTICEABLE = 0.03  # of the target's volatility, as the error that rounding might add
_CLIP = 10  # deviations; a move after a lull would otherwise outweigh all the rest


def daily(result: Backtest, profit: Floats) -> Daily:
    """Return an account's daily profits from the first decision on."""
    return Daily.of(result.times[result.first :], profit[result.first :], result.strategy.timeframe)


def holding_long(result: Backtest) -> Floats:
    """Return the profit, without costs, of holding the one symbol, or every symbol at equal risk.

    The one is held in the stated lots or for the capital's worth, and the many at the volatility that sizing aims for.
    """
    strategy, gains = result.strategy, np.zeros(len(result.times))
    for symbol in result.symbols:
        if market := symbol.market:
            bars, closes = symbol.bars, symbol.bars["close"]
            made = np.diff(closes) * market.conversions(bars[1:], "open") * market.lots
            if strategy.is_portfolio:
                risk = market.pnl_volatility(bars)
                made = (made[RISK_BARS - 1 :] / np.where(risk > 0, risk, np.inf)).clip(-_CLIP, _CLIP)
            elif strategy.lots is None:
                made = np.diff(closes) / closes[:-1] * strategy.capital
            gains[result.times.searchsorted(symbol.steps[-len(made) :])] += made
    gains[: result.first + 1] = 0
    profit = gains.cumsum()
    if strategy.is_portfolio and (deviation := daily(result, profit).deviation):
        profit *= (strategy.sizer or SizingSettings()).volatility * strategy.capital / deviation
    return profit


def rounding_matters(result: Backtest) -> bool:
    """Say whether lot steps or smallest orders are large enough to change a sized account's results."""
    strategy = result.strategy
    if not (strategy.sizer and strategy.sizer.whole_lots):
        return False
    start = result.times[result.first]
    risks = [_risk_of_smallest_order(symbol, symbol.market, start) for symbol in result.symbols if symbol.market]
    return bool(np.linalg.norm(risks) / 2 > _NOTICEABLE * strategy.sizer.volatility * strategy.capital)


def _risk_of_smallest_order(symbol: SymbolResult, market: Market, start: int) -> float:
    """Return the deviation of its profit over a year."""
    bars, stated = symbol.bars[symbol.steps.searchsorted(start) :], market.terms.contract
    if len(bars) < 2:
        return 0.0
    conversions = market.conversions(bars[1:], "close")
    lots = (stated.min_value or 0) / (bars["close"][1:] * conversions)
    lots = np.maximum(lots, max(stated.lot_step, stated.min_lots or 0))
    moves = np.diff(bars["close"]) * conversions * lots
    return float(np.sqrt((moves * moves).sum() * YEAR / (bars["time"][-1] - bars["time"][0])))


def resized(result: Backtest, sizing: SizingSettings) -> tuple[Floats, list[Floats]]:
    """Size the recorded signals anew, and trade them. Returns the profit at each step, and each symbol's lots."""
    strategy, symbols, policy = result.strategy, result.symbols, result.strategy.policy
    sizer = Sizer(sizing, strategy.members, policy.forecast_horizon)
    starts_round, markets = result.panel.starts_round(strategy.timeframe), [symbol.market for symbol in symbols]
    wanted, state, first = [np.zeros(len(symbol.bars)) for symbol in symbols], None, policy.lookback - 1
    for steps, spans in chunks(result.times, symbols):
        spans = [slice(min(max(span.start, first), span.stop), span.stop) for span in spans]
        signals = [symbol.signals[span] for symbol, span in zip(symbols, spans, strict=True)]
        stack = Stack(result.panel[steps], markets, list(map(len, signals)))
        sized, _, state = sizer.size(state, stack, starts_round[steps], stack.of_traded(signals))
        for own, span, stacked in zip(wanted, spans, stack.spans, strict=True):
            own[span] = sized[stacked]
    profit = np.zeros(len(result.times))
    for symbol, lots in zip(symbols, wanted, strict=True):
        if symbol.market:
            targets = np.zeros(len(lots), TARGET)
            targets["lots"] = lots
            traded = simulate(AccountState(), symbol.market, symbol.bars, int(symbol.bars["time"][0]), targets)
            profit, lots[:] = profit + symbol.at(result.times, traded.profit), traded.lots
    return profit, wanted
