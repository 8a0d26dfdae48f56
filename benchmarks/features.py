"""The 19 columns of the slow features: one row, as in the daemon, and long blocks."""

from pathlib import Path

import numpy as np

from benchmarks.measure import five_minute_bars, timed
from kernels.device import Device
from strategies.market.bars import with_columns
from strategies.mlp.settings import MlpSettings


def run(device: Device, _: Path | None) -> None:
    policy = MlpSettings(features=("trend", "returns", "breakout", "skew", "volatility", "carry"))
    bars = with_columns(five_minute_bars(1_000_000), {"carry": np.full(1_000_000, 0.05)})
    symbols = [each[: policy.memory].copy() for each in np.split(bars, 500)]
    seconds = timed(lambda: [policy.rows(each, 1) for each in symbols])[0]
    print(f"  one row of each of 500 symbols: {seconds * 1e3:.1f} ms, or {seconds / 500 * 1e6:.0f} µs a row")
    for count in (10_000, 1_000_000):
        seconds = timed(lambda count=count: policy.rows(bars[:count]))[0]
        print(f"  {count:,} bars: {seconds / count * 1e9:.0f} ns a row")
