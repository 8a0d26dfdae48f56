"""The traps of crypto exchanges, and of the library between us and them."""

import asyncio
import logging
import sys
import time
import traceback
from decimal import Decimal
from unittest.mock import patch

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
from tests.bot.venues.test_contract import deals_since, history_of, order_for, position_of, quote_of, trade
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
    now = [(20_000 * 24 + 13.5) * HOUR]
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
    with patch.dict(sys.modules):
        for name in [name for name in sys.modules if name.startswith(("ccxt", "bot.venues.ccxt"))]:
            del sys.modules[name]
        sys.modules["ccxt"] = None
        with pytest.raises(UserError, match=r'pip install ".\[ccxt\]"'):
            connect("bybit")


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
    assert (await quote_of(venue, stage.symbol)).margin_rate == 0.1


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
            await position_of(venue, stage.symbol)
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


REJECTED = {
    "bybit": (10006, 429, 110090, 110120, 110121, 110123, 110125, 30208, 30209, 110_999, 30003),
    "okx": ("50011", "50013", "50023", "51137", "51138", "51186", "51008_1001", "54999"),
}
IN_DOUBT = {
    "bybit": (10000, 10014, 10016, 110072, 999_999),
    "okx": ("50001", "50004", "50026", "51016", "51054", "51149"),
}


async def test_an_error_is_a_rejection_only_if_nothing_can_have_been_done_and_keeps_its_words(venue, stage):
    cases = [(code, "some words", "rejected") for code in REJECTED[stage.name]]
    cases += [(code, "some words", "unknown") for code in IN_DOUBT[stage.name]]
    cases += [(REJECTED[stage.name][-2], words, "unknown") for words in ("Order timed out", "Duplicated id")]
    for code, words, state in cases:
        order = await order_for(venue, stage, stage.units)
        stage.canned[stage.order_path] = stage.refusal(stage.log[-1]._replace(method="POST"), code, words)
        answer = await venue.send(order)
        assert (answer.state, str(code)[:5] in answer.detail, words in answer.detail) == (state, True, True), code
    assert [request.method for request in stage.log].count("POST") == len(cases)


@okx
async def test_a_stop_that_is_refused_under_a_code_of_success_leaves_the_old_one(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    refusal = {"code": "0", "msg": "", "data": [{"algoId": "", "sCode": "51280", "sMsg": "wrong side"}]}
    stage.canned = {"/api/v5/trade/order-algo": refusal, stage.order_path: refusal}
    assert "wrong side" in await venue.set_stops(stage.symbol, order.stop + 1, None)
    assert (stage.uncovered, (await position_of(venue, stage.symbol)).stop) == (0, order.stop)
    assert (await venue.send(await order_for(venue, stage, stage.units))).state == "rejected"


@pytest.mark.parametrize(
    ("stage", "reply"),
    [
        (
            "bybit",
            (403, "{ error:The Amazon CloudFront distribution is configured to block access from your country }"),
        ),
        ("bybit", {"retCode": 10024, "retMsg": "Compliance rules triggered"}),
        ("okx", {"code": "1", "msg": "", "data": [{"sCode": "51155", "sMsg": "local compliance restrictions"}]}),
        ("okx", (451, "")),
    ],
    indirect=["stage"],
)
async def test_a_block_says_what_to_do_and_blames_no_key(venue, stage, reply, monkeypatch):
    order = await order_for(venue, stage, stage.units)
    monkeypatch.setattr(stage, "answer", lambda _: reply)
    with pytest.raises(UserError, match=r"does not serve this country.*`broker.exchange`.*`broker.host`"):
        await venue.instrument(stage.symbol)
    answer = await venue.send(order)
    assert (answer.state, "does not serve" in answer.detail, "key" in answer.detail) == ("rejected", True, False)


@bybit
async def test_a_ban_for_too_many_requests_passes(venue, stage):
    stage.canned["/v5/market/time"] = 403, "access too frequent"
    with pytest.raises(VenueError, match="ten minutes"):
        await history_of(venue, stage.symbol, None)


async def test_every_request_goes_to_the_regional_host(stage):
    stage.host, stage.hosts = "eea.okx.com", ("api.bybit.kz", "api-demo.bybit.kz")
    stage.keys["host"] = {"bybit": "https://api.bybit.kz/", "okx": "eea.okx.com"}[stage.name]
    async with stage.connect() as venue:
        await venue.instrument(stage.symbol)
        await trade(venue, stage, stage.units)
    assert {request.host for request in stage.log} == ({*stage.hosts} if stage.name == "bybit" else {stage.host})


async def test_a_host_that_cannot_be_used_is_refused():
    with pytest.raises(ValueError, match="only the host"):
        CcxtSettings(kind="ccxt", exchange="okx", host="http://eea.okx.com/api")
    with pytest.raises(UserError, match=r"remove `broker.host`"):
        await open_venue(CcxtSettings(kind="ccxt", exchange="kraken", host="exchange.test"), OWNER).__aenter__()


async def test_requests_go_through_the_proxy_of_the_environment(monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{port}")
        # The host is this server too, so that nothing can leave the machine.
        settings = CcxtSettings.model_construct(kind="ccxt", exchange="okx", host=f"127.0.0.1:{port}")
        async with open_venue(settings, OWNER) as venue:
            with pytest.raises(VenueError):
                await venue.instrument("BTC/USDT")
    assert asked[0] == f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n".encode()


async def test_a_reply_that_makes_no_sense_is_a_passing_fault(venue, stage):
    path = {"bybit": "/v5/position/list", "okx": "/api/v5/account/positions"}[stage.name]
    for reply in ("<html>", {"retCode": 0, "code": "0"}, (503, "")):
        stage.canned[path] = reply
        with pytest.raises(VenueError):
            await position_of(venue, stage.symbol)


def garble(stage, monkeypatch, field, value):
    """In every reply from now on, at any depth. With `...` for the value, these fields are left out."""

    def garbled(part):
        if isinstance(part, dict):
            kept = {name: each for name, each in part.items() if value is not ... or name not in field.split()}
            return {name: value if name == field else garbled(each) for name, each in kept.items()}
        return [garbled(each) for each in part] if isinstance(part, list) else part

    answer = stage.answer
    monkeypatch.setattr(stage, "answer", lambda request: garbled(answer(request)))


@pytest.mark.parametrize(
    ("call", "on_bybit", "on_okx", "value"),
    [
        ("account", "equity", "eq", "NaN"),
        ("positions", "avgPrice", "avgPx", "NaN"),
        ("histories", "execFee", "fee", "NaN"),
        ("histories", "execId", "billId", None),
        ("find", "cumExecQty", "accFillSz", "NaN"),
    ],
)
async def test_a_field_that_cannot_be_booked_is_a_passing_fault(
    venue, stage, monkeypatch, call, on_bybit, on_okx, value
):
    order, _ = await trade(venue, stage, stage.units)
    garble(stage, monkeypatch, on_bybit if stage.name == "bybit" else on_okx, value)
    cursors = {stage.symbol: order.history_cursor}
    arguments = {"account": (), "histories": (cursors,), "find": (order,)}.get(call, ([stage.symbol],))
    with pytest.raises(VenueError, match="cannot be read"):
        await getattr(venue, call)(*arguments)


async def test_replies_may_lack_every_field_that_is_not_needed(venue, stage, monkeypatch):
    unneeded = """feeCurrency feeRate execValue seq createType stopOrderType takeProfit rejectReason nextPageCursor
        totalOrderIM maxMktOrderQty minNotionalValue positionIdx leverage lastPrice retExtInfo retMsg msg sMsg
        maxMktSz perm imr lever last tpTriggerPx pnl posSide cancelSourceReason actualSide ccy"""
    garble(stage, monkeypatch, unneeded, ...)
    await venue.require_trading(stage.symbol)
    order, answer = await trade(venue, stage, stage.units)
    assert (answer[:2], (await venue.account()).equity) == (("ended", stage.units), float(stage.equity))
    assert (await position_of(venue, stage.symbol))[:3] == (stage.units, stage.ask, order.stop)
    assert (await quote_of(venue, stage.symbol))[1:] == (stage.bid, stage.ask, True, 1, 1)
    assert [(deal.units, deal.order) for deal in await deals_since(venue, order)] == [(stage.units, order.id)]


async def test_a_bad_price_or_a_position_in_hedge_mode_holds_up_no_other_symbol(venue, stage):
    bad = stage.on(stage.symbols[1])
    bad.trade_by_hand(bad.units)
    bad.bid, stage.hedged = float("inf"), True
    assert list(await venue.quotes([*stage.symbols, "NOSUCH", "BTC/USDT"])) == [stage.symbol, stage.symbols[2]]
    report = (await venue.positions(stage.symbols))[bad.symbol]
    assert (report.units, report.opposing_units) == (0, bad.units)


async def test_polls_do_not_read_the_markets_again_for_an_unknown_symbol(venue, stage, clock):
    await venue.positions([stage.symbol, "NOSUCH"])
    clock(3600)
    stage.log.clear()
    assert (await venue.positions([stage.symbol, "NOSUCH"]))["NOSUCH"].units == 0
    assert stage.requests == {"bybit": 1, "okx": 2}[stage.name]


@okx
async def test_an_adds_stop_is_not_put_back_once_it_has_been_moved(venue, stage):
    await trade(venue, stage, stage.units)
    add, _ = await trade(venue, stage, stage.units, stop=Decimal(59_000))
    await venue.set_stops(stage.symbol, Decimal(59_800), None)
    await venue.send(await order_for(venue, stage, stage.units, stop=Decimal(59_800)))
    await venue.find(add)
    assert ((await position_of(venue, stage.symbol)).stop, stage.uncovered) == (59_800, 0)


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
    _, cursor = await history_of(venue, stage.symbol, None)
    sizes = [Decimal(size) / 1000 for size in range(1, 241)]
    for place, size in enumerate(sizes):
        stage.ahead = {0: -20, 150: -8, 200: -1}.get(place, stage.ahead // DAY) * DAY
        stage.trade_by_hand(size)
    for row in stage.history:
        row["clOrdId"] = OWNER  # which spares OKX a look-up for each
    stage.ahead = 0
    deals, cursor = await history_of(venue, stage.symbol, cursor)
    assert [deal.units for deal in deals] == sizes
    assert (await history_of(venue, stage.symbol, cursor))[0] == []


async def test_a_deal_that_shows_late_is_not_missed_and_an_earlier_one_is_not_ours(venue, stage, clock):
    stage.trade_by_hand(stage.units / 2)
    clock(1)
    _, cursor = await history_of(venue, stage.symbol, None)
    stage.trade_by_hand(stage.units)
    late = stage.history.pop()
    clock(600)
    deals, cursor = await history_of(venue, stage.symbol, cursor)
    stage.history.append(late)
    assert deals == []
    assert [deal.units for deal in (await history_of(venue, stage.symbol, cursor))[0]] == [stage.units]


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
    assert (await position_of(venue, stage.symbol))[2:4] == (order.stop, order.take)
    assert await venue.set_stops(stage.symbol, order.stop, None) is None
    assert (await position_of(venue, stage.symbol))[2:4] == (order.stop, None)


async def test_a_busy_exchange_has_not_refused_the_stop(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    path, code = {"bybit": ("/v5/position/trading-stop", 10006), "okx": ("/api/v5/trade/order-algo", "50011")}[
        stage.name
    ]
    stage.canned[path] = stage.refusal(stage.log[-1], code, "Too many requests")
    with pytest.raises(VenueError, match="Too many"):
        await venue.set_stops(stage.symbol, order.stop + 1, None)
    assert (await position_of(venue, stage.symbol)).stop == order.stop


@okx
@pytest.mark.parametrize("side", [1, -1])
async def test_a_stop_left_behind_is_shown_and_is_not_taken_for_the_next_positions(venue, stage, side):
    first, _ = await trade(venue, stage, stage.units, stop=Decimal(59_900))
    await trade(venue, stage, -stage.units, reduce_only=True)
    assert (await position_of(venue, stage.symbol))[::2][:2] == (0, first.stop)
    await venue.send(second := await order_for(venue, stage, side * stage.units))
    assert (await position_of(venue, stage.symbol)).stop is None
    await venue.find(second)
    assert ((await position_of(venue, stage.symbol)).stop, stage.resting) == (second.stop, 1)


@okx
async def test_a_stop_that_could_open_a_position_does_not_count(venue, stage):
    await trade(venue, stage, stage.units)
    stage.live[0]["reduceOnly"] = "false"
    assert (await position_of(venue, stage.symbol)).stop is None


@okx
async def test_the_users_own_stop_is_left_alone_and_its_fill_is_manual(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    stage.new_algo({"ordType": "conditional", "side": "sell", "sz": "20", "slTriggerPx": "59900"})
    await venue.set_stops(stage.symbol, order.stop, None)
    stage.move(59_800)
    assert [deal.cause for deal in await deals_since(venue, order)] == ["order", "manual"]
