"""Works out each bar's spread, swap and conversion from a strategy's settings, for the account and for training."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernels.arrays import Bools, Floats, Integers
from kernels.fills import BarCosts, Rates, fill_price, rollovers
from kernels.indicators import atr, deviation
from strategies.market.bars import FUNDING, Bars, column, further_columns
from strategies.market.costs import CostRates
from strategies.market.instrument import Kind
from strategies.market.points import fifth_digit, guess_point
from strategies.market.pricing import RATE, Pricing
from strategies.market.settings import MarketSettings
from strategies.market.zones import BROKER, zone
from strategies.settings import DAY, duration_text, percent_text

RISK_BARS = 51


def nights(times: Integers, kind: Kind) -> Floats:
    """Count the nights of swap up to rising times: at 17:00 in New York, or for crypto in thirds at 0, 8 and 16 UTC."""
    if kind == "crypto" or not len(times):
        return times // (DAY // 3) / 3
    broker = zone(BROKER)
    return rollovers(np.ascontiguousarray(times), *broker.changes(int(times[0]), int(times[-1])), broker.shift)


@dataclass(frozen=True)
class Market:
    terms: MarketSettings
    seen_point: float | None
    first_price: float
    first_rate: float = 1.0

    @classmethod
    def observe(cls, terms: MarketSettings, first_bars: Bars) -> "Market":
        """Build the market from a strategy's first bars only, so that no later bar can change an earlier result."""
        point = terms.unstated.point or guess_point(first_bars, terms.contract)
        rate = float(first_bars[RATE][-1]) if RATE in further_columns(first_bars) else 1.0
        return cls(terms, point, float(first_bars["close"][-1]), rate)

    @cached_property
    def point(self) -> float | None:
        return self.terms.contract.point or self.seen_point

    @cached_property
    def lots(self) -> float:
        """The lots that a policy names for a full position. Unless they are stated, the account scales them."""
        return self.lots_at(self.first_price)

    def lots_at(self, price: float) -> float:
        """Return the stated lots, or those that are worth the capital at this price."""
        contract, value = self.terms.contract, price * self.lot_value(price)
        return self.terms.lots or max(contract.lot_step, contract.round_down(self.terms.capital / value))

    @cached_property
    def costs(self) -> CostRates:
        """The costs that are shares of a position's value. One that is stated in another unit has no default."""
        costs = self.terms.costs
        fixed = costs.spread, costs.commission_per_lot, costs.swap_long_points, costs.swap_short_points
        replaced = {key: 0.0 for key, value in zip(CostRates._fields, fixed, strict=True) if value is not None}
        stated = {key: value for key, value in costs if key in CostRates._fields and value is not None}
        return self.terms.typical._replace(**replaced | stated)

    @cached_property
    def rates(self) -> Rates:
        stated, costs = self.terms.costs, self.costs
        per_lot = (stated.commission_per_lot or 0) / self.lot_value(1)
        # Where the account is in the base currency, a lot is a fixed sum of money, and so its fee is a share of it.
        share, fixed = (per_lot, 0.0) if self._earns_in_base else (0.0, per_lot)
        swaps = (-(points or 0) * self._cost_point for points in (stated.swap_long_points, stated.swap_short_points))
        funded = (float(rate or 0) / 365 for rate in (stated.swap_long, stated.swap_short))
        return Rates(costs.commission + share, costs.swap_long / 365, costs.swap_short / 365, fixed, *swaps, *funded)

    @cached_property
    def pricing(self) -> Pricing:
        least = float((self.terms.costs.spread or 0) * self._cost_point)
        return Pricing(least, self.costs.spread_share, self.slippage, self._size, self._earns_in_base, self.rates)

    @cached_property
    def terms_row(self) -> Floats:
        return self.pricing.row

    def lot_value(self, price: float) -> float:
        """Return what one lot earns from a move of 1, at this price."""
        return (self._size / price if self._earns_in_base else self._size) * self.first_rate

    def conversions(self, bars: Bars, price: str) -> Floats:
        """Return what one lot earns from a move of 1, at each bar's `open` or `close`."""
        return self.pricing.conversions(bars, price)

    def fill_at_open(self, bar: Bars, buying: bool) -> float:
        bar_costs = self.bar_costs(bar, int(bar["time"][0]))
        return float(fill_price(bar["open"][0], bar_costs.spread[0], bar_costs.slippage, buying))

    def spreads(self, bars: Bars) -> Floats:
        """Return what each bar pays: its own spread or else the typical one, and at least `costs.spread`."""
        return self.pricing.spreads(bars)

    @cached_property
    def _cost_point(self) -> float:
        """Return the point in which the user's costs count. Where prices lie on no grid, it is their fifth digit."""
        return self.point or fifth_digit(self.first_price)

    @cached_property
    def slippage(self) -> float:
        return float(self.terms.costs.slippage * self._cost_point)

    def round_trip(self, bars: Bars) -> Floats:
        """Return what opening and closing in each bar would cost, in price."""
        return self.pricing.round_trip(bars)

    def usual_move(self, bars: Bars, period: int) -> Floats:
        """Return the ATR of each bar but the first `period`."""
        return self._at_least_the_spread(atr(bars["high"], bars["low"], bars["close"], period), bars[period:])

    def pnl_volatility(self, bars: Bars) -> Floats:
        """Return the deviation of the position's profit, as known before each bar but the first `RISK_BARS`."""
        moves, before = deviation(bars["close"][:-1], RISK_BARS - 1), bars[RISK_BARS - 1 : -1]
        return self._at_least_the_spread(moves, before) * self.lots * self.conversions(before, "close")

    def _at_least_the_spread(self, moves: Floats, bars: Bars) -> Floats:
        """Raise moves to at least the spread. On flat bars a smaller stop or unit of risk would mean nothing."""
        return np.maximum(moves, np.maximum(self.spreads(bars), self.point or 0))

    def bar_costs(self, bars: Bars, previous: int) -> BarCosts:
        """Return the trading terms of each bar. `previous` is the time of the bar before the first."""
        times = bars["time"]
        return BarCosts(
            spread=self.spreads(bars),
            nights=nights(times, self.terms.contract.kind),
            conversion=self.conversions(bars, "open"),
            allowed=self.within_hours(times, previous),
            funding=column(bars, FUNDING),
            slippage=self.slippage,
            rates=self.rates,
        )

    def within_hours(self, times: Integers, previous: int) -> Bools:
        """Say of each bar whether trading hours have lasted from the close before it to its open."""
        if self.terms.hours is None:
            return np.ones(len(times), np.bool_)
        decided = self.terms.hours.sessions(np.concatenate(([previous], times[:-1])) + self.terms.timeframe)
        allowed: Bools = (decided != 0) & (decided == self.terms.hours.sessions(times))
        return allowed

    @cached_property
    def _earns_in_base(self) -> bool:
        return self.terms.instrument.conversion is None and self.terms.currency != self.terms.contract.quote

    @cached_property
    def _size(self) -> float:
        terms = self.terms
        return float(terms.contract.contract_size * terms.contract.point_value * (terms.instrument.conversion or 1.0))

    def assumptions(self) -> dict[str, Any]:
        """List everything that a result depends on and that the bars do not state."""
        terms = self.terms
        return {
            "symbol": terms.symbol,
            "kind": terms.contract.kind,
            "timeframe": duration_text(terms.timeframe),
            "point": self.point or f"unknown; stated costs count in {self._cost_point:g}",
            "contract_size": terms.contract.contract_size,
            **({"point_value": terms.contract.point_value} if terms.contract.point_value != 1 else {}),
            "lot_step": terms.contract.lot_step,
            "lots": terms.lots or "worth the capital at each entry",
            "currency": terms.currency or "quote currency",
            "capital": terms.capital,
            "hours": str(terms.hours or "all day"),
            "spread": self._spread_text(),
            "slippage": f"{terms.costs.slippage:g} points a fill",
            "commission": self._commission_text(),
            "swap": self._swap_text() + self._swap_source(),
            **{key: value for key in ("min_lots", "min_value") if (value := getattr(terms.contract, key))},
            **({"margin_rate": percent_text(rate)} if (rate := terms.contract.margin_rate) else {}),
        }

    def _spread_text(self) -> str:
        if (stated := self.terms.costs.spread) == 0:
            return "each bar's own, or else 0 points"
        least = f"{percent_text(self.costs.spread_share)} of the price" if stated is None else f"{stated:g} points"
        return f"each bar's own, or else what the bars imply{' and' if stated is None else '; always'} at least {least}"

    def _commission_text(self) -> str:
        stated, share = self.terms.costs, percent_text(self.costs.commission)
        if stated.commission_per_lot is not None:
            return f"{share} and " * bool(stated.commission) + f"{stated.commission_per_lot:g} a lot a side"
        if stated.commission is None and self.terms.contract.commission is not None:
            return f"{share} a side, as the venue states"
        is_guess = stated.commission is None and not self.terms.contract.known
        return f"{share} a side" + " (the symbol is unknown; set instrument.kind or costs.commission)" * is_guess

    def _swap_source(self) -> str:
        stated = self.terms.costs
        long, short = (stated.swap_long, stated.swap_long_points), (stated.swap_short, stated.swap_short_points)
        if self.terms.contract.swap_long is None or (None, None) not in (long, short):
            return ""
        side = "" if long == short else "the long " if long == (None, None) else "the short "
        return f" ({side}from the venue's rates today, with no credit)"

    def _swap_text(self) -> str:
        stated, costs = self.terms.costs, self.costs
        if stated.swap_long_points is None and stated.swap_short_points is None:
            return f"{percent_text(costs.swap_long)} a year long, {percent_text(costs.swap_short)} short"
        long, short = (
            f"pays {percent_text(share)} a year"
            if points is None
            else f"{'earns' if points > 0 else 'pays'} {abs(points):g} points a night"
            for share, points in (
                (costs.swap_long, stated.swap_long_points),
                (costs.swap_short, stated.swap_short_points),
            )
        )
        return f"long {long}, short {short}"
