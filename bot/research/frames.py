"""Gives a backtest's results as pandas frames, indexed by bars' opening times in UTC. They load pandas when made."""

from typing import Any

import numpy as np

from bot.research.backtest import Backtest
from bot.research.tables import Columns, contract_sizes
from kernels.arrays import Integers


def equity_frame(result: Backtest) -> Any:
    first, capital = result.first, result.strategy.capital
    accounts = {"equity": capital + result.profit[first:], "gated": capital + result.gated_profit[first:]}
    return frame({"time": result.times[first:], **accounts})


def positions_frame(result: Backtest) -> Any:
    """Return the units held at each step's close. A position stays while its market is shut, and ends with its bars."""
    import pandas as pd

    times = result.times[result.first :]
    units = np.zeros((len(times), len(result.symbols)))
    for column, symbol, size in zip(units.T, result.symbols, contract_sizes(result), strict=True):
        held = np.concatenate(([0], symbol.lots[:-1], [0]))
        column[:] = size * held[symbol.steps.searchsorted(times, "right")]
    return pd.DataFrame(units, _index(times, "time"), pd.Index(result.panel.symbols, name="symbol"))


def frame(columns: Columns) -> Any:
    """Make a frame that is indexed by the first column."""
    import pandas as pd

    cells = {name: _index(column, name) if name.endswith("time") else column for name, column in columns.items()}
    return pd.DataFrame(cells).set_index(next(iter(columns)))


def _index(times: Integers, name: str) -> Any:
    import pandas as pd

    return pd.DatetimeIndex(times.astype("datetime64[s]"), tz="UTC", name=name)
