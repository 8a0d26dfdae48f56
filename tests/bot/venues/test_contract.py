"""What every adapter must do, against its venue's stand-in."""

import random
import secrets
import time

import pytest

from bot.errors import UserError
from bot.venues.venue import PAGE, DelistedError, OrderRequest
from strategies.market.synthetic import synthetic_bars
from strategies.settings import DAY
from tests.bot.venues.fakes import OWNER, on_clock
from tests.clocks import FastClock

sides = pytest.mark.parametrize("side", [1, -1])


@pytest.fixture
def clock():
    with on_clock(clock := FastClock()):
        yield clock


async def quote_of(venue, symbol):
    return (await venue.quotes([symbol]))[symbol]


async def position_of(venue, symbol):
    return (await venue.positions([symbol]))[symbol]


async def history_of(venue, symbol, cursor):
    return (await venue.histories({symbol: cursor}))[symbol]


async def order_for(venue, stage, units, **fields):
    """An entry, with a bound 0.1% and a stop 1% away, unless `reduce` is given."""
    spec, side, now = await venue.spec(stage.symbol), 1 if units > 0 else -1, time.time()
    if not fields.get("reduce_only"):
        levels = {"limit_price": 1 + side * 0.001, "stop": 1 - side * 0.01}
        fields = {name: spec.price(stage.bid * factor) for name, factor in levels.items()} | fields
    _, cursor = await history_of(venue, stage.symbol, None)
    return OrderRequest(OWNER + secrets.token_hex(5), stage.symbol, units, now, now + 10, cursor, **fields)


async def trade(venue, stage, units, **fields):
    """The order, and the last word on it."""
    order = await order_for(venue, stage, units, **fields)
    answer = await venue.send(order)
    return order, await venue.find(order) if answer.state == "accepted" else answer


async def deals_since(venue, order, after=()):
    deals, _ = await history_of(venue, order.symbol, order.history_cursor)
    return [deal for deal in deals if deal.id not in {each.id for each in after}]


async def test_account_instrument_and_quote(venue, stage):
    await venue.require_trading(stage.symbol)
    account, spec, quote = await venue.account(), await venue.spec(stage.symbol), await quote_of(venue, stage.symbol)
    assert (account.demo, account.equity, account.margin) == (True, 100_000, 0)
    assert spec.min_quantity <= spec.round_down(stage.units / 4) == stage.units / 4 < spec.max_quantity
    assert (quote.bid, quote.ask, quote.tradeable) == (pytest.approx(stage.bid), pytest.approx(stage.ask), True)
    assert quote.time == pytest.approx(time.time(), abs=10)
    assert quote.conversion == pytest.approx(1)
    assert 0 < quote.margin_rate <= 1


async def test_it_states_the_instrument_and_quotes_the_spread(venue, stage):
    listed = await venue.instrument(stage.symbol)
    expected = ("crypto", "BTC", "USDT", 1, 0.1) if stage.bid > 1000 else ("forex", "EUR", "USD", 100_000, 1e-5)
    assert (*listed[:4], listed.point) == expected
    assert await venue.spread(stage.symbol) == pytest.approx(stage.ask - stage.bid)


async def test_an_unknown_symbol_or_timeframe_is_the_users_to_mend(venue, stage):
    with pytest.raises(UserError, match="NOSUCH"):
        await venue.spec("NOSUCH")
    with pytest.raises(UserError, match="7m"):
        await venue.bars(stage.symbol, 420, 0, 4200)


async def test_bars_are_whole_in_utc_and_finished(venue, stage):
    bars = synthetic_bars(PAGE + 500, 3600, int(time.time()) + 3600)
    for column in ("open", "high", "low", "close"):
        bars[column] = (bars[column] * stage.bid / 1.1).round(1 if stage.bid > 1000 else 5)
    stage.add_bars(3600, bars)
    times = bars["time"]
    assert times[-1] + 3600 > time.time()
    page = await venue.bars(stage.symbol, 3600, int(times[100]), int(times[100 + PAGE]))
    assert page["time"].tolist() == times[100 : 100 + PAGE].tolist()
    for column in ("open", "high", "low", "close"):
        assert page[column] == pytest.approx(bars[column][100 : 100 + PAGE])
    last = await venue.bars(stage.symbol, 3600, int(times[-4]) + 1, int(times[-1]) + 7200)
    assert last["time"].tolist() == times[-3:-1].tolist()
    assert not len(await venue.bars(stage.symbol, 3600, int(times[0]) - 36_000, int(times[0])))


@sides
async def test_a_round_trip_is_in_the_history_with_its_fees(venue, stage, side):
    units, price = side * stage.units, stage.ask if side > 0 else stage.bid
    entry, answer = await trade(venue, stage, units)
    assert (answer.state, answer.filled) == ("ended", units)
    holding = await position_of(venue, stage.symbol)
    assert (holding.units, holding.price, holding.stop) == (units, pytest.approx(price), entry.stop)
    assert (await venue.account()).margin > 0
    [opened] = await deals_since(venue, entry)
    assert (opened.units, opened.price, opened.cause, opened.order) == (units, pytest.approx(price), "order", entry.id)
    assert opened.fee > 0
    assert opened.time == pytest.approx(time.time(), abs=10)

    stage.charge_swap(1.5)
    first, _ = await trade(venue, stage, -units / 4, reduce_only=True)
    holding = await position_of(venue, stage.symbol)
    assert (holding.units, holding.stop) == (units * 3 / 4, entry.stop)
    last, answer = await trade(venue, stage, -units * 3 / 4, reduce_only=True)
    assert (answer.state, answer.filled) == ("ended", -units * 3 / 4)
    deals = await deals_since(venue, entry)
    assert [deal.order for deal in deals if deal.units] == [entry.id, first.id, last.id]
    assert sum(deal.units for deal in deals) == stage.net == 0
    assert sum(deal.fee for deal in deals) == pytest.approx(2 * opened.fee + 1.5, abs=0.03)


async def test_following_the_marks_misses_no_deal(venue, stage):
    _, cursor = await history_of(venue, stage.symbol, None)
    seen, orders = {}, []
    for units, fields in ((stage.units, {}), (-stage.units, {"reduce_only": True})) * 2:
        orders.append((await trade(venue, stage, units, **fields))[0].id)
        deals, cursor = await history_of(venue, stage.symbol, cursor)
        seen |= {deal.id: deal.order for deal in deals}
    assert list(seen.values()) == orders


async def test_a_lost_reply_is_unknown_and_is_found_after_a_restart(venue, stage):
    stage.lose_next_reply()
    order, answer = await trade(venue, stage, stage.units)
    assert answer.state == "unknown"
    async with stage.connect() as restarted:
        assert (await restarted.find(order))[:2] == ("ended", stage.units)
        assert [deal.order for deal in await deals_since(restarted, order)] == [order.id]
    assert (stage.orders, stage.net) == (1, stage.units)


async def test_a_lost_order_is_never_taken_for_filled(venue, stage):
    stage.lose_next_order()
    order, answer = await trade(venue, stage, stage.units)
    assert (answer.state, (await venue.find(order)).state, stage.net) == ("unknown", "unknown", 0)


async def test_a_rejection_is_definite_and_says_why(venue, stage):
    stage.reject_next_order()
    _, answer = await trade(venue, stage, stage.units)
    assert answer.state in ("rejected", "ended")
    assert (answer.filled, stage.net, stage.orders, bool(answer.detail)) == (0, 0, 1, True)


async def test_a_partial_fill_ends_the_order_and_has_its_stop(venue, stage):
    stage.fill_half_of_next_order()
    order, answer = await trade(venue, stage, stage.units)
    assert answer[:2] == (await venue.find(order))[:2] == ("ended", stage.units / 2 * stage.fills_in_part)
    holding = await position_of(venue, stage.symbol)
    assert (holding.units, holding.stop) == ((stage.units / 2, order.stop) if stage.fills_in_part else (0, None))


@sides
async def test_an_entry_never_fills_beyond_its_bound(venue, stage, side):
    order = await order_for(venue, stage, side * stage.units)
    stage.move(stage.bid * (1 + side * 0.003))
    answer = await venue.send(order)
    answer = await venue.find(order) if answer.state == "accepted" else answer
    assert answer.state in ("rejected", "ended")
    assert answer.filled == stage.net == 0


@sides
async def test_a_bound_that_is_a_days_range_away_is_taken(venue, stage, side):
    bound = (await venue.spec(stage.symbol)).price(stage.bid * (1 + side * 0.06))
    _, answer = await trade(venue, stage, side * stage.units, limit_price=bound)
    assert (answer[:2], stage.uncovered) == (("ended", side * stage.units), 0)


async def test_an_exit_never_opens_a_position(venue, stage):
    _, answer = await trade(venue, stage, -stage.units, reduce_only=True)
    assert answer.state in ("rejected", "ended")
    assert answer.filled == stage.net == 0
    await trade(venue, stage, stage.units / 2)
    await trade(venue, stage, -stage.units, reduce_only=True)
    assert stage.net in (0, stage.units / 2)


@sides
@pytest.mark.parametrize("cause", ["stop", "take"])
async def test_levels_are_moved_and_trigger_at_the_venue(venue, stage, side, cause):
    order, _ = await trade(venue, stage, side * stage.units)
    spec, opened = await venue.spec(stage.symbol), await deals_since(venue, order)
    stop, take = spec.price(stage.bid * (1 - side * 0.005)), spec.price(stage.bid * (1 + side * 0.005))
    for _ in range(2):
        assert await venue.set_stops(stage.symbol, stop, take) is None
    assert (await position_of(venue, stage.symbol))[2:4] == (stop, take)
    stage.move(stage.bid * (1 + side * (0.006 if cause == "take" else -0.006)))
    [closed] = await deals_since(venue, order, opened)
    assert (closed.cause, closed.units, closed.order, stage.net) == (cause, -side * stage.units, None, 0)


async def test_a_stop_on_the_wrong_side_is_refused_and_the_old_one_stays(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    assert await venue.set_stops(stage.symbol, (await venue.spec(stage.symbol)).price(stage.bid * 1.01), None)
    assert (await position_of(venue, stage.symbol))[::2][:2] == (stage.units, order.stop)


async def test_no_stop_outlives_its_position(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    await trade(venue, stage, -stage.units, reduce_only=True)
    await venue.set_stops(stage.symbol, order.stop, None)  # a refresh that lost the race with the exit
    if (await position_of(venue, stage.symbol)).stop is not None:
        await venue.set_stops(stage.symbol, None, None)
    assert stage.resting == 0
    stage.move(stage.bid * 0.98)
    assert stage.net == 0


async def test_a_close_by_hand_is_told_apart(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    opened = await deals_since(venue, order)
    stage.close_by_hand()
    [closed] = await deals_since(venue, order, opened)
    assert (closed.cause, closed.units, closed.order) == ("manual", -stage.units, None)
    assert (await position_of(venue, stage.symbol)).units == 0


async def test_our_levels_can_be_taken_off_what_the_user_still_holds(venue, stage):
    await trade(venue, stage, stage.units)
    stage.trade_by_hand(stage.units)
    await trade(venue, stage, -stage.units, reduce_only=True)
    assert await venue.set_stops(stage.symbol, None, None) is None
    stage.move(stage.bid * 0.98)
    assert (stage.net, stage.resting) == (stage.units, 0)


async def test_swap_counts_from_when_it_is_charged(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    stage.charge_swap(300)
    charged = sum(deal.fee for deal in await deals_since(venue, order) if deal.cause == "swap")
    assert charged + (await position_of(venue, stage.symbol)).accrued == 300


async def test_the_users_own_position_is_never_shown_as_surely_ours_and_stays(venue, stage):
    await trade(venue, stage, stage.units)
    stage.trade_by_hand(stage.units / 2)
    holding = await position_of(venue, stage.symbol)
    assert holding.units == (stage.units * 3 / 2 if holding.shared else stage.units)
    await trade(venue, stage, -stage.units, reduce_only=True)
    assert stage.net == stage.units / 2
    holding = await position_of(venue, stage.symbol)
    assert holding.shared or holding.units == 0


# Baskets


async def poll(venue, cursors):
    return await venue.quotes(list(cursors)), await venue.positions(list(cursors)), await venue.histories(cursors)


def cursors_of(histories):
    return {symbol: history.cursor for symbol, history in histories.items()}


async def test_a_poll_of_many_symbols_takes_the_requests_of_one_and_tells_them_apart(stage):
    symbols = stage.list_symbols(40)
    async with stage.connect() as venue:
        cursors = cursors_of((await poll(venue, dict.fromkeys(symbols)))[2])
        held = {symbol: side * stage.on(symbol).units for symbol, side in ((symbols[1], 1), (symbols[-1], -1))}
        orders = {symbol: (await trade(venue, stage.on(symbol), units))[0] for symbol, units in held.items()}
        counts = []
        for asked in ({symbols[1]: cursors[symbols[1]]}, cursors):
            before = stage.requests
            quotes, positions, histories = await poll(venue, asked)
            counts.append(stage.requests - before)
    assert counts[1] <= counts[0] + 2
    assert {each: quote.bid for each, quote in quotes.items()} == {each: stage.on(each).bid for each in symbols}
    for symbol in symbols:
        order = orders.get(symbol)
        assert (positions[symbol].units, positions[symbol].stop) == (held.get(symbol, 0), order and order.stop)
        assert (
            [(deal.order, deal.units) for deal in histories[symbol].deals] == [(order.id, order.units)]
            if order
            else not histories[symbol].deals
        )


async def test_each_symbol_goes_on_from_its_own_cursor(venue, stage):
    early, late, new = stage.symbols[:3]
    cursors = {early: (await history_of(venue, early, None)).cursor}
    missed = [(await trade(venue, stage.on(each), stage.on(each).units))[0].id for each in (early, late)]
    cursors[late] = (await history_of(venue, late, None)).cursor
    cut, _ = await trade(venue, stage.on(late), -stage.on(late).units, reduce_only=True)
    found = await venue.histories(cursors | {new: None})
    assert [deal.order for deal in found[early].deals] == missed[:1]
    assert ([deal.order for deal in found[late].deals][-1], found[new].deals) == (cut.id, [])


@sides
async def test_adds_and_cuts_are_one_order_each_and_a_stop_covers_every_size(venue, stage, side):
    draw, quarter, held, orders = random.Random(side), side * stage.units / 4, 0, []
    cursor = (await history_of(venue, stage.symbol, None)).cursor
    for quarters in (2, 3, 6, 1, 4, 5, 2):
        change, held = quarters * quarter - held, quarters * quarter
        if change * side > 0:
            stop = (await venue.spec(stage.symbol)).price(stage.bid * (1 - side * draw.uniform(0.005, 0.02)))
        order, answer = await trade(
            venue, stage, change, **({"stop": stop} if change * side > 0 else {"reduce_only": True})
        )
        assert (answer[:2], stage.net, stage.uncovered) == (("ended", change), held, 0)
        assert (await position_of(venue, stage.symbol))[:3:2] == (held, stop)
        orders.append(order)
    deals, _ = await history_of(venue, stage.symbol, cursor)
    for order in orders:
        assert sum(deal.units for deal in deals if deal.order == order.id) == order.units
    stage.move(float(stop) * (1 - side * 0.001))
    assert (stage.net, stage.resting) == (0, 0)


async def test_a_refused_add_leaves_the_position_its_stop(venue, stage):
    order, _ = await trade(venue, stage, stage.units)
    stage.reject_next_order()
    _, answer = await trade(venue, stage, stage.units / 2, stop=(await venue.spec(stage.symbol)).price(stage.bid * 0.9))
    assert (answer.filled, (await position_of(venue, stage.symbol))[:3:2]) == (0, (stage.units, order.stop))


async def test_a_cut_across_adds_whose_reply_is_lost_is_found_with_what_it_filled(venue, stage):
    for units in (stage.units / 4, stage.units / 2, stage.units):
        await trade(venue, stage, units)
    stage.lose_next_reply()
    order, answer = await trade(venue, stage, -stage.units, reduce_only=True)
    async with stage.connect() as restarted:
        found = await restarted.find(order)
    assert (answer.state, found.state, stage.uncovered) == ("unknown", "ended", 0)
    assert order.units <= found.filled == stage.net - stage.units * 7 / 4 < 0


async def test_a_shut_market_keeps_its_quote_and_refuses_orders_until_it_reopens(clock, venue, stage):
    other, before = stage.symbols[1], await quote_of(venue, stage.symbol)
    stage.shut()
    clock.time += DAY
    quotes = await venue.quotes([stage.symbol, other])
    assert (quotes[stage.symbol][1:], quotes[other].tradeable) == (before._replace(tradeable=False)[1:], True)
    _, answer = await trade(venue, stage, stage.units)
    assert (answer.state, bool(answer.detail), stage.net) == ("rejected", True, 0)
    stage.reopen()
    clock.time += 3600
    assert (await quote_of(venue, stage.symbol)).tradeable
    assert (await trade(venue, stage, stage.units))[1].filled == stage.units


async def test_each_symbol_gets_its_own_daily_bars_as_they_close(clock, venue, stage):
    clock.time, added = (clock.time // DAY + 1) * DAY + 600, {}
    for count, symbol in enumerate(stage.symbols[:2], 6):
        market, bars = stage.on(symbol), synthetic_bars(count, DAY, int(clock.time) + 2 * DAY)
        for column in ("open", "high", "low", "close"):
            bars[column] = market.bid
        market.add_bars(DAY, added.setdefault(symbol, bars))
    for _ in range(3):
        for symbol, bars in added.items():
            page = await venue.bars(symbol, DAY, int(bars["time"][1]), int(clock.time))
            closed = bars[1:][bars["time"][1:] + DAY <= clock.time]
            assert page[["time", "close"]].tolist() == closed[["time", "close"]].tolist()
        clock.time += DAY


async def test_a_rollover_charges_each_symbol_by_its_side(venue, stage):
    cursors, due = cursors_of(await venue.histories(dict.fromkeys(stage.symbols[:2]))), {}
    for symbol, side, rate in zip(cursors, (1, -1), (0.001, -0.0004), strict=True):
        market = stage.on(symbol)
        for _ in range(2):
            await trade(venue, market, side * market.units / 2)
        market.roll_over(0.001, -0.0004)
        due[symbol] = float(market.units) * market.bid * rate
    _, positions, histories = await poll(venue, cursors)
    for symbol, fee in due.items():
        booked = sum(deal.fee for deal in histories[symbol].deals if deal.cause == "swap")
        assert booked + positions[symbol].accrued == pytest.approx(fee, abs=0.01)


async def test_a_delisting_is_booked_and_holds_up_no_other_symbol_also_after_a_restart(clock, venue, stage):
    gone = stage.on(stage.symbols[1])
    cursors = cursors_of(await venue.histories(dict.fromkeys(stage.symbols)))
    await trade(venue, gone, gone.units)
    gone.move(gone.bid * 0.995)
    gone.delist()
    assert stage.symbol in await venue.quotes(stage.symbols)
    clock.time += 3601
    async with stage.connect() as restarted:
        for each in (venue, restarted):
            quotes, positions, histories = await poll(each, cursors)
            assert (quotes[stage.symbol].tradeable, positions[gone.symbol].units) == (True, 0)
            assert gone.symbol not in quotes or not quotes[gone.symbol].tradeable
            _, closed = histories[gone.symbol].deals
            assert (closed.units, closed.price, closed.order) == (-gone.units, pytest.approx(gone.bid), None)
            assert closed.cause == "liquidation"
            with pytest.raises(DelistedError):
                await each.bars(gone.symbol, 3600, int(clock.time) - 2 * 3600, int(clock.time))
        with pytest.raises(UserError) as caught:
            await restarted.bars("NOSUCH", 3600, 0, 3600)
        assert not isinstance(caught.value, DelistedError)
