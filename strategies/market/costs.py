"""Defines what trading costs, and the values that apply until the user states the broker's own."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, model_validator

from strategies.market.instrument import Instrument, Kind
from strategies.settings import Percent, Settings


class CostSettings(Settings):
    spread: NonNegativeFloat | None = None
    """Points: the least that any bar pays, in place of [the typical spread](costs.md#spreads)."""
    slippage: NonNegativeFloat = 0
    """Points, against us on every fill."""
    commission: Annotated[Percent, Field(ge=0)] | None = None
    """Percent of the position's value, on each side. By default the venue's, or [by kind](costs.md#typical-costs)."""
    commission_per_lot: NonNegativeFloat | None = None
    """In the account's currency, on each side. It replaces the default `commission`, and adds to a stated one."""
    swap_long: Percent | None = None
    """Percent of the position's value a year; negative is a credit."""
    swap_short: Percent | None = None
    """As `swap_long`, for a short position."""
    swap_long_points: float | None = None
    """Points a night, in place of `swap_long`. The sign is MetaTrader's: negative is a charge."""
    swap_short_points: float | None = None
    """As `swap_long_points`, for a short position."""

    @model_validator(mode="after")
    def _one_swap_a_side(self) -> Self:
        for key in ("swap_long", "swap_short"):
            if None not in (getattr(self, key), getattr(self, f"{key}_points")):
                raise ValueError(f"{key} and {key}_points both state the same swap; remove one")
        return self


class CostRates(NamedTuple):
    spread_share: float  # of the price
    commission: float
    swap_long: float
    swap_short: float


# No side earns swap by default: a credit that the broker may not pay would flatter the result.
TYPICAL: dict[Kind, CostRates] = {
    "forex": CostRates(1e-4, 3.5e-5, 0.01, 0.01),  # about a pip, and 3.50 a side for each 100,000
    "metal": CostRates(1.5e-4, 3.5e-5, 0.04, 0.01),
    "crypto": CostRates(1e-4, 5e-4, 0.1095, 0.0),  # a taker's fee, and funding of 0.01% every eight hours
    "other": CostRates(2e-4, 0.0, 0.04, 0.01),
}
UNKNOWN = CostRates(*map(max, *TYPICAL.values()))  # a symbol that could be of any kind pays the dearest of each


def default_costs(contract: Instrument) -> CostRates:
    """Return the costs that the venue states, and for the rest those that are typical of the instrument's kind.

    A venue states only today's swaps, yet they are charged on years of bars. Their mean is the broker's markup, which
    lasts. Their difference comes from interest rates, which do not. So each side pays at least the markup.
    """
    costs = TYPICAL[contract.kind] if contract.known else UNKNOWN
    if contract.commission is not None:
        costs = costs._replace(commission=max(contract.commission, 0.0))
    if contract.swap_long is not None and contract.swap_short is not None:
        markup = max(round((contract.swap_long + contract.swap_short) / 2, 6), 0.0)
        costs = costs._replace(swap_long=max(contract.swap_long, markup), swap_short=max(contract.swap_short, markup))
    return costs
