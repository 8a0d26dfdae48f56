"""Trains on windows without their lone spikes, so that no single bar can spoil a model of any policy."""

from collections.abc import Iterator, Sequence

import numpy as np

from kernels.cpu.threads import parallel_range
from kernels.device import Device
from kernels.screening import check_despiked, despike
from strategies.market.bars import Bars, further_columns, plain, with_columns
from strategies.market.market import Market
from strategies.policy import Failure, Fit, Policy, Window

_PERIOD, _LIMIT = 50, 10.0


def despiked(bars: Bars) -> Bars:
    """Return a copy of the bars to learn from. It looks ahead within them, so it must serve no decision."""
    cleaned = despike(plain(bars), _PERIOD, _LIMIT)
    further = further_columns(bars)
    return with_columns(cleaned, {name: bars[name] for name in further}) if further else cleaned


def train_despiked(
    policy: Policy, bars: Bars, windows: Sequence[Window], market: Market, device: Device
) -> Iterator[Fit | Failure]:
    """Train on each window as if it had been despiked alone. Those that agree on their bars still share batches."""
    if not windows:
        return
    first = min(window.start for window in windows)
    bars = bars[first : max(window.stop for window in windows)]
    windows = [Window(start - first, stop - first, seed) for start, stop, seed in windows]
    shared = despiked(bars)
    # A spike near a window's edge is judged by the bars on one side of it only.
    spans, agrees = np.array([each[:2] for each in windows]), np.empty(len(windows), np.bool_)
    parallel_range(check_despiked, len(spans), 1000, plain(bars), plain(shared), spans, _PERIOD, _LIMIT, agrees)
    together = policy.train(shared, [each for each, ok in zip(windows, agrees, strict=True) if ok], market, device)
    for (start, stop, seed), ok in zip(windows, agrees, strict=True):
        yield next(
            together
            if ok
            else policy.train(despiked(bars[start:stop]), [Window(0, stop - start, seed)], market, device)
        )
