"""Commands as a user meets them: the whole process, with warm caches."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measure import bars_file, five_minute_bars, python
from bot.config.load import SHIPPED
from kernels.device import Device


def run(device: Device, file: Path | None) -> None:
    print(f"  --help: {python('-m', 'bot', '--help', repeats=7).seconds:.2f} s")
    print(f"  status: {python('-m', 'bot', 'status', '-c', SHIPPED / 'habibot.yaml', repeats=7).seconds:.2f} s")
    with TemporaryDirectory() as folder:
        bars = (
            (file, "--timezone", "broker")
            if file
            else (bars_file(five_minute_bars(75_000), Path(folder, "EURUSD.csv")),)
        )
        for label, settings in (("classic", ("--preset", "classic")), ("defaults", ())):
            done = python("-m", "bot", "backtest", *bars, *settings, "--device", device.name, "--json")
            result = json.loads(done.output)
            print(
                f"  backtest, {label}: {done.seconds:.2f} s and {done.mebibytes:.0f} MiB "
                f"for {result['bars']:,} bars and {result['trainings']} trainings on {result['device']}"
            )
        done = python("-m", "bot", "train", *bars, "--device", device.name, "--out", Path(folder, "model"))
        print(f"  train, defaults: {done.seconds:.2f} s")
