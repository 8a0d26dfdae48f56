"""Defines `MarketData`: a strategy with the files that were read for it, which it lines up as a panel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bot.config.strategy import StrategySettings
from bot.files.reader import BarFile
from bot.text import listing
from strategies.features.links import as_of, with_links
from strategies.market.bars import Bars, with_columns
from strategies.market.conversion import RateSource
from strategies.market.market import RATE
from strategies.portfolio.panel import Panel


@dataclass(frozen=True, eq=False)
class MarketData:
    strategy: StrategySettings
    files: Mapping[str, BarFile]  # by symbol: the members', and those that only give a rate or an input
    paths: Sequence[Path]  # all that was read
    rates: Mapping[str, RateSource] = field(default_factory=dict)  # for each member whose profit is converted
    assumed: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def timezone(self) -> str:
        return listing(sorted({file.timezone for file in self.files.values()}))

    def panel(self, end: int | None = None) -> Panel:
        """Line up the members' bars that open before `end`, with the columns that draw on other symbols.

        This copies bars, so it waits until they are needed: a sweep's trials share their files.
        """
        members, timeframe = self.strategy.members, self.strategy.timeframe
        bars = {symbol: file.bars for symbol, file in self.files.items()}
        bars |= {member.symbol: self.files[member.symbol].charged(member) for member in members}
        if end is not None:
            bars = {symbol: each[: each["time"].searchsorted(end)] for symbol, each in bars.items()}
        known = Panel.of(bars, timeframe)
        steps = dict(zip(known.symbols, known.steps, strict=True))

        def converted(symbol: str) -> Bars:
            if (source := self.rates.get(symbol)) is None:
                return bars[symbol]
            closes = as_of(steps[symbol], steps[source.symbol], bars[source.symbol]["close"])
            wider = with_columns(bars[symbol], {RATE: 1 / closes if source.inverse else closes})
            return wider[np.isnan(closes).sum() :]

        if not self.rates and len(members) == len(bars):
            return with_links(known, self.strategy.policy)
        traded = Panel.of({member.symbol: converted(member.symbol) for member in members}, timeframe)
        return with_links(traded, self.strategy.policy, known)
