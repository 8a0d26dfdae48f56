"""What the sizer remembers. It imports no numba, so that `status` can read it."""

from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from kernels.arrays import Floats, Records
from kernels.records import SIZED_PORTFOLIO, SIZED_SYMBOL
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
    portfolio: Annotated[Records, _by_column(SIZED_PORTFOLIO), _AS_COLUMNS]
    symbols: Annotated[Records, _by_column(SIZED_SYMBOL), _AS_COLUMNS]  # in the order of their names
    weeks: Annotated[Floats, PlainValidator(lambda weeks: np.asarray(weeks, float)), PlainSerializer(np.ndarray.tolist)]
