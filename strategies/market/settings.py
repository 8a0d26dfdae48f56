"""Defines the part of a strategy's settings that says what is traded, and on what terms."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveFloat, PrivateAttr, StringConstraints, model_validator

from strategies.market.costs import CostRates, CostSettings, default_costs
from strategies.market.hours import Hours
from strategies.market.instrument import Currency, Instrument, InstrumentSettings, instrument, usual_capital
from strategies.settings import DAY, Duration, Settings, visible

Symbol = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=64), AfterValidator(visible)]


class AccountSettings(Settings):
    currency: Currency | None = None
    """Of the virtual account. By default the one that its symbols [earn in](data.md#currencies), or USD."""
    capital: PositiveFloat | None = None
    """It is notional, and constant. By default 10,000, or [about as much](costs.md#the-instrument) in yen or coins."""


class MarketSettings(Settings):
    symbol: Symbol
    """To change it, the timeframe, the currency or the contract size, give the strategy a new name."""
    timeframe: Duration
    """A duration."""
    lots: PositiveFloat | None = None
    """The size of a position; by default one worth the capital."""
    hours: Hours | None = None
    """By default all day."""
    account: AccountSettings = Field(default_factory=AccountSettings)
    instrument: InstrumentSettings = Field(default_factory=InstrumentSettings)
    costs: CostSettings = Field(default_factory=CostSettings)
    _listed: Instrument | None = PrivateAttr(None)  # no key, since learning it is no change of settings

    @property
    def listed(self) -> Instrument | None:
        """The instrument as the venue, the journal or a file has it. The user's `instrument` goes over it."""
        return self._listed

    def listed_as(self, listed: Instrument | None) -> Self:
        copy = self.model_copy()
        copy._listed = listed
        vars(copy).pop("contract", None)
        return copy

    def with_point(self, point: float | None) -> Self:
        """Take a file's point, unless the user or the venue has given one."""
        if point is None or self.contract.point:
            return self
        return self.listed_as(self.unstated._replace(point=point))

    @property
    def unstated(self) -> Instrument:
        """The instrument below the user's settings."""
        guess = instrument(self.symbol, InstrumentSettings())
        size = instrument(self.symbol, InstrumentSettings(kind=self.instrument.kind)).contract_size
        return self._listed or guess._replace(contract_size=size)

    @cached_property
    def contract(self) -> Instrument:
        """The instrument as the user has it, or else the venue, or else a guess."""
        found = instrument(self.symbol, self.instrument, self._listed)
        if found.min_value and self.instrument.min_value is None and self._currency(found) != found.quote:
            rate = self.instrument.conversion
            found = found._replace(min_value=rate and found.min_value * rate)
        if (
            self.lots
            and found.min_lots
            and self.instrument.lot_step is None
            and found.round_down(self.lots) != self.lots
        ):
            # The stated size holds on paper, though the venue would round it.
            found = found._replace(lot_step=instrument(self.symbol, self.instrument).lot_step)
        return found

    @property
    def typical(self) -> CostRates:
        """The costs below the user's: the venue's, or else those of its kind."""
        return default_costs(self.contract)

    @property
    def currency(self) -> str | None:
        return self._currency(self.contract)

    def _currency(self, contract: Instrument) -> str | None:
        return self.account.currency or ("USD" if contract.base == "USD" else contract.quote)

    @property
    def capital(self) -> float:
        return self.account.capital or usual_capital(self.currency)

    @property
    def is_portfolio(self) -> bool:
        return False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        contract = self.contract
        if self.hours and self.timeframe >= DAY:
            raise ValueError("hours need a timeframe shorter than a day; set `hours: null`")
        if self.is_portfolio:  # each of its symbols is checked on its own terms
            return self
        if self.lots is not None and contract.round_down(self.lots) != self.lots:
            raise ValueError(f"lots must be a multiple of {contract.lot_step}; change it, or set instrument.lot_step")
        if self.currency not in (contract.base, contract.quote) and self.instrument.conversion is None:
            raise ValueError(
                f"{self.symbol} earns in {contract.quote or 'an unknown currency'}, and its bars hold no rate to "
                f"{self.currency}; set instrument.conversion or instrument.quote, or leave account.currency out"
            )
        return self


class ListedTerms(MarketSettings):
    """A symbol whose currencies the venue states, so that a guess from its name must not refuse it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        return self
