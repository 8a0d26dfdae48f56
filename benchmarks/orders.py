"""10,000 seeded runs of a basket's orders against lost replies, partial fills, delays, shut markets and crashes."""

import asyncio
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from structlog.testing import capture_logs

from kernels.device import Device
from tests.bot.execution import chaos

RUNS = 10_000


def one(seed: int) -> Counter[str]:
    try:
        with capture_logs():
            return asyncio.run(chaos.run(seed))
    except Exception as error:
        error.add_note(f"seed {seed}")
        raise


def run(device: Device, file: Path | None) -> None:
    with ProcessPoolExecutor() as pool:
        tally = sum(pool.map(one, range(RUNS), chunksize=100), Counter[str]())
    print(f"  {RUNS:,} runs with no doubled order, no limit passed, no stop missing, and books equal to the venue's")
    print("  " + ", ".join(f"{kind} {count:,}" for kind, count in sorted(tally.items())))
