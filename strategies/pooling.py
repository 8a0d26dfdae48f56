"""Trains a policy on the symbols of a panel: on all together if it gives forecasts, and else on each apart."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from kernels.arrays import Integers
from kernels.device import Device
from strategies.despiking import despiked, train_despiked
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.market.settings import MarketSettings
from strategies.model import joined_tensors
from strategies.policy import MIN_ROWS, Block, Failure, Fit, Policy, PolicySettings, Window
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel

Markets: TypeAlias = Sequence[Market | None]
"""One for each symbol of a panel; None while it lacks its lookback."""

_TOO_FEW = Failure(f"no symbol has {MIN_ROWS} bars to learn from in the window; raise training.window")


class WindowFitter(Policy):
    """A policy that is quicker at several windows together than `fit` would be at each."""

    def bytes_in_a_fork(self, rows: int) -> int | None:
        """Estimate a window's memory, its model included. None means that it cannot leave the device to `in_parent`."""
        return None

    @abstractmethod
    def fit_windows(
        self, panel: Panel, windows: Sequence[Window], markets: Markets, device: Device
    ) -> Iterator[Fit | Failure]:
        """Yield the outcome of each window, in order. It must not depend on the windows trained beside it."""


def markets_of(members: Sequence[MarketSettings], settings: PolicySettings, panel: Panel) -> Markets:
    """Return each symbol's market as the engine will see it."""
    lookback, pairs = settings.lookback, zip(members, panel.bars, strict=True)
    return [Market.observe(terms, bars[:lookback]) if len(bars) >= lookback else None for terms, bars in pairs]


def fit_windows(
    policy: Policy, settings: PolicySettings, panel: Panel, markets: Markets, windows: Sequence[Window], device: Device
) -> Iterator[Fit | Failure]:
    """Yield the outcome of each window of steps, in order."""
    if isinstance(policy, WindowFitter):
        yield from policy.fit_windows(panel, windows, markets, device)
    elif settings.gives_forecasts:
        for start, stop, seed in windows:
            blocks = blocks_of(settings, panel[start:stop], markets)
            yield blocks if isinstance(blocks, Failure) else policy.fit(blocks, seed, device)
    elif len(markets) == 1 and markets[0]:
        yield from train_despiked(policy, panel.bars[0], windows, markets[0], device)
    else:
        ends = np.array([(panel.times[start], panel.times[stop - 1] + 1) for start, stop, _ in windows])
        apart = [
            _fit_apart(policy, settings, bars, steps.searchsorted(ends), market, windows, device)
            for bars, steps, market in zip(panel.bars, panel.steps, markets, strict=True)
        ]
        for outcomes in zip(*apart, strict=True):
            fits = {name: fit for name, fit in zip(panel.symbols, outcomes, strict=True) if isinstance(fit, Fit)}
            tensors = joined_tensors({name: fit.tensors for name, fit in fits.items()})
            failure = next((each for each in outcomes if each is not _TOO_FEW), _TOO_FEW)
            yield Fit(tensors, sum(fit.score for fit in fits.values())) if fits else failure


def blocks_of(settings: PolicySettings, window: Panel, markets: Markets) -> list[Block] | Failure:
    """Return a block to learn from for each symbol that has enough bars in the window, and that moves if any does."""
    blocks = [
        Block(bars := despiked(own), settings.rows(bars), market, AccountState())
        for own, market in zip(window.bars, markets, strict=True)
        if market and len(own) >= settings.lookback + MIN_ROWS
    ]
    return [block for block in blocks if np.ptp(block.bars["close"])] or blocks or _TOO_FEW


def _fit_apart(
    policy: Policy,
    settings: PolicySettings,
    bars: Bars,
    spans: Integers,
    market: Market | None,
    windows: Sequence[Window],
    device: Device,
) -> Iterator[Fit | Failure]:
    own = [Window(start, stop, window.seed) for (start, stop), window in zip(spans.tolist(), windows, strict=True)]
    usable = [window for window in own if market and window.stop - window.start >= settings.lookback + MIN_ROWS]
    fits = train_despiked(policy, bars, usable, market, device) if market else iter(())
    return (next(fits) if window in usable else _TOO_FEW for window in own)
