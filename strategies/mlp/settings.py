"""The MLP's settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from kernels.network import weight_count
from strategies.features import AnyFeature, Rsi, Shape, Stochastic, lookback
from strategies.policy import Policy, PolicySettings
from strategies.settings import Settings

STOP_PERIOD = 100  # of the ATR behind the stop: long, so that one quiet hour does not pull the stop in
_MOST_GENES = 200_000_000


class SearchSettings(Settings):
    optimiser: Literal["cla", "ans", "amom", "poes", "cma"] = "cla"
    objective: Literal["profit", "published"] = "profit"
    population: Annotated[int, Field(ge=4, le=16_384)] = 50
    evaluations: Annotated[int, Field(ge=4, le=10**9)] = 5000
    weight_limit: Annotated[float, Field(gt=0, le=100)] = 5
    weight_step: Annotated[float, Field(ge=1e-6)] | None = 0.01
    published_cost: PositiveFloat = 0.00003  # in price, for each trade; only the published fitness uses it

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if self.evaluations < self.population:
            raise ValueError(f"evaluations must be at least the population, {self.population}")
        if self.weight_step and self.weight_step > self.weight_limit:
            raise ValueError("weight_step must not exceed weight_limit")
        return self


class MlpSettings(PolicySettings):
    kind: Literal["mlp"] = "mlp"
    hidden: Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(max_length=16)] = (1, 1)
    features: Annotated[tuple[AnyFeature, ...], Field(min_length=1, max_length=64)] = Field(
        default_factory=lambda: (Shape(), Stochastic(), Rsi())
    )
    bars: Annotated[int, Field(ge=1, le=500)] = 3
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.5
    stop_atr: PositiveFloat | None = 10
    search: SearchSettings = Field(default_factory=SearchSettings)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.bars * sum(feature.width for feature in self.features), *self.hidden, 1

    @property
    def lookback(self) -> int:
        return max(lookback(self.features, self.bars), STOP_PERIOD + 1)

    @property
    def fingerprint(self) -> str:
        return f"mlp on {self.bars} bars of {', '.join(map(str, self.features))}"

    def build(self) -> Policy:
        from strategies.mlp.policy import Mlp

        return Mlp(self)

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (genes := weight_count(self.sizes) * self.search.population) > _MOST_GENES:
            raise ValueError(f"weights × population is {genes:,}, and the limit is {_MOST_GENES:,}; lower one of them")
        return self
