"""The MLP's decisions."""

from collections.abc import Iterator, Sequence

import numpy as np

from kernels.arrays import Floats, Records
from kernels.cpu.network import output_sums
from kernels.device import Device
from kernels.indicators import atr
from kernels.network import edge
from kernels.records import TARGET
from strategies.features import input_rows
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.mlp.search import search
from strategies.mlp.settings import STOP_PERIOD, MlpSettings
from strategies.policy import Failure, Fit, Tensors, Window


class Mlp:
    def __init__(self, settings: MlpSettings) -> None:
        self._settings = settings

    def train(self, bars: Bars, windows: Sequence[Window], market: Market, device: Device) -> Iterator[Fit | Failure]:
        return search(self._settings, bars, windows, market, device)

    def targets(self, tensors: Tensors, bars: Bars, market: Market) -> Records:
        settings = self._settings
        targets = np.zeros(max(0, len(bars) - settings.lookback + 1), TARGET)
        if count := len(targets):
            rows = input_rows(settings.features, settings.bars, bars)[-count:]
            sums = output_sums(tensors["sizes"], tensors["weights"], rows)
            limit = np.float32(edge(settings.threshold))
            side = (sums > limit).astype(np.float64) - (sums < -limit)  # NaN is neither, so it orders nothing
            targets["keep"], targets["lots"] = side == 0, side * market.lots
            if settings.stop_atr:
                targets["stop"] = settings.stop_atr * _usual_move(bars[-count - STOP_PERIOD :], market)
        return targets


def _usual_move(bars: Bars, market: Market) -> Floats:
    """The ATR, but never less than the spread: on flat or very short bars the stop would lie inside it."""
    floor = np.maximum(market.spreads(bars[STOP_PERIOD:]), market.point or 0)
    return np.maximum(atr(bars["high"], bars["low"], bars["close"], STOP_PERIOD), floor)
