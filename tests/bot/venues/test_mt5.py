"""MetaTrader's own traps, and what the bridge must withstand."""

import asyncio
import re
import secrets
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing
from decimal import Decimal
from types import SimpleNamespace
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import aiomqtt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from bot.config.brokers import Mt5Settings
from bot.config.load import load_config
from bot.errors import UserError
from bot.venues.mt5 import adapter, bridge, clock, command_log, history, main, terminal
from bot.venues.mt5 import deals as mt5_deals
from bot.venues.mt5.clock import ServerClock
from bot.venues.mt5.request_builder import legs_of_cut
from bot.venues.mt5.swaps import yearly_swaps
from bot.venues.mt5.wire import ForgedError, Reply, Request, Wire
from bot.venues.venue import DelistedError, OrderRequest, Quote, VenueError
from strategies.market.synthetic import synthetic_bars
from strategies.settings import DAY
from tests.bot.venues.fakes import OWNER, mt5, on_clock
from tests.bot.venues.fakes.mt5 import ACCOUNT, SECRET
from tests.bot.venues.fakes.mt5.package import CLIENT, EXPERT, Market, Package
from tests.bot.venues.fakes.mt5.process import BridgeProcess
from tests.bot.venues.test_contract import deals_since, history_of, order_for, position_of, quote_of, trade
from tests.clocks import FastClock
from tests.helpers import ROOT, at
from tests.servers import eventually, habibot

netting = pytest.mark.parametrize("stage", ["mt5-netting"], indirect=True)
both = pytest.mark.parametrize("stage", mt5.VARIANTS, indirect=True)
FOK, IOC = 0, 1


@pytest.fixture
def stage(request):
    with mt5.stage(getattr(request, "param", "mt5-hedging"), request) as stage:
        yield stage


@pytest.fixture
def impatient(monkeypatch):
    for name in ("CONNECT_TIMEOUT", "REQUEST_TIMEOUT", "REPLY_TIMEOUT"):
        monkeypatch.setattr(adapter, name, 0.1)


@pytest.fixture
def host_in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def program(stage, tmp_path):
    stage.stop()
    with closing(BridgeProcess(stage, tmp_path)) as program:
        yield program


def hourly(stage, count, end=None):
    bars = synthetic_bars(count, 3600, end or int(time.time()))
    stage.add_bars(3600, bars)
    return bars["time"].tolist()


async def openings(venue, start, end=None):
    return (await venue.bars("EURUSD", 3600, start, end or int(time.time()) + DAY))["time"].tolist()


def request_for(call, *arguments, age=0):
    now = time.time() - age
    return Request(id=secrets.token_hex(8), expires=now + 10, sent=now, client="0" * 16, call=call, arguments=arguments)


async def deliver(broker, *payloads):
    """Straight to the bridge. Returns the replies that came before the answer to a last, honest question."""
    wire, last, replies = Wire(ACCOUNT), request_for("account"), []
    async with aiomqtt.Client("127.0.0.1", broker.port) as client:
        await client.subscribe(wire.replies(last.client))
        for payload in (*payloads, wire.seal(last)):
            await client.publish(wire.requests, payload)
        async for message in client.messages:
            if (reply := wire.open(Reply, message.payload)).id == last.id:
                break
            replies.append(reply)
    return replies


# Orders


@pytest.mark.parametrize(("allowed", "execution", "used"), [(1, 2, {FOK}), (2, 2, {IOC}), (3, 3, {IOC}), (0, 1, {IOC})])
async def test_scenario_12_each_request_has_a_filling_mode_that_the_symbol_allows(
    venue, stage, allowed, execution, used
):
    stage.mt5.info.filling_mode, stage.mt5.info.trade_exemode = allowed, execution
    assert (await trade(venue, stage, stage.units))[1].filled == stage.units
    assert (await trade(venue, stage, -stage.units, reduce_only=True))[1].filled == -stage.units
    assert ({request["type_filling"] for request in stage.mt5.requests}, stage.orders) == (used, 2)


async def test_scenario_12_a_refused_filling_mode_is_never_tried_again(venue, stage):
    stage.mt5.false_fillings = {IOC}
    assert (await trade(venue, stage, stage.units))[1].filled == stage.net == stage.units
    stage.mt5.false_fillings = {IOC, FOK}
    for _ in range(2):
        _, answer = await trade(venue, stage, stage.units)
        assert (answer.state, "neither" in answer.detail) == ("rejected", True)
    assert [request["type_filling"] for request in stage.mt5.requests] == [IOC, FOK, FOK]


async def test_each_return_code_is_a_certain_refusal_or_a_doubt_and_nothing_is_sent_again(venue, stage):
    states = dict.fromkeys((10004, 10006, 10013, 10014, 10018, 10019, 10020, 10021, 10027), "rejected")
    states |= dict.fromkeys((10011, 10012, 10028, 10031, 19999), "unknown")
    for code, state in states.items():
        stage.mt5.script.append(code)
        order, answer = await trade(venue, stage, stage.units)
        assert (answer.state, str(code) in answer.detail) == (state, True)
        assert await venue.send(order) == await venue.find(order) == answer
    assert (stage.orders, stage.net) == (len(states), 0)


async def test_a_placed_order_ends_only_when_all_its_deals_show(venue, stage):
    stage.mt5.script.append("place")
    order, answer = await trade(venue, stage, stage.units)
    assert answer.state == "accepted"
    placed = stage.mt5.open_orders.pop()
    stage.mt5.execute(0, 0.05, EXPERT, placed.magic, order=placed.ticket)
    stage.mt5.past_orders[-1].volume_initial = 0.08
    assert (await venue.find(order)).state == "accepted"
    stage.mt5.book(type=0, volume=0.03, price=1.2, order=placed.ticket, magic=placed.magic, reason=EXPERT, fee=-0.2)
    assert (await venue.find(order))[:2] == ("ended", stage.units)
    deals = await deals_since(venue, order)
    assert [(deal.order, deal.units, deal.fee) for deal in deals] == [(order.id, 5000, 0.18), (order.id, 3000, 0.2)]


async def test_a_placed_order_that_the_broker_drops_is_rejected(venue, stage):
    stage.mt5.script.append("place")
    order, _ = await trade(venue, stage, stage.units)
    stage.mt5.past_orders.append(stage.mt5.open_orders.pop())
    stage.mt5.past_orders[-1].state = 5
    assert (await venue.find(order)).state == "rejected"


@pytest.mark.parametrize(("habit", "orders"), [("drop", 1), ("refuse", 2)])
async def test_a_broker_that_takes_no_stop_on_the_entry_gets_it_at_once_afterwards(venue, stage, habit, orders):
    stage.mt5.entry_stops = habit
    order, answer = await trade(venue, stage, stage.units, take=Decimal("1.2"))
    assert (answer.filled, stage.net, stage.orders) == (stage.units, stage.units, orders)
    assert (await position_of(venue, "EURUSD"))[2:4] == (order.stop, order.take)


async def test_the_stops_level_counts_from_the_price_that_triggers_and_a_frozen_stop_stays(venue, stage):
    assert (await venue.spec("EURUSD")).min_stop_distance == pytest.approx(0.0001)
    for side, stop in ((1, "1.09991"), (-1, "1.10019")):
        _, answer = await trade(venue, stage, side * stage.units, stop=Decimal(stop))
        assert (answer.state, "too near" in answer.detail, stage.orders) == ("rejected", True, 0)
    order, _ = await trade(venue, stage, stage.units, stop=Decimal("1.0999"))
    stage.move(1.09993)
    assert "10029" in await venue.set_stops("EURUSD", Decimal("1.09"), None)
    assert (await position_of(venue, "EURUSD")).stop == order.stop


async def test_under_instant_execution_the_server_holds_the_bound_too(venue, stage):
    stage.mt5.info.trade_exemode = 1
    for bid, state in ((1.10021, "rejected"), (1.1002, "ended")):
        stage.move(1.1)
        stage.mt5.before["order_send"] = lambda bid=bid: stage.move(bid)
        assert (await trade(venue, stage, stage.units, limit_price=Decimal("1.1003")))[1].state == state


async def test_a_stop_covers_all_our_tickets_and_one_that_is_frozen_keeps_it_from_no_other(venue, stage):
    await trade(venue, stage, stage.units / 4, stop=Decimal("1.08"))
    await trade(venue, stage, stage.units, stop=Decimal("1.09"))
    assert [each.sl for each in stage.held] == [1.09, 1.09]
    stage.held[0].sl, stage.held[1].sl = 1.09997, 0.0
    assert (await position_of(venue, "EURUSD")).stop is None
    assert "10029" in await venue.set_stops("EURUSD", Decimal("1.095"), None)
    assert [each.sl for each in stage.held] == [1.09997, 1.095]
    assert (await position_of(venue, "EURUSD")).stop == Decimal("1.095")
    assert (await trade(venue, stage, -stage.units))[1].state == "rejected"


async def three_tickets(venue, stage):
    for units in (1000, 2000, 4000):
        await trade(venue, stage, Decimal(units))


async def test_a_cut_goes_through_our_tickets_oldest_first_and_never_past_them(venue, stage):
    stage.mt5.account.fifo_close = True
    await three_tickets(venue, stage)
    order, answer = await trade(venue, stage, Decimal(-4000), reduce_only=True)
    assert (answer[:2], [each.volume for each in stage.held]) == (("ended", -4000), [0.03])
    assert [(deal.order, deal.units) for deal in await deals_since(venue, order)] == [
        (order.id, -each) for each in (1000, 2000, 1000)
    ]
    assert await venue.send(order) == answer
    assert ((await trade(venue, stage, Decimal(-9000), reduce_only=True))[1].filled, stage.held) == (-3000, [])


@pytest.mark.parametrize(
    ("second", "said", "found", "filled"),
    [
        (10019, "ended", "ended", 1000),
        ("half", "ended", "ended", 2000),
        ("lose reply", "unknown", "ended", 3000),
        (10012, "unknown", "unknown", 1000),
    ],
)
async def test_a_cut_stops_at_the_first_ticket_that_does_not_close(venue, stage, second, said, found, filled):
    await three_tickets(venue, stage)
    stage.mt5.script += [None, second]
    order, answer = await trade(venue, stage, Decimal(-7000), reduce_only=True)
    stage.restart()
    assert (answer.state, (await venue.send(order))[:2]) == (said, (found, -filled * (found == "ended")))
    assert (stage.orders, stage.net, stage.uncovered) == (5, 7000 - filled, 0)
    assert sum(deal.units for deal in await deals_since(venue, order) if deal.order == order.id) == -filled


@netting
async def test_requests_keep_within_the_symbols_volumes(venue, stage):
    vars(stage.mt5.info).update(volume_min=0.02, volume_max=0.05, volume_limit=0.13)
    answers = [(await trade(venue, stage, Decimal(5000)))[1] for _ in range(4)]
    assert ([each.filled for each in answers], "at most 0.13 lots" in answers[3].detail) == (
        [5000, 5000, 3000, 0],
        True,
    )
    assert (await trade(venue, stage, Decimal(-12_000), reduce_only=True))[1].filled == -10_000
    assert (await trade(venue, stage, Decimal(-3000), reduce_only=True))[1].filled == -3000


@given(st.lists(st.integers(3, 20), min_size=1, max_size=5), st.integers(1, 120))
def test_the_legs_of_a_cut_are_valid_volumes_and_never_exceed_it_or_a_ticket(tickets, asked):
    info = SimpleNamespace(trade_contract_size=1.0, volume_min=3.0, volume_max=8.0)
    held = [SimpleNamespace(ticket=ticket, type=0, volume=volume) for ticket, volume in enumerate(tickets)]
    try:
        legs = legs_of_cut(OrderRequest("", "", Decimal(-asked), 0, 0, ""), info, held)
    except VenueError:
        legs = []
    for size, ticket in legs:
        assert (3 <= size <= 8, any(tickets[:ticket])) == (True, False)
        tickets[ticket] -= size
    assert all(left == 0 or left >= 3 for left in tickets)
    assert asked - sum(leg.size for leg in legs) >= 0
    assert asked - sum(leg.size for leg in legs) < 6 or not any(tickets)


@pytest.mark.parametrize(("code", "last"), [(10031, "rejected"), (19999, "rejected"), (10012, "unknown")])
async def test_an_order_with_a_doubtful_code_is_settled_by_looking_for_it(venue, stage, code, last):
    with on_clock(now := FastClock()):
        stage.mt5.script += [code, "lose connection"]
        (lost, answer), (filled, _) = [await trade(venue, stage, stage.units) for _ in range(2)]
        now.time += 60  # offline, for all that the bridge has seen
        assert await venue.find(lost) == answer == ("unknown", 0, f"Code {code} ({code})")
        now.time += 5
        assert await venue.find(lost) == (last, 0, answer.detail)
        assert (await venue.find(filled))[:2] == ("ended", stage.net) == ("ended", stage.units)


async def test_a_floating_stops_level_opens_nothing_without_a_stop(venue, stage):
    stage.mt5.info.trade_stops_level, stage.market.floating_level = 0, 30
    _, answer = await trade(venue, stage, stage.units, stop=Decimal("1.0998"))
    assert (answer.state, "10016" in answer.detail, stage.orders, stage.net) == ("rejected", True, 1, 0)


async def test_where_stops_are_deleted_each_night_nothing_opens_but_an_exit_goes_on(venue, stage):
    stage.mt5.info.order_gtc_mode = 2  # only pending orders are deleted
    await trade(venue, stage, stage.units)
    stage.mt5.info.order_gtc_mode = 1
    with pytest.raises(UserError, match="deletes stops on EURUSD"):
        await venue.require_trading("EURUSD")
    assert "deletes stops" in (await trade(venue, stage, stage.units))[1].detail
    assert ((await trade(venue, stage, -stage.units, reduce_only=True))[1].filled, stage.net) == (-stage.units, 0)


async def test_unlimited_leverage_and_a_lone_last_price_give_a_valid_quote_and_bars(venue, stage):
    stage.mt5.leverage, stage.mt5.info.chart_mode, stage.market.has_book = float("inf"), 1, False
    times, quote = hourly(stage, 5), await quote_of(venue, "EURUSD")
    assert (quote.bid, quote.ask, 0 < quote.margin_rate <= 1e-6) == (1.1, 1.1, True)
    assert await openings(venue, times[0]) == times


@pytest.mark.parametrize("hours", [0, 30])
async def test_a_cancelled_deal_is_reversed_also_when_the_cursor_has_passed_it(venue, stage, hours):
    with on_clock(now := FastClock()):
        await trade(venue, stage, stage.units)
        stage.mt5.cancel(stage.mt5.deals[-1])  # from before we began to follow
        order, _ = await trade(venue, stage, -stage.units)
        now.time += hours * 3600
        [opened], cursor = await history_of(venue, "EURUSD", order.history_cursor)
        stage.mt5.cancel(stage.mt5.deals[-1])
        now.time += 61
        again, reversal = (await history_of(venue, "EURUSD", cursor)).deals
    assert (again, reversal[2:6]) == (opened, (stage.units, opened.price, 0, "manual"))
    assert reversal.id != opened.id


async def test_an_expired_symbol_is_booked_gives_its_last_bars_and_then_has_ended(venue, stage, monkeypatch):
    with on_clock(now := FastClock()):
        times, stage.mt5.info.expiration_time = hourly(stage, 5, int(now.time) + 3600), stage.mt5.now
        order, _ = await trade(venue, stage, stage.units)
        stage.shut()
        stage.close_by_hand()
        assert (await deals_since(venue, order))[-1].cause == "liquidation"
        now.time += 3 * DAY
        await venue.spec("EURUSD")  # it may yet be rolled
        now.time += 2 * DAY
        assert await openings(venue, times[0] - DAY, times[0]) == []
        monkeypatch.setattr(history, "QUIET", 0)
        assert await openings(venue, times[0]) == times
        for call in (openings(venue, times[-1] + 1), venue.spec("EURUSD")):
            with pytest.raises(DelistedError, match="expired"):
                await call


@pytest.mark.parametrize(
    ("mode", "margin_currency", "long", "short"),
    [
        (0, "EUR", 0, 0),
        (1, "EUR", 0.0146, -0.00584),  # 5 points of 1.25 a night
        (2, "USD", 0.01825, -0.0073),  # 5 of 100,000 euros
        (3, "EUR", 0.01825, -0.0073),
        (3, "JPY", 0.1095, 0.1095),
        (4, "EUR", 0.0292, -0.01168),  # 5 of 62,500 in the account's currency
        (5, "EUR", 0.050694, -0.020278),  # 5% in 360 days
        (6, "EUR", 0.050694, -0.020278),
        (7, "EUR", 0.0146, 0.00584),
        (8, "EUR", 0.0146, 0.00584),
        (9, "EUR", 0.0146, -0.00584),  # 5 of 125,000 dollars
        (10, "EUR", 0.1095, 0.1095),
    ],
)
def test_swaps_of_each_mode_become_shares_of_the_value_a_year(mode, margin_currency, long, short):
    info = Market("EURUSD", 1.25).info
    vars(info).update(swap_mode=mode, swap_long=-5.0, swap_short=2.0, currency_margin=margin_currency)
    assert yearly_swaps(info, "GBP", Quote(0, 1.25, 1.25, True, 0.5, 1), 1) == (long, short)


async def test_it_states_sizes_margin_and_swaps_once_the_first_tick_has_come(venue, stage, monkeypatch):
    monkeypatch.setattr(adapter, "FIRST_TICK", 0)
    stage.market.bid, stage.mt5.info.volume_min = 0.0, 0.1
    stage.mt5.after["symbol_info_tick"] = lambda: stage.move(1.1)
    listed = await venue.instrument("EURUSD")
    assert (listed.lot_step, listed.min_lots, listed.margin_rate) == (0.01, 0.1, 0.0333)
    assert (listed.commission, listed.swap_long, listed.swap_short) == (None, 0.02555, -0.0073)


@pytest.mark.parametrize("rates", [[3, 1], [1, 3]])
async def test_the_margin_rate_is_that_of_the_dearer_side(venue, stage, rates):
    stage.market.margin_rates = rates
    assert (await quote_of(venue, "EURUSD")).margin_rate == pytest.approx(3 / 30, rel=0.001)


async def test_a_poll_of_five_hundred_symbols_is_three_round_trips(venue, stage):
    symbols = stage.list_symbols(500)
    cursors = {symbol: each.cursor for symbol, each in (await venue.histories(dict.fromkeys(symbols))).items()}
    stage.calls.clear()
    assert len(await venue.histories(cursors)) == len(await venue.positions(symbols)) == 500
    assert list(await venue.quotes(["NOSUCH", *symbols[:3]])) == symbols[:3]
    assert stage.calls == ["histories", "holdings", "quotes"]


async def test_a_bridge_that_serves_a_symbol_at_a_time_is_asked_so(venue, stage, monkeypatch):
    execute = bridge.Bridge._execute

    async def as_released(self, request):
        if request.call in ("instrument", "quotes", "holdings", "histories"):
            raise KeyError(request.call)
        return await execute(self, request)

    monkeypatch.setattr(bridge.Bridge, "_execute", as_released)
    order, _ = await trade(venue, stage, stage.units)
    assert [each.units for each in (await venue.positions(stage.symbols)).values()] == [stage.units, 0, 0]
    assert [each.bid for each in (await venue.quotes(stage.symbols)).values()] == [1.1, 1.3, 0.7]
    assert [deal.order for deal in await deals_since(venue, order)] == [order.id]
    assert (await venue.instrument("EURUSD")).contract_size == 100_000


@pytest.mark.parametrize(
    ("part", "field", "value", "words"),
    [
        ("terminal", "trade_allowed", False, "Algo Trading is off"),
        ("terminal", "tradeapi_disabled", True, "Python API"),
        ("account", "trade_allowed", False, "master password"),
        ("account", "login", 7, "on account 7,"),
        ("info", "filling_mode", 0, "neither"),
    ],
)
async def test_what_forbids_trading_is_named_and_nothing_is_sent(venue, stage, part, field, value, words):
    order = await order_for(venue, stage, stage.units)
    setattr(getattr(stage.mt5, part), field, value)
    with pytest.raises(UserError, match=words):
        await venue.require_trading("EURUSD")
    answer = await venue.send(order)
    assert (answer.state, words in answer.detail, stage.orders) == ("rejected", True, 0)


@pytest.mark.parametrize(("field", "value"), [("trade_mode", 1), ("order_mode", 127 - 16)])
async def test_a_symbol_without_shorts_or_stops_is_refused(venue, stage, field, value):
    setattr(stage.mt5.info, field, value)
    with pytest.raises(UserError, match="EURUSD"):
        await venue.require_trading("EURUSD")


# The account and its history


async def test_sizes_are_units_money_is_the_accounts_and_only_a_demo_is_one(venue, stage):
    stage.mt5.info.trade_contract_size, stage.mt5.info.volume_step, stage.mt5.money = 100.0, 0.1, 0.8
    spec, quote = await venue.spec("EURUSD"), await quote_of(venue, "EURUSD")
    assert (spec.lot, spec.step, spec.min_quantity, spec.max_quantity, spec.tick) == (
        100,
        10,
        1,
        50_000,
        Decimal("0.00001"),
    )
    assert (quote.conversion, quote.margin_rate) == pytest.approx((0.8, 1 / 30), rel=0.01)
    for stage.mt5.account.trade_mode in (1, 2):
        assert not (await venue.account()).demo
    with pytest.raises(UserError, match="such as EURUSD"):
        await venue.spec("eurusd.r")


async def test_scenario_6_positions_of_other_magic_numbers_stay_untouched(venue, stage):
    cursor = (await history_of(venue, "EURUSD", None))[1]
    for kind, magic in ((0, 0), (0, 234_000), (1, command_log.magic_of("hbzzzz0123456789"))):
        stage.mt5.execute(kind, 0.5, EXPERT if magic else CLIENT, magic)
    theirs = [dict(vars(each)) for each in stage.mt5.positions]
    order, _ = await trade(venue, stage, stage.units)
    await venue.set_stops("EURUSD", Decimal("1.09"), None)
    stage.mt5.execute(1, 0.02, CLIENT, position=stage.mt5.positions[-1])  # which wipes its magic number
    assert (await position_of(venue, "EURUSD")).units == 6000
    stage.mt5.execute(1, 0.06, EXPERT, command_log.magic_of(order.id), stage.mt5.positions[-1])  # a close-all panel
    assert (await trade(venue, stage, -stage.units, reduce_only=True))[1].state == "rejected"
    assert [vars(each) for each in stage.mt5.positions] == theirs
    deals, _ = await history_of(venue, "EURUSD", cursor)
    assert [(deal.cause, deal.units) for deal in deals] == [("order", 8000), ("manual", -2000), ("manual", -6000)]


@netting
async def test_a_netting_account_tells_of_every_trade_in_the_symbol_and_of_nothing_else(venue, stage):
    stage.trade_by_hand(stage.units)
    order, _ = await trade(venue, stage, stage.units)
    stage.mt5.book(type=2, symbol="", profit=500.0)
    stage.mt5.book(type=0, symbol="GBPUSD", volume=1.0)
    stage.mt5.book(type=1, volume=0.16, reason=7, profit=3.0, swap=-0.5)
    stage.mt5.execute(1, 0.16, 6)
    deals = await deals_since(venue, order)
    assert [(deal.cause, deal.units) for deal in deals] == [("order", 8000), ("swap", 0), ("liquidation", -16_000)]
    assert (deals[1].fee, deals[1].profit, (await position_of(venue, "EURUSD")).shared) == (0.5, 3, True)


@netting
async def test_weeks_of_deals_come_in_pages_and_one_that_shows_late_is_not_missed(venue, stage, monkeypatch):
    monkeypatch.setattr(mt5_deals, "MAX_DEALS", 3)
    for age in (*range(20 * DAY, 0, -2 * DAY), 20, 10):
        stage.mt5.book(type=0, volume=0.01, **stage.mt5.stamp(time.time() - age))
    tickets, late = [str(deal.ticket) for deal in stage.mt5.deals[1:]], stage.mt5.deals.pop(-2)
    deals, cursor = await history_of(venue, "EURUSD", f"0 {int(time.time()) - 30 * DAY}")
    assert [deal.id for deal in deals] == tickets[:-2] + tickets[-1:]
    stage.mt5.deals.append(late)
    assert [deal.id for deal in (await history_of(venue, "EURUSD", cursor))[0]] == tickets[-2:]


async def test_a_terminal_that_is_offline_or_gone_is_a_passing_fault(venue, stage):
    order = await order_for(venue, stage, stage.units)
    stage.mt5.terminal.connected = False
    with pytest.raises(VenueError, match="no connection"):
        await position_of(venue, "EURUSD")
    stage.mt5.terminal.connected, stage.mt5.running, stage.mt5.attached = True, False, False
    assert (await venue.send(order)).state == "rejected"
    stage.mt5.running = True
    assert (await position_of(venue, "EURUSD")).units == 0


async def test_a_switch_of_account_in_the_middle_of_a_call_is_caught(venue, stage):
    order = await order_for(venue, stage, stage.units)
    for call in (position_of(venue, "EURUSD"), venue.send(order)):
        stage.mt5.account.login = ACCOUNT
        stage.mt5.after["positions_get"] = lambda: setattr(stage.mt5.account, "login", 7)
        [outcome] = await asyncio.gather(call, return_exceptions=True)
        assert "on account 7," in str(outcome)
    assert stage.orders == 0


# Time and bars


@pytest.mark.parametrize(
    ("setting", "zone", "shift"), [("broker", "America/New_York", 7), ("Europe/Athens", "Europe/Athens", 0)]
)
@pytest.mark.usefixtures("host_in_tokyo")
async def test_scenario_16_times_are_utc_across_changes_of_the_clocks(stage, setting, zone, shift):
    stage.mt5.zone, stage.mt5.shift = ZoneInfo(zone), shift * 3600
    stage.restart(timezone=setting)
    bars = synthetic_bars(300 * 24, 3600, at("2024-11-20"))
    bars = bars[(bars["time"] // DAY + 3) % 7 < 5]  # forex rests while the clocks change
    stage.add_bars(3600, bars)
    async with stage.connect() as venue:
        for start, end in ((at("2024-03-05"), at("2024-04-03T07:00")), (at("2024-10-22T13:00"), at("2024-11-06"))):
            page = await venue.bars("EURUSD", 3600, start, end)
            assert np.array_equal(page, bars[(start <= bars["time"]) & (bars["time"] < end)])
        order, _ = await trade(venue, stage, stage.units)
        [deal] = await deals_since(venue, order)
        assert (deal.time, (await quote_of(venue, "EURUSD")).time) == pytest.approx((time.time(),) * 2, abs=10, rel=0)


@pytest.mark.parametrize(
    ("hours", "words"),
    [(5.5, r"2\.5 h in the future.* UTC\+5:30,"), (2, r"1 h old.* UTC\+2,"), (-4, "7 h old.* UTC-4,")],
)
async def test_scenario_16_a_wrong_zone_gives_a_hint_and_no_bars_but_exits_go_on(venue, stage, hours, words):
    await trade(venue, stage, stage.units)
    stage.mt5.shift = int(hours * 3600)
    times = hourly(stage, 5)
    await quote_of(venue, "EURUSD")  # a clock that is behind shows only with a second tick
    with pytest.raises(UserError, match=words):
        await openings(venue, times[0])
    order, answer = await trade(venue, stage, -stage.units, reduce_only=True)
    assert (answer.filled, (await quote_of(venue, "EURUSD")).tradeable) == (-stage.units, True)
    assert (await deals_since(venue, order))[0].time == pytest.approx(time.time(), abs=10, rel=0)
    with pytest.raises(UserError, match=words):
        await venue.require_trading("EURUSD")


@given(st.integers(at("2015-01-01"), at("2024-12-31")), st.sampled_from(["broker", "Europe/Athens", "UTC-5:30"]))
def test_a_past_moment_comes_back_from_server_time_to_within_a_repeated_hour(moment, name):
    clock = ServerClock(name)
    local = clock.local(moment)
    assert clock.openings(np.array([local]))[0] in (moment, moment - 3600)
    assert clock.local(clock.utc(local)) == local


async def test_a_closed_market_is_no_wrong_zone_and_its_last_bar_ends_by_the_clock(venue, stage, monkeypatch):
    times = hourly(stage, 5, int(time.time()) - 7200)
    stage.market.closed_at = times[-1] + 3599
    assert not (await quote_of(venue, "EURUSD")).tradeable
    assert await openings(venue, times[0]) == times[:-1]
    monkeypatch.setattr(history, "QUIET", 0)
    assert await openings(venue, times[0]) == times


@pytest.mark.parametrize(("timeframe", "close"), [(3600, "2024-06-04T16:00"), (DAY, "2024-06-04T21:00")])
async def test_the_bar_in_which_a_session_ends_comes_while_it_is_fresh(venue, stage, timeframe, close):
    """The session ends between two of the feed's hourly polls, so its last tick is first seen half an hour late."""
    opening = at(close) - timeframe
    bars = synthetic_bars(3, timeframe, at(close))
    bars["time"] = opening - timeframe * np.arange(3)[::-1]
    stage.add_bars(timeframe, bars)
    with on_clock(now := FastClock(at("2024-06-04T15:00"))):
        await venue.bars("EURUSD", timeframe, opening, at(close))
        stage.market.closed_at = at("2024-06-04T15:30")
        for now.time in range(at("2024-06-04T16:00"), at(close) + 1, 3600):
            assert not len(await venue.bars("EURUSD", timeframe, opening, at(close)))
        now.time += history.QUIET
        assert (await venue.bars("EURUSD", timeframe, opening, at(close)))["time"].tolist() == [opening]


@pytest.mark.parametrize(("silence", "finished"), [(31, 0), (100, 3600)])
def test_a_fast_clock_ends_no_bar_in_a_quiet_minute(monkeypatch, silence, finished):
    server, tick, now = ServerClock("UTC"), SimpleNamespace(time=3520, time_msc=3_520_000), [3520 + 90]
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: now[0]))
    monkeypatch.setattr(history, "time", clock.time)
    server.observe("EURUSD", tick)
    now[0] += silence
    bars = history.BarHistory(SimpleNamespace(mt5=None, clock=server))
    monkeypatch.setattr(bars, "_bar_at", lambda *_: {"time": 0})
    assert bars._finished_before(SimpleNamespace(name="EURUSD"), tick, 0, 3600) == finished


async def test_a_newer_tick_from_before_the_weekend_is_no_wrong_zone(venue, stage):
    for age in (DAY + 20, DAY):
        stage.market.closed_at = time.time() - age
        await venue.require_trading("EURUSD")
    assert (await quote_of(venue, "EURUSD")).time == pytest.approx(stage.market.closed_at, abs=1, rel=0)


def test_the_last_ticks_of_two_days_seen_at_the_same_hour_are_no_wrong_zone(monkeypatch):
    server = ServerClock("UTC")
    for close in (at("2024-06-03T20:00"), at("2024-06-04T20:00")):
        monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda close=close: close + 3 * 3600))
        server.observe("AAPL", SimpleNamespace(time_msc=close * 1000))
    server.require_right_zone()
    assert server.utc(close) == close


@pytest.mark.parametrize("missing", [slice(None), slice(30), slice(20, 30), slice(40, None)])
async def test_a_history_that_is_still_loading_is_not_passed_off_as_whole(venue, stage, monkeypatch, missing):
    times = hourly(stage, 50)
    stage.market.loaded = lambda rates: np.delete(rates, missing)

    async def load_more(_):
        stage.market.loaded = lambda rates: np.delete(rates, range(missing.start or 0, missing.stop - 5))

    with monkeypatch.context() as patch:
        patch.setattr(history, "asyncio", SimpleNamespace(sleep=load_more))
        with pytest.raises(VenueError, match="still loading"):
            await openings(venue, times[1], times[-1])
    stage.market.loaded = lambda rates: rates
    assert await openings(venue, times[1], times[-1]) == times[1:-1]


async def test_the_doubtful_histories_of_a_basket_are_waited_for_together(venue, stage, monkeypatch):
    symbols, all_wait = stage.list_symbols(16), asyncio.Barrier(16)
    bars = np.delete(synthetic_bars(6, 3600, int(time.time())), 2)
    for symbol in symbols:
        stage.on(symbol).add_bars(3600, bars)
    monkeypatch.setattr(history, "asyncio", SimpleNamespace(sleep=lambda _: all_wait.wait()))
    first, last = bars["time"][[0, -1]].tolist()
    found = await asyncio.gather(*(venue.bars(symbol, 3600, first, last) for symbol in symbols))
    assert [len(each) for each in found] == [4] * 16


async def test_the_charts_limit_is_not_taken_for_the_start_of_history(venue, stage):
    times, stage.mt5.terminal.maxbars = hourly(stage, 100), 60
    assert await openings(venue, times[50], times[60]) == times[50:60]
    with pytest.raises(UserError, match="Max bars in chart"):
        await openings(venue, times[0], times[10])


# The wire


async def test_only_signed_and_timely_requests_of_a_sane_size_are_obeyed(venue, stage, broker, monkeypatch):
    order, wire = await order_for(venue, stage, stage.units), Wire(ACCOUNT)
    request = request_for("send", order)
    sealed, padded = wire.seal(request), request_for("send", order._replace(history_cursor="0" * 2**17))
    with monkeypatch.context() as patch:
        patch.setenv("HABIBOT_BROKER_SECRET", SECRET[::-1])
        other_key = Wire(ACCOUNT).seal(request)
    ignored = [b"", sealed[64:], sealed.replace(b"8000", b"9000"), other_key, Wire(1).seal(request), wire.seal(padded)]
    assert await deliver(broker, *ignored) == []
    [early] = await deliver(broker, wire.seal(request_for("send", order, age=-60)))
    assert (early.outcome, "clock" in early.value) == ("mistake", True)
    late = await venue.send(order._replace(expires=time.time() - 0.001))
    assert (late.state, "expired" in late.detail) == ("rejected", True)
    await deliver(broker, sealed)
    assert stage.orders == 0


@given(st.data())
def test_a_changed_or_reflected_message_is_refused(data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HABIBOT_BROKER_SECRET", SECRET)
        wire = Wire(ACCOUNT)
    request = Request(id="a" * 16, expires=9, sent=1, client="b" * 16, call="spec", arguments=[data.draw(st.text())])
    sealed = bytearray(wire.seal(request))
    assert wire.open(Request, bytes(sealed)) == request
    with pytest.raises(ForgedError, match="signature"):
        wire.open(Reply, bytes(sealed))
    sealed[data.draw(st.integers(0, len(sealed) - 1))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(ForgedError, match="signature"):
        wire.open(Request, bytes(sealed))


@both
async def test_a_command_is_obeyed_once_also_across_a_restart(venue, stage, broker):
    order, wire = await order_for(venue, stage, stage.units), Wire(ACCOUNT)
    commands = [wire.seal(request_for("send", order)), wire.seal(request_for("protect", OWNER, "EURUSD", "1.08", None))]
    await deliver(broker, *commands, *commands)
    assert (await position_of(venue, "EURUSD")).stop == Decimal("1.08")
    await venue.set_stops("EURUSD", Decimal("1.09"), None)
    stage.restart()
    await deliver(broker, *commands, wire.seal(request_for("protect", OWNER, "EURUSD", "1.07", None, age=11)))
    assert (stage.orders, stage.net, (await position_of(venue, "EURUSD")).stop) == (1, stage.units, Decimal("1.09"))


async def test_nothing_is_sent_that_could_not_be_recorded(venue, stage):
    with closing(sqlite3.connect(stage.state_dir / "mt5-bridge/record.sqlite")) as db:
        db.execute("CREATE TRIGGER full BEFORE INSERT ON orders BEGIN SELECT RAISE(FAIL, 'disk is full'); END")
    _, answer = await trade(venue, stage, stage.units)
    assert ("disk is full" in answer.detail, stage.orders, (await venue.account()).margin) == (True, 0, 0)


def test_the_record_is_pruned(tmp_path):
    now = time.time()
    with closing(command_log.CommandLog(tmp_path / "record")) as kept:
        for name, age in (("old", command_log.RETENTION + DAY), ("weeks", 60 * DAY), ("new", 0)):
            assert kept.claim_order(OrderRequest(OWNER + name, "EURUSD", Decimal(1), 0, now - age, ""))
            assert kept.claim_request(name, now - age)
        assert [bool(kept.order(command_log.magic_of(OWNER + name))) for name in ("old", "weeks")] == [
            False,
            True,
        ]
        assert (kept.claim_request("new", now), kept.claim_request("weeks", now)) == (False, True)


async def test_an_order_that_no_bridge_heard_is_unknown_until_it_is_long_expired(venue, stage):
    order = await order_for(venue, stage, stage.units)
    stage.stop()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adapter, "REPLY_TIMEOUT", 0)
        answer = await venue.send(order._replace(expires=time.time() + 0.1))
    assert (answer.state, "mt5-bridge" in answer.detail) == ("unknown", True)
    stage.start()
    assert (await venue.find(order)).state == "unknown"
    assert (await venue.find(order._replace(expires=time.time() - 61))).state == "rejected"
    assert ((await venue.send(order)).state, stage.orders) == ("rejected", 0)


async def test_clients_that_ask_at_once_get_their_own_answers(venue, stage):
    times = hourly(stage, 30)
    async with stage.connect("hbzzzz") as other:
        pages = await asyncio.gather(*(openings(each, start) for start in times for each in (venue, other)))
    assert [page[0] for page in pages] == [start for start in times for _ in range(2)]


async def test_both_sides_come_back_after_the_mqtt_broker(venue, stage, broker, monkeypatch):
    await venue.account()
    broker.stop()
    broker.start()
    monkeypatch.setattr(adapter, "REQUEST_TIMEOUT", 0.2)
    monkeypatch.setattr(adapter, "REPLY_TIMEOUT", 0)
    for _ in range(100):
        [account] = await asyncio.gather(venue.account(), return_exceptions=True)
        if not isinstance(account, VenueError):
            break
    assert account.equity == 100_000


@pytest.mark.usefixtures("impatient")
async def test_scenario_30_a_failed_login_shows_no_secret_and_sends_no_order(mosquitto, monkeypatch, capsys):
    password = "Zr5Tn8Wq2Lk"
    monkeypatch.setenv("HABIBOT_BROKER_SECRET", SECRET)
    monkeypatch.setenv("HABIBOT_BROKER_PASSWORD", password)
    mosquitto.start("allow_anonymous false")
    stage = mt5.FakeMt5(mosquitto.url, None, hedging=True)
    stage.keys["username"] = "daemon"
    async with stage.connect() as venue:
        with pytest.raises(VenueError, match="login") as caught:
            await venue.account()
        answer = await venue.send(
            OrderRequest(OWNER + "0" * 10, "EURUSD", stage.units, time.time(), time.time() + 9, "")
        )
    shown = "".join([*traceback.format_exception(caught.value), answer.detail, *capsys.readouterr()])
    assert answer.state == "rejected"
    assert not any(text[start : start + 5] in shown for text in (SECRET, password) for start in range(len(text) - 4))


@pytest.mark.parametrize("key", ["", SECRET[:31]])
def test_a_short_or_missing_key_is_refused(monkeypatch, key):
    monkeypatch.setenv("HABIBOT_BROKER_SECRET", key)
    with pytest.raises(UserError, match="HABIBOT_BROKER_SECRET") as caught:
        Wire(ACCOUNT)
    assert SECRET[:5] not in str(caught.value)


def test_a_remote_mqtt_broker_needs_tls_and_a_login():
    for keys in ({"url": "mqtt://mqtt.invalid", "username": "me"}, {"url": "mqtts://mqtt.invalid"}):
        with pytest.raises(ValidationError, match="TLS and a login"):
            Mt5Settings(kind="mt5", account=1, **keys)
    assert Mt5Settings(kind="mt5", account=1, url="mqtts://mqtt.invalid", username="me").timezone == "broker"


# The program


async def test_the_bridge_is_killed_before_the_terminal_replies_and_the_order_is_found_once(venue, stage, program):
    times = hourly(stage, 5)
    program.start()
    second = habibot("mt5-bridge", "-c", program.config, status=2, env=program.environment)
    assert "another habibot is running" in second.stderr

    asked, loaded = threading.Event(), threading.Event()
    stage.mt5.before["copy_rates_from"] = lambda: asked.set() or loaded.wait(60)
    page = asyncio.create_task(openings(venue, times[1], times[-1]))
    assert await asyncio.to_thread(asked.wait, 60)
    assert (await trade(venue, stage, stage.units))[1].filled == stage.units  # while the history is stuck
    loaded.set()
    assert await page == times[1:-1]

    order = await order_for(venue, stage, -stage.units / 4, reduce_only=True)
    stage.mt5.after["order_send"] = program.kill
    sending = asyncio.create_task(venue.send(order))
    await asyncio.to_thread(eventually, lambda: not program.attached)  # its second process ends with it
    sending.cancel()
    program.start()
    again = order._replace(expires=time.time() + 10)
    assert (await venue.send(again))[:2] == (await venue.find(order))[:2] == ("ended", -stage.units / 4)
    assert [deal.order for deal in await deals_since(venue, order)] == [order.id]
    assert (stage.orders, stage.net) == (2, stage.units * 3 / 4)

    program.process.send_signal(signal.SIGINT)
    assert program.process.wait(30) == 0
    stored = b"".join(path.read_bytes() for path in (program.log, *stage.state_dir.rglob("*.*")))
    assert SECRET[:8].encode() not in stored


async def test_ctrl_c_does_not_wait_for_a_history_that_is_stuck(venue, stage, program):
    program.start()
    asked, loaded = threading.Event(), threading.Event()
    stage.mt5.before["copy_rates_from"] = lambda: asked.set() or loaded.wait(60)
    page = asyncio.create_task(openings(venue, hourly(stage, 5)[0]))
    assert await asyncio.to_thread(asked.wait, 60)
    page.cancel()
    program.process.send_signal(signal.SIGINT)
    try:
        assert (program.process.wait(30), "Traceback" in program.log.read_text()) == (0, False)
    finally:
        loaded.set()


def test_a_windows_console_has_no_quick_edit_while_the_bridge_runs(monkeypatch):
    modes = [0x1F7]  # Windows' default
    kernel = Mock(SetConsoleMode=lambda _, mode: modes.append(mode))
    kernel.GetConsoleMode = lambda _, mode: setattr(mode.contents, "value", modes[-1]) or True
    monkeypatch.setattr(main, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(main.ctypes, "windll", SimpleNamespace(kernel32=kernel), raising=False)
    with main.quick_edit_disabled():
        assert modes[-1] == 0x1A7
    assert modes[-1] == 0x1F7


def test_a_package_that_does_not_load_is_told_with_its_cause(monkeypatch):
    monkeypatch.setattr(terminal, "import_module", Mock(side_effect=ImportError("DLL load failed")))
    with pytest.raises(UserError, match=r'DLL load failed.*pip install "\.\[mt5\]"'):
        terminal.Terminal(Mt5Settings(kind="mt5", account=1))


@pytest.mark.parametrize(("path", "fix"), [(None, "install it"), (r"C:\Счета\terminal64.exe", "check broker.terminal")])
def test_a_terminal_that_is_not_found_is_told_with_its_code_and_the_fix(monkeypatch, path, fix):
    package = Package(ACCOUNT, hedging=True)
    package.running = False
    monkeypatch.setitem(sys.modules, "MetaTrader5", package)
    with pytest.raises(VenueError, match=f"-10003.*{fix}"):
        terminal.Terminal(Mt5Settings(kind="mt5", account=ACCOUNT, terminal=path)).login()


def test_the_bridge_does_not_start_on_another_account_and_ignores_the_strategies(stage, program):
    stage.mt5.account.login = 7
    program.config.write_text(program.config.read_text() + "strategies: {euro: {nonsense: 1}}\n")
    done = habibot("mt5-bridge", "-c", program.config, status=2, env=program.environment)
    assert f"on account 7, not {ACCOUNT}" in done.stderr


def test_the_pages_config_is_valid(tmp_path):
    page = (ROOT / "docs/metatrader.md").read_text()
    (tmp_path / "a.yaml").write_text(re.search(r"(?s)```yaml\n(.*?)```", page)[1])
    assert load_config(tmp_path / "a.yaml").broker.is_guarded


def test_the_bridge_imports_neither_numba_nor_the_daemon():
    script = "import sys, bot.cli, bot.venues.mt5.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split()
    assert "bot.venues.mt5.bridge" in modules
    assert {"numba", "bot.service"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (("MES", "USD", 1, 1.0, 0.25, 1.25), ("other", 1, 5, False)),
        (("GOLD", "XAU", 2, 100.0, 0.01, 1.0), ("metal", 100, 1, True)),
        (("BTCUSD.x", "USD", 0, 1.0, 0.01, 0.01), ("crypto", 1, 1, True)),
        (("US30", "USD", 4, 10.0, 0.1, 0.1), ("other", 10, 1, True)),
    ],
)
async def test_the_terminal_says_what_a_symbol_is(venue, stage, info, expected):
    fields = "name", "currency_base", "trade_calc_mode", "trade_contract_size", "trade_tick_size", "trade_tick_value"
    vars(stage.mt5.info).update(zip(fields, info, strict=True), point=0.01)
    listed = await venue.instrument(info[0])
    assert (listed.kind, listed.contract_size, listed.point_value, listed.known) == expected
    assert (listed.quote, listed.point) == ("USD", 0.01)
