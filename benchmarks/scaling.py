"""`habibot backtest` as the file grows, with a retraining every 2,000 bars: whole process, and what each step adds."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import bars_file, five_minute_bars, python
from kernels.device import Device


def run(device: Device, _: Path | None) -> None:
    before = None
    for count in (200_000, 1_100_000, 2_000_000):
        with TemporaryDirectory() as folder:
            file = bars_file(five_minute_bars(count), Path(folder, "EURUSD.csv"))
            settings = "--preset", "classic", "--set", "training.every=10000m", "--device", device.name
            done = python("-m", "bot", "backtest", file, *settings, repeats=1)
        line = f"  {count:>9,} bars: {done.seconds:.1f} s, {done.mebibytes:.0f} MiB"
        if before:
            added, seconds, mebibytes = count - before[0], done.seconds - before[1], done.mebibytes - before[2]
            line += f"; each added bar {seconds / added * 1e6:.1f} µs, {mebibytes / added * 2**20:.0f} bytes"
        print(line, flush=True)
        before = count, done.seconds, done.mebibytes
