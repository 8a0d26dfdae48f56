"""Everything the engine must remember, besides bars and models. The journal stores it as JSON."""

from pydantic import BaseModel, Field

from strategies.market.holdings import AccountState


class Attempt(BaseModel):
    """One training, from the bar that ends its window until its outcome takes effect."""

    last_bar: int
    handover: int  # the number of bars seen before the first one that its model may decide
    model: str | None = None
    failure: str | None = None

    @property
    def finished(self) -> bool:
        return self.model is not None or self.failure is not None


class State(BaseModel):
    bars: int = 0
    last_bar: int | None = None
    observed: tuple[float | None, float] | None = None  # the point and the price, as the first bars showed them
    account: AccountState = Field(default_factory=AccountState)

    model: str | None = None
    recipe: str = ""  # the settings under which the schedule last ran
    next_training: int | None = None  # at the first bar to close at or after this time; None for at once
    pending: Attempt | None = None
    last_training: Attempt | None = None
    failures: int = 0  # in a row
