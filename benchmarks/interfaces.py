"""Every command and the API as whole processes, on a small and a large input that nothing was tuned to."""

import shutil
import time
from functools import partial
from pathlib import Path

from benchmarks.daemons import service
from benchmarks.measure import bars_file, python
from kernels.device import Device
from strategies.market.bars import iso
from strategies.market.synthetic import synthetic_bars
from tests.bot.venues.fakes import oanda

SIZES = {"small": (11_111, 3600, "20d"), "large": (777_777, 60, "60d")}  # bars, timeframe, and `training.every`


def time_command(folder: Path, label: str, *words: object) -> str:
    """Print a process's time and memory, and return its output."""

    def clear() -> None:
        shutil.rmtree(folder / "out", ignore_errors=True)
        (folder / "out.csv").unlink(missing_ok=True)

    done = python(*words, repeats=1, before=clear)
    print(f"    {label:<28}{done.seconds:7.2f} s{done.mebibytes:6.0f} MiB", flush=True)
    return done.output


def run(device: Device, file: Path | None) -> None:
    for size, (bars, timeframe, every) in SIZES.items():
        print(f"  {size}: {bars:,} bars")
        with service() as (daemon, _, folder), oanda.stage("oanda-netting", None) as stage:
            series = synthetic_bars(bars, timeframe, int(time.time()), momentum=0.3, seed=7)
            data, timed = bars_file(series, folder / "EURUSD.csv"), partial(time_command, folder)
            timed("bars --out", "-m", "bot", "bars", data, "--out", folder / "out.csv")
            timed("dataset, as Parquet", "-m", "bot", "dataset", data, "--out", folder / "out", "--format", "parquet")
            for policy in ("mlp", "habi"):
                keys = data, "--policy", policy, "--device", device.name, "--set", f"training.every={every}"
                keys += "--set", "relevance.floor=0"  # so that both policies train equally often
                timed(f"{policy}: train", "-m", "bot", "train", *keys, "--out", model := folder / policy)
                timed(f"{policy}: backtest --model", "-m", "bot", "backtest", data, "--model", model)
                timed(f"{policy}: backtest --report", "-m", "bot", "backtest", *keys, "--report", folder / "report")
                call = f"import habibot; habibot.backtest({str(data)!r}, model={str(model)!r}).trades"
                timed(f"{policy}: the API, frozen", "-c", call)
                grid = "--grid", "training.seed=1,2", "--results", folder / "out"
                timed(f"{policy}: sweep of 2", "-m", "bot", "sweep", *keys, *grid)

            strategy = {"symbol": "EURUSD", "timeframe": f"{timeframe}s", "history": data, "model": folder / "mlp"}
            daemon.configure({"euro": strategy}, broker=stage.keys, storage={"bars": bars})
            started = time.monotonic()
            daemon.start().until(lambda: daemon.status()["bars"] == bars)  # noqa: B023
            print(f"    {'run, through the history':<28}{time.monotonic() - started:7.2f} s")
            config = "-c", daemon.config
            for words in (("status",), ("trades",), ("models",), ("pause",), ("check",), ("backup", folder / "out")):
                timed(words[0], "-m", "bot", *words, *config)
            daemon.stop()
            started = time.monotonic()
            daemon.start()
            print(f"    {'run, again':<28}{time.monotonic() - started:7.2f} s")
            timed("init", "-m", "bot", "init", folder / "out")
            stage.add_bars(timeframe, recent := series[-100_000:])
            since = "--from", iso(recent["time"][0])[:10]
            timed(f"download of {len(recent):,}", "-m", "bot", "download", *config, *since, "--out", folder / "out.csv")
