"""Defines `History`: one symbol's bars, as the API hands them to users and takes them back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files import BarFile
from bot.files.errors import reported
from bot.files.spreads import SpreadTerms, convert_spreads
from strategies.market.bars import Bars
from strategies.market.instrument import Instrument
from strategies.market.points import in_points, point_for, to_price
from strategies.settings import duration_text


@dataclass(frozen=True, eq=False)
class History:
    """Holds bars that have been read and checked. A slice of it is a `History` too."""

    bars: Bars
    """Records of `time` (the opening, in seconds since 1970), `open`, `high`, `low`, `close`, `volume` and `spread`.

    The spread is in points. Further columns follow, such as `funding`.
    """
    symbol: str
    timeframe: int
    """The length of a bar, in seconds."""
    timezone: str
    """The zone in which the times were read; they are UTC now."""
    point: float | None = None
    """The step of price in which the spreads count."""
    narrowest: bool = False
    """Whether each spread is the narrowest of its bar, as MetaTrader stores it."""

    @classmethod
    def of(cls, file: BarFile, strategy: StrategySettings) -> Self:
        point = strategy.contract.point or file.spreads.point
        point = point or (point_for(file.bars, strategy.contract) if file.bars["spread"].any() else None)
        bars = in_points(file.bars, point) if point else file.bars
        return cls(bars, strategy.symbol, file.timeframe, file.timezone, point, file.spreads.narrowest)

    def __len__(self) -> int:
        return len(self.bars)

    def __getitem__(self, part: slice) -> Self:
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("take a stretch of a History, such as [:5000]; its `bars` are a NumPy array")
        return replace(self, bars=self.bars[part])

    def as_file(self, timeframes: set[int | None], instrument: Instrument, columns: Sequence[str]) -> BarFile:
        """Return the bars as the reader would, if they have the timeframe and the columns that a strategy asks for."""
        if other := timeframes - {self.timeframe, None}:
            raise UserError(
                f"these are {duration_text(self.timeframe)} bars, not {duration_text(other.pop() or 0)}; "
                "give file={'resample': ...} to read_bars for longer ones"
            )
        if missing := [name for name in columns if name not in (self.bars.dtype.names or ())]:
            raise UserError(
                f"the History of {self.symbol} has no column {missing[0]!r}; give the policy to read_bars too"
            )
        bars, point = self.bars.copy(), instrument.point or self.point
        if self.point not in (None, point) and bars["spread"].any():
            raise UserError(
                f"the History's spreads count in points of {self.point:g}, not {point:g}; "
                f"give instrument={{'point': {point:g}}} to read_bars too"
            )
        if point:
            bars["spread"] = to_price(bars["spread"], point)
        elif len(bars):
            with reported(Path("the History")):
                point = convert_spreads(bars, "points", instrument)
        return BarFile(bars, self.timeframe, self.timezone, self.symbol, {}, SpreadTerms(point, self.narrowest))
