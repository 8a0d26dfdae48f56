"""`habibot sweep` of 16 settings with one worker and with two, each of one core: the whole process."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.daemons import dask_cluster
from benchmarks.measure import bars_file, five_minute_bars, python
from kernels.device import Device

_GRID = "--grid", "training.seed=1,2,3,4,5,6,7,8", "--grid", "policy.bars=2,3"


def run(_: Device, file: Path | None) -> None:
    with TemporaryDirectory() as folder:
        bars = (
            (file, "--timezone", "broker")
            if file
            else (bars_file(five_minute_bars(18_000), Path(folder, "EURUSD.csv")),)
        )
        results, tables = Path(folder, "results"), []

        def sweep(*where: object) -> float:
            command = "-m", "bot", "sweep", *bars, *_GRID, "--device", "cpu", "--results", results, "--json", *where
            done = python(*command, repeats=1, before=lambda: shutil.rmtree(results, ignore_errors=True))
            tables.append(json.loads(done.output))
            if tables[-1] != tables[0]:
                raise SystemExit(f"the table differs with {where}")
            return done.seconds

        def on_dask(workers: int) -> float:
            with dask_cluster(workers) as address:
                return sweep("--cluster", address)

        for label, seconds in (("local cores", lambda jobs: sweep("--jobs", jobs)), ("Dask", on_dask)):
            one, two = seconds(1), seconds(2)
            print(f"  {label}: {one:.1f} s with one, {two:.1f} s with two, which is {two / one:.2f} of it", flush=True)
