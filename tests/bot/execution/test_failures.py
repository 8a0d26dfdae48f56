"""Ways in which other bots' orders have gone wrong."""

import asyncio
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.execution.orders import DEADLINE, GRACE, TrackedOrder
from bot.store.journal import Journal
from bot.venues.venue import Account, Deal, InstrumentSpec, OrderReport, OrderRequest, PositionReport
from tests.bot.execution.simulated import FEE, LOT, Harness, SimulatedVenue

TENTH = Decimal("0.1")


@pytest.fixture(params=["marked", "shared"])
def harness(request):
    return Harness(SimulatedVenue(shared=request.param == "shared"))


def room(harness):
    """The value that the overall limit leaves."""
    return harness.risk.room(harness.strategy_state, harness.strategy.strategy.risk).overall.value


async def test_an_order_whose_reply_is_lost_is_looked_up_and_nothing_is_sent_meanwhile(harness, alerts):
    harness.venue.fates, harness.venue.history_lag = ["lose reply"], 5
    await harness.trade(0.1, seconds=1)
    assert harness.state.orders.latest.state == "unknown"
    await harness.trade(0.1)  # even a new entry
    assert len(harness.venue.sent) == 1
    harness.script.hold()
    await harness.run(10)
    assert (harness.state.orders.latest.state, harness.state.lots, harness.market.ours, len(harness.venue.sent)) == (
        "filled",
        0.1,
        LOT / 10,
        1,
    )
    assert not alerts()


@pytest.mark.parametrize("lag", [0, 10])
async def test_a_fill_and_a_cancel_notice_in_either_order_count_once(harness, lag):
    harness.venue.fates, harness.venue.history_lag, harness.venue.position_lag = ["say cancelled"], lag, lag
    await harness.trade(0.1, seconds=2)
    if lag:
        assert (harness.state.orders.latest.state, harness.state.position.units) == ("cancelled", 0)
        await harness.trade(0.1)  # all that can be seen says that we are flat
    await harness.run(15)
    assert sum(not order.reduce_only for order in harness.venue.sent) == 1
    assert harness.fills[0] == (TENTH, "signal")
    assert harness.state.position.units == harness.market.ours <= LOT / 10


@given(
    st.permutations(
        [OrderReport("ended"), OrderReport("rejected"), OrderReport("unknown"), OrderReport("accepted"), 4, 6, "age"]
    )
)
def test_deals_outrank_answers_in_any_sequence(events):
    request, harness = OrderRequest("a", "X", Decimal(10), 0, 10, ""), Harness()
    order = harness.state.orders.latest = TrackedOrder(request=request, reason="signal", bar=None, quoted=None)
    tracker = harness.managers["EURUSD"].tracker
    for event in events:
        if isinstance(event, OrderReport):
            tracker._on_report(order, event)
        else:
            tracker.finalise(1, history_read=True) if event == "age" else tracker.on_fill(order, Decimal(event))
    assert (order.state, order.booked) == ("filled", 10)


async def test_an_order_that_is_slow_to_show_is_not_replaced_and_raises_no_alert(harness, alerts):
    harness.venue.fates, harness.venue.history_lag, harness.venue.position_lag = [("accepted", 0)], 10, 10
    await harness.trade(0.1, seconds=9)
    assert (harness.state.orders.latest.state, harness.state.orders.may_add) == ("accepted", LOT / 10)
    await harness.run(DEADLINE)
    assert (harness.state.lots, len(harness.venue.sent), alerts()) == (0.1, 1, [])


async def test_an_order_that_never_shows_locks_the_symbol_only_at_the_deadline(harness, alerts):
    harness.venue.fates = ["lose order"]
    await harness.trade(0.1, seconds=DEADLINE)
    assert not alerts()
    await harness.run(GRACE + 5)
    await harness.trade(0.1)
    assert (harness.state.orders.latest.state, len(harness.venue.sent), len(alerts())) == ("lost", 1, 1)
    harness.resume()
    await harness.run(GRACE + 1)
    assert len(harness.venue.sent) == 1  # the entry that met the lock is dropped
    await harness.trade(0.1)
    assert harness.state.lots == 0.1


async def test_restarts_replay_no_fill_and_send_no_order(harness):
    await harness.trade(0.1)
    await harness.trade(-0.2)
    before = harness.fills, harness.state.lots, harness.state.position.profits[-1], len(harness.venue.sent)
    for _ in range(3):
        harness.restart()
        await harness.run()
        assert (
            harness.fills,
            harness.state.lots,
            harness.state.position.profits[-1],
            len(harness.venue.sent),
        ) == before
    assert before[1] == -0.2


async def test_a_position_older_than_the_history_is_the_venues_to_state(alerts):
    harness = Harness()
    await harness.trade(0.1)
    harness.market.ours, harness.market.stop = -LOT / 5, Decimal("1.2")  # with no deal to show for it
    harness.venue.note(harness.market)
    harness.strategy.is_behind = True
    harness.restart()
    await harness.run(GRACE + 2)
    assert (harness.state.lots, harness.fills[-1], len(harness.venue.sent)) == (
        -0.2,
        (Decimal("-0.3"), "adjustment"),
        1,
    )
    assert ["-20000 units, and the books 10000" in alert for alert in alerts()] == [True]


async def test_a_close_by_hand_locks_the_symbol_at_the_next_look_and_opens_no_short(harness, alerts):
    await harness.trade(0.1)
    harness.venue.deal(harness.market, -LOT / 10, 0, "manual")
    await harness.run(1)
    assert (harness.state.lots, harness.fills[-1], len(alerts())) == (0, (-TENTH, "manual"), 1)
    await harness.trade(0)
    harness.restart()
    await harness.trade(0.1)
    assert (len(harness.venue.sent), harness.market.ours) == (1, 0)
    assert "locked" in harness.state.orders.skipped


async def test_no_exit_is_sent_for_a_position_that_has_gone_before_the_history_says_so(harness):
    await harness.trade(0.1)
    harness.venue.history_lag = 10
    harness.venue.deal(harness.market, -LOT / 10, 0, "manual")
    await harness.trade(0, seconds=15)
    assert len(harness.venue.sent) == 1


async def test_the_users_own_position_is_left_alone(harness, alerts):
    await harness.trade(0.1)
    harness.venue.by_hand(LOT)
    await harness.run(1)
    await harness.trade(0, seconds=GRACE + 5)
    assert (harness.market.ours, harness.market.theirs, harness.state.position.units) == (0, LOT, 0)
    assert bool(alerts()) == harness.venue.shared


async def test_a_shared_position_from_before_the_start_is_never_taken_for_ours(alerts):
    harness = Harness(SimulatedVenue(shared=True))
    harness.venue.by_hand(LOT)
    await harness.trade(-0.1, seconds=GRACE + 5)
    assert (harness.venue.sent, harness.state.position.units, len(alerts())) == ([], 0, 1)
    harness.venue.by_hand(-LOT)
    await harness.trade(-0.1)
    assert harness.state.lots == -0.1


async def test_what_a_partly_filled_stop_leaves_is_closed_exactly(harness):
    await harness.trade(1.0)
    harness.venue.move(1.094, share=Decimal("0.75"))
    await harness.trade(0)
    assert harness.fills == [(1, "signal"), (Decimal("-0.75"), "stop"), (Decimal("-0.25"), "signal")]
    assert harness.state.position.realised == pytest.approx(harness.market.cash)
    assert harness.state.position.fees == pytest.approx(2 * 100_000 * FEE)


async def test_a_remainder_under_the_minimum_is_told_once_and_stays_in_the_exposure(harness, alerts):
    await harness.trade(0.1)
    harness.venue.move(1.094, share=Decimal("0.95"))
    await harness.trade(0, seconds=20)
    harness.restart()
    await harness.run(20)
    assert (len(harness.venue.sent), len(alerts()), harness.state.position.units) == (1, 1, 500)
    assert room(harness) == pytest.approx(500_000 - 500 * 1.0941)


async def test_an_entry_under_the_minimum_is_skipped_not_rounded_up(harness):
    harness.venue.equity = 200
    await harness.run(3)
    await harness.trade(0.1)
    assert not harness.venue.sent
    assert "smallest order" in harness.state.orders.skipped


@pytest.mark.parametrize(
    ("step", "size", "expected"), [("1", 99.8, "99"), ("0.1", 0.1 + 0.2, "0.3"), ("0.01", 0.29, "0.29")]
)
def test_sizes_are_whole_steps_toward_zero(step, size, expected):
    spec = InstrumentSpec("X", Decimal(step), Decimal(step), Decimal(1000), Decimal(1))
    assert (spec.round_down(size), spec.round_down(-size)) == (Decimal(expected), -Decimal(expected))


@pytest.mark.parametrize("side", [1, -1])
async def test_an_order_for_029_lots_is_not_028(harness, side):
    await harness.trade(side * 0.29)
    await harness.trade(0)
    assert [order.units for order in harness.venue.sent] == [side * 29_000, -side * 29_000]


async def test_a_stop_that_outlives_its_position_is_removed_before_anything_opens(harness):
    harness.venue.stops_linger = True
    await harness.trade(0.1)
    harness.venue.down = {"set_stops"}
    await harness.trade(-0.1)
    assert (harness.market.ours, bool(harness.market.stop), len(harness.venue.sent)) == (0, True, 2)
    assert "outlived" in harness.state.blocks.trouble
    harness.venue.down = set()
    await harness.trade(0)
    assert harness.market.stop is None


async def test_a_stop_that_is_too_near_is_moved_out_within_the_risk_limit(harness):
    harness.market.spec = harness.market.spec._replace(min_stop_distance=0.02)
    harness.restart()
    await harness.trade(1.5, stop=0.001)
    [order] = harness.venue.sent
    assert harness.market.bid - float(order.stop) > 0.02
    assert 0.0199 < float(order.units * (order.limit_price - order.stop)) / harness.venue.equity <= 0.02


async def test_a_fill_without_a_stop_gets_one(harness):
    harness.venue.drops_stops = True
    await harness.trade(0.1)
    assert (harness.market.stop, harness.state.lots) == (harness.venue.sent[0].stop, 0.1)


@pytest.mark.parametrize("fault", ["refused", "down"])
async def test_a_fill_that_cannot_get_a_stop_is_closed(harness, alerts, fault):
    harness.venue.drops_stops, harness.venue.refuses_stops = True, fault == "refused"
    harness.venue.down = {"set_stops"} if fault == "down" else set()
    await harness.trade(0.1, seconds=4 if fault == "refused" else 35)
    assert (harness.fills, len(alerts())) == ([(TENTH, "signal"), (-TENTH, "no_stop")], 1)


async def test_a_held_stop_tightens_and_never_widens_or_crosses_the_market(harness):
    await harness.trade(0.1)
    for target, expected in ((1.097, "1.097"), (1.090, "1.097"), (1.2, "1.097"), (1.09999, "1.09998")):
        harness.script.hold(stop=target)
        await harness.run(1)
        assert harness.market.stop == Decimal(expected)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("error", [0.05, 0.0044, -0.05])
async def test_a_close_that_the_market_does_not_bear_out_moves_no_level(harness, side, error):
    await harness.trade(0.1 * side)
    before, close = (harness.market.stop, harness.market.take), 1.1 * (1 + side * error)
    harness.script.hold(close=close, stop=close - side * 0.005, take=close + side * 0.01)
    await harness.run(1)
    assert (harness.market.stop, harness.market.take) == before
    harness.script.hold(close=1.1, stop=1.1 - side * 0.001, take=0)
    await harness.run(1)
    assert harness.market.stop == Decimal("1.1") - side * Decimal("0.001")


async def test_after_a_stop_at_the_venue_it_waits_for_the_next_entry(harness):
    await harness.trade(0.1)
    harness.venue.move(1.094)
    harness.script.hold()
    await harness.run(GRACE + 5)
    assert (harness.state.lots, harness.state.blocks.lock, len(harness.venue.sent)) == (0, None, 1)
    assert list(harness.ledger.fills(harness.state))[-1].slippage == pytest.approx(1.0951 - 1.094)


async def test_a_refused_exit_is_tried_again_ever_more_slowly_and_told_once(harness, alerts):
    await harness.trade(0.1)
    harness.venue.fates = ["reject"] * 8
    await harness.trade(0, seconds=100)
    assert (len(harness.venue.sent), len(alerts())) == (1 + 7, 1)
    await harness.run(100)
    assert harness.market.ours == 0


async def test_an_order_that_the_journal_has_lost_is_booked_and_locks(harness, alerts):
    await harness.run(1)
    backup = harness.database.db.serialize()
    await harness.trade(0.1)
    harness.database.db.deserialize(backup)
    harness.restart()
    await harness.run()
    assert sum(not order.reduce_only for order in harness.venue.sent) == 1
    assert harness.state.position.units == harness.market.ours
    assert "missing from the journal" in alerts()[0]


@pytest.mark.parametrize("fault", ["locked", "full"])
async def test_nothing_is_sent_unless_the_intent_was_committed(tmp_path, fault):
    with Journal(tmp_path, write=True) as database, closing(sqlite3.connect(database.path)) as other:
        harness = Harness(database=database)
        await harness.run(1)
        other.execute("BEGIN")
        other.execute("SELECT * FROM execution_states").fetchall()
        await harness.trade(0.1)  # a reader holds nothing up
        await harness.trade(0)
        other.rollback()

        harness.script.want(0.1)
        harness.publish()
        [send] = await harness.account.poll()  # the fault comes after the poll's own commit
        if fault == "locked":
            database.db.execute("PRAGMA busy_timeout = 10")
            other.execute("BEGIN IMMEDIATE")
        else:
            harness.state.position.history_cursor += " " * 100_000
            database.db.execute("PRAGMA max_page_count = 1")
        with pytest.raises(sqlite3.OperationalError, match=fault):
            await send()
    assert len(harness.venue.sent) == 2


async def test_an_entry_reported_as_cancelled_counts_against_the_limits_until_the_history_has_had_time(harness):
    harness.venue.fates, harness.venue.history_lag, harness.venue.position_lag = ["say cancelled"], 10, 10
    await harness.trade(0.1)
    assert (harness.state.orders.latest.state, harness.state.orders.may_add) == ("cancelled", LOT / 10)


async def test_an_entry_that_crosses_the_users_trade_owns_only_what_is_left(alerts):
    harness = Harness(SimulatedVenue(shared=True))
    harness.venue.fates = [("accepted", 2)]
    await harness.trade(-0.2, seconds=1)
    harness.venue.by_hand(LOT / 10)
    await harness.run(4)
    assert (harness.state.lots, harness.state.position.external_units, "reduced it" in alerts()[-1]) == (-0.1, 0, True)


async def test_no_exit_touches_a_shared_position_that_the_history_has_not_explained():
    harness = Harness(SimulatedVenue(shared=True))
    await harness.trade(0.2)
    harness.venue.down = {"histories"}
    harness.venue.by_hand(-LOT / 5)
    harness.venue.by_hand(LOT / 10)
    await harness.trade(0)
    assert harness.market.theirs == LOT / 10


async def test_with_the_history_down_a_fill_still_gets_its_stop_and_is_closed_and_then_booked_exactly(harness, alerts):
    await harness.run(1)
    harness.venue.drops_stops, harness.venue.fates = True, ["fill", "half"]
    await harness.trade(0.2, seconds=1)
    harness.venue.down = {"histories"}
    await harness.run(6)
    assert harness.market.stop
    harness.venue.move(1.102)
    await harness.trade(0, seconds=12)
    assert harness.market.ours == 0
    harness.venue.down = set()
    await harness.run(GRACE + 5)
    assert (harness.state.position.units, harness.state.position.inferred, harness.state.position.realised) == (
        0,
        [],
        pytest.approx(harness.market.cash),
    )
    assert (sum(lots for lots, _ in harness.fills), alerts()) == (0, [])


async def test_a_stop_whose_deal_shows_late_is_booked_at_its_real_loss(harness):
    await harness.trade(1.0)
    harness.venue.history_lag = 45
    harness.venue.move(1.095)
    harness.venue.move(1.101)
    await harness.run(50)
    assert (harness.state.position.units, harness.state.position.realised) == (0, pytest.approx(harness.market.cash))


async def test_an_entry_whose_deal_shows_after_the_deadline_is_booked_once_and_is_ours(harness):
    harness.venue.fates, harness.venue.history_lag = ["lose reply"], 200
    await harness.trade(0.2, seconds=260)
    assert (harness.state.lots, harness.state.position.external_units) == (0.2, 0)
    harness.venue.history_lag = 0
    await harness.trade(0)
    assert (harness.market.ours, harness.state.position.realised) == (0, pytest.approx(harness.market.cash))


async def test_a_position_that_vanishes_for_a_while_is_ours_again(harness):
    await harness.trade(0.2)
    harness.market.past.append((harness.venue.now, PositionReport(shared=harness.venue.shared)))
    await harness.run(GRACE + 5)
    assert harness.state.lots == 0
    harness.venue.note(harness.market)
    await harness.run(GRACE + 5)
    await harness.trade(0)
    assert (harness.market.ours, harness.state.position.external_units, harness.state.position.realised) == (
        0,
        0,
        pytest.approx(harness.market.cash),
    )


@pytest.mark.parametrize("own_stop", [None, Decimal("1.05")])
async def test_our_stop_does_not_stay_on_the_users_units_and_theirs_does(own_stop):
    harness = Harness(SimulatedVenue(shared=True))
    await harness.trade(0.1)
    harness.market.stop = own_stop or harness.market.stop
    harness.venue.by_hand(LOT)
    await harness.trade(0)
    assert (harness.market.ours, harness.market.stop) == (0, own_stop)


async def test_entries_that_keep_failing_are_told(harness, alerts):
    harness.venue.fates = ["reject"] * 5
    for _ in range(5):
        await harness.trade(0.1)
    assert (harness.state.orders.skipped, len(alerts())) == ("its order was rejected; no", 1)


async def test_a_clock_that_steps_back_holds_up_no_exit(harness):
    await harness.trade(0.1)
    harness.venue.fates = ["reject"]
    await harness.trade(0, seconds=1)
    harness.venue.now -= 3600
    harness.venue.history_lag = harness.venue.position_lag = -3600
    await harness.run()
    assert harness.market.ours == 0


async def test_a_move_of_the_stop_that_was_refused_is_tried_again(harness):
    await harness.trade(0.1)
    harness.venue.refuses_stops = True
    harness.script.hold(stop=1.097)
    await harness.run(2)
    harness.venue.refuses_stops = False
    await harness.run(GRACE)
    assert harness.market.stop == Decimal("1.097")


async def test_a_position_left_open_that_loses_its_stop_is_told_and_not_touched(harness, alerts):
    await harness.trade(0.1)
    harness.strategy.is_live = False
    harness.market.stop = None
    harness.venue.note(harness.market)
    await harness.run(2 * GRACE)
    assert (len(alerts()), len(harness.venue.sent), harness.market.stop) == (1, 1, None)


async def test_a_history_that_hangs_does_not_hold_up_an_exit(harness):
    await harness.trade(0.1)
    harness.venue.histories = lambda *_: asyncio.Event().wait()
    await harness.trade(0, seconds=1)
    assert harness.market.ours == 0


async def test_another_accounts_position_is_not_reconciled_with_ours(harness):
    await harness.trade(0.1)

    async def other():
        return Account("other", False, "USD", 1, 0)

    harness.venue.account = other
    harness.market.past.append((harness.venue.now, PositionReport()))
    await harness.run(2 * GRACE)
    assert (harness.state.lots, "restart habibot" in harness.view.venue_error) == (0.1, True)


async def test_a_lost_entry_takes_up_no_room_after_resume():
    harness = Harness(limits={"max_exposure": 1})
    harness.venue.fates = ["lose order"]
    await harness.trade(1.0, seconds=DEADLINE + 2 * GRACE)
    assert room(harness) < 200
    harness.resume()
    await harness.run(GRACE + 1)
    await harness.trade(0.5)
    assert harness.state.lots == 0.5


@pytest.mark.parametrize(("stop", "bid", "lots"), [(None, 1.099, 0.1), (Decimal("1.05"), 1.099, 0.1), (None, 1.09, 0)])
async def test_a_stop_that_was_removed_or_widened_is_put_back_or_else_carried_out(harness, stop, bid, lots):
    await harness.trade(0.1)
    harness.market.stop, harness.market.bid = stop, bid
    harness.venue.note(harness.market)
    await harness.run(4)
    assert (harness.state.lots, harness.market.stop) == (lots, Decimal("1.0951") if lots else None)


async def test_a_lost_exit_is_replaced_even_while_the_history_is_down(harness):
    await harness.trade(0.1)
    harness.venue.down, harness.venue.fates = {"histories"}, ["lose order"]
    await harness.trade(0, seconds=DEADLINE + 5)
    assert harness.market.ours == 0


async def test_a_deal_without_a_size_is_booked_as_money(harness):
    await harness.trade(0.1)
    before = harness.state.position.realised
    harness.market.deals.append(Deal("penalty", harness.venue.now, Decimal(0), 1.1, 2, "liquidation", profit=-5))
    await harness.run()
    assert (harness.state.lots, harness.state.position.realised) == (0.1, pytest.approx(before - 7))


@pytest.mark.parametrize("lots", [0.1, -0.1])
async def test_profit_that_is_settled_while_the_position_stays_open_counts_once(harness, lots):
    await harness.trade(lots)
    harness.venue.move(1.102)
    await harness.run()
    before, settled = harness.view.profit, lots * 100_000 * (1.102 - harness.state.position.price)
    harness.market.deals.append(Deal("margin", harness.venue.now, Decimal(0), 1.102, 0, "swap", profit=settled))
    await harness.run()
    assert (harness.view.profit, harness.state.position.price) == pytest.approx((before, 1.102))


async def test_exits_that_failed_for_one_position_neither_slow_nor_silence_those_of_the_next(harness, alerts):
    for position in (1, 2):
        await harness.trade(0.1)
        harness.venue.fates = ["reject"] * 4
        await harness.trade(0, seconds=10)
        assert (harness.venue.fates, len(alerts())) == ([], position)
        harness.venue.move(round(harness.market.bid - 0.006, 5))  # the stop closes it
        await harness.run()


async def test_a_cut_leaves_nothing_that_is_too_small_to_close(harness, alerts):
    await harness.trade(0.1)
    for lots in (0.005, 0):
        harness.script.hold(lots=lots, fresh=False)
        await harness.run()
    assert (harness.market.ours, alerts()) == (0, [])


async def test_a_stop_that_cannot_be_moved_for_a_fault_is_trouble(harness):
    await harness.trade(0.1)
    harness.venue.down = {"set_stops"}
    harness.script.hold(stop=1.097)
    await harness.run()
    harness.restart()
    assert harness.state.blocks.trouble == "set_stops is down"
    harness.venue.down = set()
    await harness.run(1)
    assert (harness.state.blocks.trouble, harness.market.stop) == (None, Decimal("1.097"))
