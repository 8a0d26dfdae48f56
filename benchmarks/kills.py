"""SIGKILLs at random moments of a replay: of one symbol against an undisturbed run, and of baskets against a backtest.

`--bars` names a folder of folders, each a basket of daily bars. Without it the basket is synthetic.
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.daemons import service
from benchmarks.measure import bars_file
from bot.files.folder import by_symbol, list_files
from kernels.device import Device
from tests.baskets import mixed
from tests.bot.service.basket_rig import write_folder
from tests.helpers import fast_keys, trending
from tests.kills import replay_with_kills

BARS, KILLS, BASKET_KILLS = 150_000, 200, 50


def run(device: Device, file: Path | None) -> None:
    if file:
        for folder in sorted(path for path in file.iterdir() if path.is_dir()):
            basket(device, folder)
        return
    one_symbol(device)
    with TemporaryDirectory() as name:
        basket(device, write_folder(Path(name, "synthetic"), mixed(1, count=20_000)))


def one_symbol(device: Device) -> None:
    trades = []
    for kills in (0, KILLS):
        with service() as (daemon, _, folder):
            daemon.configure({"euro": fast_keys(training={"device": device.name})})
            bars = bars_file(trending(BARS), folder / "bars.csv")
            decided = replay_with_kills(daemon, bars, range(BARS - 2000), kills, seed=0)
            trades.append(daemon.trades())
            trainings = daemon.status()["trainings"]
    if trades[0] != trades[1]:
        raise SystemExit("the trades differ")
    print(
        f"  {KILLS} kills at {len(set(decided))} different bars of {BARS:,}, with {trainings:,} trainings: "
        f"the same {len(trades[0].splitlines()) - 1:,} trades, and no process outlived its daemon"
    )


def basket(device: Device, bars: Path) -> None:
    """Replay a folder to the default MLP. The backtest also closes what is open at its end, which the daemon holds."""
    found = list_files([bars])
    keys = {"symbols": list(by_symbol(found.files)), "timeframe": "1d", "account": {"capital": 1e6}}
    with service() as (daemon, _, folder):
        daemon.configure({"euro": keys | {"instruments": found.instruments, "training": {"device": device.name}}})
        daemon.tell("backtest", bars, "--fills", folder / "fills.csv")
        expected, started = (folder / "fills.csv").read_text().splitlines(), time.monotonic()
        days = len({line[:10] for line in expected})  # no more than its rounds
        slowly = ("--rate", 400) * (days < 100 * BASKET_KILLS)  # or it would be over after a few kills
        decided = replay_with_kills(daemon, bars, range(days), BASKET_KILLS, seed=0, options=slowly)
        fills, facts = daemon.tell("trades", "--fills").stdout.splitlines(), daemon.status()
    closed = {line for line in fills if line.endswith(",end")}
    if fills != [line for line in expected if not line.endswith(",end") or line in closed]:
        raise SystemExit(f"the fills of {bars.name} differ")
    print(
        f"  {bars.name}: {BASKET_KILLS} kills at {len(set(decided))} different rounds of {facts['bars']:,}, with "
        f"{facts['trainings']} trainings, in {time.monotonic() - started:.0f} s: the backtest's {len(fills) - 1:,} "
        f"fills, {len(closed)} of them at delistings"
    )
