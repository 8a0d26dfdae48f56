"""Lists the features, and builds rows of them: the columns of each bar, oldest first, then those that come once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple
from zlib import crc32

import numpy as np
from pydantic import BeforeValidator, Field

from kernels.arrays import Float32s, Integers
from strategies.features.base import Feature, MissingInputError
from strategies.features.column import Column
from strategies.features.oscillators import Cci, Macd, Rsi, Stochastic
from strategies.features.prices import Atr, Averages, Candle, Shape, Time, Volume
from strategies.features.slow import Breakout, Carry, Returns, Skew, Slow, SlowColumns, Trend, Volatility
from strategies.features.timeframes import bars_within, closed_bars
from strategies.market.bars import COLUMNS, Bars, further_columns
from strategies.outliers import winsorised
from strategies.settings import by_kind

AnyFeature = Annotated[
    Shape
    | Candle
    | Averages
    | Atr
    | Volume
    | Time
    | Stochastic
    | Rsi
    | Cci
    | Macd
    | Trend
    | Returns
    | Breakout
    | Skew
    | Volatility
    | Carry
    | Column,
    Field(discriminator="kind"),
    BeforeValidator(by_kind),
]
Features = Annotated[tuple[AnyFeature, ...], Field(min_length=1, max_length=64)]
Span = Annotated[int, Field(ge=1, le=500)]


class Scaling(NamedTuple):
    centre: Float32s
    divisor: Float32s

    @classmethod
    def standard(cls, rows: Float32s) -> "Scaling":
        """Fit a scaling to a mean of 0 and a deviation of 1. A column that barely moves stays near 0."""
        rows = winsorised(rows)
        centre, deviation = rows.mean(axis=0, dtype=np.float64), rows.std(axis=0, dtype=np.float64)
        divisor = np.where(deviation > 1e-6 * np.abs(centre), deviation, np.maximum(1, np.abs(centre)))
        return cls(centre.astype(np.float32), divisor.astype(np.float32))

    def apply(self, rows: Float32s) -> Float32s:
        return (rows - self.centre) / self.divisor


class _Place(NamedTuple):
    feature: int
    part: int
    lag: int  # counted from the row's oldest bar


@dataclass(frozen=True)
class FeatureSet:
    features: Sequence[Feature]
    span: int
    timeframe: int | None = None  # of the bars; only features with one of their own need it

    @cached_property
    def lookback(self) -> int:
        """Return how many bars one row needs, its own included."""
        return max(self._bars_for(feature, feature.warm_up) for feature in self.features)

    @cached_property
    def memory(self) -> int:
        """Return how many bars one row looks at, if there are that many."""
        return max(self._bars_for(feature, feature.memory) for feature in self.features)

    @cached_property
    def _columns(self) -> list[_Place]:
        def at(lag: int, once: bool) -> Iterator[_Place]:
            for index, feature in enumerate(self.features):
                yield from (_Place(index, part, lag) for part in range(len(feature.names)) if feature.once == once)

        return [*(column for lag in range(self.span) for column in at(lag, once=False)), *at(0, once=True)]

    @cached_property
    def _places(self) -> list[list[slice]]:
        """Return where in a row all the lags of each feature's columns lie."""
        step = sum(len(feature.names) for feature in self.features if not feature.once) or 1
        places: list[list[slice]] = [[] for _ in self.features]
        for first, (index, _, lag) in enumerate(self._columns):
            if lag == 0:
                places[index].append(slice(first, first + step * (self._span_of(self.features[index]) - 1) + 1, step))
        return places

    @cached_property
    def _singles(self) -> list[tuple[Feature, list[slice]]]:
        """Return the features that are computed one by one, with their places."""
        return [pair for pair in zip(self.features, self._places, strict=True) if not self._group_of(pair[0])]

    @cached_property
    def _groups(self) -> list[tuple[Integers, Callable[[Bars, int], Float32s]]]:
        """Return the places of each group of features that share their work, and what computes their last rows."""
        keys = [self._group_of(feature) for feature in self.features]
        return [
            (
                np.flatnonzero([keys[column.feature] == key for column in self._columns]),
                self._group([feature for feature, own in zip(self.features, keys, strict=True) if own == key]),
            )
            for key in dict.fromkeys(filter(None, keys))
        ]

    def _group_of(self, feature: Feature) -> str | int | type[Slow] | None:
        return feature.symbol or self._longer(feature) or (Slow if isinstance(feature, Slow) else None)

    def _group(self, features: list[Any]) -> Callable[[Bars, int], Float32s]:
        if symbol := features[0].symbol:
            return Link(symbol, replace(self, features=[each.model_copy(update={"symbol": None}) for each in features]))
        if longer := self._longer(features[0]):
            return _Longer(FeatureSet(features, self.span, longer), longer, self._own_timeframe)
        return SlowColumns(features)

    def _longer(self, feature: Feature) -> int | None:
        return feature.timeframe if feature.timeframe != self.timeframe else None

    @property
    def _own_timeframe(self) -> int:
        if self.timeframe is None:
            raise ValueError("a feature with a timeframe needs that of the bars too; call the policy's `for_timeframe`")
        return self.timeframe

    def _bars_for(self, feature: Feature, earlier: int) -> int:
        """Return how many of the bars that are decided on hold a feature's row, with this many earlier bars."""
        count = earlier + self._span_of(feature)
        if feature.symbol:
            return 1
        longer = self._longer(feature)
        return bars_within(count, self._own_timeframe, longer) if longer else count

    @property
    def width(self) -> int:
        return len(self._columns)

    @cached_property
    def names(self) -> list[str]:
        """Name the columns: the bar's age is a suffix, and the feature's place a prefix if its kind comes twice."""
        kinds = [feature.kind for feature in self.features]
        return [
            f"f{index + 1}_" * (kinds.count(kinds[index]) > 1)
            + self.features[index].names[part]
            + f"_{self.span - 1 - lag}" * (not self.features[index].once)
            for index, part, lag in self._columns
        ]

    @property
    def has_fitted_scale(self) -> bool:
        return any(feature.scale[1] is None for feature in self.features)

    @property
    def further_columns(self) -> tuple[str, ...]:
        """Name the further columns that the features read in the bars that are decided on."""
        names = (each.name for each in self.features if isinstance(each, Column) and not each.symbol)
        return tuple(name for name in dict.fromkeys(names) if name not in COLUMNS)

    @cached_property
    def links(self) -> dict[str, "Link"]:
        """Return what is read of each other symbol."""
        return {part.symbol: part for _, part in self._groups if isinstance(part, Link)}

    @cached_property
    def centres(self) -> Float32s:
        """Return a column of the values that stand for unknown ones."""
        return np.array([[self.features[column.feature].scale[0]] for column in self._columns], np.float32)

    def rows(self, bars: Bars, count: int | None = None) -> Float32s:
        """Return an unscaled row for each bar that has its whole lookback among these bars, or for the last `count`."""
        count = max(0, min(len(bars) - self.lookback + 1, len(bars) if count is None else count))
        if count and not self._singles and len(self._groups) == 1:  # as with the slow features
            return self._groups[0][1](bars, count).T
        out = np.empty((self.width, count), np.float32)
        for feature, places in self._singles if count else ():
            span = self._span_of(feature)
            columns = feature.columns(bars[1 - count - span - feature.memory :], span)
            for place, values in zip(places, columns, strict=True):
                out[place] = values
        for lines, compute in self._groups if count else ():
            out[lines] = compute(bars, count)
        return out.T

    def scaling(self, training_rows: Iterable[Float32s]) -> Scaling:
        """Return each feature's own scaling. One in price is divided by its largest size in these rows, at any lag."""
        peaks = np.zeros(self.width)
        largest = dict.fromkeys((column[:2] for column in self._columns), 0.0)
        for rows in training_rows if self.has_fitted_scale else ():
            peaks = np.maximum(peaks, np.abs(winsorised(rows)).max(axis=0, initial=0))
        for column, peak in zip(self._columns, peaks, strict=True):
            largest[column[:2]] = max(largest[column[:2]], peak)
        scales = [(self.features[column.feature].scale, largest[column[:2]]) for column in self._columns]
        pairs = [(centre, divisor or peak or 1) for (centre, divisor), peak in scales]
        return Scaling(*np.array(pairs, np.float32).T.copy())

    def _span_of(self, feature: Feature) -> int:
        return 1 if feature.once else self.span

    def __str__(self) -> str:
        return f"{self.span} bars of {', '.join(map(str, self.features))}"


class Link:
    """Reads another symbol's features from the further columns to which `with_links` has written them."""

    def __init__(self, symbol: str, inputs: FeatureSet) -> None:
        self.symbol, self.inputs = symbol, inputs
        self.columns = [f"{name} of {symbol} ({crc32(str(inputs).encode()):x})" for name in inputs.names]

    def __call__(self, bars: Bars, count: int) -> Float32s:
        if self.columns[0] not in further_columns(bars):
            raise MissingInputError(f"a feature reads the symbol {self.symbol}, which has no bars here")
        values = np.array([bars[name][-count:] for name in self.columns], np.float32)
        return np.where(np.isnan(values), self.inputs.centres, values)


@dataclass(frozen=True)
class _Longer:
    """Computes features on longer bars, and gives each bar those of the latest that has closed."""

    inputs: FeatureSet
    longer: int
    timeframe: int

    def __call__(self, bars: Bars, count: int) -> Float32s:
        bars = bars[1 - count - bars_within(self.inputs.memory, self.timeframe, self.longer) :]
        merged, closed = closed_bars(bars, self.timeframe, self.longer)
        rows = self.inputs.rows(merged[: closed[-1]], closed[-1] - closed[-count] + 1)
        known = np.hstack([self.inputs.centres, rows.T])
        values: Float32s = known.take(closed[-count:] - closed[-1] + len(rows), axis=1, mode="clip")
        return values
