"""Defines how positions are sized by risk."""

from typing import Annotated

from pydantic import Field

from strategies.settings import Percent, Switch


class SizingSettings(Switch):
    volatility: Annotated[Percent, Field(gt=0, le=2)] = 0.1
    """The yearly volatility to aim for, in percent of the capital."""
    long_only: bool = False
    """Hold no short position."""
    whole_lots: bool = True
    """Keep to each symbol's lot step and smallest order. Without, a backtest shows what any capital could earn."""
