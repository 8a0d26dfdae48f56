"""Offers any column of the bars as a feature."""

import re
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, StringConstraints

import kernels
from kernels.arrays import Floats
from strategies.features.base import Feature, MissingInputError
from strategies.market.bars import Bars
from strategies.settings import visible


class Column(Feature):
    """Gives a column's latest known value within `period` bars, standardised over those bars or `raw`; or else 0."""

    kind: Literal["column"] = "column"
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64), AfterValidator(visible)]
    period: Annotated[int, Field(ge=2, le=10_000)] = 100
    raw: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (re.sub(r"\W+", "_", f"column_{self.name}"),)

    @property
    def memory(self) -> int:
        return self.period - 1

    @property
    def scale(self) -> tuple[float, float | None]:
        return (0, None) if self.raw else (0, 2)

    def series(self, bars: Bars) -> list[Floats]:
        if self.name not in (bars.dtype.names or ()):
            raise MissingInputError(
                f"a feature reads the column {self.name!r}, but the bars have only {', '.join(bars.dtype.names or ())}"
            )
        values = bars[self.name].astype(np.float64)
        return [(kernels.indicators.latest_known if self.raw else kernels.indicators.z_score)(values, self.period)]
