"""Sizes a portfolio's positions by risk, on the costs that its account charges."""

from collections.abc import Sequence

import numpy as np

from kernels.arrays import Bools, Floats
from kernels.risk import observe_past
from kernels.sizing import CLOSE, HOLD_SHORT, SIGNAL, SizingRules, estimate, size_steps
from strategies.market.settings import MarketSettings
from strategies.portfolio.panel import Panel
from strategies.portfolio.settings import SizingSettings
from strategies.portfolio.sizer_state import SizerState
from strategies.portfolio.stack import Stack

_TRADING_DAYS = 365  # at most


class Sizer:
    def __init__(self, settings: SizingSettings, members: Sequence[MarketSettings], horizon: float) -> None:
        """Weigh a fill's cost against `horizon` bars of its forecast. With 0, signals are relative risks to hold."""
        capital = float(members[0].capital)
        sizes = [(each.contract.lot_step, each.contract.min_lots, each.contract.min_value) for each in members]
        orders = np.nan_to_num(np.array(sizes, float).T.copy()) * settings.whole_lots
        self._rules = SizingRules(settings.volatility * capital, capital, settings.long_only, float(horizon), *orders)
        # Under `hours` a position is closed and opened again each day.
        self._fills_a_year = np.array([2.0 * _TRADING_DAYS * bool(each.hours) for each in members])
        self._correlations: tuple[SizerState, Floats] | None = None  # those of the state that was last returned

    def size(
        self, state: SizerState | None, stack: Stack, starts_round: Bools, signals: Floats
    ) -> tuple[Floats, Floats, SizerState]:
        """Return the lots for each stacked signal, the target's deviation over a round at each step, and the state."""
        panel, bars, pricing, at = stack.panel, stack.bars, stack.pricing, (stack.owners, stack.places)
        value, trading = (
            bars["close"] * pricing.conversions(bars, "close"),
            pricing.round_trip(bars) / 2 / bars["close"],
        )
        holding = [costs + self._fills_a_year[stack.owners] * trading for costs in pricing.holding_costs(bars)]
        table = np.zeros((len(panel.symbols), len(panel), HOLD_SHORT + 1))
        table[*at, CLOSE] = bars["close"]
        table[*at, SIGNAL:] = np.column_stack([signals, value, trading, *holding]) * stack.is_traded[:, None]
        after = SizerState.after(state, panel.symbols)
        matrix = self._correlations_of(state, after)
        arrays = after.portfolio, after.symbols, after.weeks, matrix
        lots, deviations = size_steps(panel.times, starts_round, table, self._rules, arrays)
        self._correlations = after, matrix
        return lots[at], deviations, after

    def observe(self, state: SizerState | None, panel: Panel) -> SizerState:
        """Return the state after learning each symbol's volatility from bars whose steps are past."""
        after = SizerState.after(state, panel.symbols)
        for index, (bars, steps) in enumerate(zip(panel.bars, panel.steps, strict=True)):
            observe_past(after.symbols, index, steps, bars["close"].copy())
        return after

    def _correlations_of(self, state: SizerState | None, copy: SizerState) -> Floats:
        if self._correlations and self._correlations[0] is state:
            return self._correlations[1]
        estimate(copy.portfolio[0], copy.weeks, matrix := np.empty((len(copy.names),) * 2))
        return matrix
