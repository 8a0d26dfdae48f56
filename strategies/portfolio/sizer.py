"""Sizes a portfolio's positions by risk, on the costs that its account charges."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Bools, Floats
from kernels.risk import observe_past
from kernels.sizing import CLOSE, HOLD_SHORT, SIGNAL, SizingRules, estimate, size_steps
from strategies.market.market import Market
from strategies.market.settings import MarketSettings
from strategies.policy import PolicySettings
from strategies.portfolio.panel import Panel
from strategies.portfolio.settings import SizingSettings
from strategies.portfolio.sizer_state import SizerState

_TRADING_DAYS = 365  # at most


class Sizer:
    def __init__(self, settings: SizingSettings, members: Sequence[MarketSettings], policy: PolicySettings) -> None:
        """Weigh a fill's cost against the policy's forecasts. If it has none, its signals are relative risks to hold."""
        capital, horizon = float(members[0].capital), policy.horizon_bars if policy.gives_forecasts else 0
        self._correlations: tuple[SizerState, Floats] | None = None  # those of the state that was last returned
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
        known = self._correlations[1] if self._correlations and self._correlations[0] is state else None
        after, matrix = SizerState.after(state, panel.symbols), np.empty((count, count)) if known is None else known
        if known is None:
            estimate(after.portfolio[0], after.weeks, matrix)
        arrays = after.portfolio, after.symbols, after.weeks, matrix
        lots, deviations = size_steps(panel.times, starts_round, table, self._rules, arrays)
        self._correlations = after, matrix
        return [own[at] for own, at in zip(lots, places, strict=True)], deviations, after

    def observe(self, state: SizerState | None, panel: Panel) -> SizerState:
        """Return the state after learning each symbol's volatility from bars whose steps are past."""
        after = SizerState.after(state, panel.symbols)
        for index, (bars, steps) in enumerate(zip(panel.bars, panel.steps, strict=True)):
            observe_past(after.symbols, index, steps, bars["close"].copy())
        return after
