"""`habibot dataset` with its defaults on a million bars: the whole process."""

from pathlib import Path
from shutil import rmtree
from tempfile import TemporaryDirectory

from benchmarks.measure import bars_file, five_minute_bars, python
from kernels.device import Device


def run(device: Device, _: Path | None) -> None:
    with TemporaryDirectory() as folder:
        file, out = bars_file(five_minute_bars(1_000_000), Path(folder, "EURUSD.csv")), Path(folder, "sets")
        for choices in (("--format", "csv"), ("--format", "parquet"), ("--format", "parquet", "--kohonen", "80%")):
            command = "-m", "bot", "dataset", file, "--out", out, "--device", device.name, *choices
            done = python(*command, repeats=1, before=lambda: rmtree(out, ignore_errors=True))
            size = sum(path.stat().st_size for path in out.iterdir())
            print(f"  {' '.join(choices)}: {done.seconds:.1f} s and {done.mebibytes:.0f} MiB, for {size / 1e6:,.0f} MB")
