"""Gives the members' bars the columns that draw on other symbols: a rate of conversion, and features."""

from collections.abc import Mapping

import numpy as np

from bot.config.strategy import StrategySettings
from strategies.features.links import as_of, with_links
from strategies.market.bars import with_columns
from strategies.market.pricing import RATE
from strategies.portfolio.panel import Panel, Series


def lined_up(strategy: StrategySettings, traded: Mapping[str, Series], inputs: Mapping[str, Series]) -> Panel:
    """Return the traded bars as a panel. Those from before their first rate are left out."""

    def converted(symbol: str, own: Series) -> Series:
        if (source := strategy.rates.get(symbol)) is None:
            return own
        closes = as_of(own.steps, inputs[source.symbol].steps, inputs[source.symbol].bars["close"])
        wider = own._replace(bars=with_columns(own.bars, {RATE: 1 / closes if source.inverse else closes}))
        return wider.at(slice(np.isnan(closes).sum(), None))

    panel = Panel.in_steps({symbol: converted(symbol, own) for symbol, own in traded.items()})
    return with_links(panel, strategy.policy, Panel.in_steps({**traded, **inputs}) if strategy.inputs else None)
