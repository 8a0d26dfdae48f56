"""Defines the base class of features, and the helpers that several share."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

import kernels
from kernels.arrays import Floats
from strategies.market.bars import Bars
from strategies.market.settings import Symbol
from strategies.settings import Duration, Settings, duration_text

Period = Annotated[int, Field(ge=1, le=1000)]
Price = Literal["typical", "close"]
Unit = Literal["atr", "price"]

VOLATILITY_PERIOD = 50  # of the ATR by which prices are made comparable across time and markets
_SOURCE = "symbol", "timeframe"


class MissingInputError(ValueError):
    """A feature names a column or a symbol that is not there."""


class Feature(Settings):
    kind: str
    symbol: Symbol | None = None  # whose bars it reads, if not those that are decided on
    timeframe: Duration | None = None  # into which they are merged first
    once: ClassVar[bool] = False  # in a row, rather than for each of its bars
    usual_scale: ClassVar[tuple[float, float]] = 0, 1  # the centre and divisor, unless its `unit` is price

    @property
    def names(self) -> tuple[str, ...]:
        return (self.kind,)

    @property
    def memory(self) -> int:
        """Return how many earlier bars one bar's value looks at, if there are that many."""
        return 0

    @property
    def warm_up(self) -> int:
        """Return how many earlier bars one bar's value needs."""
        return self.memory

    @property
    def scale(self) -> tuple[float, float | None]:
        """Return the centre and divisor that bring values near [-1, 1]. None means the largest size met in training."""
        return (0, None) if getattr(self, "unit", None) == "price" else self.usual_scale

    def series(self, bars: Bars) -> list[Floats]:
        """Return each column's values, ending at the last bar, for at least every bar that has its `memory`."""
        raise NotImplementedError

    def columns(self, bars: Bars, span: int) -> list[Floats]:
        """Return each column's values at each of a row's `span` bars."""
        series = [values[self.memory - len(bars) :] for values in self.series(bars)]
        return series if span == 1 else [lags(values, span) for values in series]

    @model_serializer(mode="wrap")
    def _without_its_own_source(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Leave these keys out where they are not set, so that models' names and journals' hashes stay as they were."""
        return {key: value for key, value in dump(self).items() if value is not None or key not in _SOURCE}

    def __str__(self) -> str:
        values = (value for key, value in self if key not in ("kind", *_SOURCE))
        texts = (" ".join(map(str, value)) if isinstance(value, tuple) else str(value) for value in values)
        source = f" of {self.symbol}" * bool(self.symbol) + (
            f" at {duration_text(self.timeframe)}" if self.timeframe else ""
        )
        return f"{self.kind}({', '.join(texts)})".removesuffix("()") + source


def lags(values: Floats, span: int) -> Floats:
    """Return a view of a series, or of each of several, with a line for each lag, oldest first."""
    values = np.ascontiguousarray(values)
    shape = *values.shape[:-1], span, values.shape[-1] - span + 1
    return np.ndarray(shape, values.dtype, values, strides=(*values.strides, values.itemsize))


def price_of(bars: Bars, price: Price) -> Floats:
    return (bars["high"] + bars["low"] + bars["close"]) / 3 if price == "typical" else bars["close"]


def volatility(bars: Bars, period: int = VOLATILITY_PERIOD) -> Floats:
    return kernels.indicators.atr(bars["high"], bars["low"], bars["close"], period)


def in_unit(series: list[Floats], unit: Unit, bars: Bars) -> list[Floats]:
    if unit == "price":
        return series
    usual = volatility(bars)
    return [kernels.indicators.ratio(values, usual) for values in series]
