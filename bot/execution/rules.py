"""Reads from a strategy's settings the rules by which real orders and the gated account size their positions."""

from collections.abc import Iterable
from typing import Any

from bot.config.risk import AccountRiskSettings
from bot.config.strategy import StrategySettings
from kernels.tracking import Rules
from strategies.settings import DAY

_STOP_ATR = 10  # where a policy has no such key


def rules_of(strategy: StrategySettings) -> Rules:
    timeframe, is_sized = strategy.timeframe, strategy.sizer is not None
    stop_atr = float(getattr(strategy.policy, "stop_atr", _STOP_ATR) or 0)
    own = strategy.compounds, is_sized, strategy.tracks, stop_atr
    limits: dict[str, Any] = {key: float(value or 0) for key, value in strategy.risk if key in Rules._fields}
    return Rules(float(strategy.capital), timeframe, 10 * max(DAY, timeframe), *own, **limits)


def overall_limits(stated: AccountRiskSettings, strategies: Iterable[StrategySettings]) -> AccountRiskSettings:
    """Return the limits over these strategies, whose defaults leave room for the portfolios among them."""
    return stated.around([strategy.risk for strategy in strategies if strategy.tracks])
