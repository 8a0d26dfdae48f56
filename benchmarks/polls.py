"""The CPU time of a snapshot and of an idle poll for 1 to 500 positions, and how long 200 take to open and to turn."""

import asyncio
import time
from pathlib import Path

from structlog.testing import capture_logs

from bot.engine.engine import Engine
from kernels.device import Device
from tests.baskets import basket, daily
from tests.bot.execution.simulated import Harness, SimulatedVenue
from tests.bot.venues.test_order_manager import open_and_turn

POLLS = 50


def snapshot(count: int) -> float:
    strategy, panel = basket({f"S{seed}": daily(seed, 280) for seed in range(count)}, gate="off")
    engine, done = Engine(strategy), 0
    while done < len(panel) and (step := engine.on_bars(panel[done:])):
        done += len(step.panel)
    started = time.process_time()
    for _ in range(POLLS):
        engine.snapshot()
    return (time.process_time() - started) / POLLS


async def idle_poll(count: int) -> tuple[float, int]:
    """Return the seconds of one poll, with the simulated venue's own, and the rows that all polls wrote."""
    symbols = tuple(f"C{number}USDT" for number in range(count))
    harness = Harness(SimulatedVenue(symbols), basket=symbols, lots=None, sizing={})
    await harness.track(*[1000] * count, seconds=count // 10 + 35)
    assert all(harness.held)
    rows, started = harness.database.db.total_changes, time.process_time()
    await harness.run(POLLS)
    return (time.process_time() - started) / POLLS, harness.database.db.total_changes - rows


def run(device: Device, file: Path | None) -> None:
    for count in (1, 50, 500):
        with capture_logs():
            seconds, rows = asyncio.run(idle_poll(count))
        polled = f"an idle poll {1000 * seconds:.1f} ms, and {POLLS} wrote {rows} rows"
        print(f"  {count} symbols: a snapshot {1000 * snapshot(count):.2f} ms, {polled}")
    for exchange in ("bybit", "okx"):
        with capture_logs():
            opening, turning = open_and_turn(exchange, 200)
        print(f"  200 symbols within the rate limits of {exchange}: open in {opening:.0f} s, turn in {turning:.0f} s")
