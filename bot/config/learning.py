"""Defines when a strategy trains, and when its results count as proven: `training`, `relevance` and `gate`."""

from typing import Annotated, Literal

from pydantic import Field

from bot.config.connections import ClusterSettings
from strategies.settings import Duration, Percent, Settings, Switch


class TrainingSettings(Settings):
    window: Annotated[int, Field(le=10_000_000)] = 10_000
    """Bars to learn from, with the features' warm-up. The default [fits the history](how-it-works.md#trainings)."""
    every: Duration | None = None
    """The time between scheduled trainings; by default a twentieth of the window, or half a year on daily bars."""
    delay: Annotated[int, Field(ge=1)] = 1
    """Bars from a window's end to its model's first decision."""
    trial: Annotated[int, Field(ge=0)] = 250
    """The window's last bars, at most a tenth, held out to [compare new and old models](relevance.md#trials)."""
    lifetime: Annotated[int, Field(ge=1)] | None = None
    """Bars after which a model expires; by default 4 × `every` + `delay`."""
    seed: int = 0
    """The random seed. Each training mixes it with its window's end."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`cpu`, `cuda` or `auto`, which reports its choice. `cuda` without a working GPU is an error."""
    deadline: Duration = 1800
    """The daemon stops a training that takes longer than this."""
    cluster: ClusterSettings | None = None
    """A Dask cluster to train on; `device` then applies to its workers."""


class RelevanceSettings(Switch):
    floor: Annotated[float, Field(ge=0, lt=1)] = 0.2
    """Retrain early below this relevance. With `relevance: off` only age counts, and no training is early."""
    cooldown: Annotated[int, Field(ge=1)] = 250
    """The fewest bars between a training and an early one."""


class GateSettings(Switch):
    confidence: Annotated[Percent, Field(ge=0.8, le=0.999_999)] = 0.99
    """How sure [the gate](relevance.md#the-evidence-gate) must be that a result is not luck."""
    paper_trades: Annotated[int, Field(ge=0)] = 30
    """Paper trades on fresh bars that real orders wait for. On daily bars or with `sizing`, the default is 0."""
    paper_time: Duration | None = None
    """The time in fresh bars that they wait for; by default 60 days where `paper_trades` defaults to 0, or none."""

    @property
    def odds(self) -> float:
        """The evidence that first opens it."""
        return round(1 / (1 - self.confidence), 6)
