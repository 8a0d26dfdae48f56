"""Jumps, filler and unusable messages on a feed, through the router, a runner and its journal."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from bot.clock import SYSTEM_CLOCK
from bot.engine.engine import Engine
from bot.feeds.messages import BarMessage, Stream, bar_payload
from bot.service.router import FeedRouter
from bot.service.runner import StrategyRunner
from bot.service.services import Services
from bot.service.telemetry.metrics import Metrics
from bot.store.identity import Identity
from bot.store.journal import Journal, StrategyRow
from strategies.market.bars import iso
from tests.helpers import PRICES, fast_strategy, same, scaled, trending

BARS = trending(120)
TOPIC = SimpleNamespace(value=Stream("EURUSD", 900).topic("bars"))


class Feed:
    def __init__(self, journal):
        self._journal = journal
        self.start()

    def start(self, **keys):
        strategy, metrics = fast_strategy(**keys), Metrics()
        services = Services(self._journal.path.parent, self._journal, None, metrics)
        self.runner = StrategyRunner("euro", Engine(strategy), StrategyRow(Identity.of(strategy)), services)
        self._router = FeedRouter([self.runner], metrics, SYSTEM_CLOCK)

    def publish(self, payload):
        self._router._on_message(SimpleNamespace(topic=TOPIC, payload=payload.encode(), retain=False))

    def send(self, bars, start=0, stop=None, confirmed=False):
        for row in range(len(bars))[start:stop]:
            self.publish(bar_payload(bars[row].item(), int(bars["time"][row - 1]) if row else None, 1, confirmed))

    @property
    def taken(self):
        self.runner.feed.store()
        return self._journal.bars_after("euro", "EURUSD", None, 1000)[0]


@pytest.fixture
def feed(tmp_path):
    with Journal(tmp_path, write=True) as journal:
        yield Feed(journal)


@pytest.mark.parametrize(
    ("factor", "names"),
    [(10, PRICES), (0.5, PRICES), (1.05, ["close"]), (0.9, ["open"]), (10, ["high"]), (0.1, ["low"])],
)
def test_a_bad_bar_is_held_then_dropped_and_stalls_nothing(feed, alerts, factor, names):
    bars = scaled(BARS, 60, factor, names)
    feed.send(bars, stop=61)
    assert same(feed.taken, BARS[:60])
    assert "is held" in alerts()[0]
    assert feed.runner.feed.cursor("EURUSD").received == BARS["time"][60]
    feed.send(bars, 61)
    assert same(feed.taken, np.delete(BARS, 60))
    assert len(alerts()) == 2


@pytest.mark.parametrize(("factor", "length"), [(100, 30), (4, 5)])
def test_a_run_in_another_unit_is_dropped(feed, factor, length):
    feed.send(scaled(BARS, slice(60, 60 + length), factor))
    assert same(feed.taken, np.delete(BARS, np.s_[60 : 60 + length]))


@pytest.mark.parametrize(("factor", "witnesses"), [(0.8, 1), (0.5, 5), (0.1, 30)])
def test_a_real_gap_is_booked_in_full_once_it_is_borne_out_even_across_a_restart(feed, factor, witnesses):
    bars = scaled(BARS, slice(60, None), factor)
    feed.send(bars, stop=60 + witnesses)
    feed.start()
    assert same(feed.taken, bars[:60])
    feed.send(bars, 60 + witnesses, 61 + witnesses)
    assert same(feed.taken, bars[: 61 + witnesses])
    feed.start()
    assert not feed.runner.feed.intakes["EURUSD"].admission.held


def test_the_source_can_correct_a_held_bar(feed):
    feed.send(scaled(BARS, 60, 10), stop=61)
    feed.send(BARS, 60)
    assert same(feed.taken, BARS)


def test_the_operator_can_settle_a_held_bar(feed):
    bars = scaled(BARS, slice(60, None), 0.1)
    feed.send(bars, stop=62)
    feed.start(file={"jumps": {iso(bars["time"][60]): "real"}})
    feed.send(bars, 62, 63)
    assert same(feed.taken, bars[:63])


def test_a_replay_of_a_file_that_was_screened_is_taken_whole(feed, alerts):
    bars = scaled(scaled(BARS, 60, 10), 119, 0.5)
    feed.send(bars, confirmed=True)
    assert (same(feed.taken, bars), alerts()) == (True, [])


@pytest.mark.parametrize("flat", [True, False])
def test_filler_is_dropped_and_opens_no_gap(feed, flat):
    bars = BARS.copy()
    for name in PRICES:
        bars[name][60:80] = bars["close" if flat else name][59]
    bars["volume"][60:80] = 0
    feed.send(bars, stop=80)
    assert feed.runner.feed.intakes["EURUSD"].admission.last_seen == bars["time"][79]
    feed.send(bars, 80)
    assert same(feed.taken, np.delete(BARS, np.s_[60:80]))


@pytest.mark.parametrize("weekend", [0, 2 * 86_400])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"high": 0.5}, "outside high and low"),
        ({"time": "soon"}, "malformed: time"),
        ({"time": "2999-01-01T00:00:00Z"}, "future"),
        ({"time": "1999-01-01T00:00:00Z"}, "out_of_order"),
        ({"note": "x" * 5000}, "oversized"),
    ],
)
def test_an_unusable_bar_opens_no_gap_and_the_alert_names_its_fault(feed, alerts, change, cause, weekend):
    bars = BARS.copy()
    bars["time"][60:] += weekend
    feed.send(bars, stop=60)
    feed.publish(json.dumps(json.loads(bar_payload(bars[60].item())) | change))
    assert cause in feed.runner.feed.intakes["EURUSD"].admission.trouble
    feed.send(bars, 61)
    assert same(feed.taken, np.delete(bars, 60))
    [alert] = alerts()
    assert cause in alert


def test_a_stray_message_does_not_close_a_real_gap(feed):
    feed.send(BARS, stop=60)
    feed.send(BARS, 70, 72)
    feed.publish("junk")
    feed.send(BARS, 72)
    assert same(feed.taken, BARS[:60])
    feed.send(BARS, 60)
    assert same(feed.taken, BARS)


@pytest.mark.parametrize("confirmed", [True, False])
def test_the_source_can_settle_a_held_bar_after_later_ones_have_come(feed, confirmed):
    bars = scaled(BARS, slice(60, None), 0.5)
    feed.send(bars, stop=63)
    feed.send(bars if confirmed else BARS, 60, 61, confirmed)
    assert same(feed.taken, bars[:63] if confirmed else BARS[:61])


def test_a_held_bar_keeps_its_point_and_its_freshness_across_a_restart(feed):
    bars = scaled(BARS, slice(60, None), 0.8)
    feed.send(bars, stop=60)
    feed.runner.feed.receive(
        "EURUSD", BarMessage((*bars[60].item()[:-1], 12), True, None, 1e-5), False, int(bars["time"][60]) + 900
    )
    feed.start()
    feed.runner.feed.receive("EURUSD", BarMessage(bars[61].item(), True, None), False, bars["time"][61] + 900)
    taken, fresh = feed._journal.bars_after("euro", "EURUSD", int(bars["time"][59]), 9)
    assert (taken["spread"][0], fresh.tolist()) == (12e-5, [True, True])  # so the crash is in the paper results


@pytest.mark.parametrize("between", ["forming", "lost"])
def test_a_sessions_unusable_first_bar_stalls_nothing_once_it_is_sent_again(feed, between):
    bars = BARS.copy()
    bars["time"][60:] += 2 * 86_400
    feed.send(bars, stop=60)
    feed.publish("junk")
    if between == "forming":
        feed.publish(json.dumps(json.loads(bar_payload(bars[61].item())) | {"closed": False}))
    else:
        feed.send(bars, 59, 60)
    feed.send(bars, 61 + (between == "lost"), 63)
    feed.publish("junk")
    feed.send(bars, 61)
    assert same(feed.taken, np.delete(bars, 60))


def test_a_lone_absurd_spread_is_cut_back_and_a_lasting_one_is_paid(feed):
    bars = BARS.copy()
    bars["spread"] = 1e-4
    bars["spread"][60], bars["spread"][80:] = 21474.83647, 0.02
    feed.send(bars)
    assert feed.taken["spread"][[60, 61, 81]].tolist() == [0.005 * bars["open"][60], 1e-4, 0.02]
