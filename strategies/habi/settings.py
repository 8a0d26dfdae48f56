"""Defines Habi's settings. The defaults are the compact size; the preset `habi-large` has the published one."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat

from strategies.features.rows import Features, Span
from strategies.learning.settings import LearnerSettings
from strategies.settings import Percent, Settings, Switch

_OBSERVED = "shape", "candle", "averages"


class OfflineSettings(Settings):
    steps: Annotated[int, Field(ge=1, le=10**7)] = 1000
    """Steps of Adam."""
    batch: Annotated[int, Field(ge=1, le=4096)] = 192
    """Bars in a step."""
    rate: PositiveFloat = 0.003
    """The learning rate."""
    sparsity: NonNegativeFloat = 0.003
    """Group lasso on the encoders' inputs, for 10,000 bars. It is stronger on fewer, and weaker on more."""
    encoding: Literal["steps", "plain"] = "steps"
    """Every input standardised, and again as a steep step at its mean; `plain` leaves the steps out, as published."""
    validation: Annotated[Percent, Field(ge=0.01, le=0.5)] = 0.5
    """The window's latest bars, which are [traded before they are learned](policies.md#validation)."""
    cautious: bool = True
    """Trade only as far as validation has earned it. Without this every model trades."""
    beta: Annotated[float, Field(ge=1e-6, le=10)] = 0.001
    """The initial weight β of the KL term."""
    kl_target: PositiveFloat = 0.6
    """The KL that β is adapted to."""
    critic_on: Literal["prior", "posterior"] = "prior"
    """Whose code the critic learns on: `prior`, or `posterior` as published."""


class OnlineSettings(Switch):
    every: Annotated[int, Field(ge=10, le=100_000)] = 120
    """Bars between online studies. Any `online` section turns them on."""
    batch: Annotated[int, Field(ge=1, le=256)] = 16
    """Bars in a step."""
    rate: PositiveFloat = 0.00005
    """The critic's learning rate. The policy's is 30% of it."""


class HabiSettings(LearnerSettings):
    kind: Literal["habi"] = "habi"
    features: Features = Field(default=_OBSERVED, validate_default=True)
    bars: Span = 3
    width: Annotated[int, Field(ge=1, le=1024)] = 32
    """The width of the hidden layers."""
    latent: Annotated[int, Field(ge=1, le=512)] = 8
    """The size of the latent state."""
    candidates: Annotated[int, Field(ge=1, le=128)] = 8
    """Actions that the critic chooses from."""

    sizes: Annotated[int, Field(ge=1, le=100)] = 1
    """Steps of size up to `lots`."""
    reach_atr: PositiveFloat = 20
    """The distance for which an action says 1, in ATR(100)."""
    least_stop_atr: NonNegativeFloat = 6
    """The stop's floor, in ATR(100)."""
    leverage: PositiveFloat = 30
    """An action worth more than this times the capital is inadmissible."""
    penalty: NonNegativeFloat = 0.5
    """The cost of an inadmissible action. Like all values, it is in what a full position makes in one ATR."""
    discount: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The discount factor of simulated outcomes, for each bar."""
    horizon: Annotated[int, Field(ge=1, le=500)] = 24
    """How many bars an outcome is simulated for."""
    forecast_bars: Annotated[int, Field(ge=1, le=500)] = 1
    """How far ahead a [portfolio's model](policies.md#portfolios) looks. On daily bars the default is 5."""

    offline: OfflineSettings = Field(default_factory=OfflineSettings)
    online: OnlineSettings = Field(default_factory=lambda: OnlineSettings(enabled=False))

    @property
    def fine_tune_every(self) -> int | None:
        return self.online.every if self.online.enabled else None

    @property
    def gives_forecasts(self) -> bool:
        return True

    @property
    def gives_targets(self) -> bool:
        return True

    @property
    def reads_account(self) -> bool:
        return True

    @property
    def horizon_bars(self) -> float:
        return 2 * self.forecast_bars

    def looking_ahead(self, bars: int) -> Self:
        return self.with_defaults(forecast_bars=bars)

    @property
    def names_lots(self) -> bool:
        return False

    def for_warm_up(self) -> Self:
        return self.model_copy(update={"offline": self.offline.model_copy(update={"steps": 1})})
