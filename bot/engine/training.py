"""A training is a pure function of its window, its settings and a seed that comes from the window's end."""

import hashlib
from collections.abc import Iterator, Sequence

from bot.config.schema import Strategy
from kernels.device import Device
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.model import Model, Provenance
from strategies.policy import Failure, Window


def train(
    strategy: Strategy, market: Market, bars: Bars, ends: Sequence[int], device: Device
) -> Iterator[Model | Failure]:
    """The outcome for each window that ends with one of these bars."""
    times, length = bars["time"], strategy.training.window
    windows = [Window(max(0, end + 1 - length), end + 1, _seed(strategy, int(times[end]))) for end in ends]
    settings = strategy.model_dump(mode="json", include={"symbol", "timeframe", "hours", "policy"})
    fingerprint = strategy.policy.fingerprint
    for window, fit in zip(windows, strategy.policy.build().train(bars, windows, market, device), strict=True):
        if isinstance(fit, Failure):
            yield fit
        else:
            first, last = int(times[window.start]), int(times[window.stop - 1])
            yield Model(
                fit.tensors,
                Provenance(fingerprint, settings, first, last, window.seed, fit.score, fit.promise, device.name),
            )


def recipe(strategy: Strategy) -> str:
    """Changes whenever a setting does that could change a model, or when one is due."""
    where_and_how_long = {"device", "deadline", "expire_after"}
    sources = dict.fromkeys(("history", "timezone", "file", "preset", "model"), True)
    settings = strategy.model_dump_json(exclude={**sources, "training": where_and_how_long})
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


def _seed(strategy: Strategy, last_bar: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{strategy.training.seed} {last_bar}".encode()).digest()[:8])
