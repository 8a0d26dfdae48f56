"""Walks the default MLP over an invented basket, to show what pooling symbols is for."""

from bot.config.strategy import StrategySettings
from bot.research.backtest import backtest
from bot.research.summary import performance
from bot.text import table
from bot.training.backends import device_for
from kernels.arrays import Floats
from strategies.market.bars import Bars, iso
from strategies.market.settings import MarketSettings
from strategies.market.synthetic import synthetic_basket
from strategies.portfolio.panel import Panel

_SYMBOLS, _DAYS, _END = 24, 2200, 1_735_689_600
_TERMS = {
    "timeframe": "1d",
    "account": {"capital": 1e6},
    "instrument": {"kind": "other", "quote": "USD"},
    "costs": {"swap_long": "0.5%", "swap_short": "0.5%"},
}


def _reversal(past: Floats) -> Floats:
    move: Floats = past[-60:].mean(axis=0)
    return -0.35 * move


def basket_summary() -> str:
    """Backtest one symbol alone and then all of them, and return the comparison to print."""
    basket = synthetic_basket(_SYMBOLS, _DAYS, _END, _reversal)[0]
    first = next(iter(basket))
    rows = {
        "MLP on one": _result({first: basket[first]}, "mlp"),
        "trend on all": _result(basket, "trend"),
        "MLP on all": _result(basket, "mlp"),
    }
    return (
        f"A SYNTHETIC basket of {_SYMBOLS} symbols, whose quarterly moves faintly reverse, "
        f"over {_DAYS // 365} years and after costs\n{table(rows)}"
    )


def _result(basket: dict[str, Bars], policy: str) -> str:
    keys = {"symbols": list(basket), "policy": policy, "sizing": True, "training": {"every": "600d"}}
    members = (MarketSettings.model_validate(_TERMS | {"symbol": symbol}) for symbol in basket)
    strategy = StrategySettings.model_validate(_TERMS | keys).with_members(members)
    result = backtest(strategy, Panel.of(basket, strategy.timeframe), device_for(strategy))
    opened = f"opened on {iso(result.times[result.gate.argmax()])[:10]}" if result.gate.any() else "never opened"
    return f"Sharpe ratio {performance(result, result.profit)['sharpe_ratio'] or 0:5.2f}; the evidence gate {opened}"
