"""Turns bars into the tape on which candidates are scored, under the same terms as the virtual account."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Floats
from kernels.fills import Dealing, Rates, fill_price
from kernels.tape import Tape
from strategies.features.rows import Scaling
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.mlp.settings import MlpSettings
from strategies.policy import Window


def build_tape(settings: MlpSettings, bars: Bars, windows: Sequence[Window], market: Market) -> tuple[Tape, Scaling]:
    """A window's first `lookback` bars lead up to its first decision, and its last trade closes at its last close."""
    starts, stops = np.array([window[:2] for window in windows]).T
    lookback = settings.lookback
    dealing, lots = market.dealing(bars, previous=bars["time"][0]), market.lots
    if settings.search.objective == "published":
        dealing, lots = _flat_fee(dealing, settings.search.published_cost), 1.0

    # A row is named by the bar at whose open it fills. Outside trading hours one row closes the position,
    # and the rest need no scoring.
    fills = np.flatnonzero(dealing.allowed[lookback:] | dealing.allowed[lookback - 1 : -1]) + lookback
    rows = settings.rows(bars[:-1])
    scaling = settings.inputs.scaling([rows])
    quoted = np.concatenate([fills, stops - 1])
    bids = np.concatenate([bars["open"][fills], bars["close"][stops - 1]])
    prices = (fill_price(bids, dealing.spread[quoted], dealing.slippage, buying) for buying in (False, True))
    spans = fills.searchsorted(starts + lookback), fills.searchsorted(stops), len(fills) + np.arange(len(windows))
    tape = Tape(
        inputs=scaling.apply(rows[fills - lookback]),
        closed=~dealing.allowed[fills],
        quotes=np.array([*prices, dealing.nights[quoted], dealing.conversion[quoted] * lots]),
        windows=np.stack(spans, axis=1),
        rates=dealing.rates,
    )
    return tape, scaling


def _flat_fee(dealing: Dealing, cost: float) -> Dealing:
    """The published fitness counts in price, and charges one fixed cost a trade."""
    nothing: Floats = np.zeros_like(dealing.spread)
    return Dealing(nothing + cost, nothing, nothing + 1, dealing.allowed, 0.0, Rates(0.0, 0.0, 0.0))
