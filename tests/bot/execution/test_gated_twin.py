"""Real orders that fill at the bars' prices must hold what the gated account holds, also where limits bind."""

from decimal import Decimal

import numpy as np
import pytest

from bot.engine.engine import Engine
from bot.research.backtest import backtest
from bot.research.gated import follow
from strategies.settings import DAY, merged
from tests.baskets import basket, daily
from tests.bot.execution import simulated
from tests.bot.execution.simulated import Harness, SimulatedVenue
from tests.helpers import ALWAYS

FIRST, COUNT = 270, 330
KEYS = {
    "gate": "off",
    "live": True,
    "policy": {"kind": "trend", "features": [{"kind": "trend", "periods": [2, 4]}], "stop_atr": 1.2},
    "account": {"capital": 100_000, "currency": "USD"},
    "instrument": {"lot_step": 5, "contract_size": 1, "margin_rate": "2%", "quote": "USD"},
    "costs": dict.fromkeys(("commission", "swap_long", "swap_short"), 0),
    "risk": ALWAYS | dict.fromkeys(("max_daily_loss", "max_drawdown", "max_shortfall"), "100%"),
}


def gapless(seed):
    bars = daily(seed, 2 * COUNT, weekends=True)[:COUNT]
    bars["time"], bars["spread"] = bars["time"][0] // (7 * DAY) * 7 * DAY + DAY * np.arange(COUNT), simulated.SPREAD
    bars["open"][1:] = bars["close"][:-1]
    bars["high"], bars["low"] = np.maximum(bars["high"], bars["open"]), np.minimum(bars["low"], bars["open"])
    return bars


@pytest.mark.parametrize(
    ("names", "keys", "limit"),
    [
        ("ABC", {}, None),
        ("ABC", {"risk": {"max_exposure": 0.5}}, "risk.max_exposure"),
        ("ABC", {"sizing": "off", "risk": {"max_trade_loss": "0.5%"}}, "risk.max_trade_loss"),
        ("A", {"risk": {"max_margin": "1%"}}, "risk.max_margin"),
    ],
)
async def test_they_hold_the_same_at_every_close(names, keys, limit, monkeypatch):
    monkeypatch.setattr(simulated, "FEE", 0)
    bars = {name: gapless(place) for place, name in enumerate(names)}
    strategy, panel = basket(bars, **merged(KEYS, keys))
    result = backtest(strategy, panel, None)
    gated = follow(strategy, result.times, result.symbols, np.arange(COUNT) >= FIRST)

    venue, engine, done, held = SimulatedVenue(tuple(names)), Engine(strategy), 0, []
    for market in venue.markets.values():
        market.spec = market.spec._replace(step=Decimal(5), min_quantity=Decimal(5))
    harness = Harness(venue, basket=tuple(names), instrument=KEYS["instrument"], lots=None)
    harness.strategy.snapshot = engine.snapshot
    while done < FIRST:
        done += len(engine.on_bars(panel[done:FIRST]).panel)
    for step in range(FIRST, COUNT):
        venue.now = int(panel.times[step]) + DAY - 20
        for name, market in venue.markets.items():
            bar = bars[name][step]
            if market.stop and bar["low"] <= float(market.stop) - simulated.SPREAD * (market.ours < 0) <= bar["high"]:
                venue.move(float(market.stop) - (simulated.SPREAD - 1e-9 if market.ours < 0 else 0), market)
            venue.move(float(bar["close"]), market)
        closing = (
            float(each.ours) * (each.bid + simulated.SPREAD * (each.ours < 0)) for each in venue.markets.values()
        )
        venue.equity = 100_000 + sum(market.cash for market in venue.markets.values()) + sum(closing)
        held.append([float(market.ours) for market in venue.markets.values()])
        await harness.run(2)
        venue.wait(20)
        engine.on_bars(panel[step : step + 1], fresh=True)
        await harness.run(3)
    assert held == np.transpose([lots[FIRST:] for lots in gated.lots]).tolist()
    assert limit is None or limit in gated.limits
    assert any(deal.cause == "stop" for market in venue.markets.values() for deal in market.deals)
    assert len(venue.sent) > 5 * len(names)
