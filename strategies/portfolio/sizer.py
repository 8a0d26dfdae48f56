"""Sizes a portfolio's positions by risk, on the costs that its account charges."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Bools, Floats
from kernels.records import SIZED_PORTFOLIO, SIZED_SYMBOL
from kernels.risk import FRESH_WEEKS, WEEKS
from kernels.sizing import CLOSE, HOLD_SHORT, SIGNAL, SizingRules, size_steps
from strategies.market.market import Market
from strategies.market.settings import MarketSettings
from strategies.portfolio.panel import Panel
from strategies.portfolio.settings import SizingSettings
from strategies.portfolio.sizer_state import SizerState

_TRADING_DAYS = 365  # at most


class Sizer:
    def __init__(self, settings: SizingSettings, members: Sequence[MarketSettings], horizon: float) -> None:
        """Weigh a fill's cost against `horizon` bars of its forecast. With 0, signals are relative risks to hold."""
        capital = float(members[0].capital)
        sizes = [(each.contract.lot_step, each.contract.min_lots, each.contract.min_value) for each in members]
        orders = np.nan_to_num(np.array(sizes, float).T.copy()) * settings.whole_lots
        self._rules = SizingRules(settings.volatility * capital, capital, settings.long_only, float(horizon), *orders)

    def size(
        self,
        state: SizerState | None,
        panel: Panel,
        starts_round: Bools,
        markets: Sequence[Market | None],
        signals: Sequence[Floats],
    ) -> tuple[list[Floats], Floats, SizerState]:
        """Return the lots for each signal, the target's deviation over a round at each step, and the state after them.

        A symbol's signals are those of its last bars in the panel.
        """
        count = len(panel.symbols)
        table, places = np.zeros((count, len(panel), HOLD_SHORT + 1)), []
        for own, bars, steps, market, signal in zip(table, panel.bars, panel.steps, markets, signals, strict=True):
            own[at := panel.times.searchsorted(steps), CLOSE] = bars["close"]
            places.append(at := at[len(bars) - len(signal) :])
            if market and len(signal):
                bars = bars[-len(signal) :]
                value = bars["close"] * market.conversions(bars, "close")
                trading = market.round_trip(bars) / 2 / bars["close"]
                holding = market.holding_costs(bars)
                if market.terms.hours:  # a position is closed and opened again each day
                    holding = holding[0] + 2 * _TRADING_DAYS * trading, holding[1] + 2 * _TRADING_DAYS * trading
                own[at, SIGNAL:] = np.column_stack([signal, value, trading, *holding])
        if state is None:
            arrays = np.zeros(1, SIZED_PORTFOLIO), np.zeros(count, SIZED_SYMBOL), np.zeros((WEEKS + FRESH_WEEKS, count))
        else:
            arrays = state.portfolio.copy(), state.symbols.copy(), state.weeks.copy()
        lots, deviations = size_steps(panel.times, starts_round, table, self._rules, arrays)
        after = SizerState(portfolio=arrays[0], symbols=arrays[1], weeks=arrays[2])
        return [own[at] for own, at in zip(lots, places, strict=True)], deviations, after
