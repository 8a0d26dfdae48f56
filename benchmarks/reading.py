"""A MetaTrader export of a million bars, beside pandas.read_csv and date parsing, tuned in three ways; folders."""

import gzip
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.measure import bars_file, python, timed
from bot.files import read_bars
from bot.files.folder import list_files
from bot.research.resolve import StrategyArgs, resolve_data
from kernels.device import Device
from strategies.market.bars import COLUMNS, Bars
from strategies.market.synthetic import synthetic_bars

BARS = 1_000_000
NUMBERS = ("<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<TICKVOL>", "<SPREAD>")


def export(bars: Bars, path: Path) -> Path:
    with path.open("w", newline="\r\n") as file:
        file.write("<DATE>\t<TIME>\t<OPEN>\t<HIGH>\t<LOW>\t<CLOSE>\t<TICKVOL>\t<VOL>\t<SPREAD>\n")
        for time, bar in zip(bars["time"].astype("datetime64[s]").astype(str), bars.tolist(), strict=True):
            values = "{1:.5f}\t{2:.5f}\t{3:.5f}\t{4:.5f}\t{5:.0f}\t0\t{6:.0f}".format(*bar)
            file.write(f"{time[:10].replace('-', '.')}\t{time[11:]}\t{values}\n")
    return path


def with_pandas(path: Path, engine: str, categories: bool) -> pd.DataFrame:
    """Told the separator, the columns, their types and the format. With categories, it parses each date once."""
    kinds = dict.fromkeys(NUMBERS, "float64") | dict.fromkeys(("<DATE>", "<TIME>"), "category" if categories else "str")
    frame = pd.read_csv(path, sep="\t", usecols=list(kinds), dtype=kinds, engine=engine)
    dates, clocks = frame["<DATE>"], frame["<TIME>"]
    if categories:
        days = pd.to_datetime(dates.cat.categories, format="%Y.%m.%d")[dates.cat.codes]
        return frame.assign(time=days + pd.to_timedelta(clocks.cat.categories.astype(str))[clocks.cat.codes])
    return frame.assign(time=pd.to_datetime(dates + " " + clocks, format="%Y.%m.%d %H:%M:%S"))


def run(_: Device, __: Path | None) -> None:
    with TemporaryDirectory() as folder:
        path = export(synthetic_bars(BARS, 60, end=1_700_000_000), Path(folder) / "EURUSD_M1.csv")
        seconds, file = timed(partial(read_bars, path))
        print(f"  habibot, told nothing and checking every bar: {seconds:.3f} s for {path.stat().st_size / 1e6:.0f} MB")
        for engine, categories in (("c", False), ("c", True), ("pyarrow", True)):
            theirs, frame = timed(partial(with_pandas, path, engine, categories), repeats=3)
            answers = [frame["time"].to_numpy("datetime64[s]").astype(np.int64), *(frame[name] for name in NUMBERS)]
            if not all(np.array_equal(file.bars[name], answer) for name, answer in zip(COLUMNS, answers, strict=True)):
                raise SystemExit(f"our bars differ from those of pandas with the {engine} engine")
            dates = "dates as categories" if categories else "a date format"
            print(f"  pandas, {engine} engine and {dates}: {theirs:.3f} s for the same bars: {theirs / seconds:.1f}×")
        clean = bars_file(file.bars, Path(folder) / "clean.csv")
        (packed := Path(folder) / "clean.csv.gz").write_bytes(gzip.compress(clean.read_bytes(), 4))
        for name, other in (("the clean format", clean), ("its gzip", packed)):
            print(f"  habibot, {name}: {timed(partial(read_bars, other))[0]:.3f} s")
        whole = python("-m", "bot", "bars", path)
        print(f"  `habibot bars`, whole process: {whole.seconds:.2f} s and {whole.mebibytes:.0f} MiB")
    for count in (50, 1000):
        read_folder(count)


def read_folder(count: int) -> None:
    with TemporaryDirectory() as folder:
        for seed in range(count):
            bars_file(synthetic_bars(750, 86_400, 1_700_000_000, seed=seed), Path(folder) / f"S{seed}.csv")
        seconds, _ = timed(lambda: resolve_data(list_files([Path(folder)]), StrategyArgs()).panel(), repeats=1)
        print(f"  a folder of {count:,} files of 750 daily bars: {seconds:.2f} s")
