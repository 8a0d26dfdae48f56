"""A policy's inputs. A row holds, for each of the last few bars, oldest first, the columns of every feature.

A row depends on a fixed number of bars and on nothing else, so it is the same in a backtest, live and after a restart.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Field

import kernels
from kernels.arrays import Floats, Singles
from strategies.market.bars import Bars
from strategies.settings import Settings

Period = Annotated[int, Field(ge=1, le=1000)]
Price = Literal["typical", "close"]


def _price(bars: Bars, price: Price) -> Floats:
    return (bars["high"] + bars["low"] + bars["close"]) / 3 if price == "typical" else bars["close"]


def _lags(values: Floats, span: int) -> list[Floats]:
    return [values[lag : len(values) - (span - 1 - lag)] for lag in range(span)]


class Feature(Settings):
    kind: str
    width: ClassVar[int] = 1

    @property
    def memory(self) -> int:
        """How many earlier bars one bar's value needs."""
        return 0

    @abstractmethod
    def columns(self, bars: Bars, span: int) -> list[list[Floats]]:
        """For each column, its values at each of the `span` bars, for every row that these bars can fill."""

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(str(value) for key, value in self if key != 'kind')})".removesuffix("()")


class Shape(Feature):
    """High, low, open and close, scaled to [-1, 1] by the range of the row's bars."""

    kind: Literal["shape"] = "shape"
    width = 4

    def columns(self, bars: Bars, span: int) -> list[list[Floats]]:
        top, bottom = kernels.indicators.highest(bars["high"], span), kernels.indicators.lowest(bars["low"], span)
        middle, scale = (top + bottom) / 2, np.divide(2, top - bottom, out=np.zeros(len(top)), where=top > bottom)
        return [
            [(lag - middle) * scale for lag in _lags(bars[name], span)] for name in ("high", "low", "open", "close")
        ]


class Stochastic(Feature):
    kind: Literal["stochastic"] = "stochastic"
    period: Period = 5
    slowing: Period = 3

    @property
    def memory(self) -> int:
        return self.period + self.slowing - 2

    def columns(self, bars: Bars, span: int) -> list[list[Floats]]:
        values = kernels.indicators.stochastic(bars["high"], bars["low"], bars["close"], self.period, self.slowing)
        return [_lags(values / 50 - 1, span)]


class Rsi(Feature):
    kind: Literal["rsi"] = "rsi"
    period: Period = 14
    price: Price = "typical"

    @property
    def memory(self) -> int:
        return 18 * self.period  # all earlier bars together weigh less than 1e-7

    def columns(self, bars: Bars, span: int) -> list[list[Floats]]:
        return [_lags(kernels.indicators.rsi(_price(bars, self.price), self.period, self.memory) / 50 - 1, span)]


def _by_name(value: Any) -> Any:
    return {"kind": value} if isinstance(value, str) else value


AnyFeature = Annotated[Shape | Stochastic | Rsi, Field(discriminator="kind"), BeforeValidator(_by_name)]


def lookback(features: Sequence[Feature], span: int) -> int:
    """The bars that one row needs, its own included."""
    return span + max(feature.memory for feature in features)


def input_rows(features: Sequence[Feature], span: int, bars: Bars) -> Singles:
    """One row for each bar that has its whole lookback among these bars."""
    count = len(bars) - lookback(features, span) + 1
    rows = np.empty((span, sum(feature.width for feature in features), max(count, 0)), np.float32)
    if count > 0:
        own = (feature.columns(bars[1 - count - span - feature.memory :], span) for feature in features)
        for index, lags in enumerate(column for columns in own for column in columns):
            for lag, values in enumerate(lags):
                rows[lag, index] = values
    return rows.reshape(span * rows.shape[1], rows.shape[2]).T
