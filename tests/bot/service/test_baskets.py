"""A basket in the daemon: its fills are the backtest's, however its bars arrive, and no symbol holds up another."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, patch

import numpy as np
import pytest
from structlog.testing import capture_logs

from bot.errors import UserError
from bot.feeds.messages import Stream, cursor_payload, messages_of, parse_bar
from bot.feeds.replay import Replay
from bot.service.daemon import Daemon
from bot.service.pruning import prune_bars
from strategies.market.bars import iso, with_columns
from strategies.settings import DAY, merged
from tests.baskets import START, daily, mixed
from tests.bot.service.basket_rig import KEYS, Rig, backtest_of, fills_of, write_folder
from tests.helpers import ROOT
from tests.kills import replay_with_kills

LEARNED = {"policy": {"kind": "mlp", "fit": {"steps": 50, "members": 1}}, "training": {"window": 345, "every": "60d"}}
LINKED = {
    "kind": "mlp",
    "fit": {"steps": 50, "members": 1},
    "features": ["trend", {"kind": "column", "name": "mood"}, {"kind": "returns", "periods": [5], "symbol": "INDEX"}],
}


def every_day(seed, count=200, **more):
    """Bars without a holiday."""
    bars = daily(seed, count, weekends=True, **more)
    bars["time"] = START + DAY * np.arange(count)
    return bars


COINS = {symbol: every_day(seed, funding=True) for seed, symbol in enumerate("ABC")}


def day(number):
    return START + number * DAY


def until(bars, number):
    return {symbol: own[own["time"] < day(number)] for symbol, own in bars.items()}


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path)) as rig:
        yield rig


def market(kind):
    """Returns the files, the traded symbols and the strategy's keys."""
    bars = mixed(3)
    bars["EAST"]["time"][100:200] -= 3600  # a change of the clocks cuts one bar short, and stretches another
    if kind == "converted":
        bars = {"EURGBP": bars["EAST"], "EURUSD": bars["WEST"], "GBPUSD": daily(9, 315, first=9, hour=5)}
        return bars, ["EURGBP", "EURUSD"], {"instrument": {"kind": "forex"}, "account": {"currency": "USD"}}
    if kind == "linked":
        bars = {symbol: with_columns(own, {"mood": np.sin(own["close"])}) for symbol, own in bars.items()}
        return bars | {"INDEX": daily(9, 330, hour=5)}, list(bars), LEARNED | {"policy": LINKED}
    rule = {"policy": str(ROOT / "examples/cross.py")}
    return bars, list(bars), {"trend": {}, "learned": LEARNED, "rule": rule}[kind]


@pytest.mark.parametrize("kind", ["trend", "learned", "rule", "converted", "linked"])
def test_a_replay_with_lost_bars_and_restarts_in_any_order_gives_the_backtests_fills(rig, tmp_path, kind):
    (bars, symbols, keys), chance = market(kind), random.Random(kind)
    result = backtest_of(write_folder(tmp_path / "bars", bars), merged(KEYS, keys) | {"symbols": symbols})
    replay, names = Replay(bars, DAY), sorted(bars)
    rig.start(symbols, **keys)
    while left := [name for name in names if rig.feed.intakes[name].time != bars[name]["time"][-1]]:
        name = chance.choice(left)
        first = int(bars[name]["time"].searchsorted(rig.feed.intakes[name].time or 0, "right"))
        for index in range(first, min(first + chance.randint(1, 60), len(bars[name]))):
            if chance.random() > 0.01:
                rig.try_to_send(name, parse_bar(replay._payload(names.index(name), index).encode()))
        rig.start(symbols, **keys) if chance.random() < 0.1 else rig.decide()
    expected = fills_of(result)
    assert rig.decide().fills == expected
    assert len(expected) > 15
    assert rig.engine.state.gate == result.last_gate


def test_a_pinned_model_serves_a_basket_across_a_restart_and_a_new_symbol(rig, tmp_path):
    bars = {symbol: every_day(seed, 420) for seed, symbol in enumerate("ABC")}
    write_folder(tmp_path / "history", until(bars, 360))
    rig.start("AB", history="history", **LEARNED).engine.pin(model := rig.engine.lifecycle.model)
    rig.runner.commit()
    rig.start(bars, history="history", **LEARNED).send_days(bars, day(360), day(420))
    query = f"SELECT symbol, model, count(*) FROM decisions WHERE time >= {day(360)} GROUP BY 1, 2"
    assert rig.journal.db.execute(query).fetchall() == [(symbol, model.name, 60) for symbol in "ABC"]


def test_a_pooled_model_is_logged_without_a_score(rig, tmp_path):
    write_folder(tmp_path / "history", {symbol: every_day(seed, 360) for seed, symbol in enumerate("AB")})
    engine = rig.start("AB", history="history", **LEARNED).engine
    with capture_logs() as logged:
        rig.runner._telemetry.training(engine.state.lineage.last_training, engine.lifecycle.model, 345, 1)
    assert logged[-1].keys() & {"score", "network_share"} == {"network_share"}


def test_a_reload_keeps_the_limits_of_a_basket_whose_lots_are_in_its_instruments(rig, tmp_path):
    (tmp_path / "terms.csv").write_text("symbol,lots\nA,1\nB,1\n")
    before = rig.start("AB", timeframe="1h", instruments="terms.csv").engine.strategy
    with patch("bot.logs.configure"):
        assert Daemon(rig.config)._reload({"basket": rig.runner}, Mock()) == "Reloaded"
    after = rig.engine.strategy
    assert (after.risk, after.gate, after.risk.max_exposure) == (before.risk, before.gate, 2)


def test_a_history_folder_and_then_fresh_bars_give_the_backtests_fills(rig, tmp_path):
    rows = "symbol,instrument.contract_size,costs.commission\nA,10,0.3%\n"
    for name, bars in (("all", COINS), ("history", until(COINS, 170))):
        (write_folder(tmp_path / name, bars) / "instruments.csv").write_text(rows)
    rig.start(COINS, history="history").send_days(COINS, day(170), day(185), fresh=True)
    shutil.rmtree(tmp_path / "history")  # it has its bars and its terms by now
    rig.start(COINS, history="history").send_days(COINS, day(185), day(200), fresh=True)
    assert rig.fills == fills_of(backtest_of(tmp_path / "all", KEYS))
    assert rig.engine.state.paper.bars == 30


@pytest.fixture
def running(rig, tmp_path):
    write_folder(tmp_path / "history", until(COINS, 170))
    return rig.start(COINS, history="history")


def test_a_step_waits_for_its_last_bar_and_one_that_misses_the_deadline_is_still_decided(running):
    running.send_days({"A": COINS["A"], "B": COINS["B"]}, day(170), day(171), fresh=True)
    assert running.engine.state.last_bar == day(169)
    assert running.feed.cursor("A") == (day(169), day(170))
    assert running.feed.sealer._give_up(on_promises=False) == ["C"]
    assert (running.decide().decided("A")[-1], running.decided("C")[-1]) == (day(170), day(169))
    running.send_days({"C": COINS["C"]}, day(170), day(171), fresh=True)
    assert (running.decided("C")[-1], running.engine.state.bars) == (day(170), 171)
    assert running.feed.cursor("C") == (day(170), day(170))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_bar_that_comes_late_for_a_fresh_step_is_fresh_only_by_its_own_arrival(running, fresh):
    running.send_days({"A": COINS["A"], "B": COINS["B"]}, day(170), day(171), fresh=True)
    running.feed.sealer._give_up(on_promises=False)
    running.decide().send_days({"C": COINS["C"]}, day(170), day(171), fresh)
    decided = [(own.last_bar, own.fresh) for own in running.engine.state.symbols.values()]
    assert decided == [(day(170), True), (day(170), True), (day(170), fresh)]


@pytest.mark.parametrize("restart", [False, True])
def test_a_silent_symbols_position_is_held_and_booked_and_nothing_is_decided_on_its_past(running, restart):
    others, waits = {"A": COINS["A"], "B": COINS["B"]}, []
    for number in range(170, 180):
        running.send_days(others, day(number), day(number + 1), fresh=True)
        waits += running.feed.sealer._give_up(on_promises=False)
        assert running.decide().engine.state.last_bar == day(number)
    assert waits == ["C"] * 4  # and then it is no longer waited for
    account = running.engine.state.symbols["C"].account
    lots, before = account.target.lots, account.profit
    running.send("C", COINS["C"][170:180])
    running.feed.store()
    running.start(COINS, history="history") if restart else running.decide()
    assert [time for time in running.decided("C") if time >= day(170)] == [day(179)]
    assert running.position("C") == lots != 0
    bars = COINS["C"][169:180]
    moved = account.position.lots * (bars["open"][1] - bars["close"][0]) + lots * (bars["close"][-1] - bars["open"][1])
    paid = lots * (bars["funding"] * bars["close"])[1:].sum() + abs(lots) * bars["close"][0] * 0.015 * 10 / 365
    assert running.engine.state.symbols["C"].account.profit - before == pytest.approx(
        moved - paid, abs=abs(lots) * 0.03
    )


def test_an_added_symbol_keeps_the_evidence_and_earns_nothing_on_its_past(running, tmp_path):
    before, new = running.engine.state.model_copy(deep=True), every_day(7)
    write_folder(tmp_path / "history", {"AA": new[:170]})
    running.start([*COINS, "AA"], history="history")
    state = running.engine.state
    assert (state.gate, state.bars, state.profit) == (before.gate, 170, before.profit)
    assert (state.gate.bets > 0, running.decided("AA")) == (True, [day(169)])
    assert state.sizer.symbols[[0, 2, 3]]["variance"].tolist() == before.sizer.symbols["variance"].tolist()
    assert state.sizer.symbols[1]["variance"] == pytest.approx(1e-4, rel=0.6)
    running.send_days(COINS | {"AA": new}, day(170), day(175))
    assert running.position("AA")
    assert min(line for line in running.fills if ",AA," in line) >= iso(day(170))


def test_a_removed_symbol_is_closed_at_its_last_price_and_its_profit_and_the_evidence_stay(running):
    before, lots = running.engine.state.model_copy(deep=True), running.position("B")
    running.start("AC", history="history")
    state, last = running.engine.state, COINS["B"][169]
    [fill] = [each for each in running.journal.virtual_fills("basket") if each.reason == "end"]
    assert fill[:4] == (last["time"], "B", -lots, last["close"])
    assert (state.gate, state.profit, state.symbols["B"].ended) == (before.gate, pytest.approx(before.profit), True)
    running.send_days({"A": COINS["A"], "C": COINS["C"]}, day(170), day(175))
    assert state.last_bar == day(174)
    assert state.peak >= state.profit - 1e-6
    running.start(COINS, history="history").send("B", COINS["B"][170:175])
    running.send_days(COINS, day(175), day(178))
    assert (running.position("B") != 0, running.engine.state.symbols["B"].ended) == (True, False)


def test_a_basket_of_other_symbols_does_not_inherit_the_evidence(running):
    with pytest.raises(UserError, match=r"knows basket as a portfolio 1d, in USD; .*new name"):
        running.start("XY")


def test_a_delisted_symbol_is_closed_once_and_no_longer_waited_for(running):
    running.send("B", COINS["B"][170:171], delisted=True)
    running.feed.store()
    running.start(COINS, history="history")
    assert running.position("B")  # its last step is still open
    running.send_days({"A": COINS["A"], "C": COINS["C"]}, day(170), day(173))
    running.start(COINS, history="history").send_days({"A": COINS["A"], "C": COINS["C"]}, day(173), day(175))
    assert (running.engine.state.last_bar, running.position("B")) == (day(174), 0)
    assert [line.split(",")[:2] for line in running.fills if line.endswith(",end\n")] == [[iso(day(170)), "B"]]


def test_changed_terms_of_one_symbol_walk_the_history_again_and_another_unit_is_refused(running, tmp_path):
    table = tmp_path / "history/instruments.csv"
    table.write_text("symbol,costs.commission\nB,1%\n")
    running.start(COINS, history="history")
    assert running.engine.state.gate.threshold == 200
    assert running.fills == fills_of(backtest_of(tmp_path / "history", KEYS))
    table.write_text("symbol,costs.commission,instrument.contract_size\nB,1%,5\n")
    with pytest.raises(UserError, match=r"knows basket as B 1d, with lots of 1 .*new name"):
        running.start(COINS, history="history")


@pytest.mark.parametrize("kind", ["other", "forex"])
def test_a_restart_changes_no_symbols_terms_or_conversion(rig, tmp_path, kind):
    bars = dict.fromkeys(["EURCHF", "GBPEUR", "YENEUR", "BTCUSDT", "GOLD"], COINS["A"][:150])
    write_folder(tmp_path / "history", bars)
    keys = {"history": "history", "instrument": {"kind": kind}, "account": {"currency": "USD"}}
    first, second = (rig.start(bars, **keys).engine.strategy for _ in range(2))
    assert (second.rates, "EURCHF" in second.rates) == (first.rates, kind == "forex")
    assert [each.contract for each in second.members] == [each.contract for each in first.members]


def test_polled_symbols_that_come_one_after_another_give_the_backtests_fills(rig, tmp_path):
    bars = COINS | {"YOUNG": every_day(8)[40:]}
    rig.start(bars, is_polled=True)
    for symbol, own in bars.items():
        assert rig.feed.sealer._give_up(on_promises=False) == []
        rig.send(symbol, own)
        rig.feed.note_poll(symbol)
        rig.decide()
    assert rig.fills == fills_of(backtest_of(write_folder(tmp_path / "bars", bars), KEYS))


def test_a_folder_replayed_through_mosquitto_with_kills_gives_the_backtests_fills(daemon_for, broker, tmp_path):
    bars = mixed(5, count=700)
    folder, keys = write_folder(tmp_path / "bars", bars), KEYS | {"symbols": list(bars)}
    daemon = daemon_for({"euro": keys})
    replay_with_kills(daemon, folder, marks=range(1, 300), kills=2, seed=0)
    expected = fills_of(backtest_of(folder, keys))
    assert daemon.tell("trades", "--fills").stdout == "".join(expected)
    assert daemon.trades().startswith("symbol,open_time,")


def test_bars_outlast_a_transaction_that_fails_so_that_later_ones_leave_no_hole(running):
    running.send_days({"A": COINS["A"], "B": COINS["B"]}, day(170), day(171))
    running.send("C", COINS["C"][170:171])
    full = sqlite3.OperationalError("full")
    with patch.object(running.journal, "save_engine_state", side_effect=full), pytest.raises(type(full)):
        running.decide()
    running.send("C", COINS["C"][171:172])  # it comes before the daemon has stopped
    running.runner.close()
    assert running.journal.bars_after("basket", "C", day(169), 9)[0]["time"].tolist() == [day(170), day(171)]


def test_pruning_spares_the_last_bars_of_a_silent_symbol_so_that_it_can_be_resized_and_removed(rig):
    keys = {"policy": {"kind": str(ROOT / "examples/cross.py"), "history": 200}, "training": {"window": 10}}
    bars = {"A": every_day(0, 500), "B": every_day(1, 500), "C": every_day(2, 250)}
    rig.start(bars, lots=2, **keys)
    for symbol, own in bars.items():
        own["spread"] = 0.01
        rig.send(symbol, own, until=day(500) if symbol == "C" else None)
    rig.decide().start(bars, lots=2, **keys)
    asyncio.run(prune_bars(rig.runner, rig.runner._services, kept=0))
    assert rig.journal.count_bars("basket", 0, day(500)) == {"A": 210, "B": 210, "C": 200}
    lots = rig.position("C")
    rig.start("AB", lots=3, **keys)
    [fill] = [each for each in rig.journal.virtual_fills("basket") if each.reason == "end"]
    assert fill[:3] == (day(249), "C", -lots)
    asyncio.run(prune_bars(rig.runner, rig.runner._services, kept=0))
    assert rig.journal.count_bars("basket", 0, day(500)) == {"A": 210, "B": 210}
    assert rig.start(bars, lots=4, **keys).position("C") == 0


def test_a_pruned_basket_trains_as_its_backtest_and_a_new_walk_fills_in_each_symbols_history(rig, tmp_path):
    policy = {"kind": "mlp", "features": ["candle"], "fit": {"steps": 20, "members": 1, "cautious": False}}
    keys = merged(KEYS, {"policy": policy, "training": {"window": 210, "every": "100d"}})
    bars = {"A": every_day(0, 1300), "B": every_day(1, 1300), "C": every_day(2, 220)}
    whole = write_folder(tmp_path / "bars", bars)
    write_folder(tmp_path / "history", until(bars, 1150))
    rig.start(bars, history="history", **keys)
    asyncio.run(prune_bars(rig.runner, rig.runner._services, kept=0))
    assert rig.journal.count_bars("basket", 0, day(240)).keys() == {"C"}
    rig.start(bars, history="history", **keys).send_days(bars, day(1150), day(1300))
    assert rig.fills == fills_of(backtest_of(whole, keys))
    keys = merged(keys, {"costs": {"commission": "0.03%"}})
    assert rig.start(bars, history="history", **keys).fills == fills_of(backtest_of(whole, keys))


OTHERS = {"A": COINS["A"], "C": COINS["C"]}


def bar_of_b(close=None, **more):
    """Its next bar, flat at the last close or falling from there to this one."""
    [message], last = messages_of(COINS["B"][170:171]), COINS["B"]["close"][169]
    return message._replace(bar=(day(170), last, last, close or last, close or last, 0, 0), **more)


@pytest.mark.parametrize("told_by", ["the bar", "the bar again", "the venue"])
def test_a_crash_that_is_held_when_its_symbol_is_delisted_is_booked(running, told_by):
    running.try_to_send("B", bar_of_b(30.0, delisted=told_by == "the bar"))
    if told_by == "the bar again":
        running.try_to_send("B", bar_of_b(30.0, delisted=True))
    elif told_by == "the venue":
        running.feed.note_delisting("B")
    running.send_days(OTHERS, day(170), day(172))
    ends = [(each.time, each.price) for each in running.journal.virtual_fills("basket") if each.reason == "end"]
    assert (ends, running.journal.held_bars("basket", "B")) == ([(day(170), 30)], [])


@pytest.mark.parametrize("delisted", [False, True])
def test_a_step_does_not_wait_for_a_bar_that_came_as_filler(running, delisted):
    assert running.try_to_send("B", bar_of_b(delisted=delisted)) == "filler"
    assert running.feed.sealer._give_up(on_promises=False) == []  # nor are the others awaited because of it
    running.send_days(OTHERS, day(170), day(171))
    assert (running.engine.state.last_bar, running.position("B") == 0) == (day(170), delisted)


@pytest.mark.parametrize("restart", [False, True])
def test_a_promised_bar_that_is_held_does_not_hold_up_the_others_for_ever(rig, restart):
    rig.start(COINS).send("B", COINS["B"][:169])
    rig.send("B", COINS["B"][169:170], next=day(170))
    rig.try_to_send("B", bar_of_b(30.0))
    for symbol, own in OTHERS.items():
        rig.send(symbol, own[:172])
    rig.decide().start(COINS) if restart else rig.decide()
    assert rig.feed.sealer._give_up(on_promises=False) == ["B"]
    assert rig.decide().engine.state.last_bar == day(171)


@pytest.mark.parametrize("news", [{"delisted": True}, {"until": day(180)}])
def test_the_last_bar_sent_again_can_tell_of_an_end_or_a_pause_which_outlasts_a_kill(running, news):
    [message] = messages_of(COINS["B"][169:170])
    assert running.try_to_send("B", message._replace(**news)) == "repeated"
    running.start(COINS, history="history").send_days(OTHERS, day(170), day(175))
    assert (running.engine.state.last_bar, running.position("B") == 0) == (day(174), "delisted" in news)


def test_a_file_of_the_history_that_ends_long_before_the_others_is_closed_as_in_the_backtest(rig, tmp_path):
    folder = write_folder(tmp_path / "history", OTHERS | {"B": COINS["B"][:170]})
    assert rig.start(COINS, history="history").fills == fills_of(backtest_of(folder, KEYS))
    assert rig.engine.state.symbols["B"].ended


def play(rig, bars, most=None):
    """Replays to the rig, and says whether that has ended. After `most` messages it is interrupted."""
    replay, messages = Replay(bars, DAY), []

    def send(topic, payload, **_):
        messages.append(payload)
        if most is None or len(messages) <= most:
            rig.try_to_send(topic.split("/")[2], parse_bar(payload.encode()))

    async def run():
        client = SimpleNamespace(publish=AsyncMock(side_effect=send), _client=SimpleNamespace(publish=send))
        task = asyncio.create_task(replay._publish(client))
        for _ in range(50):
            rig.decide()
            for symbol in bars:
                topic = SimpleNamespace(value=Stream(symbol, DAY).topic("cursor"))
                replay._on_cursor(SimpleNamespace(topic=topic, payload=cursor_payload(rig.feed.cursor(symbol))))
            await asyncio.sleep(0)
        return task.done() and task.result() is None

    return asyncio.run(run())


def test_a_second_replay_closes_a_symbol_that_turns_out_to_have_ended_with_the_first(rig, tmp_path):
    bars = OTHERS | {"B": COINS["B"][:170]}
    rig.start(bars)
    assert (play(rig, until(bars, 170)), play(rig, bars)) == (True, True)
    assert rig.fills == fills_of(backtest_of(write_folder(tmp_path / "bars", bars), KEYS))


def test_an_interrupted_replay_ends_on_files_that_stop_where_it_did(rig):
    assert not play(rig.start(COINS), COINS, most=3 * 150 + 1)
    assert play(rig, until(COINS, 150) | {"A": COINS["A"][:151]})
    assert rig.engine.state.last_bar == day(150)


def test_an_interrupted_replay_refuses_a_file_that_lacks_the_bars_that_the_daemon_was_promised(rig, tmp_path):
    assert not play(rig.start(COINS), COINS, most=3 * 150)
    with pytest.raises(UserError, match=f"bars of B up to {iso(day(149))}"):
        play(rig, COINS | {"B": COINS["B"][:100]})
    assert play(rig, until(COINS, 100))  # nothing is left to wait for
    assert play(rig, COINS)
    assert rig.fills == fills_of(backtest_of(write_folder(tmp_path / "bars", COINS), KEYS))


@pytest.mark.parametrize("symbols", ["A", "ABC"])
@pytest.mark.parametrize("days", [150, 200])
def test_a_replay_passes_over_a_bar_that_is_too_soon_after_the_daemons_last(rig, symbols, days):
    bars = {symbol: COINS[symbol].copy() for symbol in symbols}
    assert play(rig.start(bars), until(bars, days))
    for own in bars.values():
        own["time"] += 7200  # as with another --timezone
    assert (play(rig, bars), rig.engine.state.bars) == (True, 200)


def test_a_new_walk_that_ends_before_any_symbol_has_its_lookback_leaves_flat_targets(running):
    assert running.position("A")
    running.start(COINS, policy={"kind": "mlp", "features": [{"kind": "rsi", "period": 14}]})  # it needs 255 bars
    targets = [running.engine.snapshot().target(symbol) for symbol in COINS]
    assert (running.engine.is_walking_again, running.position("A")) == (False, 0)
    assert [target and (target.lots, target.cause) for target in targets] == [(0, "gate")] * 3
