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
from strategies.portfolio.panel import Panel, Series
from bot.engine.inputs import lined_up


@dataclass(frozen=True, eq=False)
class MarketData:
    strategy: StrategySettings
    files: Mapping[str, BarFile]  # by symbol: the members', and those that only give a rate or an input
    paths: Sequence[Path]  # all that was read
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
        if not self.strategy.inputs:
            return Panel.of({member.symbol: bars[member.symbol] for member in members}, timeframe)
        known = {symbol: Series.of(own, timeframe) for symbol, own in bars.items()}
        return lined_up(self.strategy, {member.symbol: known[member.symbol] for member in members}, known)
