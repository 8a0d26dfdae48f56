"""What the sizer remembers. It imports no numba, so that `status` can read it."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from kernels.arrays import Floats, Records
from kernels.records import KEPT_WEEKS, SIZED_PORTFOLIO, SIZED_SYMBOL
from strategies.stored import Stored


def _by_column(dtype: np.dtype[np.void]) -> PlainValidator:
    def parse(columns: Any) -> Any:
        if isinstance(columns, np.ndarray):
            return columns
        records = np.zeros(max(map(len, columns.values())), dtype)
        for name, values in columns.items():
            records[name] = values
        return records

    return PlainValidator(parse)


_AS_COLUMNS = PlainSerializer(lambda records: {name: records[name].tolist() for name in records.dtype.names})


class SizerState(Stored):
    names: list[str]  # of the symbols
    portfolio: Annotated[Records, _by_column(SIZED_PORTFOLIO), _AS_COLUMNS]
    symbols: Annotated[Records, _by_column(SIZED_SYMBOL), _AS_COLUMNS]
    weeks: Annotated[Floats, PlainValidator(np.asarray), PlainSerializer(np.ndarray.tolist)] = Field(
        default_factory=lambda: np.empty(0)
    )
    """The moves of the last weeks, with a column for each symbol. The journal stores them apart."""

    @classmethod
    def after(cls, state: "SizerState | None", names: Sequence[str]) -> Self:
        """Return a copy of the state to advance, or a new one."""
        if state is None:
            portfolio, symbols = np.zeros(1, SIZED_PORTFOLIO), np.zeros(len(names), SIZED_SYMBOL)
            return cls(names=names, portfolio=portfolio, symbols=symbols, weeks=np.zeros((KEPT_WEEKS, len(names))))
        return cls(names=names, **{key: getattr(state, key).copy() for key in ("portfolio", "symbols", "weeks")})

    def for_symbols(self, names: Sequence[str]) -> "SizerState":
        """Return the state for another basket. A symbol that is new to it starts as one that has had no bar."""
        places, state = {name: place for place, name in enumerate(self.names)}, SizerState.after(None, names)
        new, old = (
            [at for at, name in enumerate(names) if name in places],
            [places[each] for each in names if each in places],
        )
        state.portfolio, state.symbols[new], state.weeks[:, new] = self.portfolio, self.symbols[old], self.weeks[:, old]
        return state
