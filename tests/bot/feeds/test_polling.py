import asyncio
import math
import time
from contextlib import asynccontextmanager, suppress
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.clock import SYSTEM_CLOCK
from bot.errors import UserError
from bot.feeds import polling as feed
from bot.feeds.download import Download
from bot.feeds.messages import Stream
from bot.files import read_bars
from bot.venues.venue import PAGE, DelistedError, VenueError
from strategies.market.hours import is_weekend
from strategies.market.instrument import guess_instrument
from tests.clocks import FastClock, in_virtual_time
from tests.helpers import fast_strategy, same, trending

STREAM = Stream("EURUSD", 60)
ALL = trending(15_000, timeframe=60, end=int(time.time()))
BARS = ALL[[not is_weekend(each) for each in ALL["time"]]]
START, END = int(ALL["time"][0]) - 600_000, int(time.time())


class History:
    def __init__(self, bars=BARS, answers=10**6):
        self.known, self.answers = bars, answers

    narrowest_spreads = False

    async def instrument(self, symbol):
        return guess_instrument(symbol)._replace(point=1e-5)

    async def bars(self, symbol, timeframe, start, end):
        assert 0 < end - start <= PAGE * timeframe
        if (answers := self.answers) <= 0:
            raise VenueError("no answer")
        self.answers = answers - 1
        return self.known[(self.known["time"] >= start) & (self.known["time"] < end)]


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(SYSTEM_CLOCK, "sleep", lambda _: asyncio.sleep(0))


async def fetch(venue, path, start=START):
    one = Download(fast_strategy(symbol=STREAM.symbol, timeframe=STREAM.timeframe), path)
    await one.run(venue, start, END, lambda _: None)
    return one.added


@pytest.mark.parametrize("wanted", [1, 7000, 10**6])
async def test_a_warm_up_reaches_back_over_weekends_and_stops_where_the_history_does(wanted):
    assert same(await feed.latest(History(), STREAM, wanted, 1, SYSTEM_CLOCK), BARS[-wanted:])


async def test_a_download_that_broke_off_goes_on(tmp_path):
    with pytest.raises(UserError, match=r"no answer; [1-9][0-9,]+ bars were saved"):
        await fetch(History(answers=5), tmp_path / "a.csv")
    assert 0 < await fetch(History(), tmp_path / "a.csv") < len(BARS)
    assert await fetch(History(), tmp_path / "a.csv", start=None) == 0
    assert same(read_bars(tmp_path / "a.csv").bars, BARS)


@given(st.integers(0, 400))
async def test_a_file_cut_at_any_byte_is_made_whole(tmp_path_factory, cut):
    path, venue = tmp_path_factory.mktemp("cut") / "a.csv", History(BARS[:8])
    await fetch(venue, path)
    path.write_bytes((whole := path.read_bytes())[:cut])
    await fetch(venue, path)
    assert path.read_bytes() == whole


async def test_it_never_mixes_or_overwrites(tmp_path):
    path, other = tmp_path / "a.csv", BARS.copy()
    other["close"] = other["open"]
    await fetch(History(BARS[100:200]), path)
    for venue, words in ((History(other), "does not end with"), (History(), "begins at")):
        before = path.read_bytes()
        with pytest.raises(UserError, match=words):
            await fetch(venue, path)
        assert path.read_bytes() == before
    path.write_text("my notes")
    with pytest.raises(UserError, match="not written by"):
        await fetch(History(), path)
    assert path.read_text() == "my notes"


class Growing(History):
    """Its bars end with its clock, and it answers only when it is given a turn."""

    def __init__(self):
        super().__init__(ALL[:-3])
        self.asked, self.oldest = [], 0
        self.clock = FastClock(speed=math.inf)
        self.clock.now = lambda: int(self.known["time"][-1]) + 61

    async def bars(self, symbol, timeframe, start, end):
        await asyncio.sleep(0)
        self.asked.append(start)
        if start < self.oldest:
            raise VenueError("too old")
        return await super().bars(symbol, timeframe, start, end)

    async def add_bar(self):
        self.known, self.asked = ALL[: len(self.known) + 1], []
        await turns()


class Taker:
    def __init__(self, wanted, has=ALL[:0]):
        self.times = has["time"].tolist()
        self.reader = feed.Subscriber(wanted, lambda: max(self.times[-1:], default=None), self.take)

    def take(self, bars):
        self.times += bars["time"].tolist()


async def turns():
    for _ in range(100):
        await asyncio.sleep(0)


@asynccontextmanager
async def polling(venue, takers):
    async with asyncio.TaskGroup() as group:
        (polling := feed.Polling(venue, venue.clock)).add(STREAM, [taker.reader for taker in takers])
        task = group.create_task(polling.run(strict=True))
        await turns()
        yield
        task.cancel()


async def test_strategies_on_one_stream_share_requests_and_each_gets_its_own_bars_once():
    venue, takers = Growing(), [Taker(10), Taker(5000), Taker(10, ALL[:100]), Taker(10, ALL[:-3])]
    async with polling(venue, takers):
        assert venue.asked.count(venue.clock.now() - PAGE * 60) == 1  # the first page of a warm-up
        await venue.add_bar()
        await venue.add_bar()
        assert venue.asked.count(ALL["time"][-3] + 1) == 1
    assert [taker.times for taker in takers] == [ALL["time"][first:-1].tolist() for first in (-13, -5003, 0, 0)]


async def test_a_history_that_cannot_be_had_holds_up_no_other_strategy():
    venue, new, behind, level = Growing(), Taker(5000), Taker(10, ALL[:100]), Taker(10, ALL[:-3])
    venue.oldest = ALL["time"][-100]
    async with polling(venue, [new, behind, level]):
        await venue.add_bar()
        assert [len(taker.times) for taker in (new, behind, level)] == [0, 100, len(ALL) - 2]
        venue.oldest = 0
        await venue.add_bar()
    assert {taker.times[-1] for taker in (new, behind, level)} == {ALL["time"][-2]}


class Basket:
    """Hourly bars of any symbol, each answer a tenth of a second late. Some symbols fail."""

    def __init__(self, clock, faults):
        self.clock, self.faults, self.waiting, self.most_waiting = clock, faults, 0, 0
        self.news = {}  # by symbol: what its subscriber was told
        self.polling = feed.Polling(self, clock)

    async def bars(self, symbol, timeframe, start, end):
        self.waiting += 1
        self.most_waiting = max(self.most_waiting, self.waiting)
        await self.clock.sleep(0.1)
        self.waiting -= 1
        if fault := self.faults.get(symbol) or self.faults.get(None):
            raise fault
        return HOURS[(HOURS["time"] >= start) & (HOURS["time"] + timeframe <= end)]

    def subscribe(self, symbols, is_essential=False):
        for symbol in symbols:
            taker, news = Taker(5, HOURS[:1]), self.news.setdefault(symbol, [])
            told = partial(news.append, "polled"), partial(news.append, "delisted")
            self.polling.add(Stream(symbol, 3600), [feed.Subscriber(*taker.reader[:3], *told)], is_essential)
            yield taker

    async def poll_for(self, seconds):
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.polling.run(strict=True)


HOURS = trending(10, timeframe=3600, end=20_000 * 86_400)
NOW = int(HOURS["time"][5]) + 600


def test_hundreds_of_streams_take_turns_and_those_that_fail_or_end_hold_up_no_other():
    faults = {"0": UserError("no such symbol"), "1": VenueError("no answer"), "2": DelistedError("it has ended")}

    async def main(clock):
        venue = Basket(clock, faults)
        takers = list(venue.subscribe(map(str, range(300))))
        await venue.poll_for(10)
        assert [len(taker.times) for taker in takers] == [1] * 3 + [5] * 297
        assert (venue.most_waiting, venue.polling.connected) == (16, True)
        assert [set(news) for news in venue.news.values()] == [{"polled"}] * 2 + [{"delisted"}] + [{"polled"}] * 297
        assert venue.news["2"] == ["delisted"]

    in_virtual_time(main, NOW)


def test_a_stream_that_waited_for_its_turn_has_the_bars_that_closed_meanwhile_when_it_counts_as_polled():
    async def main(clock):
        venue = Basket(clock, {})
        *_, last = venue.subscribe(map(str, range(300)))
        await venue.poll_for(1.95)
        assert (venue.news["299"], len(last.times)) == (["polled"], 5)

    in_virtual_time(main, int(HOURS["time"][5]) - 1)


def test_while_the_venue_is_down_old_bars_are_still_waited_for():
    async def main(clock):
        venue = Basket(clock, {None: VenueError("no answer")})
        takers = list(venue.subscribe("ABC"))
        polling = asyncio.create_task(venue.poll_for(200))
        await clock.sleep(100)
        assert (venue.news, venue.polling.connected, set(map(str, venue.polling.errors.values()))) == (
            {key: [] for key in "ABC"},
            False,
            {"no answer"},
        )
        venue.faults.clear()
        await polling
        assert ([len(taker.times) for taker in takers], venue.news) == ([5] * 3, {key: ["polled"] for key in "ABC"})

    in_virtual_time(main, NOW)


@pytest.mark.parametrize(("mistaken", "is_essential"), [("A", True), (None, False)])
def test_a_mistake_ends_a_start_if_a_strategy_has_no_other_stream_or_no_stream_answers(mistaken, is_essential):
    async def main(clock):
        venue = Basket(clock, {mistaken: UserError("a mistake")})
        list(venue.subscribe("ABC", is_essential))
        with pytest.raises(ExceptionGroup) as caught:
            await venue.poll_for(10)
        assert caught.group_contains(UserError, match="a mistake")

    in_virtual_time(main, NOW)
