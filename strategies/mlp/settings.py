"""Defines the MLP's settings."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, ModelWrapValidatorHandler, NonNegativeFloat, PositiveFloat, model_validator

from kernels.arrays import Bools, Records
from kernels.records import TARGET
from kernels.slow_windows import DEVIATION_MEMORY
from kernels.weights import weight_count
from strategies.datasets.labels import NAMES, AnyLabels, Forward
from strategies.features.rows import Span
from strategies.learning.settings import LearnerSettings
from strategies.policy import STOP_PERIOD, Block
from strategies.settings import Percent, Settings

_MOST_WEIGHTS = 200_000_000


class SearchSettings(Settings):
    optimiser: Literal["cla", "ans", "amom", "poes", "cma"] = "cma"
    """Separable CMA-ES, or Dik's `cla`, `ans`, `amom` or `poes`."""
    objective: Literal["profit", "published"] = "profit"
    """After costs; or `published`, which is Dik's fitness."""
    population: Annotated[int, Field(ge=4, le=16_384)] = 50
    """Candidates in a generation."""
    evaluations: Annotated[int, Field(ge=4, le=10**9)] = 5000
    """Candidates in all."""
    weight_limit: Annotated[float, Field(gt=0, le=100)] = 5
    """The largest size of a weight."""
    weight_step: Annotated[float, Field(ge=1e-6)] | None = 0.01
    """Weights are multiples of it; `null` for any."""
    published_cost: PositiveFloat = 0.00003
    """In price, for each trade; only the published fitness uses it."""

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if self.evaluations < self.population:
            raise ValueError(f"evaluations must be at least the population, {self.population}")
        if self.weight_step and self.weight_step > self.weight_limit:
            raise ValueError("weight_step must not exceed weight_limit")
        return self


class FitSettings(Settings):
    labels: AnyLabels = Field(default_factory=Forward)
    """`forward` or `zigzag`; see [labels](datasets.md#labels). On daily bars the horizon is 5 by default."""
    members: Annotated[int, Field(ge=1, le=64)] = 5
    """Networks in the ensemble."""
    validation: Annotated[Percent, Field(ge=0.01, le=0.5)] = 0.2
    """The share of the rows on which each member is stopped early."""
    kohonen: Annotated[Percent, Field(gt=0, le=1)] | None = None
    """A percent: train on a [Kohonen sample](datasets.md#kohonen-sampling) of that size."""
    encoding: Literal["steps", "plain"] = "steps"
    """Every input standardised, and again as a steep step at its mean; `plain` keeps the features' own scaling."""
    linear: bool = True
    """A ridge regression under each network, which then learns only what that leaves."""
    cautious: bool = True
    """Scale each part by [what validation has earned](policies.md#fitting), and stay flat unless that beats costs."""
    prior: bool = True
    """Start from the [trend and carry rules](policies.md#trend), where the features hold their inputs."""
    steps: Annotated[int, Field(ge=1, le=10**7)] = 1000
    """The most steps of Adam."""
    patience: Annotated[int, Field(ge=1)] = 6
    """A member stops after this many validations without gain. There is one each 50 steps."""
    batch: Annotated[int, Field(ge=1, le=65_536)] | None = None
    """Rows in a step; by default 256 for each eight symbols, up to 2,048."""
    rate: PositiveFloat = 0.005
    """The learning rate."""
    sparsity: NonNegativeFloat = 0.0025
    """Group lasso on inputs. It falls with the root of the rows."""
    decay: NonNegativeFloat = 0.0003
    """L2 weight decay. It too falls with the root of the rows."""


_DEFAULTS: dict[object, dict[str, Any]] = {
    "fit": {"hidden": [16], "features": ["shape", "candle", "averages"], "threshold": None},
    "search": {"hidden": [4], "features": ["shape", "stochastic", "rsi"], "threshold": 0.5},
}


class MlpSettings(LearnerSettings):
    kind: Literal["mlp"] = "mlp"
    method: Literal["fit", "search"] = "fit"
    """Or `search`, which is the default if only that section is given."""
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)]
    """Up to 16 layers of up to 4,096; by default `[16]`, or for a search `[4]`."""
    bars: Span = 3
    threshold: Annotated[float, Field(ge=0, lt=1)] | None
    """The forecast direction, or a search's output, must pass it; by default none, or for a search 0.5."""
    stop_atr: PositiveFloat | None = 10
    """The stop's distance in ATR(100), or with `sizing` ATR(50), taken as at least the spread; `null` for none."""
    fit: FitSettings = Field(default_factory=FitSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)

    @property
    def sizes(self) -> tuple[int, ...]:
        if self.method == "search":
            return self.inputs.width, *self.hidden, 1
        return self.inputs.width * (2 if self.fit.encoding == "steps" else 1), *self.hidden, len(NAMES)

    @property
    def gives_forecasts(self) -> bool:
        return self.method == "fit"

    @property
    def gives_targets(self) -> bool:
        return True

    @property
    def horizon_bars(self) -> float:
        labels = self.fit.labels
        return 2 * labels.horizon if isinstance(labels, Forward) else labels.depth

    @property
    def memory(self) -> int:
        return max(super().memory, DEVIATION_MEMORY + 1) if self.gives_forecasts else super().memory

    def looking_ahead(self, bars: int) -> Self:
        copy = self.with_defaults()
        if isinstance(self.fit.labels, Forward):
            vars(copy)["fit"] = fit = self.fit.with_defaults()
            vars(fit)["labels"] = self.fit.labels.with_defaults(horizon=bars)
        return copy

    @property
    def has_stop(self) -> bool:
        return self.stop_atr is not None

    def targets(self, long: Bools, short: Bools, block: Block) -> Records:
        """Turn signals into targets. A row that is neither long nor short, as one with NaN is, keeps the position."""
        targets = np.zeros(len(long), TARGET)
        targets["keep"] = long == short
        targets["lots"] = (long.astype(np.float64) - short) * block.market.lots
        if self.stop_atr:
            targets["stop"] = self.stop_atr * block.usual_move(STOP_PERIOD)
        return targets

    @property
    def names_lots(self) -> bool:
        return False

    @property
    def reads_account(self) -> bool:
        return False

    def for_warm_up(self) -> Self:
        fit = self.fit.model_copy(update={"steps": min(self.fit.steps, 100)})
        evaluations = min(self.search.evaluations, 5 * self.search.population)
        search = self.search.model_copy(update={"evaluations": evaluations})
        return self.model_copy(update={"fit": fit, "search": search})

    @model_validator(mode="wrap")
    @classmethod
    def _defaults_of_the_method(cls, keys: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(keys, dict):
            return validate(keys)
        method = keys.get("method", "search" if "search" in keys and "fit" not in keys else "fit")
        settings = validate({"method": method, **_DEFAULTS["search" if method == "search" else "fit"], **keys})
        settings.model_fields_set.intersection_update({"method", *keys})  # a default must not pass as stated
        return settings

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        copies = self.search.population if self.method == "search" else self.fit.members
        if (total := weight_count(self.sizes) * copies) > _MOST_WEIGHTS:
            raise ValueError(f"{copies} networks hold {total:,} weights, and the limit is {_MOST_WEIGHTS:,}")
        return self
