"""OANDA's own traps."""

import asyncio
import logging
import os
import random
import socket
import ssl
import threading
import time
import traceback
from collections import Counter
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import attrgetter
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from bot.config.brokers import OandaSettings
from bot.errors import UserError
from bot.venues.oanda import api
from bot.venues.oanda.history import TransactionCursor, TransactionHistory
from bot.venues.oanda.replies import TradeChange, Transaction
from bot.venues.venue import DelistedError, VenueError
from strategies.market.synthetic import synthetic_bars
from strategies.settings import DAY
from tests.bot.venues.fakes import OWNER, oanda, on_clock
from tests.bot.venues.fakes.oanda.account import Account
from tests.bot.venues.fakes.oanda.description import FILE, BreachError, description
from tests.bot.venues.fakes.oanda.server import SILENCE, TOKEN, refusal
from tests.bot.venues.test_contract import deals_since, history_of, order_for, position_of, quote_of, trade
from tests.clocks import FastClock
from tests.helpers import shared

both_accounts = pytest.mark.parametrize("stage", oanda.VARIANTS, indirect=True)


@pytest.fixture
def stage(request):
    with oanda.stage(getattr(request, "param", "oanda-netting"), request) as stage:
        yield stage


@pytest.fixture
def unpaced(monkeypatch):
    monkeypatch.setattr(api.RateLimiter, "wait", lambda _: asyncio.sleep(0))


def settings(**keys):
    return OandaSettings.model_validate({"kind": "oanda", "account": Account.id} | keys)


def reply_once(stage, pattern, status, body):
    stage.server.intercept(pattern, lambda _: (status, body))


def leave_out(stage, pattern, *names):
    """The next such reply lacks these fields, at any depth."""

    def without(value):
        if isinstance(value, dict):
            return {name: without(each) for name, each in value.items() if name not in names}
        return list(map(without, value)) if isinstance(value, list | tuple) else value

    stage.server.intercept(pattern, lambda serve: without(serve()))


def just_before(stage, pattern, event):
    stage.server.intercept(pattern, lambda serve: (event(), serve())[1])


@pytest.mark.parametrize(
    ("typed", "url", "demo"),
    [
        ("https://api-fxpractice.oanda.com/v3/", "https://api-fxpractice.oanda.com", True),
        ("https://api-fxtrade.oanda.com/", "https://api-fxtrade.oanda.com", False),
        ("https://api-fxpractice.oanda.com.example/v3", "https://api-fxpractice.oanda.com.example", False),
        ("http://localhost:8080/v3", "http://localhost:8080", True),
        ("http://[::1]:8080", "http://[::1]:8080", True),
    ],
)
def test_only_the_practice_server_and_loopback_are_demo(typed, url, demo):
    assert (settings(url=typed).url, settings(url=typed).demo, settings().demo) == (url, demo, True)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({"url": "http://api-fxtrade.oanda.com"}, "unencrypted"),
        ({"url": "https://me:word@api-fxtrade.oanda.com"}, "keep the login out"),
        ({"url": "api-fxtrade.oanda.com"}, "write https://HOST"),
        ({"url": "https://api-fxtrade.oanda.com/v1"}, "write https://HOST"),
        ({"account": "101/../002"}, "v20 account's id"),
        ({"account": TOKEN}, "v20 account's id"),
    ],
)
def test_unsafe_settings_are_refused(keys, advice):
    with pytest.raises(ValidationError, match=advice):
        settings(**keys)


def test_the_stand_in_holds_requests_to_oandas_description():
    shared(FILE)
    path, login = f"/v3/accounts/{Account.id}/orders", {"Authorization": "Bearer x"}
    order = {"type": "MARKET", "units": "1"}
    description().check_request("POST", path, {}, login, {"order": order})
    for query, headers, fields in (
        ({}, login, {"units": 1}),
        ({}, login, {"stopLossOnFill": {"level": "1"}}),
        ({}, login, {"positionFill": "CLOSE"}),
        ({"fast": "true"}, login, {}),
        ({}, {}, {}),
        ({}, login | {"X-Key": "1"}, {}),
    ):
        with pytest.raises(BreachError):
            description().check_request("POST", path, query, headers, {"order": order | fields})


@pytest.mark.parametrize("units", ["1.5", "1E+4"])
def test_the_stand_in_refuses_excess_decimals_and_exponents(stage, units):
    with pytest.raises(BreachError):
        stage.trade_by_hand(units)


async def test_symbols_and_their_steps(venue):
    assert {(await venue.spec(symbol)).name for symbol in ("EURUSD", "EUR/USD", "EUR_USD", "eurusd")} == {"EUR_USD"}
    assert (await venue.spec("SPX500_USD"))[1:5] == (Decimal("0.1"), Decimal("0.1"), 10**8, Decimal("0.1"))
    assert (await venue.spec("XAU_USD")).tick == Decimal("0.001")
    with pytest.raises(UserError, match="nearest are SPX500_USD"):
        await venue.spec("SPX500")


async def test_sizes_and_prices_are_sent_as_plain_signed_text(venue, stage):
    _, answer = await trade(venue, stage, Decimal("-1.0000E+4"), stop=Decimal("1.1200000"), take=Decimal("1.05"))
    assert answer.filled == -10_000
    assert (await position_of(venue, stage.symbol))[2:4] == (Decimal("1.12"), Decimal("1.05"))


async def test_conversion_and_margin_follow_the_account(venue, stage):
    stage.account.details["marginRate"] = "0.1"
    assert (await quote_of(venue, "USDJPY"))[4:] == (pytest.approx(1 / 150), 0.1)
    leave_out(stage, "pricing", "homeConversions")
    assert (await quote_of(venue, "USDJPY")).conversion == pytest.approx(1 / 150)
    stage.account.details["currency"] = "CHF"
    await venue.account()
    assert (await quote_of(venue, "USDJPY")).conversion == pytest.approx(1 / 150)
    leave_out(stage, "pricing", "homeConversions")
    assert await venue.quotes(["USDJPY"]) == {}


async def test_a_closed_or_empty_market_is_not_tradeable(venue, stage):
    leave_out(stage, "pricing", "bids")
    assert (await quote_of(venue, stage.symbol))[1:4] == (stage.bid, stage.ask, False)
    stage.instrument.tradeable = False
    assert not (await quote_of(venue, stage.symbol)).tradeable
    order, answer = await trade(venue, stage, stage.units)
    assert answer == await venue.find(order) == ("rejected", 0, "MARKET_HALTED")  # in a reply of 201


@pytest.mark.parametrize("timeframe", [5, 14_400, 86_400, 604_800])
async def test_candles_are_bids_in_utc_with_the_opening_spread(venue, stage, timeframe):
    bars = synthetic_bars(10, timeframe, int(time.time()))
    bars["spread"] = [points / 1e5 for points in range(10)]
    stage.add_bars(timeframe, bars)
    page = await venue.bars(stage.symbol, timeframe, int(bars["time"][0]), int(time.time()) + 86_400)
    assert page[["time", "close", "spread"]].tolist() == bars[["time", "close", "spread"]].tolist()
    assert not len(await venue.bars(stage.symbol, timeframe, int(time.time()) + 60, int(time.time()) + 600))
    assert not len(await venue.bars(stage.symbol, timeframe, -timeframe, timeframe))


async def test_a_candle_that_oanda_has_not_completed_is_held_back(venue, stage):
    prices = dict.fromkeys("ohlc", "1.1")
    candles = [{"time": "60.000000000", "mid": prices}, {"time": "120.000000000", "bid": prices, "complete": False}]
    reply_once(stage, "candles", 200, {"candles": candles})
    assert (await venue.bars(stage.symbol, 60, 0, 600)).tolist() == [(60, 1.1, 1.1, 1.1, 1.1, 0, 0)]


async def test_accounts_that_we_cannot_trade_are_refused(venue, stage):
    stage.server.properties["mt4AccountID"] = 1234567
    with pytest.raises(UserError, match="MetaTrader 4"):
        await venue.require_trading(stage.symbol)
    async with stage.connect() as other:
        reply_once(stage, "/accounts$", *refusal(503, "Service unavailable"))
        with pytest.raises(VenueError):
            await other.require_trading(stage.symbol)
        reply_once(stage, "/accounts$", 404, b"")
        await other.require_trading(stage.symbol)
    stage.account.details["guaranteedStopLossOrderMode"] = "REQUIRED"
    await venue.account()
    with pytest.raises(UserError, match="guaranteed stops"):
        await venue.require_trading(stage.symbol)


@pytest.mark.parametrize(
    ("status", "body", "state"),
    [
        (400, {"orderRejectTransaction": {"rejectReason": "UNITS_LIMIT_EXCEEDED"}}, "rejected"),
        (*refusal(401, "Insufficient authorization to perform request."), "rejected"),
        (*refusal(403, "The Account is not tradeable"), "rejected"),
        (*refusal(429, "Too many requests"), "rejected"),
        (*refusal(500, "Internal server error"), "unknown"),
        (*refusal(408, "Timeout"), "unknown"),
        (400, b"<html>", "unknown"),
        (307, b"", "unknown"),
        (201, b'{"orderFillTr', "unknown"),
        (201, {}, "unknown"),
        (201, {"orderCreateTransaction": {"id": "2"}}, "accepted"),
        (201, {"orderFillTransaction": {"id": "3"}}, "accepted"),
    ],
)
async def test_only_a_definite_refusal_is_a_rejection_and_nothing_is_sent_twice(venue, stage, status, body, state):
    reply_once(stage, "POST", status, body)
    answer = await venue.send(await order_for(venue, stage, stage.units))
    assert (answer.state, answer.filled, stage.orders) == (state, 0, 1)


async def test_a_reply_that_hangs_is_unknown(venue, stage, monkeypatch):
    order, released = await order_for(venue, stage, stage.units), threading.Event()
    stage.server.intercept("POST", lambda _: released.wait() and SILENCE)
    monkeypatch.setattr(api, "_DEADLINE", 0.05)
    assert (await venue.send(order)).state == "unknown"
    released.set()


async def test_a_broken_tls_record_is_a_passing_fault(stage, monkeypatch):
    authority, serving, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.configure_trust(trusting)
    monkeypatch.setattr(api.httpx, "AsyncClient", partial(api.httpx.AsyncClient, verify=trusting))

    async def garble(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        os.write(writer.get_extra_info("socket").fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
        writer.transport.abort()

    async with await asyncio.start_server(garble, "127.0.0.1", 0, ssl=serving) as server:
        stage.keys["url"] = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with stage.connect() as venue:
            with pytest.raises(VenueError, match="did not come"):
                await venue.account()


async def test_an_order_that_never_left_is_rejected(venue, stage):
    entry, _ = await trade(venue, stage, stage.units)
    assert (await venue.send(entry._replace(expires=time.time() - 1))).state == "rejected"
    closing = await order_for(venue, stage, -stage.units, reduce_only=True)
    reply_once(stage, "openTrades", *SILENCE)
    assert (await venue.send(closing)).state == "rejected"
    assert stage.orders == 1
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        stage.keys["url"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        async with stage.connect() as unreachable:
            answer = await unreachable.send(entry)
    assert (answer.state, "cannot connect" in answer.detail) == ("rejected", True)


async def test_an_id_that_filled_twice_is_counted_twice(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    await venue.send(order)
    assert (await venue.find(order)).filled == stage.net == 2 * stage.units


async def test_the_history_is_read_past_its_page_of_a_thousand(venue, stage):
    order = await order_for(venue, stage, stage.units)
    for _ in range(1999):  # so that a page ends between the order and its fill
        stage.account.record("CLIENT_CONFIGURE", alias="main")
    await venue.send(order)
    leave_out(stage, "sinceid", "lastTransactionID")
    assert (await venue.find(order))[:2] == ("ended", stage.units)
    assert [deal.order for deal in await deals_since(venue, order)] == [order.id]


@both_accounts
async def test_an_exit_spares_the_users_older_trade_and_is_found_after_a_lost_reply(venue, stage):
    stage.trade_by_hand(stage.units / 2)
    entry, _ = await trade(venue, stage, stage.units)
    opened = await deals_since(venue, entry)
    for _ in range(2):
        stage.lose_next_reply()
        order, answer = await trade(venue, stage, -stage.units / 2, reduce_only=True)
        assert answer.state == "unknown"
        async with stage.connect() as restarted:
            assert (await restarted.find(order))[:2] == ("ended", order.units)
            opened += await deals_since(restarted, entry, opened)
        assert (opened[-1].cause, opened[-1].order) == ("order", order.id)
    assert [(each["currentUnits"], "clientExtensions" in each) for each in stage.trades] == [(stage.units / 2, False)]


async def test_an_exit_that_loses_the_race_with_our_stop_spares_the_users_trade(venue, stage):
    await trade(venue, stage, stage.units)
    stage.trade_by_hand(stage.units)
    just_before(stage, oanda.ORDER, lambda: stage.move(1.05))
    order, answer = await trade(venue, stage, -stage.units, reduce_only=True)
    assert (answer.state, stage.net) == ("rejected", stage.units)
    assert [deal.cause for deal in await deals_since(venue, order)] == ["stop"]


async def test_beside_the_users_trade_a_cut_closes_ours_oldest_first_as_one_order(venue, stage):
    stage.trade_by_hand(stage.units)
    for units in (1000, 2000, 4000):
        await trade(venue, stage, Decimal(units))
    order, answer = await trade(venue, stage, Decimal(-3500), reduce_only=True)
    assert answer == await venue.find(order) == ("ended", -3500, "")
    assert [(deal.order, deal.units) for deal in await deals_since(venue, order)] == [
        (order.id, -each) for each in (1000, 2000, 500)
    ]
    assert ([each["currentUnits"] for each in stage.trades], stage.uncovered) == ([stage.units, 3500], 0)


async def test_a_cut_by_trades_has_not_ended_while_one_close_may_be_on_its_way(venue, stage):
    stage.trade_by_hand(stage.units)
    for units in (1000, 2000, 4000):
        await trade(venue, stage, Decimal(units))
    delayed = []
    just_before(
        stage, oanda.ORDER, lambda: stage.server.intercept(oanda.ORDER, lambda serve: delayed.append(serve) or SILENCE)
    )
    order, answer = await trade(venue, stage, Decimal(-7000), reduce_only=True)
    assert (answer.state, (await venue.find(order)).state, stage.net) == ("unknown", "unknown", stage.units + 6000)
    with on_clock(FastClock(time.time() + 61)):
        assert (await venue.find(order))[:2] == ("ended", -1000)
    delayed[0]()
    assert ((await venue.find(order))[:2], stage.net) == (("ended", -3000), stage.units + 4000)


@pytest.fixture
async def us_venue(stage):
    stage.account.id = stage.keys["account"] = "101-001-1234567-001"
    async with stage.connect() as venue:
        yield venue


async def test_on_a_us_account_no_two_trades_get_one_size(us_venue, stage):
    filled = [(await trade(us_venue, stage, Decimal(units)))[1].filled for units in (3000, 1000, 1000, 1000)]
    assert filled == [3000, 1000, 999, 998]
    assert (await trade(us_venue, stage, Decimal(-2002), reduce_only=True))[1].filled == -1999
    _, answer = await trade(us_venue, stage, Decimal(-1), reduce_only=True)
    assert (answer.state, "two trades of one size" in answer.detail) == ("rejected", True)
    assert (await trade(us_venue, stage, Decimal(-9000), reduce_only=True))[1].filled == -3998


@pytest.mark.parametrize("side", [1, -1])
async def test_a_us_account_refuses_none_of_our_adds_cuts_and_levels(us_venue, stage, side, unpaced):
    draw = random.Random(side)
    for _ in range(12):
        stop, take = (Decimal("1.1") + way * Decimal(draw.randint(1, 3)) / 100 for way in (-side, side))
        if abs(stage.net) < 5000 or draw.random() < 0.6:
            _, answer = await trade(us_venue, stage, Decimal(side * draw.choice([1000, 3000])), stop=stop, take=take)
        else:
            _, answer = await trade(us_venue, stage, Decimal(-side * 2000), reduce_only=True)
            assert await us_venue.set_stops(stage.symbol, stop, take) is None
        assert (answer.state, answer.detail) == ("ended", "")
        assert {
            (Decimal(each["stopLossOrder"]["price"]), Decimal(each["takeProfitOrder"]["price"]))
            for each in stage.trades
        } == {(stop, take)}


async def test_the_rule_of_us_accounts_is_learned_from_a_refusal(venue, stage, monkeypatch):
    monkeypatch.setattr(Account, "fifo", True)
    answers = [(await trade(venue, stage, stage.units))[1] for _ in range(3)]
    assert [each.filled for each in answers] == [stage.units, 0, stage.units - 1]
    assert answers[1].detail.startswith("FIFO_VIOLATION_SAFEGUARD_VIOLATION: ")


@pytest.mark.parametrize("side", [1, -1])
async def test_an_entry_is_cut_to_what_the_largest_position_leaves(venue, stage, side):
    stage.account.instruments["EUR_USD"].largest_position = 1500
    stage.trade_by_hand(Decimal(200 * side))
    answers = [(await trade(venue, stage, Decimal(1000 * side)))[1] for _ in range(3)]
    assert [each.filled * side for each in answers] == [1000, 300, 0]
    assert (stage.orders, "at most 1500 units" in answers[2].detail) == (2, True)


async def test_at_the_limit_on_open_trades_an_add_says_so_and_a_cut_makes_room(venue, stage):
    stage.account.most_trades = 2
    answers = [(await trade(venue, stage, stage.units))[1] for _ in range(3)]
    assert (answers[2].state, "as many open trades as OANDA allows" in answers[2].detail) == ("rejected", True)
    await trade(venue, stage, -stage.units, reduce_only=True)
    assert (await trade(venue, stage, stage.units))[1].filled == stage.units


@pytest.mark.parametrize("stage", ["oanda-hedging"], indirect=True)
async def test_an_entry_opens_nothing_against_our_own_trade(venue, stage):
    await trade(venue, stage, stage.units)
    assert ((await trade(venue, stage, -stage.units))[1].state, len(stage.trades)) == ("rejected", 1)


async def test_a_close_by_hand_long_after_a_lost_exit_is_the_users(venue, stage):
    stage.trade_by_hand(stage.units)
    await trade(venue, stage, stage.units)
    stage.lose_next_order()
    order, _ = await trade(venue, stage, -stage.units, reduce_only=True)
    stage.account.transactions[-1]["time"] = "2020-01-01T00:00:00.000000000Z"
    stage.close_by_hand()
    assert (await venue.find(order)).state == "unknown"
    assert [deal.cause for deal in await deals_since(venue, order)] == ["manual"]


@both_accounts
async def test_an_entry_never_nets_against_the_users_trade(venue, stage):
    stage.trade_by_hand(-stage.units)
    hedging = stage.account.hedging
    assert (await position_of(venue, stage.symbol)).opposing_units == (0 if hedging else -stage.units)
    assert (await trade(venue, stage, stage.units))[1].filled == (stage.units if hedging else 0)
    assert stage.trades[0]["currentUnits"] == -stage.units


async def test_another_bots_trades_and_other_instruments_are_not_ours(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    async with stage.connect("hb9z8y") as other:
        assert (await position_of(other, stage.symbol)).units == 0
        assert await deals_since(other, order) == []
    assert (await position_of(venue, "XAU_USD")).units == 0
    assert (await history_of(venue, "XAU_USD", order.history_cursor))[0] == []


async def test_only_our_share_of_financing_and_of_a_fill_is_booked(venue, stage):
    stage.trade_by_hand(stage.units)
    await trade(venue, stage, stage.units)
    _, cursor = await history_of(venue, stage.symbol, None)
    stage.charge_swap(1.5)
    stage.account.trades[1]["financing"] = Decimal("-0.25")
    stage.move(1.1011)
    stage.trade_by_hand(-3 * stage.units)
    (swap, closed), _ = await history_of(venue, stage.symbol, cursor)
    assert (swap.cause, swap.units, swap.fee) == ("swap", 0, 1.5)
    assert (closed.cause, closed.units, closed.price, closed.profit) == ("manual", -stage.units, 1.1011, 10)
    assert closed.fee == pytest.approx(0.5 + 0.25)


async def test_a_margin_closeout_is_a_liquidation(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    stage.account.close(stage.account.trades[0], reason="MARGIN_CLOSEOUT")
    assert [deal.cause for deal in await deals_since(venue, order)] == ["order", "liquidation"]


def read(cursor, transactions):
    history = TransactionHistory(OWNER, "EUR_USD", cursor)
    history.read(map(Transaction.model_validate, transactions))
    return history


def test_dividends_and_financing_that_names_no_trade_are_booked():
    dividends = [{"tradeID": "2", "dividendAdjustment": "0.75"}, {"tradeID": "3", "dividendAdjustment": "9"}]
    positions = [{"instrument": "EUR_USD", "financing": "-2"}, {"instrument": "XAU_USD", "financing": "-9"}]
    transactions = [
        {"id": "5", "type": "DIVIDEND_ADJUSTMENT", "openTradeDividendAdjustments": dividends},
        {"id": "6", "type": "DAILY_FINANCING", "financing": "-11", "positionFinancings": positions},
    ]
    history = read(TransactionCursor(last=4, trades={2: None}).model_dump_json(), transactions)
    assert [deal.fee for deal in history.deals] == [-0.75, 2]


@given(st.lists(st.tuples(st.sampled_from([OWNER, "user", "close", "swap"]), st.integers(-5, 5))), st.booleans())
def test_deals_add_up_to_our_trades_from_mark_to_mark(steps, hedging):
    account, deals = Account(hedging), []
    cursor = start = TransactionCursor(last=1, trades={}).model_dump_json()
    for index, (who, units) in enumerate(steps):
        order = {"type": "MARKET", "instrument": "EUR_USD", "units": f"{units or 6}", "timeInForce": "FOK"}
        if who == OWNER:
            order |= {name: {"id": f"{OWNER}{index}"} for name in ("clientExtensions", "tradeClientExtensions")}
        if who == "swap":
            account.finance("EUR_USD", Decimal(units))
        elif who == "close" and account.trades:
            account.close(account.trades[units % len(account.trades)], "1")
        else:
            account.market_order(order)
        history = read(cursor, account.transactions)
        deals, cursor = deals + history.deals, history.cursor.model_dump_json()
    ours = [each for each in account.trades if "clientExtensions" in each]
    assert sum(deal.units for deal in deals) == sum(each["currentUnits"] for each in ours)
    assert list(TransactionCursor.model_validate_json(cursor).trades) == [int(each["id"]) for each in ours]
    assert deals == read(start, account.transactions).deals


async def test_optional_fields_may_be_absent(venue, stage):
    leave_out(stage, "instruments", "minimumTradeSize", "maximumOrderUnits", "tradeUnitsPrecision", "marginRate")
    leave_out(stage, "summary", "marginUsed", "hedgingEnabled", "guaranteedStopLossOrderMode")
    leave_out(stage, "pricing", "tradeable", "homeConversions", "closeoutBid", "closeoutAsk")
    leave_out(stage, "openTrades", "lastTransactionID")
    leave_out(stage, "sinceid", "clientOrderID", "commission", "financing", "pl", "price")
    assert (await quote_of(venue, stage.symbol))[3:] == (True, 1, 1)
    order, _ = await trade(venue, stage, stage.units)
    assert [deal[2:] for deal in await deals_since(venue, order)] == [
        (stage.units, stage.ask, 0, "order", order.id, None)
    ]
    leave_out(stage, "openTrades", "currentUnits")
    with pytest.raises(VenueError, match="lacks its id, instrument, size or price"):
        await position_of(venue, stage.symbol)


async def test_every_trade_of_ours_gets_the_levels_and_the_users_none(venue, stage):
    stage.trade_by_hand(stage.units)
    await trade(venue, stage, stage.units, stop=Decimal("1.08"), take=Decimal("1.2"))
    await trade(venue, stage, stage.units, stop=Decimal("1.08"), take=Decimal("1.2"))
    stage.account.set_levels(stage.account.trades[2], {"stopLoss": {"price": "1.09"}, "takeProfit": None})
    assert (await position_of(venue, stage.symbol))[2:4] == (Decimal("1.08"), None)
    assert await venue.set_stops(stage.symbol, Decimal("1.09"), None) is None
    assert ((await position_of(venue, stage.symbol)).stop, stage.resting) == (Decimal("1.09"), 2)
    assert sum(line.startswith("PUT") for line in stage.server.requests) == 2
    stage.account.set_levels(stage.account.trades[1], {"stopLoss": None})
    assert (await position_of(venue, stage.symbol)).stop is None


async def test_a_refused_stop_leaves_the_old_one(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    reply_once(stage, "PUT", *refusal(400, "Too far", errorCode="PRICE_DISTANCE_MAXIMUM_EXCEEDED"))
    assert "PRICE_DISTANCE_MAXIMUM_EXCEEDED" in await venue.set_stops(stage.symbol, Decimal("0.1"), None)

    def cancel_both(_):
        stage.account.set_levels(stage.account.trades[0], {"stopLoss": None})
        return 200, {"stopLossOrderCreatedCancelTransaction": {"id": "9", "reason": "FIFO_VIOLATION"}}

    stage.server.intercept("PUT", cancel_both)
    assert "FIFO_VIOLATION" in await venue.set_stops(stage.symbol, Decimal("1.095"), None)
    assert (await position_of(venue, stage.symbol)).stop == order.stop
    reply_once(stage, "PUT", *refusal(429, "Too many requests"))
    with pytest.raises(VenueError):
        await venue.set_stops(stage.symbol, Decimal("1.095"), None)
    just_before(stage, "PUT", stage.close_by_hand)
    assert await venue.set_stops(stage.symbol, Decimal("1.095"), None) is None


async def test_stuck_queries_hold_up_no_order_and_open_few_connections(venue, stage):
    entry, _ = await trade(venue, stage, stage.units)
    order, released = await order_for(venue, stage, -stage.units, reduce_only=True), threading.Event()
    for _ in range(10):
        just_before(stage, "sinceid", released.wait)
    queries = asyncio.gather(*(venue.find(entry) for _ in range(10)))
    await asyncio.sleep(0)
    assert (await venue.send(order)).state == "ended"
    released.set()
    assert {answer.state for answer in await queries} == {"ended"}
    assert stage.server.connections <= 3


async def test_queries_and_their_new_connections_keep_within_oandas_rates(venue, stage, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(OandaSettings, "local", False)
    monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=lambda: 0, time=time.time))
    monkeypatch.setattr(api, "asyncio", SimpleNamespace(sleep=sleep, timeout=asyncio.timeout))
    reply_once(stage, "summary", *SILENCE)
    with pytest.raises(VenueError):
        await venue.account()
    await venue.account()
    assert waits == [0, 0, 0, 1]  # a request and its connection, twice
    for _ in range(19):
        await venue.account()
    assert waits[4:] == [0] * 18 + [1]


@pytest.mark.parametrize("token", ["", TOKEN[::-1], f"{TOKEN}\n{TOKEN}", f"{TOKEN}é", TOKEN])
async def test_a_failed_login_shows_no_part_of_the_token(stage, monkeypatch, caplog, token):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HABIBOT_BROKER_TOKEN", token)
    monkeypatch.setattr(api, "_LONGEST_BURST", 0)
    if token == TOKEN:
        stage.keys["account"] = "101-004-1234567-002"
    async with stage.connect() as venue:
        assert stage.server.requests == []
        with pytest.raises(UserError, match="HABIBOT_BROKER_TOKEN") as caught:
            await venue.account()
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert not any(token[at : at + 8] in shown for at in range(len(token) - 8))


async def test_a_server_that_quotes_the_token_is_not_repeated(venue, stage):
    reply_once(stage, "summary", *refusal(502, f"Cannot forward Bearer {TOKEN}"))
    with pytest.raises(VenueError, match=r"502 Cannot forward Bearer …$"):
        await venue.account()


@pytest.mark.parametrize("units", ["1e999", "-1e999", "NaN"])
def test_a_size_that_the_books_could_not_hold_is_not_read(units):
    with pytest.raises(ValidationError, match="units"):
        TradeChange.model_validate({"units": units})


async def test_two_hundred_symbols_start_and_are_polled_in_a_few_requests(stage):
    symbols = stage.list_symbols(200)
    for symbol in symbols:
        stage.on(symbol).instrument.terms["commission"] = {"commission": "5", "unitsTraded": "100000"}
    async with stage.connect() as venue:
        calls = venue.instrument, venue.spec, venue.require_trading
        await asyncio.gather(*(call(symbol) for symbol in symbols for call in calls))
        cursors = {symbol: each.cursor for symbol, each in (await venue.histories(dict.fromkeys(symbols))).items()}
        assert stage.requests == 6
        assert (
            len(await venue.quotes(symbols))
            == len(await venue.positions(symbols))
            == len(await venue.histories(cursors))
            == 200
        )
    assert stage.server.requests[6:] == ["GET pricing"] * 2 + ["GET openTrades", "GET transactions/sinceid"]


async def test_two_hundred_symbols_that_ask_and_order_at_once_stay_within_a_hundred_requests_a_second(
    stage, monkeypatch
):
    symbols, due, answer = (
        stage.list_symbols(200),
        [],
        api.httpx.Response(429, json={"errorMessage": "No"}, request=api.httpx.Request("GET", "")),
    )

    async def sleep(seconds):  # the clock stands still, so each wait is the second in which a request leaves
        due.append(seconds)
        await asyncio.sleep(0)

    async with stage.connect() as venue:
        order = (await order_for(venue, stage, stage.units))._replace(expires=time.time() + DAY)
    async with stage.connect() as venue:
        monkeypatch.setattr(api, "time", SimpleNamespace(monotonic=lambda: 0, time=time.time))
        monkeypatch.setattr(api, "asyncio", SimpleNamespace(sleep=sleep, timeout=asyncio.timeout))
        await venue.spec(stage.symbol)
        monkeypatch.setattr(api.httpx.AsyncClient, "request", sent := AsyncMock(return_value=answer))
        calls = [
            (
                venue.bars(each, 60, 0, 600),
                venue.spread(each),
                venue.send(order._replace(symbol=each)),
                venue.find(order),
            )
            for each in symbols
        ]
        await asyncio.gather(*chain(*calls), return_exceptions=True)
    assert (sent.call_count, len(due), max(Counter(due).values())) == (800, 801, 95)
    assert stage.server.connections == 2


async def test_of_many_orders_at_once_the_first_leave_before_the_last_are_prepared(venue, stage):
    markets = [stage.on(symbol) for symbol in stage.symbols] * 2
    orders = [await order_for(venue, each, each.units) for each in markets]
    stage.server.requests.clear()
    assert {answer.state for answer in await asyncio.gather(*map(venue.send, orders))} == {"ended"}
    assert stage.server.requests.index("POST orders") <= 2


async def test_it_states_sizes_margin_commission_and_swaps(venue, stage):
    stage.on("USDJPY").instrument.terms = {"commission": {"commission": "5", "unitsTraded": "100000"}}
    stage.on("XAUUSD").instrument.terms = {"commission": {"commission": "0"}, "minimumTradeSize": "2"}
    names = "lot_step", "min_lots", "margin_rate", "commission", "swap_long", "swap_short"
    assert [attrgetter(*names)(await venue.instrument(each)) for each in ("EURUSD", "USDJPY", "XAUUSD")] == [
        (1e-5, 1e-5, 0.02, None, 0.0323, -0.0121),
        (1e-5, 1e-5, 0.02, 5e-5, None, None),
        (0.01, 0.02, 0.02, 0, None, None),
    ]


async def test_a_dropped_instrument_gives_its_last_bars_and_one_of_another_division_is_unknown(venue, stage):
    now = int(time.time())
    stage.add_bars(3600, bars := synthetic_bars(5, 3600, now - 6 * DAY))
    stage.on("GBPUSD").add_bars(3600, synthetic_bars(5, 3600, now - 3 * DAY))
    for symbol in ("EURUSD", "GBPUSD"):
        stage.on(symbol).delist()
    assert not len(await venue.bars("EURUSD", 3600, now - 9 * DAY, now - 8 * DAY))
    assert (await venue.bars("EURUSD", 3600, now - 8 * DAY, now))["time"].tolist() == bars["time"].tolist()
    with pytest.raises(DelistedError, match="no longer offers EUR_USD"):
        await venue.bars("EURUSD", 3600, int(bars["time"][-1]) + 1, now)
    with pytest.raises(UserError, match="has no instrument 'GBPUSD'"):
        await venue.spec("GBPUSD")


async def test_a_burst_of_401s_passes_and_only_a_token_that_never_works_is_the_users_to_mend(venue, stage, monkeypatch):
    def burst(count):
        for _ in range(count):
            reply_once(stage, "summary", *refusal(401, "Insufficient authorization to perform request."))

    monkeypatch.setattr(api, "_PAUSES_AFTER_401", (0, 0))
    monkeypatch.setattr(api, "_LONGEST_BURST", 1e9)
    burst(9)
    with pytest.raises(VenueError, match=r"HABIBOT_BROKER_TOKEN.*EU and Global Markets"):
        await venue.account()
    assert (await venue.account()).equity == 100_000
    monkeypatch.setattr(api, "_LONGEST_BURST", 0)
    burst(6)
    with pytest.raises(VenueError):
        await venue.account()
    async with stage.connect() as new:
        with pytest.raises(UserError):
            await new.account()


async def test_https_proxy_carries_the_requests_and_its_refusal_is_no_doubt(stage, monkeypatch):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(OandaSettings, "local", False)
    stage.keys["url"] = stage.keys["url"].replace("http", "https")
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        async with stage.connect() as venue:
            with pytest.raises(api.NotDoneError, match=r"403 Forbidden.*HTTPS_PROXY"):
                await venue.account()
    assert asked[0].startswith(f"CONNECT 127.0.0.1:{stage.server.server_port} ".encode())
    assert TOKEN.encode() not in asked[0]
    monkeypatch.setenv("HTTPS_PROXY", "ftp://me:Xk29fq@127.0.0.1:1")
    with pytest.raises(UserError, match="HTTPS_PROXY") as caught:
        api.RestClient(settings(url=stage.keys["url"]))
    assert "Xk29fq" not in str(caught.value)


async def test_what_does_not_concern_us_may_lack_fields_or_have_odd_ones(venue, stage):
    def with_more(pattern, name, *entries):
        stage.server.intercept(pattern, lambda serve: (200, (body := serve()[1]) | {name: body[name] + list(entries)}))

    with_more("instruments", "instruments", {"name": "ODD_USD", "financing": {}}, {"type": "CFD"})
    order, _ = await trade(venue, stage, stage.units)
    with_more("openTrades", "trades", {"instrument": "XAU_USD", "stopLossOrder": {}, "clientExtensions": None})
    with_more("pricing", "prices", {"instrument": "GBP_USD", "bids": [{}]})
    stage.account.record("ORDER_CANCEL_REJECT", orderID="@mine")
    stage.account.record("MARKET_ORDER_REJECT", tradeClose={"tradeID": "@mine"})
    assert (await position_of(venue, stage.symbol)).units == stage.units
    assert (await quote_of(venue, stage.symbol)).bid == stage.bid
    assert [deal.order for deal in await deals_since(venue, order)] == [order.id]
    with pytest.raises(VenueError, match="precision of ODD_USD"):
        await venue.spec("ODD_USD")
    candles = [
        {"time": "60", "bid": dict.fromkeys("ohlc", "1.1"), "ask": {"o": "1.2"}},
        {"time": "120", "complete": False},
    ]
    reply_once(stage, "candles", 200, {"candles": candles})
    assert (await venue.bars(stage.symbol, 60, 0, 600)).tolist() == [(60, 1.1, 1.1, 1.1, 1.1, 0, 0.1)]


async def test_a_reason_that_we_do_not_know_is_kept(venue, stage):
    reply_once(
        stage,
        "POST",
        201,
        {
            "orderFillTransaction": {"id": "3", "units": "5"},
            "orderCancelTransaction": {"id": "4", "reason": "NEW_RULE"},
        },
    )
    assert (await trade(venue, stage, stage.units))[1] == ("ended", 5, "NEW_RULE")
    stage.server.intercept("POST", lambda serve: serve() and refusal(500, "Out of order", errorCode="NEW_FAULT"))
    order, answer = await trade(venue, stage, stage.units)
    assert (answer.state, answer.detail) == ("unknown", "OANDA answered 500 NEW_FAULT Out of order")
    assert (await venue.find(order))[:2] == ("ended", stage.units)
