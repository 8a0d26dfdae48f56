"""Small portfolios whose symbols differ in every way that the engine must bear."""

import numpy as np

from bot.config.strategy import StrategySettings
from strategies.market.bars import BAR, with_columns
from strategies.market.settings import MarketSettings
from strategies.portfolio.panel import Panel
from strategies.settings import DAY, merged
from tests.helpers import at

START = at("2020-01-06")
COSTS = {"commission": "0.02%", "swap_long": "2%", "swap_short": "1%", "spread": 0}


def daily(seed, count, first=0, hour=0, weekends=False, close_only=False, funding=False, volatility=0.01, common=None):
    """Bars with a slowly wandering drift, and a holiday now and then."""
    rng = np.random.default_rng(seed)
    days = np.arange(first, first + 2 * count)
    days = days[(weekends | (days % 7 < 5)) & (rng.random(len(days)) > 0.02)][:count]
    moves = rng.normal(size=count) if common is None else (rng.normal(size=count) + common[days]) / 2**0.5
    moves += 0.15 * np.sin(days / 40 + rng.uniform(0, 6))
    bars = np.zeros(count, BAR)
    bars["time"], bars["close"] = START + days * DAY + 3600 * hour, (100 * np.exp(volatility * moves.cumsum())).round(4)
    bars["open"] = (
        bars["close"] if close_only else (np.append(100, bars["close"][:-1]) + rng.normal(0, 0.05, count)).round(4)
    )
    wicks = (np.abs(rng.normal(0, 50 * volatility, (2, count))) * (not close_only)).round(4)
    bars["high"] = np.maximum(bars["open"], bars["close"]) + wicks[0]
    bars["low"] = np.minimum(bars["open"], bars["close"]) - wicks[1]
    return with_columns(bars, {"funding": rng.normal(2e-4, 3e-4, count)}) if funding else bars


def mixed(seed, count=330):
    """Symbols with other calendars, time zones, starts, ends and columns."""
    common = np.random.default_rng(seed).normal(size=4 * count)
    kinds = {
        "COIN": {"count": count, "weekends": True, "funding": True, "volatility": 0.03},
        "EAST": {"count": count, "hour": 1},
        "GONE": {"count": count - 120, "hour": 7, "close_only": True},
        "LATE": {"count": count - 100, "first": 120, "hour": 14},
        "WEST": {"count": count, "hour": 14, "close_only": True},
    }
    return {name: daily([seed, index], **kind, common=common) for index, (name, kind) in enumerate(kinds.items())}


def basket(bars, terms=None, **keys):
    """The strategy and the panel of these symbols' daily bars. `terms` holds some symbols' own keys."""
    usual = {"timeframe": "1d", "account": {"capital": 1e6}, "instrument": {"kind": "other"}, "costs": COSTS}
    keys = merged(usual | {"policy": "trend", "training": {"device": "cpu"}}, keys)
    shared = {key: value for key, value in keys.items() if key in MarketSettings.model_fields}
    members = [
        MarketSettings.model_validate(merged(shared | {"symbol": name}, (terms or {}).get(name, {}))) for name in bars
    ]
    strategy = StrategySettings.model_validate(keys | {"symbols": list(bars)}).with_members(members)
    return strategy, Panel.of(bars, strategy.timeframe)
