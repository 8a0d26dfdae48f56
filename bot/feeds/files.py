"""Reads a clean bar file: `time,open,high,low,close,volume,spread`, plain or gzipped."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from bot.errors import UserError
from bot.feeds.admission import clock_slack
from kernels.arrays import Flags, Integers
from strategies.market.bars import BAR, COLUMNS, Bars, iso, least_gap, soundness
from strategies.market.zones import zone
from strategies.settings import duration_text


class BarFile(NamedTuple):
    bars: Bars
    timeframe: int
    timezone: str


def read_bars(path: Path, timezone: str = "UTC", timeframe: int | None = None) -> BarFile:
    """`timezone` applies to times that name none. A `timeframe` that the bars do not have is an error."""

    def require(sound: Flags, fault: str) -> None:
        if not sound.all():
            raise UserError(f"{path}, line {np.argmin(sound) + 2}: {fault}")

    try:
        kinds = dict.fromkeys(COLUMNS, pa.float64()) | {"time": pa.string()}
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=kinds))
        if missing := [name for name in COLUMNS[:5] if name not in table.column_names] or len(table) < 2:
            raise ValueError(f"no column {missing}" if missing is not True else "fewer than two bars")
        zoned = any(mark in table["time"][0].as_py()[10:] for mark in "Z+-")
        times = table["time"].cast(pa.timestamp("s", "UTC" if zoned else None)).cast(pa.int64()).to_numpy()
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: {error}; expected CSV with the columns {','.join(COLUMNS)}") from None

    bars = np.zeros(len(table), BAR)
    for name in set(COLUMNS[1:]) & set(table.column_names):
        bars[name] = (table[name] if name in COLUMNS[:5] else table[name].fill_null(0)).to_numpy()
    bars["time"] = times if zoned else _to_utc(times, timezone)
    require(zoned | (zone(timezone).to_local(bars["time"]) == times), f"the clocks of {timezone} skipped this time")
    for sound, fault in soundness(bars):
        require(sound, fault)
    gaps = np.diff(bars["time"])
    require(np.append(True, gaps > 0), "its time is not after the line before")
    lengths, counts = np.unique(gaps, return_counts=True)
    found = int(lengths[counts.argmax()])
    if timeframe not in (None, found):
        raise UserError(f"{path} holds {duration_text(found)} bars, not {duration_text(timeframe or 0)}")
    require(np.append(True, gaps >= least_gap(found)), "it opens before the bar above it has closed")
    return BarFile(bars, found, "as the file states" if zoned else timezone)


def _to_utc(local: Integers, timezone: str) -> Integers:
    """When the clocks go back, an hour comes twice; the file's order tells which pass a bar belongs to."""
    first, second = zone(timezone).readings(local)
    return np.where(np.append(False, local[1:] <= np.maximum.accumulate(local)[:-1]), second, first)


def refuse_future(path: Path, bars: Bars, timeframe: int) -> None:
    if len(bars) and bars["time"][-1] + timeframe > time.time() + clock_slack(timeframe):
        raise UserError(f"{path}: the bar of {iso(bars['time'][-1])} has not closed yet; check the file's time zone")
