"""The traps of crypto exchanges, and of the library between us and them."""

import asyncio
import logging
import subprocess
import sys
import time
import traceback
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.config.brokers import CcxtSettings
from bot.config.load import load_config
from bot.errors import UserError
from bot.venues.venue import VenueError, decimal_text, open_venue
from strategies.market.synthetic import synthetic_bars
from tests.bot.venues.fakes import OWNER, ccxt_venues
from tests.bot.venues.fakes.ccxt_venues.book import DAY, KEY, PASSPHRASE, SECRET, SECRETS
from tests.bot.venues.test_contract import deals_since, order_for, trade
from tests.helpers import ROOT

HOUR = 3600
bybit, okx = (pytest.mark.parametrize("stage", [name], indirect=True) for name in ccxt_venues.VARIANTS)


@pytest.fixture(params=ccxt_venues.VARIANTS)
def stage(request):
    with ccxt_venues.stage(request.param) as stage:
        yield stage


@pytest.fixture
def clock(monkeypatch):
    """Stops the time, half an hour into a bar, and gives a way to move it."""
    now = [time.time() // HOUR * HOUR + 1800]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


def hours(count):
    """The last is still forming."""
    return synthetic_bars(count, HOUR, int(time.time()) + HOUR)


def connect(exchange):
    return open_venue(CcxtSettings(kind="ccxt", exchange=exchange), OWNER)


def test_the_example_is_paper_trading_with_the_default_window():
    config = load_config(ROOT / "config/examples/crypto-paper.yaml")
    [strategy] = config.strategies.values()
    assert (config.broker.exchange, strategy.training.window, strategy.contract.kind) == ("bybit", 10_000, "crypto")


def test_without_the_library_the_user_is_told_how_to_get_it():
    code = "import sys; sys.modules['ccxt'] = None; import bot.venues.ccxt.adapter"
    errors = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].startswith("bot.errors.UserError")
    assert 'pip install ".[ccxt]"' in errors


async def test_an_unknown_exchange_names_the_nearest():
    with pytest.raises(UserError, match="did you mean bybit"):
        await connect("ByBit").__aenter__()


async def test_opening_asks_nothing_and_bars_need_no_key(stage, monkeypatch):
    for name in SECRETS:
        monkeypatch.delenv(name)
    stage.add_bars(HOUR, bars := hours(10))
    async with stage.connect() as venue:
        assert stage.log == []
        assert (await venue.spec(stage.symbol)).tick == Decimal("0.1")
        found = await venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time()))
        assert found["volume"].tolist() == [100] * 9  # coins, not contracts
        with pytest.raises(UserError, match="HABIBOT_BROKER_KEY, HABIBOT_BROKER_SECRET") as error:
            await venue.account()
    assert ("PASSPHRASE" in str(error.value)) == (stage.name == "okx")


async def test_sizes_are_in_coins_with_the_limits_that_ccxt_leaves_out(venue, stage):
    spec = await venue.spec({"bybit": "BTCUSDT", "okx": "BTC-USDT-SWAP"}[stage.name])
    assert spec == await venue.spec("BTC/USDT:USDT")
    assert spec.name != (await venue.spec("BTC/USDT")).name
    step, max_quantity, value = {"bybit": ("0.001", 119, 5), "okx": ("0.0001", 120, 0)}[stage.name]
    assert (spec.step, spec.min_quantity, spec.max_quantity, spec.min_notional) == (
        Decimal(step),
        Decimal(step),
        max_quantity,
        value,
    )
    assert (await venue.quote(stage.symbol)).margin_rate == 0.1


@okx
async def test_another_exchanges_id_gets_a_hint(venue):
    with pytest.raises(UserError, match="BTC/USDT:USDT"):
        await venue.spec("BTCUSDT")


@given(st.integers(1, 10**9), st.integers(-10, 4))
def test_numbers_are_sent_exactly_and_without_an_exponent(coefficient, exponent):
    value = Decimal(coefficient).scaleb(exponent)
    assert Decimal(decimal_text(value)) == value
    assert decimal_text(value).replace(".", "").isdigit()


@pytest.mark.parametrize(
    ("symbol", "reason"), [("BTC/USDT", "sold short"), ("BTC/USD:BTC", "not a USDT"), ("BTC/USDC:USDC", "not a USDT")]
)
async def test_only_usdt_perpetuals_are_traded(venue, stage, symbol, reason):
    with pytest.raises(UserError, match=f"{reason}.*use BTC/USDT:USDT"):
        await venue.require_trading(symbol)
    order = await order_for(venue, stage, stage.units)
    assert ((await venue.send(order._replace(symbol=symbol))).state, stage.orders) == ("rejected", 0)


@pytest.mark.parametrize(
    ("setting", "fix"), [("hedged", "one-way"), ("portfolio_margin", "portfolio"), ("read_only", "read-only")]
)
async def test_an_account_that_cannot_trade_so_is_refused(stage, clock, setting, fix):
    stage.demo = stage.keys["demo"] = False
    async with stage.connect() as venue:
        await venue.require_trading(stage.symbol)
        setattr(stage, setting, True)
        clock(61)
        with pytest.raises(UserError, match=fix):
            await venue.require_trading(stage.symbol)


async def test_a_real_account_says_so_and_is_out_of_a_demo_configs_reach(venue, stage):
    stage.demo = stage.keys["demo"] = False
    with pytest.raises(UserError, match="`demo`"):
        await venue.account()
    async with stage.connect() as real:
        assert (await real.account())[:3] == (f"{stage.name} 24617703", False, "USDT")


@pytest.mark.parametrize("wrong", ["HABIBOT_BROKER_KEY", "HABIBOT_BROKER_SECRET"])
async def test_a_failed_login_shows_no_part_of_a_secret(stage, monkeypatch, caplog, wrong):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(wrong, SECRETS[wrong] + "0")
    async with stage.connect() as venue:
        with pytest.raises(UserError, match="refuses the login") as error:
            await venue.position(stage.symbol)
        answer = await venue.send(await order_for(venue, stage, stage.units))
    assert (answer.state, error.value.__context__) == ("rejected", None)
    shown = "".join(traceback.format_exception(error.value)) + answer.detail + caplog.text
    assert not [
        each for each in (KEY, SECRET, PASSPHRASE) if any(each[i : i + 6] in shown for i in range(len(each) - 5))
    ]


async def test_a_reply_that_quotes_the_request_is_not_repeated(venue, stage):
    for reply in ((502, f"<html>{KEY} {PASSPHRASE}</html>"), {"retCode": 1, "retMsg": KEY, "code": "1", "msg": KEY}):
        stage.canned[stage.order_path] = reply
        answer = await venue.send(await order_for(venue, stage, stage.units))
        assert answer.state == "unknown"
        assert KEY not in answer.detail
        assert PASSPHRASE not in answer.detail


@pytest.mark.parametrize(
    ("stage", "code", "state"),
    [("bybit", code, "unknown") for code in (10000, 10016, 110072, 999_999)]
    + [("okx", code, "unknown") for code in ("50001", "50004", "51016", "51149")]
    + [("bybit", 10006, "rejected"), ("okx", "50011", "rejected")],
    indirect=["stage"],
)
async def test_only_listed_codes_are_rejections_and_nothing_is_sent_twice(venue, stage, code, state):
    order = await order_for(venue, stage, stage.units)
    stage.canned[stage.order_path] = stage.refusal(stage.log[-1]._replace(method="POST"), code, "some words")
    answer = await venue.send(order)
    assert (answer.state, str(code) in answer.detail) == (state, True)
    assert [request.method for request in stage.log].count("POST") == 1


async def test_a_reply_that_makes_no_sense_is_a_passing_fault(venue, stage):
    path = {"bybit": "/v5/position/list", "okx": "/api/v5/account/positions"}[stage.name]
    for reply in ("<html>", {"retCode": 0, "code": "0"}, (503, "")):
        stage.canned[path] = reply
        with pytest.raises(VenueError):
            await venue.position(stage.symbol)


def garble(stage, monkeypatch, field, value):
    """In every reply from now on, at any depth."""

    def garbled(part):
        if isinstance(part, dict):
            return {name: value if name == field else garbled(each) for name, each in part.items()}
        return [garbled(each) for each in part] if isinstance(part, list) else part

    answer = stage.answer
    monkeypatch.setattr(stage, "answer", lambda request: garbled(answer(request)))


@pytest.mark.parametrize(
    ("call", "on_bybit", "on_okx", "value"),
    [
        ("account", "equity", "eq", "NaN"),
        ("position", "avgPrice", "avgPx", "NaN"),
        ("deals", "execFee", "fee", "NaN"),
        ("deals", "execId", "billId", None),
        ("find", "cumExecQty", "accFillSz", "NaN"),
    ],
)
async def test_a_field_that_cannot_be_booked_is_a_passing_fault(
    venue, stage, monkeypatch, call, on_bybit, on_okx, value
):
    order, _ = await trade(venue, stage, stage.units)
    garble(stage, monkeypatch, on_bybit if stage.name == "bybit" else on_okx, value)
    arguments = {"account": (), "deals": (stage.symbol, order.history_cursor), "find": (order,)}.get(
        call, (stage.symbol,)
    )
    with pytest.raises(VenueError, match="cannot be read"):
        await getattr(venue, call)(*arguments)


async def test_an_order_needs_no_reason_for_its_end(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    for row in stage.placed.values():
        row |= {"rejectReason": None, "cancelSourceReason": None}
    assert await venue.find(order) == ("ended", stage.units, "")


async def test_a_largest_order_that_is_not_stated_is_not_zero(venue, stage, monkeypatch):
    garble(stage, monkeypatch, {"bybit": "maxMktOrderQty", "okx": "maxMktSz"}[stage.name], "")
    assert (await venue.spec(stage.symbol)).max_quantity > stage.units


async def test_an_order_cannot_act_after_it_expires(venue, stage):
    order = await order_for(venue, stage, stage.units)
    assert (await venue.send(order._replace(expires=time.time()))).state == "rejected"
    assert stage.orders == 0
    stage.ahead = 3001  # as if the request took that long
    assert ((await venue.send(order._replace(expires=time.time() + 3))).state, stage.net) == ("rejected", 0)
    assert ((await venue.send(order)).state, stage.net) == ("accepted", stage.units)


async def test_neither_a_backfill_nor_queries_hold_up_an_order():
    with ccxt_venues.stage("okx", paced=True) as stage:
        stage.add_bars(HOUR, bars := hours(4000))
        async with stage.connect() as venue:
            order = await order_for(venue, stage, stage.units)
            work = [venue.bars(stage.symbol, HOUR, int(bars["time"][0]), int(time.time())) for _ in range(5)]
            queued = [asyncio.create_task(each) for each in work + [venue.position(stage.symbol) for _ in range(30)]]
            await asyncio.sleep(0.01)
            before = len(stage.log)
            await venue.send(order)
            assert stage.log[before].method == "POST"
            assert 0 < sum("positions" in request.path for request in stage.log) <= 10  # its limit for 2 seconds
            for task in queued:
                task.cancel()
            await asyncio.wait(queued)


@bybit
async def test_an_order_is_found_in_the_history_weeks_later(venue, stage, clock):
    order, _ = await trade(venue, stage, stage.units)
    stage.restarted = True
    clock(20 * 86_400)
    assert (await venue.find(order))[:2] == ("ended", stage.units)


async def test_an_order_that_is_still_open_is_accepted(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    for row in stage.placed.values():
        row |= {"orderStatus": "PartiallyFilled", "state": "partially_filled"}
    assert (await venue.find(order)).state == "accepted"


async def test_weeks_of_history_are_read_whole_and_in_order(venue, stage):
    stage.ahead = -20 * DAY
    _, cursor = await venue.deals(stage.symbol, None)
    sizes = [Decimal(size) / 1000 for size in range(1, 241)]
    for place, size in enumerate(sizes):
        stage.ahead = {0: -20, 150: -8, 200: -1}.get(place, stage.ahead // DAY) * DAY
        stage.trade_by_hand(size)
    for row in stage.history:
        row["clOrdId"] = OWNER  # which spares OKX a look-up for each
    stage.ahead = 0
    deals, cursor = await venue.deals(stage.symbol, cursor)
    assert [deal.units for deal in deals] == sizes
    assert (await venue.deals(stage.symbol, cursor))[0] == []


async def test_a_deal_that_shows_late_is_not_missed_and_an_earlier_one_is_not_ours(venue, stage, clock):
    stage.trade_by_hand(stage.units / 2)
    clock(1)
    _, cursor = await venue.deals(stage.symbol, None)
    stage.trade_by_hand(stage.units)
    late = stage.history.pop()
    clock(600)
    deals, cursor = await venue.deals(stage.symbol, cursor)
    stage.history.append(late)
    assert deals == []
    assert [deal.units for deal in (await venue.deals(stage.symbol, cursor))[0]] == [stage.units]


@pytest.mark.parametrize("side", [1, -1])
async def test_funding_moves_no_units_and_a_liquidation_is_told_apart(venue, stage, side):
    order, _ = await trade(venue, stage, side * stage.units)
    stage.charge_swap(-2.5)
    stage.liquidate()
    _, funding, closed = await deals_since(venue, order)
    assert (funding.cause, funding.units, funding.fee) == ("swap", 0, -2.5)
    assert (closed.cause, closed.units) == ("liquidation", -side * stage.units)


async def test_another_instances_order_is_manual(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    async with stage.connect("hb9f9f") as other:
        assert [(deal.cause, deal.order) for deal in await deals_since(other, order)] == [("manual", None)]


@bybit
async def test_a_fee_in_another_coin_is_valued_in_usdt(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    stage.history[0] |= {"feeCurrency": "MNT", "execFee": "9.1"}
    assert (await deals_since(venue, order))[0].fee == pytest.approx(0.2 * stage.ask * 0.0005)


async def test_a_take_profit_is_attached_and_can_be_removed(venue, stage):
    order, _ = await trade(venue, stage, stage.units, take=Decimal(61_000))
    assert (await venue.position(stage.symbol))[2:4] == (order.stop, order.take)
    assert await venue.set_stops(stage.symbol, order.stop, None) is None
    assert (await venue.position(stage.symbol))[2:4] == (order.stop, None)


async def test_a_busy_exchange_has_not_refused_the_stop(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    path, code = {"bybit": ("/v5/position/trading-stop", 10006), "okx": ("/api/v5/trade/order-algo", "50011")}[
        stage.name
    ]
    stage.canned[path] = stage.refusal(stage.log[-1], code, "Too many requests")
    with pytest.raises(VenueError, match="Too many"):
        await venue.set_stops(stage.symbol, order.stop + 1, None)
    assert (await venue.position(stage.symbol)).stop == order.stop


@okx
@pytest.mark.parametrize("side", [1, -1])
async def test_a_stop_left_behind_is_shown_and_is_not_taken_for_the_next_positions(venue, stage, side):
    first, _ = await trade(venue, stage, stage.units, stop=Decimal(59_900))
    await trade(venue, stage, -stage.units, reduce_only=True)
    assert (await venue.position(stage.symbol))[::2][:2] == (0, first.stop)
    await venue.send(second := await order_for(venue, stage, side * stage.units))
    assert (await venue.position(stage.symbol)).stop is None
    await venue.find(second)
    assert ((await venue.position(stage.symbol)).stop, stage.resting) == (second.stop, 1)


@okx
async def test_a_stop_that_could_open_a_position_does_not_count(venue, stage):
    await trade(venue, stage, stage.units)
    stage.live[0]["reduceOnly"] = "false"
    assert (await venue.position(stage.symbol)).stop is None


@okx
async def test_the_users_own_stop_is_left_alone_and_its_fill_is_manual(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    stage.new_algo({"ordType": "conditional", "side": "sell", "sz": "20", "slTriggerPx": "59900"})
    await venue.set_stops(stage.symbol, order.stop, None)
    stage.move(59_800)
    assert [deal.cause for deal in await deals_since(venue, order)] == ["order", "manual"]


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


def binance(bars, ignores_start):
    def serve(request):
        assert "X-MBX-APIKEY" not in request.headers
        market = {"symbol": "BTCUSDT", "baseAsset": "BTC", "quoteAsset": "USDT", "status": "TRADING", "filters": []}
        if request.path == "/fapi/v1/klines":
            rows = [[bar[0] * 1000, *map(str, bar[1:6])] for bar in bars.tolist()]
            limit, start = int(request.fields["limit"]), int(request.fields["startTime"])
            return rows[-limit:] if ignores_start else [row for row in rows if row[0] >= start][: min(limit, 400)]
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
            assert (await venue.bars(symbol, HOUR, times[0], times[-1] + 1)).tolist() == bars[-kept:-1].tolist()
            assert (await venue.bars(symbol, HOUR, times[-9], times[-5])).tolist() == bars[-9:-5].tolist()
            assert not len(await venue.bars(symbol, HOUR, times[0] - 4000 * HOUR, times[0]))
            assert (await venue.spec(symbol)).step > 0
            with pytest.raises(UserError, match=r"cannot attach a stop.*bybit or okx"):
                await venue.require_trading(symbol)
            with pytest.raises(UserError, match="only bars"):
                await venue.account()
