"""From the last fresh bar of a step of 500 symbols, through Mosquitto, to its commit; and the daemon's memory.

The policy is the MLP on the slow features that daily bars get by default, with funding, on bars of two seconds.
"""

import json
import time
from pathlib import Path

import numpy as np

from benchmarks.daemons import mebibytes, service
from benchmarks.latency import Publisher, tell
from benchmarks.measure import bars_file
from bot.feeds.messages import Stream, bar_payload, messages_of
from kernels.device import Device
from strategies.features.slow import SLOW_FEATURES
from strategies.market.bars import Bars, with_columns
from strategies.market.synthetic import synthetic_basket

SYMBOLS, HISTORY, STEPS, TIMEFRAME = 500, 1100, 40, 2


def coins() -> dict[str, Bars]:
    basket, random = (
        synthetic_basket(SYMBOLS, HISTORY + 2 * STEPS, 10**9, lambda past: 0.02 * past[-1])[0],
        np.random.default_rng(0),
    )
    for bars in basket.values():
        bars["time"] = int(time.time()) // TIMEFRAME * TIMEFRAME - 3600 + TIMEFRAME * (np.arange(len(bars)) - HISTORY)
    return {name: with_columns(bars, {"funding": random.normal(0, 1e-6, len(bars))}) for name, bars in basket.items()}


def run(device: Device, file: Path | None) -> None:
    basket = coins()
    with service() as (daemon, broker, folder):
        (folder / "bars").mkdir()
        for symbol, bars in basket.items():
            bars_file(bars[:HISTORY], folder / "bars" / f"{symbol}.csv")
        keys = {
            "symbols": list(basket),
            "timeframe": f"{TIMEFRAME}s",
            "history": "bars",
            "instrument": {"kind": "other", "quote": "USD"},
            "costs": {"spread": 0, "commission": 0},  # or on such short bars it would never trade
            "account": {"capital": 1e7},
            "policy": {"kind": "mlp", "features": [each.kind for each in SLOW_FEATURES], "bars": 1},
            "training": {"window": 1000, "every": "52w", "device": device.name},
        }
        daemon.configure({"basket": keys}, log={"level": "debug", "format": "json"})
        started = time.monotonic()
        daemon.start()
        while daemon.status("basket")["bars"] < HISTORY:
            time.sleep(2)
        print(
            f"  {SYMBOLS} symbols: started, trained and {HISTORY:,} steps walked in {time.monotonic() - started:.0f} s"
        )
        publisher, memory, published = Publisher(broker.port), [], {}
        topics = [Stream(symbol, TIMEFRAME).topic("bars") for symbol in basket]
        for index in range(HISTORY, HISTORY + 2 * STEPS):
            step = (int(time.time()) // TIMEFRAME) * TIMEFRAME
            messages = [next(messages_of(bars[index : index + 1])) for bars in basket.values()]
            payloads = [bar_payload((step, *each.bar[1:]), further=each.further) for each in messages]
            publisher.wait_until(step + TIMEFRAME)
            published[step] = publisher.publish(topics, payloads, over=0.2 * (index < HISTORY + STEPS))
            memory.append(mebibytes(daemon.process.pid))
        publisher.wait_until(time.time() + 1)
        commits = {each["bar"]: each for each in map(json.loads, daemon.log.splitlines()) if "at" in each}
        seconds = [commits[step]["at"] - at for step, at in published.items()]
        tell("bars that come within 0.2 s", seconds[:STEPS])
        tell("bars that are published in one burst", seconds[STEPS:])
        tell("of that, from the seal to the commit", [commits[step]["took"] for step in published])
        fills = len(daemon.tell("trades", "--fills").stdout.splitlines()) - 1
        print(
            f"    {fills:,} fills; {memory[10]:.0f} MiB after 10 steps, {memory[-1]:.0f} after {2 * STEPS}, "
            f"and at most {mebibytes(daemon.process.pid, 'VmHWM'):.0f}"
        )
