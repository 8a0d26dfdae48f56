"""Candles, funding and delistings, from Bybit, OKX and exchanges that give only bars."""

import random
import time
from bisect import bisect_right
from itertools import pairwise

import numpy as np
import pytest

from bot.clock import SYSTEM_CLOCK
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.feeds.polling import latest
from bot.venues.venue import DelistedError, VenueError
from strategies.market.bars import further_columns, plain
from strategies.market.synthetic import synthetic_bars
from strategies.settings import DAY
from tests.bot.venues.fakes import ccxt_venues
from tests.bot.venues.test_ccxt import HOUR, bybit, clock, connect, hours, okx, stage  # noqa: F401

# ruff: noqa: F811


async def test_a_candle_whose_time_is_up_is_final_only_once_the_next_begins_or_a_minute_later(venue, stage, clock):
    bars = hours(5)
    clock(1801)
    stage.add_bars(HOUR, bars)

    async def count():
        return len(await venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time())))

    assert await count() == 4
    clock(60)
    assert await count() == 5
    clock(-60)
    stage.add_bars(HOUR, hours(1))
    assert await count() == 5
    if stage.name == "okx":
        stage.unconfirmed = [bars["time"][-1] * 1000]
        assert await count() == 4


@pytest.mark.parametrize("fast", [90, 1500])
async def test_a_fast_clock_takes_no_forming_candle_for_a_closed_one(venue, stage, clock, fast):
    bars = hours(5)
    stage.add_bars(HOUR, bars)
    clock(1790 + fast)
    stage.ahead = -1000 * fast
    assert len(await venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time()))) == 4
    clock(70)
    assert len(await venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time()))) == 5


@okx
@pytest.mark.parametrize("longest_page", [300, 100, 7])
async def test_short_pages_a_late_listing_and_a_halt_lose_no_bar(venue, stage, clock, longest_page):
    bars = hours(2000)
    listed = bars[(bars["time"] < bars["time"][500]) | (bars["time"] >= bars["time"][1300])]
    stage.add_bars(HOUR, listed)
    stage.longest_page = longest_page
    found = await venue.bars(stage.symbol, HOUR, int(bars["time"][0]) - 1000 * HOUR - 1, int(time.time()))
    assert found["time"].tolist() == listed["time"][:-1].tolist()


def binance(bars, ignores_start=False, rates=None):
    def serve(request):
        assert "X-MBX-APIKEY" not in request.headers
        market = {"symbol": "BTCUSDT", "baseAsset": "BTC", "quoteAsset": "USDT", "status": "TRADING", "filters": []}
        if request.path == "/fapi/v1/klines":
            rows = [[bar[0] * 1000, *map(str, bar[1:6])] for bar in bars.tolist()]
            limit, start = int(request.fields["limit"]), int(request.fields["startTime"])
            return rows[-limit:] if ignores_start else [row for row in rows if row[0] >= start][: min(limit, 400)]
        if request.path == "/fapi/v1/fundingRate":  # the oldest hundred, stamped a little late
            start, end = int(request.fields["startTime"]), int(request.fields["endTime"])
            rows = [(when * 1000 + 7, rate) for when, rate in (rates or {}).items() if start <= when * 1000 + 7 <= end]
            return [{"symbol": "BTCUSDT", "fundingTime": when, "fundingRate": str(rate)} for when, rate in rows[:100]]
        return {
            "/api/v3/exchangeInfo": {"symbols": [market]},
            "/fapi/v1/exchangeInfo": {"symbols": [market | {"contractType": "PERPETUAL", "marginAsset": "USDT"}]},
            "/dapi/v1/exchangeInfo": {"symbols": []},
        }[request.path]

    return serve


def kraken(bars):
    def serve(request):
        pair = {"altname": "XBTUSD", "base": "XXBT", "quote": "ZUSD", "pair_decimals": 1, "lot_decimals": 8}
        rows = [[bar[0], *map(str, bar[1:5]), "0", str(bar[5]), 9] for bar in bars.tolist()[-720:]]
        result = {
            "/0/public/Assets": {},
            "/0/public/AssetPairs": {"XXBTZUSD": pair | {"status": "online", "ordermin": "0.00005"}},
            "/0/public/OHLC": {"XXBTZUSD": [row for row in rows if row[0] > int(request.fields.get("since", 0))]},
        }[request.path]
        return {"error": [], "result": result}

    return serve


@pytest.mark.parametrize(
    ("exchange", "symbol", "serve", "kept"),
    [
        ("binance", "BTCUSDT", lambda bars: binance(bars, ignores_start=False), 3000),
        ("binance", "BTCUSDT", lambda bars: binance(bars, ignores_start=True), 500),
        ("kraken", "BTC/USD", kraken, 720),
    ],
)
async def test_other_exchanges_give_what_bars_they_keep_and_take_no_order(clock, exchange, symbol, serve, kept):
    bars = hours(3000)
    bars["spread"], times = 0, bars["time"].tolist()
    with ccxt_venues.transport(serve(bars)):
        async with connect(exchange) as venue:
            assert plain(await venue.bars(symbol, HOUR, times[0], times[-1] + 1)).tolist() == bars[-kept:-1].tolist()
            assert plain(await venue.bars(symbol, HOUR, times[-9], times[-5])).tolist() == bars[-9:-5].tolist()
            assert not len(await venue.bars(symbol, HOUR, times[0] - 4000 * HOUR, times[0]))
            assert (await venue.spec(symbol)).step > 0
            with pytest.raises(UserError, match=r"cannot attach a stop.*bybit or okx"):
                await venue.require_trading(symbol)
            with pytest.raises(UserError, match="only bars"):
                await venue.account()


def gate(bars, kept):
    def serve(request):
        if request.path != "/api/v4/spot/candlesticks":
            pair = {"id": "BTC_USDT", "base": "BTC", "quote": "USDT", "trade_status": "tradable"}
            return [pair] if request.path.endswith("/spot/currency_pairs") else []
        start, end = int(request.fields["from"]), int(request.fields["to"])
        if start < time.time() - kept * HOUR:
            words = f"Candlestick too long ago. Maximum {kept} points recently are allowed"
            return 400, {"label": "INVALID_PARAM_VALUE", "message": words}
        rows = bars[(bars["time"] >= start) & (bars["time"] <= end)].tolist()
        return [
            list(map(str, (when, 0, close, high, low, first, volume)))
            for when, first, high, low, close, volume, _ in rows
        ]

    return serve


async def test_a_warm_up_takes_what_there_is_where_older_candles_are_refused(clock, monkeypatch):
    monkeypatch.setattr(SYSTEM_CLOCK, "now", time.time)
    bars = hours(1500)
    with ccxt_venues.transport(gate(bars, 1000)):
        async with connect("gate") as venue:
            found = await latest(venue, Stream("BTC/USDT", HOUR), 1200, 1, SYSTEM_CLOCK)
    assert found["time"].tolist() == bars["time"][-999:-1].tolist()
    assert further_columns(found) == ()


# Funding


def settlements(first, last, interval, seed=0):
    draw = random.Random(seed)
    return {
        when: draw.randint(-300, 500) / 1e6 or 1e-6 for when in range(first // interval * interval, last + 1, interval)
    }


def by_definition(rates, bars, timeframe):
    times, amounts = list(rates), list(rates.values())
    spans = (slice(bisect_right(times, each), bisect_right(times, each + timeframe)) for each in bars["time"].tolist())
    return pytest.approx([sum(amounts[span]) for span in spans], abs=1e-12)


def asked_for_rates(stage):
    return sum("funding" in request.path for request in stage.log)


@pytest.mark.parametrize(("timeframe", "count"), [(DAY, 85), (HOUR, 700), (900, 300)])
async def test_a_bar_has_the_rates_settled_after_its_open_and_up_to_its_close(clock, venue, stage, timeframe, count):
    """The interval changes twice, there are several pages of rates, and it makes no difference how bars are cut."""
    clock(100)
    bars, now = synthetic_bars(count, timeframe, int(time.time())), int(time.time())
    first, third = int(bars["time"][0]), count * timeframe // 3 // DAY * DAY
    change = first // DAY * DAY + DAY + third
    rates = settlements(first - DAY, change, 8 * HOUR) | settlements(change, change + third, HOUR, 1)
    rates |= settlements(change + third, now + DAY, 4 * HOUR, 2)
    stage.add_bars(timeframe, bars)
    stage.add_funding(rates)
    whole = await venue.bars(stage.symbol, timeframe, first, now)
    assert (len(whole), whole["funding"]) == (count, by_definition(rates, bars, timeframe))
    cuts = [first, *sorted(random.Random(count).sample(range(first, now), 8)), now]
    parts = [await venue.bars(stage.symbol, timeframe, *span) for span in pairwise(cuts)]
    assert np.concatenate(parts).tolist() == whole.tolist()


async def test_rates_that_come_oldest_first_and_stamped_late_are_read_alike(clock):
    bars = hours(2000)
    rates = settlements(int(bars["time"][0]) - DAY, int(time.time()), 8 * HOUR)
    with ccxt_venues.transport(binance(bars, rates=rates)):
        async with connect("binance") as venue:
            found = await venue.bars("BTCUSDT", HOUR, int(bars["time"][0]), int(time.time()))
    assert found["funding"] == by_definition(rates, bars[:-1], HOUR)


async def test_unknown_funding_is_not_zero_and_a_missing_bar_loses_none(clock, venue, stage):
    bars, now = synthetic_bars(20, DAY, int(time.time())), int(time.time())
    times = bars["time"].tolist()
    rates = dict.fromkeys(range(times[5] + 8 * HOUR, now, 8 * HOUR), 1e-4)
    del rates[times[10] + 8 * HOUR]
    stage.add_bars(DAY, np.delete(bars, 15))
    stage.add_funding(rates)
    found = await venue.bars(stage.symbol, DAY, times[0], now)
    expected = [np.nan] * 5 + [3e-4] * 5 + [np.nan] + [3e-4] * 4 + [6e-4] + [3e-4] * 3
    assert found["funding"] == pytest.approx(expected, nan_ok=True)


async def followed(venue, stage, clock, timeframe, rates, seconds):
    """Poll every 20 seconds, from half an hour before midnight. Return each new bar's close, funding and delay."""
    clock(DAY - 1800 - time.time() % DAY)
    midnight, found = int(time.time()) + 1800, []
    stage.add_bars(timeframe, synthetic_bars(200, timeframe, midnight + 4 * HOUR))
    stage.add_funding({midnight + hour * HOUR: rate for hour, rate in rates.items()})
    last = int((await venue.bars(stage.symbol, timeframe, midnight - 3 * HOUR, midnight))["time"][-1])
    stage.log.clear()
    for _ in range(seconds // 20):
        clock(20)
        for bar in await venue.bars(stage.symbol, timeframe, last + 1, int(time.time())):
            last = int(bar["time"])
            found.append((last + timeframe - midnight, float(bar["funding"]), time.time() - last - timeframe))
    return found


EVERY_EIGHT = {-24: 1e-4, -16: 1e-4, -8: 1e-4, 0: 7e-4}


@pytest.mark.parametrize(("lag", "rate", "delay"), [(0, 7e-4, 0), (50, 7e-4, 60), (1000, np.nan, 120)])
async def test_a_bar_waits_a_little_for_its_settlement_and_no_other_bar_gets_it(clock, venue, stage, lag, rate, delay):
    stage.funding_lag = lag
    found = await followed(venue, stage, clock, 900, EVERY_EIGHT, 3 * HOUR // 2)
    others = [(close, 0, 0) for close in (900, 1800, 2700, 3600)]
    assert np.array(found) == pytest.approx(np.array([(-900, 0, 0), (0, rate, delay), *others]), nan_ok=True)


async def test_a_settlement_that_is_both_unexpected_and_late_falls_to_the_next_bar_once(clock, venue, stage):
    stage.funding_lag = 30
    found = await followed(venue, stage, clock, 900, EVERY_EIGHT | {1: 0.02}, 2 * HOUR + 600)
    assert {close: rate for close, rate, _ in found if rate} == {0: 7e-4, HOUR + 900: 0.02}


async def test_short_bars_ask_for_rates_only_after_a_whole_hour(clock, venue, stage):
    found = await followed(venue, stage, clock, 300, EVERY_EIGHT, HOUR + 1200)
    assert (len(found), sum(rate for _, rate, _ in found), asked_for_rates(stage)) == (16, 7e-4, 2)


async def test_rates_that_fail_are_asked_for_again_and_in_the_end_hold_up_no_bar(clock, venue, stage):
    stage.add_bars(HOUR, bars := hours(10))
    path = {"bybit": "/v5/market/funding/history", "okx": "/api/v5/public/funding-rate-history"}[stage.name]
    for _ in range(4):
        stage.canned[path] = 503, ""
        with pytest.raises(VenueError):
            await venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time()))
    stage.canned[path] = 503, ""
    found = await venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time()))
    assert np.isnan(found["funding"]).tolist() == [True] * 9


# Delistings


@bybit
async def test_the_bar_that_a_delisting_cuts_short_comes_before_the_end_is_told(clock, venue, stage):
    stage.add_bars(HOUR, bars := hours(5))
    first, last = int(bars["time"][0]), int(bars["time"][-1])
    assert len(await venue.bars(stage.symbol, HOUR, first, int(time.time()))) == 4
    stage.delist()
    clock(900)
    assert not len(await venue.bars(stage.symbol, HOUR, last - HOUR + 1, int(time.time())))
    clock(1000)
    async with stage.connect() as restarted:
        for each in (venue, restarted):
            assert (await each.bars(stage.symbol, HOUR, last - HOUR + 1, int(time.time())))["time"].tolist() == [last]
            with pytest.raises(DelistedError):
                await each.bars(stage.symbol, HOUR, last + 1, int(time.time()))


async def test_neither_a_halt_nor_an_empty_list_of_markets_is_a_delisting(clock, venue, stage, monkeypatch):
    await venue.instrument(stage.symbol)
    stage.shut()
    clock(DAY)
    assert not len(await venue.bars(stage.symbol, HOUR, int(time.time()) - 5 * HOUR, int(time.time())))
    monkeypatch.setattr(stage, "instruments", lambda _: {"list": []} if stage.name == "bybit" else [])
    clock(DAY)
    assert not len(await venue.bars(stage.symbol, HOUR, int(time.time()) - 5 * HOUR, int(time.time())))


async def test_a_symbol_that_is_listed_later_is_found_without_a_restart(clock, venue, stage):
    with pytest.raises(UserError, match="no market"):
        await venue.instrument("C3X/USDT:USDT")
    stage.list_symbols(4)
    clock(601)
    listed = await venue.instrument("C3X/USDT:USDT")
    terms = {"bybit": (0.001, 0.001, 5, 0.0006), "okx": (0.001, 0.001, None, 0.0005)}[stage.name]
    assert (listed.lot_step, listed.min_lots, listed.min_value, listed.commission) == terms
