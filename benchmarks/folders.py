"""Every command and the API as whole processes, on a small and a large portfolio that nothing was tuned to."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.baskets import TERMS, generate, write_folder
from benchmarks.daemons import dask_cluster, mebibytes, service
from benchmarks.interfaces import time_command
from kernels.device import Device
from tests.servers import Daemon

SIZES = {"small": (7, 1234), "large": (333, 4444)}  # symbols and days
_KEYS = [part for key, value in TERMS.items() for part in ("--set", f"{key}={json.dumps(value)}")]
_API = """
import pathlib, habibot, pandas
frames = {{path.stem: pandas.read_csv(path) for path in pathlib.Path({bars!r}).iterdir()}}
result = habibot.backtest(frames, model={model!r}, **{terms!r})
result.equity, result.positions, result.fills, result.trades
"""


def _research(folder: Path, bars: Path, device: Device) -> None:
    timed, given = partial(time_command, folder), (bars, *_KEYS, "--device", device.name)
    timed("trend: backtest", "-m", "bot", "backtest", *given, "--policy", "trend")
    outputs = "--report", folder / "report", "--fills", folder / "out.csv"
    timed("trend: --report --fills", "-m", "bot", "backtest", *given, "--policy", "trend", *outputs)
    for policy in ("mlp", "habi"):
        timed(f"{policy}: train", "-m", "bot", "train", *given, "--policy", policy, "--out", model := folder / policy)
        timed(f"{policy}: backtest --model", "-m", "bot", "backtest", *given, "--model", model)
        timed(f"{policy}: the API, on frames", "-c", _API.format(bars=str(bars), model=str(model), terms=TERMS))
        timed(f"{policy}: backtest", "-m", "bot", "backtest", *given, "--policy", policy)
    sweep = "-m", "bot", "sweep", *given, "--grid", "training.seed=1,2", "--results", folder / "out", "--json"
    table = timed("mlp: sweep of 2", *sweep)
    with dask_cluster(2) as address:
        if timed("mlp: sweep of 2, on Dask", *sweep, "--cluster", address) != table:
            raise SystemExit("the sweep's table differs on Dask")


def _service(daemon: Daemon, folder: Path, strategy: dict[str, object], days: int) -> None:
    def tell(label: str) -> None:
        peak = mebibytes(daemon.process.pid, "VmHWM")
        print(f"    {label:<28}{time.monotonic() - started:7.2f} s{peak:6.0f} MiB", flush=True)

    timed, config = partial(time_command, folder), ("-c", daemon.config)
    daemon.configure({"basket": strategy | {"history": folder / "bars"}})
    started = time.monotonic()
    daemon.start()
    while daemon.status("basket")["bars"] < days:
        time.sleep(0.2 + (time.monotonic() - started) / 50)
    tell("run, through the history")
    for words in ("status", "status --strategy basket", "trades", "trades --fills", "models", "pause", "check"):
        timed(words, "-m", "bot", *words.split(), *config)
    timed("backup", "-m", "bot", "backup", folder / "out", *config)
    daemon.stop()
    started = time.monotonic()
    daemon.start()
    tell("run, again")
    daemon.stop()

    daemon.configure({"replayed": strategy})
    daemon.start()
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "bot", "replay", folder / "bars", *config], check=True, capture_output=True)
    tell("replay")


def run(device: Device, _: Path | None) -> None:
    for size, (symbols, days) in SIZES.items():
        print(f"  {size}: {symbols} symbols × {days:,} days", flush=True)
        with service() as (daemon, _, folder):
            (bars := folder / "bars").mkdir()
            write_folder(basket := generate("trend", 7, symbols, days)[0], bars)
            _research(folder, bars, device)
            _service(daemon, folder, TERMS | {"symbols": list(basket), "model": folder / "mlp"}, days)
