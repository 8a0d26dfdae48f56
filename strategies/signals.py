"""Reads what a policy decided: forecasts, or targets in lots."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernels.arrays import Floats, Records
from kernels.indicators import deviation
from kernels.records import TARGET
from strategies.market.market import RISK_BARS
from strategies.policy import STOP_PERIOD, Block, ForecastSettings, Policy, PolicySettings, Tensors

Signals: TypeAlias = NDArray[Any]
"""A target or a forecast for each row."""


class Decision(NamedTuple):
    """What a policy said of a block."""

    signals: Signals
    is_literal: bool = False  # its lots are plain numbers, and not multiples of `Market.lots`

    def first(self, count: int) -> "Decision":
        return Decision(self.signals[:count], self.is_literal)


def ask(policy: Policy, settings: PolicySettings, tensors: Tensors, block: Block, is_sized: bool = False) -> Decision:
    """Ask for what the policy gives. One that can give both gives forecasts only to the sizer."""
    forecasts = settings.gives_forecasts and (is_sized or not settings.gives_targets)
    return Decision((policy.forecasts if forecasts else policy.targets)(tensors, block))


def as_targets(signals: Signals, settings: PolicySettings, block: Block) -> Records:
    """Return targets as they are. For forecasts, take a side when its gain beats half a round trip, and else keep."""
    if not isinstance(settings, ForecastSettings):
        return signals
    count, bars = len(signals), block.bars
    gain = signals * settings.horizon_bars * deviation(bars["close"][1 - count - RISK_BARS :], RISK_BARS - 1)
    targets = np.zeros(count, TARGET)
    targets["keep"] = np.abs(gain) <= block.market.round_trip(bars[-count:]) / 2
    targets["lots"] = np.sign(gain) * block.market.lots * ~targets["keep"]
    if settings.stop_atr:
        targets["stop"] = settings.stop_atr * block.usual_move(STOP_PERIOD)
    return targets


def intended_lots(targets: Records, held: Floats) -> Floats:
    """Return the lots that each target asks for, given those held at its close."""
    return np.where(targets["keep"], held, targets["lots"])
