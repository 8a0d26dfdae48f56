"""Writes the clean format: `time,open,high,low,close,volume,spread`, with opening times in UTC.

Further columns follow. Spreads are in points. Where the prices would suggest another point to a reader, a last column
`point` states it.
"""

from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bot.errors import UserError
from bot.files.errors import FileError
from bot.files.spreads import convert_spreads
from bot.files.table import to_arrow
from bot.text import csv_line
from strategies.market.bars import COLUMNS, Bars, further_columns
from strategies.market.instrument import Instrument
from strategies.market.points import guess_point, in_points, point_for


def write_bars(path: Path, bars: Bars, instrument: Instrument = Instrument()) -> None:  # noqa: B008
    """Write a clean file, compressed if its name ends in .gz, .bz2 or .zst."""
    point = point_for(bars, instrument)
    stated = needs_point(bars, point, instrument)
    stated |= bool(instrument.point and len(bars)) and guess_point(bars, instrument) != point  # costs count in it too
    try:
        with pa.output_stream(path) as out:
            out.write(csv_line([*COLUMNS, *further_columns(bars), *["point"] * stated]).encode())
            write_rows(out, bars, point, stated)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error}") from None


def needs_point(bars: Bars, point: float, instrument: Instrument) -> bool:
    """Say whether these spreads would be misread in points alone, with or without the symbol."""
    if not bars["spread"].any():
        return False
    for reader in {instrument._replace(point=None), Instrument()}:
        try:
            guessed = convert_spreads(again := in_points(bars, point), None, reader)
        except FileError:
            return True
        if guessed != point or not np.allclose(again["spread"], bars["spread"], rtol=1e-9, atol=0):
            return True
    return False


def write_rows(out: BinaryIO, bars: Bars, point: float, state_point: bool) -> None:
    bars = in_points(bars, point)
    columns = {name: to_arrow(bars[name]) for name in COLUMNS}
    for name in further_columns(bars):
        values = to_arrow(bars[name])
        columns[name] = pc.if_else(pc.is_nan(values), pa.nulls(len(bars), pa.float64()), values)
    if state_point:
        columns["point"] = to_arrow(np.full(len(bars), point))
    times = columns["time"].cast(pa.timestamp("s")).cast(pa.string())
    columns["time"] = pc.binary_replace_slice(pc.binary_replace_slice(times, 10, 11, "T"), 19, 19, "Z")
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    csv.write_csv(table, out, csv.WriteOptions(include_header=False, quoting_style="none"))
