"""200 SIGKILLs at random moments of a replay, against an undisturbed run."""

from pathlib import Path

from benchmarks.daemons import service
from benchmarks.measure import bars_file
from kernels.device import Device
from tests.helpers import fast_keys, trending
from tests.kills import replay_with_kills

BARS, KILLS = 150_000, 200


def run(device: Device, file: Path | None) -> None:
    trades = []
    for kills in (0, KILLS):
        with service() as (daemon, _, folder):
            daemon.configure({"euro": fast_keys(training={"device": device.name})})
            decided = replay_with_kills(
                daemon, bars_file(trending(BARS), folder / "bars.csv"), range(BARS - 2000), kills, seed=0
            )
            trades.append(daemon.trades())
            trainings = daemon.status()["trainings"]
    if trades[0] != trades[1]:
        raise SystemExit("the trades differ")
    print(
        f"  {KILLS} kills at {len(set(decided))} different bars of {BARS:,}, with {trainings:,} trainings: "
        f"the same {len(trades[0].splitlines()) - 1:,} trades, and no process outlived its daemon"
    )
