"""The start of the order managers, on the simulated venue."""

import asyncio
import math
from collections import Counter

import pytest

from bot.config.risk import AccountRiskSettings
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.service.execution import ExecutionService
from bot.venues.venue import VenueError
from tests.bot.execution.simulated import Harness, SimulatedVenue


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
        for _ in range(100):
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
