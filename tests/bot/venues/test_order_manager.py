"""The order manager through each real adapter."""

import asyncio
import json
import math
import time
from decimal import Decimal

import pytest
from pydantic import TypeAdapter

from bot.clock import SYSTEM_CLOCK
from bot.config.brokers import BrokerSettings
from bot.config.risk import AccountRiskSettings
from bot.engine.snapshot import DecisionContext, TargetPosition, TargetSnapshot
from bot.errors import UserError
from bot.execution.account_manager import AccountManager
from bot.execution.ledger import Ledger
from bot.execution.preflight import tradeable_specs
from bot.execution.test_trade import place_test_trade
from bot.service.execution import ExecutionService
from strategies.market.market import Market
from strategies.settings import DAY
from tests.bot.execution.simulated import WEDNESDAY, Disk, scripted_markets
from tests.bot.venues.fakes import ccxt_venues
from tests.clocks import in_virtual_time
from tests.helpers import ALWAYS, fast_strategy


class Targets:
    def __init__(self, stage):
        self.strategy, self.stage = fast_strategy(symbol=stage.symbol, risk=ALWAYS), stage
        self.target = TargetPosition(int(time.time()) - self.strategy.timeframe - 60)

    def want(self, size, **changes):
        bid, move = self.stage.bid, self.stage.bid / 1000
        lots = size * float(self.stage.units) / self.strategy.contract.contract_size
        context = DecisionContext(bid, 0, bid - math.copysign(10 * move, size), 0, 10 * move, 0, move, 0, move, 1)
        context = context._replace(**changes)
        bar, market = self.target.bar + 1, Market(self.strategy, None, bid)
        self.target = TargetPosition(bar, lots, self.target.lots, bar, True, "signal", market, lambda: context)

    async def step(self, disk, count):
        """Start anew on this journal, and poll so many times."""
        ledger, symbol = Ledger(disk), self.stage.symbol
        async with self.stage.connect(ledger.owner) as venue:
            spec, account = (await tradeable_specs(venue, {"a": self.strategy}))["a"][symbol], await venue.account()
            manager = AccountManager(venue, ledger, account, AccountRiskSettings(), SYSTEM_CLOCK)
            manager.manage(state := ledger.state_for(account, "a", self.strategy, spec), spec)
            state.orders.unconfirmed_until = 0
            manager.follow("a", TargetSnapshot(self.strategy, {symbol: self.target}))
            for _ in range(count):
                await manager.step()
        return state, [fill.reason for fill in ledger.fills(state) if fill.units]


async def test_it_trades_through_lost_replies_partial_fills_restarts_a_stop_and_a_close_by_hand(stage, alerts):
    disk, targets = Disk(), Targets(stage)

    async def restart_and_step(size=None):
        if size is not None:
            targets.want(size)
        state, reasons = await targets.step(disk, 4)
        assert (state.position.units, stage.uncovered) == (stage.net, 0)
        return state, reasons

    stage.lose_next_reply()
    state, _ = await restart_and_step(1)
    assert (state.position.units, stage.orders, stage.resting) == (stage.units, 1, 1)
    stage.move(stage.bid * 1.001)
    stage.lose_next_reply()
    state, _ = await restart_and_step(2)
    assert (state.position.units, stage.orders) == (2 * stage.units, 2)
    state, _ = await restart_and_step(0.5)
    assert state.position.units == stage.units / 2
    orders = stage.orders  # on a hedging account the cut takes one for each of the two trades
    stage.charge_swap(1.5)
    state, _ = await restart_and_step(-1)
    assert (state.position.units, stage.orders, stage.resting) == (-stage.units, orders + 2, 1)
    stage.move(stage.bid * 1.011)
    state, reasons = await restart_and_step()
    assert (set(reasons[:-1]), reasons[-1], stage.resting, alerts()) == ({"signal"}, "stop", 0, [])
    async with stage.connect() as venue:
        assert state.position.realised == pytest.approx((await venue.account()).equity - 100_000, abs=0.05)

    if stage.fills_in_part:
        stage.fill_half_of_next_order()
    state, _ = await restart_and_step(1)
    assert (state.position.units, stage.orders, stage.resting) == (
        stage.units / (1 + stage.fills_in_part),
        orders + 3,
        1,
    )
    stage.close_by_hand()
    state, reasons = await restart_and_step(-1)
    assert (reasons[-1], bool(state.blocks.lock), stage.orders, stage.resting) == ("manual", True, orders + 3, 0)


@pytest.mark.parametrize("stage", ["okx"], indirect=True)
@pytest.mark.parametrize("side", [1, -1])
async def test_an_entry_whose_take_profit_is_nearer_than_its_price_bound_opens(stage, side):
    targets = Targets(stage)
    targets.want(side, take=stage.bid + side * 30, take_distance=30)  # half a true range
    await targets.step(Disk(), 3)
    assert (stage.net, stage.orders) == (side * stage.units, 1)


@pytest.mark.parametrize("stage", ["bybit"], indirect=True)
async def test_a_short_that_is_just_worth_the_smallest_order_opens(stage):
    stage.move(5_050)
    targets = Targets(stage)
    targets.want(-0.005, atr=200)  # 5.05 USDT at the bid, and 4.85 at its bound
    await targets.step(Disk(), 3)
    assert (stage.net, stage.orders) == (Decimal("-0.001"), 1)


async def test_a_test_trade_opens_and_closes_the_smallest_position(stage):
    broker, strategy = TypeAdapter(BrokerSettings).validate_python(stage.keys), Targets(stage).strategy
    async with stage.connect() as venue:
        min_quantity = (await venue.spec(stage.symbol)).min_quantity
    said = await place_test_trade(broker, "a", strategy)
    assert Decimal(said.split()[1]) == min_quantity
    assert (stage.orders, stage.net, stage.resting) == (2, 0, 0)
    stage.reject_next_order()
    with pytest.raises(UserError, match="nothing was opened"):
        await place_test_trade(broker, "a", strategy)


@pytest.mark.parametrize("stage", ["oanda-netting"], indirect=True)
async def test_a_baskets_test_trade_takes_a_symbol_that_is_flat_and_open(stage):
    strategy, _ = scripted_markets(tuple(stage.symbols[:3]), json.dumps({"lots": None, "risk": ALWAYS}))
    held, shut, free = stage.symbols[2], stage.symbols[0], stage.symbols[1]
    stage.on(held).trade_by_hand(1000)
    stage.on(shut).shut()
    said = await place_test_trade(TypeAdapter(BrokerSettings).validate_python(stage.keys), "a", strategy)
    assert (said.split()[:5], stage.orders, stage.on(free).net) == (["bought", "1", "units", "of", free], 2, 0)


@pytest.mark.parametrize("stage", ["bybit"], indirect=True)
async def test_a_test_trade_needs_a_price(stage):
    broker, strategy = TypeAdapter(BrokerSettings).validate_python(stage.keys), Targets(stage).strategy
    stage.bid = 0
    with pytest.raises(UserError, match="no usable price"):
        await place_test_trade(broker, "a", strategy)


async def test_a_new_journal_does_not_double_the_position_of_a_lost_one(stage):
    targets = Targets(stage)
    targets.want(1)
    for _ in range(2):
        await targets.step(Disk(), 3)
    assert (stage.net, stage.orders) == (stage.units, 1)


def open_and_turn(exchange, count):
    """Returns the seconds that a basket takes for each, on a stand-in that enforces the exchange's rate limits."""
    seconds = []

    async def main(clock):
        symbols = tuple(stage.list_symbols(count + 1)[1:])
        strategy, markets = scripted_markets(symbols, json.dumps({"timeframe": "1d", "risk": {"max_entries": 999}}))
        service = ExecutionService(ledger := Ledger(Disk()), AccountRiskSettings(), clock)
        context, held = DecisionContext(3000, 0.5, 0, 0, 300, 0, 30, 0, 5, 1), 0
        async with stage.connect(ledger.owner) as venue, asyncio.TaskGroup() as tasks:
            service.publish("a", TargetSnapshot(strategy, None))
            running = tasks.create_task(service.run(venue))
            for lots in (0.05, -0.02):
                bar = int(clock.now()) - DAY
                target = TargetPosition(bar, lots, held, bar, True, context=lambda: context)
                targets = {symbol: target._replace(market=market) for symbol, market in markets.items()}
                service.publish("a", TargetSnapshot(strategy, targets))
                held, began = lots, clock.now()
                while any(float(stage.on(symbol).net) != lots for symbol in symbols):
                    assert clock.now() < began + 2 * count
                    await clock.sleep(1)
                seconds.append(clock.now() - began)
            running.cancel()

    with ccxt_venues.stage(exchange, paced=True) as stage:
        in_virtual_time(main, WEDNESDAY)
    assert (stage.throttled, stage.orders) == (0, 3 * count)
    return seconds


@pytest.mark.parametrize("exchange", ["bybit", "okx"])
def test_a_basket_opens_and_turns_within_the_exchanges_rate_limits(exchange, alerts):
    assert (max(open_and_turn(exchange, 25)) < 15, alerts()) == (True, [])
