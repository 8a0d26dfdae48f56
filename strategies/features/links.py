"""Attaches to each symbol's bars what other symbols' bars had shown by then."""

from typing import Protocol

import numpy as np

from kernels.arrays import Float32s, Floats, Integers
from strategies.features.base import MissingInputError
from strategies.features.rows import FeatureSet
from strategies.market.bars import Bars, with_columns
from strategies.portfolio.panel import Panel


class _HasInputs(Protocol):
    @property
    def inputs(self) -> FeatureSet: ...


def as_of(steps: Integers, other_steps: Integers, values: Floats | Float32s) -> Floats:
    """Return for each step the latest of the values whose step is not later, or NaN before the first."""
    known: Floats = np.concatenate(([np.nan], values))[other_steps.searchsorted(steps, "right")]
    return known


def with_links(panel: Panel, policy: _HasInputs, others: Panel | None = None) -> Panel:
    """Compute the features that name a `symbol` on its own bars, and add them to all bars as further columns.

    `others` holds symbols that are read but not traded. It may hold the traded ones too, and then says their steps:
    one symbol alone in a panel does not know which of its bars closed early.
    """
    if not policy.inputs.links:
        return panel
    sources = {
        symbol: (bars, steps)
        for each in (panel, others)
        if each is not None
        for symbol, bars, steps in zip(each.symbols, each.bars, each.steps, strict=True)
    }
    columns: dict[str, tuple[Integers, Float32s]] = {}
    for symbol, link in policy.inputs.links.items():
        if symbol not in sources:
            raise MissingInputError(f"a feature reads the symbol {symbol}, which has no bars here; add its file")
        bars, steps = sources[symbol]
        rows = link.inputs.rows(bars)
        known = steps[len(steps) - len(rows) :]
        columns |= {name: (known, values) for name, values in zip(link.columns, rows.T, strict=True)}

    def linked(symbol: str, bars: Bars) -> Bars:
        whole, steps = sources[symbol]
        steps = steps[whole["time"].searchsorted(bars["time"])]
        return with_columns(bars, {name: as_of(steps, *column) for name, column in columns.items()})

    return panel.with_bars(tuple(map(linked, panel.symbols, panel.bars)))
