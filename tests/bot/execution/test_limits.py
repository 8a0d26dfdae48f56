from decimal import Decimal

import pytest

from bot.config.risk import AccountRiskSettings
from bot.execution.ledger import statement
from bot.execution.loss_limits import LossLimitState
from strategies.settings import DAY, merged
from tests.bot.execution.simulated import WEDNESDAY, Harness, SimulatedVenue
from tests.helpers import at


def pair(**keys):
    return Harness(SimulatedVenue(("EURUSD", "GBPUSD")), **keys)


async def lose(harness, money):
    """With one lot, and no stop in the way."""
    harness.venue.move(round(harness.market.bid - money / 100_000, 5))
    await harness.run(3)


async def long_one_lot(**keys):
    harness = Harness(**merged({"risk": {"max_trade_loss": 1}}, keys))
    await harness.trade(1.0, stop=0.5)
    assert harness.state.lots == 1
    return harness


@pytest.mark.parametrize(
    ("keys", "lots"),
    [
        ({}, 1.817),  # twice the equity, at the bound of 1.1006
        ({"risk": {"max_exposure": 0.5}}, 0.454),
        ({"risk": {"max_margin": "1%"}}, 0.454),
        ({"limits": {"max_exposure": 0.5}}, 0.454),
        ({"limits": {"max_margin": "1%"}}, 0.454),
        ({"risk": {"max_trade_loss": "0.11%"}}, 0.2),  # from the bound to the stop is 0.0055
        ({"risk": {"per_trade": "0.55%"}}, 1.0),
    ],
)
async def test_an_entry_is_cut_to_the_tightest_limit(keys, lots):
    harness = Harness(**keys)
    await harness.trade(5.0)
    harness.script.hold()
    await harness.run()
    assert (harness.state.lots, len(harness.venue.sent)) == (lots, 1)


@pytest.mark.parametrize(
    ("keys", "lots"),
    [
        ({"lots": None}, 0.08),
        ({"lots": 0.1}, 0.1),
        ({"lots": None, "account": {"currency": "EUR"}}, 0.1),  # the real account counts in dollars
    ],
)
async def test_sizes_compound_by_the_strategys_own_profit_and_never_by_the_equity(keys, lots):
    harness = await long_one_lot(**keys)
    await lose(harness, 2000)  # a fifth of the capital, and a fiftieth of the equity
    await harness.trade(0)
    await harness.trade(0.1)
    assert harness.state.lots == lots


async def test_an_entry_under_way_counts_against_the_overall_limit():
    harness = pair(limits={"max_exposure": 1.65})
    harness.venue.fates = [("unknown", 20)]
    for script in harness.scripts.values():
        script.want(1.0)
    await harness.run(30)
    assert [manager.state.lots for manager in harness.managers.values()] == [1, 0.499]


@pytest.mark.parametrize(
    ("quote", "entry", "cause"),
    [
        ({"ask": 1.1007}, {}, "max_spread"),
        ({"time": WEDNESDAY - 61}, {}, "max_quote_age"),
        ({"tradeable": False}, {}, "closed"),
        ({"ask": 1.09}, {}, "bad tick"),
        ({"bid": 0}, {}, "bad tick"),
        ({"bid": 1.09, "ask": 1.0901}, {}, "bad tick"),
        ({}, {"last_move": 0.0051}, "bad tick"),
        ({}, {"close": 1.0994}, "max_slippage"),
        ({}, {"stop": 0}, "no stop"),
    ],
)
async def test_a_doubt_stops_an_entry_and_never_an_exit(quote, entry, cause):
    harness = Harness()
    await harness.trade(-0.1, seconds=2)
    harness.venue.quote_changes = quote
    await harness.trade(0.1, **entry)
    assert (harness.market.ours, len(harness.venue.sent)) == (0, 2)
    assert cause in harness.state.orders.skipped
    harness.venue.quote_changes = {}
    await harness.run()
    assert harness.held == [0.1 if quote else 0]  # it waits for a better quote, and no quote mends a bar


@pytest.mark.parametrize("down", ["quotes", "account", "histories"])
async def test_an_exit_needs_only_the_position(down):
    harness = Harness()
    await harness.trade(0.1)
    harness.venue.down = {down}
    await harness.trade(-0.1)
    assert (harness.market.ours, len(harness.venue.sent), harness.view.venue_error) == (0, 2, f"{down} is down")


@pytest.mark.parametrize(
    ("time", "blackouts", "skipped"),
    [
        ("2024-04-12T19:59", {}, None),  # Friday, 15:59 in New York
        ("2024-04-12T20:00", {}, "weekend"),
        ("2024-04-14T21:59", {}, "weekend"),
        ("2024-04-14T22:00", {}, None),
        ("2024-04-13T12:00", {"weekend": "off"}, None),
        ("2024-04-10T20:55", {}, "rollover"),
        ("2024-04-10T21:15", {}, None),
        ("2024-01-10T21:00", {}, None),  # winter time
        ("2024-01-10T22:00", {}, "rollover"),
        ("2024-04-10T12:30", {"daily": [{"start": "08:25", "end": "08:40", "timezone": "America/New_York"}]}, "daily"),
        ("2024-04-10T12:30", {"dates": [{"start": "2024-04-10 12:25", "end": "2024-04-10T14:40+02:00"}]}, "dates"),
        ("2024-04-10T12:40", {"dates": [{"start": "2024-04-10 12:25", "end": "2024-04-10T14:40+02:00"}]}, None),
    ],
)
async def test_blackouts(time, blackouts, skipped):
    harness = Harness(risk={"blackouts": blackouts})
    harness.venue.now = at(time)
    await harness.trade(0.1)
    assert harness.state.orders.skipped == (skipped and f"risk.blackouts.{skipped} applies")
    assert len(harness.venue.sent) == (skipped is None)


async def test_crypto_has_no_weekend():
    harness = Harness(SimulatedVenue(("BTCUSDT",)))
    harness.venue.now = at("2024-04-13T21:00")
    await harness.trade(1000)
    assert harness.state.position.units == 1000


@pytest.mark.parametrize("scope", ["risk", "limits"])
async def test_the_rate_of_entries_is_limited_across_restarts(scope):
    harness = Harness(**{scope: {"max_entries": 2}})
    for lots in (0.1, -0.1, 0.1):
        harness.restart()
        await harness.trade(lots)
    assert (harness.market.ours, "max_entries" in harness.state.orders.skipped) == (0, True)
    harness.venue.wait(3600)
    await harness.trade(-0.1)
    assert harness.state.lots == -0.1


@pytest.mark.parametrize("keys", [{}, {"risk": {"max_daily_loss": "50%"}, "limits": {"max_daily_loss": "3%"}}])
async def test_a_days_loss_closes_and_halts_until_midnight_across_restarts(keys, alerts):
    harness = await long_one_lot(**keys)
    await lose(harness, 2900)
    harness.restart()
    harness.resume()  # with no halt to lift, it must not move the day's start
    assert harness.state.lots == 1
    await lose(harness, 300)
    assert (harness.fills[-1], ["max_daily_loss" in alert for alert in alerts()]) == ((-1, "limit"), [True])
    harness.restart()
    await harness.trade(0.1)
    assert "halted until 00:00 UTC" in harness.state.orders.skipped
    harness.venue.wait(DAY)
    await harness.trade(0.1)
    assert harness.state.lots == 0.1


async def test_a_drawdown_over_many_days_halts_until_resume(alerts):
    harness = await long_one_lot(risk={"max_drawdown": "5%"})
    await lose(harness, -4000)
    for _ in range(3):
        assert harness.state.lots == 1
        await lose(harness, 2000)
        harness.venue.wait(DAY if harness.venue.now < WEDNESDAY + DAY else 4 * DAY)
        harness.restart()
    await harness.trade(0.1)
    assert (harness.state.lots, "max_drawdown" in harness.state.orders.skipped, len(alerts())) == (0, True, 1)
    harness.resume()
    await harness.trade(0.1, seconds=10)
    assert harness.state.lots == 0.1


@pytest.mark.parametrize("bid", [0.8, 1.5])
async def test_one_bad_tick_is_neither_a_loss_nor_a_peak(bid, alerts):
    harness = await long_one_lot()
    harness.venue.quote_changes = {"bid": bid, "ask": bid + 0.0001}
    await harness.run(1)
    harness.venue.quote_changes, harness.venue.down = {}, {"quotes"}  # so that nothing corrects it for a while
    await harness.run(5)
    harness.venue.down = set()
    await harness.run(5)
    assert (harness.state.lots, alerts()) == (1, [])


async def test_trailing_the_virtual_account_halts(alerts):
    harness = Harness()
    for trade in range(3):
        assert not alerts()
        await harness.trade(1.0)
        harness.virtual_fill(1.1, profit=700)  # 700 a trade, where the real one paid its costs
        await harness.trade(0)
        harness.restart()
        assert len(harness.strategy_state.shortfall.gaps) == (trade + 1) % 3
    await harness.trade(0.1)
    assert "max_shortfall" in harness.state.orders.skipped


async def test_a_trade_that_the_gate_cut_short_is_not_compared():
    harness = Harness()
    await harness.trade(1.0)
    harness.virtual_fill(1.1, profit=100_000)
    harness.script.hold(lots=0, cause="gate")
    await harness.run()
    assert (harness.fills[-1], harness.strategy_state.shortfall.gaps) == ((-1, "gate"), [])


async def test_old_bars_only_ever_cut_the_position():
    harness = Harness()
    await harness.trade(0.4)
    for lots, held in ((0.8, 0.4), (0.1, 0.1), (0.4, 0.1), (-0.4, 0)):
        harness.script.hold(lots=lots, fresh=False)
        await harness.run()
        assert harness.state.lots == held


async def test_limits_and_flatten_work_during_a_catch_up():
    for act, reason in (
        (lambda harness: harness.venue.move(1.0), "limit"),
        (lambda harness: harness.strategy_state.flatten(), "flatten"),
    ):
        harness = await long_one_lot()
        harness.strategy.is_behind = True
        await harness.run()
        assert harness.state.lots == 1
        act(harness)
        await harness.run(4)
        assert harness.fills[-1] == (-1, reason)


async def test_slippage_is_against_the_virtual_fill_once_that_is_known():
    harness = Harness()
    await harness.trade(-0.1)
    assert list(statement(harness.ledger, "EURUSD"))[1][1:8] == ("sell", "0.1", "1.1", "0.4", "0", "", "signal")
    harness.virtual_fill(1.1003)
    await harness.run()
    assert list(statement(harness.ledger, "EURUSD"))[1][6] == "0.0003"
    assert harness.state.position.slippage == pytest.approx(3)


async def test_an_exit_above_the_largest_order_goes_in_parts():
    harness = Harness()
    await harness.trade(1.0)
    harness.market.spec = harness.market.spec._replace(max_quantity=Decimal(40_000))
    harness.restart()
    await harness.trade(0, seconds=5)
    assert [order.units for order in harness.venue.sent[1:]] == [-40_000, -40_000, -20_000]


def test_a_clock_that_steps_back_over_midnight_starts_no_new_day():
    losses = LossLimitState()
    for profit, now in ((0, DAY + 1), (-4000, DAY + 2), (-4000, DAY - 1), (-4000, DAY + 3)):
        assert losses.update(profit, profit, 100_000 + profit, AccountRiskSettings(), now) is None
    assert losses.update(-5000, -5000, 95_000, AccountRiskSettings(), DAY + 4)


async def test_resume_lifts_a_halt_of_all_strategies():
    harness = await long_one_lot(limits={"max_drawdown": "1%"})
    await lose(harness, 1500)
    assert "over all strategies" in harness.view.block.text
    harness.resume()
    await harness.trade(0.1)
    assert harness.state.lots == 0.1


@pytest.mark.parametrize("first", ["live", "left open", "left open, with no order manager after a restart"])
async def test_the_overall_loss_is_that_of_every_strategy(first):
    harness = pair(limits={"max_daily_loss": "0.5%"})
    for script in harness.scripts.values():
        script.want(1.0)
    await harness.run()
    if first != "live":
        harness.strategy.is_live = False
    await lose(harness, 300)
    if "restart" in first:
        harness.restart()
        harness.account.release(harness.state)
    assert not harness.risk.losses.halt
    harness.venue.move(1.097, harness.venue.markets["GBPUSD"])
    await harness.run()
    assert "max_daily_loss" in harness.risk.losses.halt
    assert harness.venue.markets["GBPUSD"].ours == 0
