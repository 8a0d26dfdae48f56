"""Real positions that track the targets of several symbols."""

import asyncio
from decimal import Decimal

import pytest

from bot.execution.ledger import statement
from bot.execution.orders import DEADLINE, GRACE
from strategies.settings import DAY
from tests.bot.execution.simulated import LOT, SIZED, WEDNESDAY, Harness, SimulatedVenue
from tests.helpers import at

PAIRS = "AUDUSD", "EURUSD", "GBPUSD"


def basket(symbols=PAIRS, shared=False, **keys):
    return Harness(SimulatedVenue(symbols, shared), basket=symbols, **keys)


def orders(harness, first=0):
    return [(order.symbol[:3], float(order.units / LOT)) for order in harness.venue.sent[first:]]


@pytest.mark.parametrize("shared", [False, True])
async def test_a_resize_trades_the_difference_reductions_go_first_and_every_size_has_its_stop(shared):
    harness = basket(shared=shared)
    await harness.track(0.2, 0.4, -0.1)
    await harness.track(0.5, 0.1, 0.2)
    assert orders(harness, 3) == [("EUR", -0.3), ("GBP", 0.1), ("AUD", 0.3), ("GBP", 0.2)]
    assert (harness.held, [each.stop for each in harness.view.positions.values()]) == ([0.5, 0.1, 0.2], [1.0951] * 3)
    assert [(row[1], row[2], row[-1]) for row in statement(harness.ledger, "basket")][-1] == ("buy", "0.2", "GBPUSD")


@pytest.mark.parametrize(("equity", "held"), [(1e6, 1), (100_000, 1), (50_000, 0.55), (10_000, 0.11)])
@pytest.mark.parametrize(("currency", "per_dollar"), [("USD", 1), ("JPY", 150)])
async def test_a_portfolio_is_sized_for_no_more_than_the_account_holds(equity, held, currency, per_dollar):
    harness = basket(**SIZED | {"account": {"capital": 100_000 * per_dollar, "currency": currency}})
    harness.venue.equity = equity
    harness.restart()
    await harness.track(1, -1, 0, conversion=float(LOT) * per_dollar)
    assert harness.held == [held, -held, 0]


async def test_a_partial_fill_is_made_up_once_it_is_certain():
    harness = basket()
    harness.venue.fates = ["half"]
    await harness.track(0.4, 0, 0, seconds=GRACE)
    assert harness.held[0] == 0.2
    await harness.run()
    assert (harness.held[0], orders(harness)) == (0.4, [("AUD", 0.4), ("AUD", 0.2)])


@pytest.mark.parametrize("lots", [0.6, 0.2])
@pytest.mark.parametrize("fate", ["lose reply", "say cancelled", ("unknown", 50)])
async def test_a_resize_in_doubt_is_not_sent_again_across_restarts_and_holds_up_no_other_symbol(lots, fate):
    harness = basket()
    await harness.track(0.4, 0, 0, seconds=11)
    harness.venue.fates, harness.venue.history_lag, harness.venue.position_lag = [fate], 10, 10
    await harness.track(lots, 0.1, 0)
    assert harness.held[1] == 0.1
    for _ in range(4):
        harness.restart()
        await harness.run(20)
    assert (harness.held, harness.state.lots, len(harness.venue.sent)) == ([lots, 0.1, 0], lots, 3)


@pytest.mark.parametrize("keys", [{"risk": {"max_exposure": 0.66036}}, {"limits": {"max_exposure": 0.66036}}])
async def test_limits_scale_the_basket_as_one(keys):
    harness = basket(**keys)
    await harness.track(0.6, 0.4, 0.2)  # twice the limit, at the bound of 1.1006
    assert harness.held == [0.3, 0.2, 0.1]
    await harness.track(0.2, 0.4, 0.6)
    assert harness.held == [0.1, 0.2, 0.3]


async def test_the_margin_of_the_users_own_positions_counts_only_while_they_are_open():
    harness = basket()
    for margin, held in ((60_000, 0), (0, 0.2)):  # past the half of the equity that all may use
        harness.venue.margin = margin
        await harness.run()
        await harness.track(0.2, 0.2, 0.2)
        assert harness.held == [held] * 3


async def test_an_entry_waits_for_the_room_that_a_slow_exit_makes():
    harness = basket(risk={"max_exposure": 0.66036})
    await harness.track(0.6, 0, 0)
    harness.venue.fates = [("accepted", 20)]
    await harness.track(0, 0.6, 0, seconds=15)
    assert (harness.held, "room" in harness.view.positions["EURUSD"].waiting) == ([0.6, 0, 0], True)
    await harness.run(10)
    assert harness.held == [0, 0.6, 0]


async def test_the_overall_defaults_leave_a_sized_basket_its_own_limits():
    harness = basket(**SIZED)
    await harness.track(3, 3, -3, atr=0.0001)  # ten times the equity
    assert (harness.held, harness.risk.limits.max_exposure, harness.risk.limits.max_drawdown) == ([3, 3, -3], 20, 0.25)


async def test_entries_are_counted_over_the_basket_and_adds_are_not():
    harness = basket(risk={"max_entries": 2})
    await harness.track(0.1, 0.1, 0.1)
    await harness.track(0.2, 0.2, 0.2)
    assert (harness.held, harness.view.positions["GBPUSD"].skipped) == ([0.2, 0.2, 0], "risk.max_entries is reached")


async def test_the_loss_is_that_of_the_whole_basket(alerts):
    harness = basket(risk={"max_daily_loss": "1%"})
    await harness.track(0.5, 0.5, -0.5, stop=0.03)
    for market in harness.venue.markets.values():  # 1,200 lost on two, and 600 won on the third
        harness.venue.move(1.088, market)
    await harness.run()
    assert harness.held == [0.5, 0.5, -0.5]
    harness.venue.move(1.1, harness.venue.markets["GBPUSD"])
    await harness.run()
    assert (harness.held, len(alerts()), harness.view.block.code) == ([0, 0, 0], 1, "halted")


async def test_fills_that_are_worse_than_the_virtual_ones_halt_the_basket():
    harness = basket(risk={"max_shortfall": "0.1%"})
    for lots, halted in ((0.3, False), (0.6, True)):  # each round costs 66 more: 0.6 lots at 11 points
        await harness.track(lots, lots, 0)
        for symbol in PAIRS[:2]:
            harness.virtual_fill(1.0989, symbol=symbol)
        await harness.run()
        assert (harness.view.block is not None) == halted


@pytest.mark.parametrize("keys", [{}, SIZED])
async def test_after_a_stop_a_symbol_stays_flat_until_the_virtual_position_closes_or_turns(keys):
    harness = basket(**keys)
    await harness.track(0.2, 0.2, 0.2)
    for symbol in PAIRS[:2]:
        harness.venue.move(1.09, harness.venue.markets[symbol])
    for lots, held in (((0.3, 0.3), [0, 0]), ((0, -0.1), [0, -0.1]), ((0.1, -0.1), [0.1, -0.1])):
        harness.restart()
        await harness.track(*lots, 0.2)
        assert harness.held == [*held, 0.2]


async def test_a_sized_positions_stop_follows_the_closes_both_ways_but_not_by_little_or_after_a_bad_one():
    harness = basket(**SIZED)
    await harness.track(0.2, 0, 0)
    assert harness.market.stop == Decimal("1.0951")  # ten true ranges of 5 pips
    for bid, close, stop in ((1.101, 1.101, "1.0951"), (1.104, 1.104, "1.099"), (1.1, 1.1, "1.095"), (1.1, 1, "1.095")):
        harness.venue.move(bid)
        await harness.track(0.2, 0, 0, close=close)
        assert harness.market.stop == Decimal(stop)
    assert harness.venue.calls["set_stops"] == 2


async def test_old_bars_open_nothing_and_the_next_fresh_one_joins_the_virtual_positions():
    harness = basket()
    for script in harness.scripts.values():
        script.resize(0.2)
        script.hold(fresh=False)
    await harness.run()
    assert harness.held == [0, 0, 0]
    await harness.track(0.2, 0.2, 0.2)
    assert harness.held == [0.2, 0.2, 0.2]


@pytest.mark.parametrize("symbols", [PAIRS[:1], PAIRS])
@pytest.mark.parametrize(("seconds", "held"), [(330, 0.2), (6 * 3600, 0)])
async def test_a_bar_that_was_fresh_hours_before_the_strategy_went_live_opens_nothing(symbols, seconds, held):
    harness = basket(symbols, timeframe="1d")
    harness.strategy.want(*[0.2] * len(symbols))
    harness.venue.wait(seconds)
    await harness.run()
    assert harness.held == [held] * len(symbols)


async def test_a_decision_that_is_taken_up_hours_late_cuts_but_does_not_add():
    harness = basket(timeframe="1d")
    await harness.track(0.2, 0.2, 0.2)
    harness.venue.wait(DAY)
    harness.strategy.want(0.1, 0.4, -0.2)
    harness.venue.wait(6 * 3600)
    harness.restart()
    await harness.run()
    assert harness.held == [0.1, 0.2, 0]


async def test_pause_drops_a_waiting_entry_and_lets_reductions_through():
    harness = basket()
    await harness.track(0.2, 0.2, 0)
    harness.venue.markets["GBPUSD"].is_shut = True
    await harness.track(0.2, 0.2, 0.2)
    harness.strategy.may_enter = harness.venue.markets["GBPUSD"].is_shut = False
    await harness.run()
    await harness.track(0.1, 0.4, 0.2)
    harness.strategy.may_enter = True
    await harness.run()
    assert harness.held == [0.1, 0.2, 0]


@pytest.mark.parametrize("symbols", [PAIRS[:1], PAIRS])
@pytest.mark.parametrize(("close", "opens"), [("04-10T21:00", "04-10T21:15"), ("04-12T21:00", "04-14T22:00")])
async def test_a_daily_bar_that_closes_in_a_blackout_opens_when_that_ends_also_after_a_restart(symbols, close, opens):
    harness = basket(symbols, timeframe="1d")
    harness.venue.now = at(f"2024-{close}")
    await harness.track(*[0.1] * len(symbols))
    harness.venue.now = at(f"2024-{opens}") - 3
    harness.restart()
    await harness.run(3)
    assert (any(harness.held), "blackouts" in harness.view.positions["AUDUSD"].waiting) == (False, True)
    await harness.run(1)
    assert harness.held == [0.1] * len(symbols)


@pytest.mark.parametrize("tells", [True, False])
async def test_an_entry_and_a_cut_wait_for_the_next_session_however_the_venue_shows_its_end(tells, alerts):
    harness = basket(timeframe="1h")
    venue = harness.venue
    await harness.track(0.4, 0, 0)
    venue.quote_changes = {"time": venue.now} | ({} if tells else {"tradeable": True})
    for market in venue.markets.values():
        market.is_shut = True
    await harness.track(0.2, 0.1, 0, seconds=70)
    venue.wait(22 * 3600)
    harness.restart()
    await harness.run()
    assert (harness.held, len(venue.sent), alerts()) == ([0.4, 0, 0], 1 if tells else 4, [])
    venue.quote_changes = {}
    for market in venue.markets.values():
        market.is_shut = False
    await harness.run(5)
    assert harness.held == [0.2, 0.1, 0]


async def test_one_symbols_waiting_entry_is_taken_over_by_a_decision_to_stay_in_and_by_no_other():
    for fresh, held in ((True, 0.1), (False, 0)):
        harness = Harness()
        harness.market.is_shut = True
        await harness.trade(0.1)
        harness.script.hold(fresh=fresh)
        harness.market.is_shut = False
        await harness.run()
        assert harness.held == [held]


async def test_a_target_lapses_when_the_next_bar_is_overdue():
    harness = basket(timeframe="1d")
    harness.venue.now = WEDNESDAY + 12 * 3600  # in the rollover
    await harness.track(0.1, 0, 0)
    harness.venue.wait(DAY + 3600)
    harness.restart()
    await harness.run()
    assert (harness.held, harness.view.positions["AUDUSD"].waiting) == ([0, 0, 0], "the next bar is overdue")


@pytest.mark.parametrize("shared", [False, True])
async def test_an_exit_in_doubt_is_sent_again_within_seconds_locks_nothing_and_keeps_its_reason(shared, alerts):
    harness = basket(shared=shared)
    await harness.track(0.2, 0, 0)
    harness.venue.fates = ["lose order"]
    await harness.track(0, 0, 0)
    assert harness.held[0] == 0
    await harness.run(DEADLINE + GRACE + 5)
    first = harness.ledger.order(harness.venue.sent[1].id)
    assert (first.state, first.detail, harness.state.blocks.lock, alerts()) == ("lost", "code 7", None, [])
    await harness.track(0.1, 0, 0)
    assert harness.held[0] == 0.1


async def test_an_add_in_doubt_holds_back_no_exit_and_its_late_fill_is_closed_too():
    harness = basket()
    await harness.track(0.2, 0, 0)
    harness.venue.fates = [("unknown", 30)]
    await harness.track(0.3, 0, 0)
    await harness.track(0, 0, 0, seconds=1)
    assert harness.held[0] == 0
    await harness.run(30)
    assert (orders(harness, 2), harness.state.is_open) == ([("AUD", -0.2), ("AUD", -0.1)], False)


async def test_a_cut_at_a_venue_that_closes_the_oldest_trade_first_leaves_the_profit_right():
    harness = basket()
    harness.venue.states_profit = True
    for bid, lots in ((1.1, 0.2), (1.11, 0.4), (1.11, 0.2)):
        harness.venue.move(bid)
        await harness.track(lots, 0, 0)
    assert harness.view.profit == pytest.approx(harness.market.cash + 20_000 * 1.11)


async def test_a_removed_symbol_is_closed_and_a_delisted_one_is_booked_as_it_was_settled():
    harness = basket()
    await harness.track(0.2, 0.2, 0.2)
    del harness.strategy.symbols["AUDUSD"]
    harness.venue.delist(gone := harness.venue.markets["EURUSD"])
    await harness.run()
    assert (harness.held, harness.fills[-1]) == ([0, 0, 0.2], (Decimal("-0.2"), "end"))
    assert harness.view.positions["EURUSD"].profit == pytest.approx(gone.cash)


async def test_an_order_that_hangs_holds_up_no_other_symbol():
    harness, send = basket(), SimulatedVenue.send
    venue = harness.venue
    venue.send = lambda order: asyncio.Event().wait() if order.symbol == "AUDUSD" else send(venue, order)
    harness.strategy.want(0.1, 0, 0)
    harness.publish()
    [hanging] = await harness.account.poll()
    task = asyncio.create_task(hanging())
    await harness.track(0.1, 0.2, 0)
    assert (harness.held, task.done()) == ([0, 0.2, 0], False)
    for each in asyncio.all_tasks() - {asyncio.current_task()}:
        each.cancel()


async def test_a_poll_of_many_symbols_is_four_questions_and_an_idle_one_writes_nothing():
    symbols = tuple(f"C{number}USDT" for number in range(25))
    harness = basket(symbols)
    await harness.track(*[1000] * len(symbols), seconds=1)
    assert len(harness.venue.sent) == 10  # more would grow stale in the venue's queue
    await harness.run(GRACE + 5)
    assert [market.ours for market in harness.venue.markets.values()] == [1000] * len(symbols)
    before = harness.database.db.total_changes
    harness.venue.calls.clear()
    await harness.run(2)
    assert harness.venue.calls == {"histories": 2, "positions": 2, "quotes": 2, "account": 1}
    assert harness.database.db.total_changes == before
