"""Defines the limits on real trading. Percentages are of the real account's equity."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from strategies.market.bars import seconds
from strategies.market.hours import Hours
from strategies.settings import Duration, Percent, Settings

Share = Annotated[Percent, Field(gt=0, le=1)]


def _year_first(value: object) -> object:
    """Refuse a date such as 20270317, which pydantic would take for seconds since 1970."""
    if isinstance(value, str) and not re.match(r"[0-9]{4}-", value):
        raise ValueError("write the year first and with dashes, such as 2027-03-17 18:00")
    return value


Moment = Annotated[datetime, BeforeValidator(_year_first)]


class AccountRiskSettings(Settings):
    """Limits all strategies together. The defaults are [never below a portfolio's own](portfolios.md#limits)."""

    max_exposure: PositiveFloat = 5
    """The largest value of positions, in multiples of equity."""
    max_margin: Share = 0.5
    """The most margin in use, as a share of equity."""
    max_daily_loss: Share = 0.05
    """A loss this large since 00:00 UTC closes positions, and none opens for the rest of the day."""
    max_drawdown: Share = 0.2
    """A fall this large from the best result closes positions, and none opens until `resume`."""
    max_entries: PositiveInt = 200
    """The most orders that open a position, in any hour."""

    def around(self, portfolios: Sequence["AccountRiskSettings"]) -> Self:
        """Widen the default limits to these portfolios' own, since those for single positions would strangle them."""
        wider = {
            key: max(getattr(each, key) for each in (self, *portfolios)) for key in AccountRiskSettings.model_fields
        }
        wider["max_entries"] = max(self.max_entries, sum(each.max_entries for each in portfolios))
        return self.with_defaults(**wider)


class Period(Settings):
    start: Moment
    """When the period starts, as a date and time; without a zone it is UTC."""
    end: Moment
    """When it ends, written likewise."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if seconds(self.end) <= seconds(self.start):
            raise ValueError("end must be later than start")
        return self


class Blackouts(Settings):
    weekend: bool | None = None
    """Black out Friday 16:00 to Sunday 18:00, New York time. On by default, except for crypto."""
    rollover: bool | None = None
    """Black out 16:55 to 17:15, New York time. On by default, except for crypto."""
    daily: tuple[Hours, ...] = Field(default=(), fail_fast=True)
    """A list of daily blackouts, each written like `hours`."""
    dates: tuple[Period, ...] = ()
    """A list of one-off blackouts."""


class RiskSettings(AccountRiskSettings):
    """Limits one strategy. With `sizing`, the first defaults [follow its volatility](portfolios.md#limits)."""

    max_exposure: PositiveFloat = 2
    max_margin: Share = 0.25
    max_daily_loss: Share = 0.03
    max_drawdown: Share = 0.15
    max_entries: PositiveInt = 60
    per_trade: Share | None = None
    """Size each entry to lose this much at its stop, instead of by `lots`."""
    max_trade_loss: Share = 0.02
    """The most that an entry may lose at its stop."""
    max_spread: PositiveFloat = 3
    """The widest spread for an entry, in multiples of what the virtual account pays for a round trip."""
    max_slippage: PositiveFloat = 1
    """How much worse than the bar's close an entry may fill, in average true ranges."""
    max_jump: PositiveFloat = 10
    """A bar or a quote that moves more average true ranges than this is taken for a bad tick."""
    max_quote_age: Duration = 60
    """No position is opened on a quote older than this."""
    max_shortfall: Share = 0.02
    """How much worse the last 50 real trades or rounds may do than the virtual ones, before a halt until `resume`."""
    blackouts: Blackouts = Field(default_factory=Blackouts)

    def for_volatility(self, volatility: float, symbols: int) -> Self:
        """Widen the default limits to what a sound portfolio of this yearly volatility stays within.

        Quiet markets, such as short bonds, need many times the capital for little risk. `max_margin` still binds them.
        """
        needed = {
            "max_exposure": 200 * volatility if symbols > 1 else 0,
            "max_daily_loss": min(volatility / 2, 0.5),
            "max_drawdown": min(2.5 * volatility, 0.75),
            "max_entries": 2 * symbols,
            "max_trade_loss": min(2 * volatility, 1),  # one symbol may bear all the risk, and its stop is a far one
        }
        return self.with_defaults(**{key: max(value, getattr(self, key)) for key, value in needed.items()})

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        if self.per_trade and self.per_trade > self.max_trade_loss:
            raise ValueError("per_trade is above max_trade_loss; raise that too, if you mean it")
        return self
