"""Lists what a backtest assumed, in a few lines however many symbols it has."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from bot.research.backtest import Backtest
from bot.research.symbol_result import SymbolResult
from bot.text import plain
from strategies.market.bars import FUNDING, further_columns
from strategies.market.market import Market
from strategies.portfolio.settings import SizingSettings
from strategies.settings import percent_text

_OF_THE_ACCOUNT = "symbol", "timeframe", "currency", "capital", "hours"
_LONGEST = 84  # characters, so that a line fits the terminal


def assumptions(result: Backtest) -> dict[str, Any]:
    strategy, traded = result.strategy, [(each, each.market) for each in result.symbols if each.market]
    own, markets = [_assumed(*pair) for pair in traded], [market for _, market in traded]
    keys = dict.fromkeys(key for each in own for key in each)
    assumed = {key: _in_common(key, [each.get(key) for each in own], markets) for key in keys}
    assumed |= {"symbol": strategy.symbol, "capital": strategy.capital}
    if strategy.sizer:
        assumed |= {"lots": "sized by risk", "sizing": _sizing_text(strategy.sizer)}
    return assumed


def terms_of(symbol: SymbolResult) -> dict[str, Any] | None:
    """Return what was assumed of this symbol alone."""
    if not symbol.market:
        return None
    return {key: each for key, each in _assumed(symbol, symbol.market).items() if key not in (*_OF_THE_ACCOUNT, "lots")}


def _assumed(symbol: SymbolResult, market: Market) -> dict[str, Any]:
    assumed = market.assumptions()
    if FUNDING in further_columns(symbol.bars) and not np.isnan(symbol.bars[FUNDING]).all():
        assumed["funding"] = "charged as each bar states it, in place of the default swap"
    return assumed


def _in_common(key: str, values: Sequence[Any], markets: Sequence[Market]) -> Any:
    """Return the value that all symbols share, or else say how they differ."""
    counts = Counter(values).most_common()
    if len(counts) == 1:
        return values[0]
    listed = "; ".join(f"{plain(value)} ({count:,} of {len(values):,})" for value, count in counts if value is not None)
    if len(listed) <= _LONGEST:
        return listed
    if key == "commission" and not any(market.terms.costs.commission_per_lot for market in markets):
        return f"by symbol, {_percent_range([market.costs.commission for market in markets])} a side"
    if key == "swap" and not any(market.rates.fixed_swap_long or market.rates.fixed_swap_short for market in markets):
        rates = [rate for market in markets for rate in (market.costs.swap_long, market.costs.swap_short)]
        return f"by symbol, {_percent_range(rates)} a year"
    if all(isinstance(value, int | float) for value in values):
        return f"by symbol, {plain(min(values))} to {plain(max(values))}"
    return "by symbol; --json and --report list them"


def _percent_range(shares: Sequence[float]) -> str:
    return f"{percent_text(min(shares))} to {percent_text(max(shares))}"


def _sizing_text(sizing: SizingSettings) -> str:
    steps = "in whole lot steps" if sizing.whole_lots else "in any fraction of a lot"
    return f"a volatility of {percent_text(sizing.volatility)} a year, {'long only, ' * sizing.long_only}{steps}"
