"""The start of the order managers, on the simulated venue."""

import asyncio
import math
from collections import Counter
from contextlib import nullcontext

import pytest

from bot.config.risk import AccountRiskSettings
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.execution.preflight import tradeable_specs
from bot.service.control import offline
from bot.service.execution import ExecutionService
from bot.venues.venue import VenueError
from tests.bot.execution.simulated import Harness, ScriptedStrategy, SimulatedVenue


class Doubtful(SimulatedVenue):
    def __init__(self):
        super().__init__(("EURUSD", "GBPUSD"))
        self.specs, self.refusals = Counter(), []

    async def spec(self, symbol):
        self.specs[symbol] += 1
        return await super().spec(symbol)

    async def require_trading(self, symbol):
        if self.refusals:
            raise self.refusals.pop()


async def start(harness):
    """Returns the execution states, once all has settled."""
    harness.clock.speed = math.inf
    service = ExecutionService(Ledger(harness.database), AccountRiskSettings(), harness.clock)
    for name, script in harness.strategies.items():
        service.publish(name, script.snapshot())
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(service.run(harness.venue))
        for _ in range(200):
            await asyncio.sleep(0)
        assert service.is_connected
        running.cancel()
    return service.ledger.states


@pytest.mark.parametrize("lots", [0, 0.1])
async def test_each_spec_is_asked_for_once(lots):
    harness = Harness(Doubtful())
    await harness.trade(lots)
    await start(harness)
    assert harness.venue.specs == {"EURUSD": 1, "GBPUSD": 1}


async def test_with_a_position_open_a_refusal_is_told_once_and_asked_about_until_it_ends(alerts):
    harness = Harness(Doubtful())
    del harness.strategies["GBPUSD"]
    await harness.trade(0.1)
    harness.venue.refusals = [UserError("close only"), UserError("close only"), VenueError("timeout")]
    states = await start(harness)
    assert (states[0].blocks.not_tradeable, harness.venue.refusals, alerts()) == (
        None,
        [],
        ["nothing opens; exits go on close only"],
    )


PAIRS = "EURUSD", "GBPUSD"


async def test_a_symbol_that_the_venue_refuses_keeps_no_other_of_its_basket_from_trading(alerts):
    harness = Harness(Doubtful(), basket=PAIRS)
    harness.strategy.want(0.1, 0.1)

    async def close_only(symbol):
        if symbol == "EURUSD":
            raise UserError("close only")

    harness.venue.require_trading = close_only
    states = await start(harness)
    assert (harness.held, states[0].entry_block.text) == ([0, 0.1], "the venue refuses: close only")
    assert alerts() == ["nothing opens; exits go on close only"]


@pytest.mark.parametrize("basket", [PAIRS, ()])
async def test_a_symbol_that_the_venue_gives_no_answer_on_keeps_no_other_from_starting(basket):
    harness = Harness(Doubtful(), basket=basket)
    for script in harness.scripts.values():
        script.want(0.1)

    async def no_price(symbol):
        if symbol == "EURUSD":
            raise VenueError("no price yet")

    harness.venue.require_trading = no_price
    states = await start(harness)
    assert (harness.held, states[0].blocks.not_tradeable) == ([0, 0.1], "no price yet")


async def test_while_the_daemon_is_down_one_symbol_is_delisted_and_one_removed(alerts):
    harness = Harness(SimulatedVenue((*PAIRS, "AUDUSD")), basket=(*PAIRS, "AUDUSD"))
    await harness.track(0.1, 0.2, 0.3)
    harness.venue.delist(harness.market)
    harness.strategies["basket"] = kept = ScriptedStrategy(harness.venue, PAIRS)
    kept.symbols = {symbol: harness.scripts[symbol] for symbol in PAIRS}
    states = await start(harness)
    assert ([state.lots for state in states], harness.held) == ([0, 0.2, 0], [0, 0.2, 0])
    assert states[0].position.realised == pytest.approx(harness.market.cash)
    assert ["delisting" in alert for alert in alerts()] == [True]


async def test_two_baskets_that_share_a_symbol_are_refused():
    harness = Harness(SimulatedVenue((*PAIRS, "AUDUSD")), basket=PAIRS)
    harness.venue.markets["AUDUSD"].spec = harness.market.spec  # another way of writing it
    with pytest.raises(UserError, match="basket and AUDUSD would share one position in EURUSD"):
        await tradeable_specs(harness.venue, {name: each.strategy for name, each in harness.strategies.items()})


async def flatten_offline(harness, monkeypatch):
    harness.clock.speed = math.inf
    monkeypatch.setattr(offline, "open_venue", lambda *_: nullcontext(harness.venue))
    monkeypatch.setattr(offline, "SYSTEM_CLOCK", harness.clock)
    ledger = Ledger(harness.database)
    await offline._close(object(), ledger, ledger.flatten("basket"))


async def test_flatten_closes_a_basket_while_the_daemon_is_down(monkeypatch):
    harness = Harness(SimulatedVenue(PAIRS), basket=PAIRS)
    await harness.track(0.1, -0.2)
    await flatten_offline(harness, monkeypatch)
    assert (harness.held, [state.is_open for state in Ledger(harness.database).states]) == ([0, 0], [False, False])


class OnePollBehind(SimulatedVenue):
    def __init__(self, symbols):
        super().__init__(symbols)
        self.shown = {}

    async def positions(self, symbols):
        present, before = await super().positions(symbols), self.shown
        self.shown = before | present
        return present | before


@pytest.mark.parametrize("is_down", [False, True])
async def test_a_symbol_is_let_go_only_once_its_stop_has_gone_too(is_down, monkeypatch):
    harness = Harness(OnePollBehind((*PAIRS, "AUDUSD")), basket=(*PAIRS, "AUDUSD"))
    harness.venue.stops_linger = True
    await harness.track(0, 0, 0.1)
    if is_down:
        await flatten_offline(harness, monkeypatch)
    else:
        harness.strategies["basket"] = ScriptedStrategy(harness.venue, PAIRS)
        await start(harness)
    assert (harness.held, harness.venue.markets["AUDUSD"].stop) == ([0, 0, 0], None)


async def test_a_symbol_that_comes_back_is_not_read_from_when_it_left():
    harness = Harness(SimulatedVenue((*PAIRS, "AUDUSD")), basket=(*PAIRS, "AUDUSD"))
    await harness.run()
    harness.strategies["basket"] = ScriptedStrategy(harness.venue, PAIRS)
    assert [state.position.history_cursor for state in await start(harness)] == ["0", "0", None]
