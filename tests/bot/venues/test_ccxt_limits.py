"""Two hundred symbols within the rate limits that the stand-ins enforce, on a clock that jumps over every wait."""

import asyncio
import time
from collections import Counter

import pytest

from bot.feeds.messages import Stream
from bot.feeds.polling import Polling, Subscriber
from strategies.market.bars import with_columns
from strategies.market.synthetic import synthetic_bars
from strategies.settings import DAY
from tests.bot.venues.fakes import ccxt_venues
from tests.bot.venues.test_contract import cursors_of, order_for, poll
from tests.clocks import in_virtual_time

MIDNIGHT = 20_000 * DAY


@pytest.fixture(params=ccxt_venues.VARIANTS)
def stage(request):
    with ccxt_venues.stage(request.param, paced=True) as stage:
        stage.list_symbols(200)
        yield stage
    assert stage.throttled == 0


def paths(requests):
    return Counter(request.path.split("v5/")[1] for request in requests)


def test_a_daily_close_takes_two_requests_a_symbol_and_holds_up_no_exit(stage):
    bars = with_columns(synthetic_bars(6, DAY, MIDNIGHT + DAY), {"funding": [1e-4] * 6})
    for symbol in stage.symbols:
        stage.on(symbol).add_bars(DAY, bars)
    arrived = {}

    async def main(clock):
        async with stage.connect() as venue, asyncio.TaskGroup() as tasks:
            polling = Polling(venue, clock)
            for symbol in stage.symbols:

                def take(new, symbol=symbol):
                    arrived.update({symbol: (new["funding"][-1], clock.now())} if len(new) else {})

                def last(symbol=symbol):
                    return MIDNIGHT - (1 if symbol in arrived else 2) * DAY

                polling.add(Stream(symbol, DAY), [Subscriber(1, last, take)])
            stage.trade_by_hand(stage.units)
            await venue.instrument(stage.symbol)
            await clock.sleep(MIDNIGHT + 1 - clock.now())
            close = await order_for(venue, stage, -stage.units, reduce_only=True)
            stage.log.clear()
            task = tasks.create_task(polling.run(strict=True))
            await clock.sleep(0.5)
            await venue.send(close)
            assert (stage.net, clock.now()) == (0, pytest.approx(close.sent + 0.5, abs=0.01))
            await clock.sleep(60)
            task.cancel()

    in_virtual_time(main, MIDNIGHT - 5)
    assert (len(arrived), {rate for rate, _ in arrived.values()}) == (200, {1e-4})
    assert max(when for _, when in arrived.values()) - MIDNIGHT < 12
    assert sorted(paths(stage.log).values()) == [1, 200, 200]


def test_a_whole_basket_is_opened_polled_and_given_new_stops_and_an_exit_passes_the_entries(stage):
    async def main(clock):
        async with stage.connect() as venue:
            for symbol in stage.symbols:
                await venue.require_trading(symbol)
            cursors = cursors_of((await poll(venue, dict.fromkeys(stage.symbols)))[2])
            assert clock.now() - MIDNIGHT < 7

            stage.trade_by_hand(stage.units)
            markets = [stage.on(symbol) for symbol in stage.symbols[1:]]
            model = (await order_for(venue, markets[0], markets[0].units))._replace(expires=time.time() + 60)
            entries = [
                model._replace(id=f"{model.id[:13]}{at:03}", symbol=each.symbol) for at, each in enumerate(markets)
            ]
            close = await order_for(venue, stage, -stage.units, reduce_only=True)
            sending = asyncio.gather(*map(venue.send, entries))
            await clock.sleep(0.1)
            await venue.send(close)
            assert (stage.net, stage.orders <= 52) == (0, True)
            assert {answer.state for answer in await sending} == {"accepted"}

            moving = asyncio.gather(*(venue.set_stops(each.symbol, model.stop + 1, None) for each in markets))
            assert set(await moving) == {None}
            before = stage.requests
            quotes, positions, histories = await poll(venue, cursors)
            assert stage.requests - before <= 8  # the 201 deals are three pages, and OKX's stops two
        assert len(quotes) == 200
        for each, entry in zip(markets, entries, strict=True):
            assert (positions[each.symbol][:3:2], each.resting) == ((each.units, model.stop + 1), 1)
            assert [deal.order for deal in histories[each.symbol].deals] == [entry.id]
        assert clock.now() - MIDNIGHT < 60

    in_virtual_time(main, MIDNIGHT)
