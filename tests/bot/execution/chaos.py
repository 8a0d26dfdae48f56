"""One seeded run of a basket and a single symbol against everything that can go wrong.

What must always hold is judged by the venue's own truth and the scripted targets, never by the product's arithmetic.
"""

import asyncio
import random
from collections import Counter
from typing import NamedTuple

from bot.venues.venue import VenueError
from tests.bot.execution.simulated import LOT, SIZED, SPREAD, Harness, SimulatedVenue, within

BASKET, SINGLE = ("AUDUSD", "EURUSD", "GBPUSD"), "NZDUSD"
TIGHT, LOOSE = (0.9, 0.5, 1.2), (50, 50, 100)  # the exposure of the basket, of the single symbol, and of both
_LOTS = 0, 0.1, 0.2, 0.4, 0.6
_SLACK = 0.011  # lots: the smallest order
_GIVEN_UP = 120  # seconds after which the docs call an order lost
_STEPS = 36


class CrashError(Exception):
    pass


class Sent(NamedTuple):
    """What stood when an order was sent."""

    lots: float  # of the virtual account
    reason: str


class Chaos(SimulatedVenue):
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        super().__init__((*BASKET, SINGLE), shared=chance.random() < 0.5)
        self.history_lag, self.position_lag = chance.choice([0, 0, 2, 10, 10, 45]), chance.choice([0, 0, 2, 10])
        self.stops_linger, self.meddles = chance.random() < 0.2, chance.random() < 0.3
        self.states_profit = not self.shared and chance.random() < 0.5
        self.limits, sized = chance.choice([TIGHT, LOOSE]), chance.random() < 0.6
        self.calm, self.tally, self.known, self.touched = False, Counter(), {}, {}
        self.stopped, self.changed, self.slow, self.jobs = {}, {}, [], set()
        risks = [{"max_exposure": limit, "max_entries": 999, "max_shortfall": 1} for limit in self.limits[:2]]
        basket = {"risk": risks[0]} | (SIZED if sized else {})
        self.harness = Harness(self, {"max_exposure": self.limits[2]}, None, BASKET, basket, risk=risks[1])
        self.harness.database.hook = self.may_crash

    def may_crash(self, place):
        if not self.calm and self.random.random() < (0.02 if "send" in place else 0.004):
            self.tally[f"crash: {place}"] += 1
            raise CrashError

    async def hook(self, call):
        if not self.calm and call in ("after send", "find", "set_stops") and self.random.random() < 0.1:
            self.tally["slow answer"] += 1  # polls go on meanwhile
            self.slow.append(answer := asyncio.Event())
            await answer.wait()
        self.may_crash(call)
        if not self.calm and "send" not in call and self.random.random() < 0.03:
            raise VenueError("timeout")

    def fate(self, order):
        stored, target = self.harness.ledger.order(order.id), self.harness.scripts[order.symbol].target
        assert stored, "sent before it was committed"
        assert order.id not in self.known, "sent twice"
        self.known[order.id] = Sent(target.lots, stored.reason)
        delays = [(state, self.random.choice([1, 5, 40, 90, 200])) for state in ("unknown", "accepted")]
        faults = ["lose reply", "lose order", "reject", "half", "say cancelled", *delays]
        fate = "fill" if self.calm or self.random.random() < 0.7 else self.random.choice(faults)
        self.tally["delay" if isinstance(fate, tuple) else fate] += 1
        if not order.reduce_only:
            self.check_entry(order, target)
        return fate

    def check_entry(self, order, target):
        market, side = self.markets[order.symbol], 1 if order.units > 0 else -1
        assert target.fresh, "an entry on an old bar"
        assert not market.is_shut, "an entry into a shut market"
        assert side * (market.bid + SPREAD * (side < 0) - float(order.stop)) > 0, "an entry without a stop"
        stopped_at, held = self.stopped.get(order.symbol, (0, 0))
        # If an order that was given up has filled and been stopped, only the history can tell.
        unseen = max(self.position_lag, self.history_lag * self.had_a_late_fill(order.symbol))
        assert held * side <= 0 or self.now - stopped_at <= unseen, "an entry after a stop"
        coming = [each for _, each in self.delayed if not each.reduce_only] + [order]

        def value(symbols):
            units = {symbol: abs(self.markets[symbol].ours) for symbol in symbols}
            for each in (each for each in coming if each.symbol in symbols):
                units[each.symbol] += abs(each.units)
            return sum(float(size) * self.markets[symbol].bid for symbol, size in units.items()) / 1.01  # prices move

        own = (BASKET, self.limits[0]) if order.symbol in BASKET else ([SINGLE], self.limits[1])
        assert value(own[0]) <= own[1] * self.equity, "above the strategy's limit"
        assert value(self.markets) <= self.limits[2] * self.equity, "above the overall limit"

    def on_fill(self, order, market, units):
        if not units:
            return
        sent, before, after = self.known[order.id], float(market.ours / LOT), float((market.ours + units) / LOT)
        kind = ("cut" if after else "close") if order.reduce_only else "add" if before else "open"
        self.tally[kind] += 1
        is_meddled = order.symbol in self.touched
        if not order.reduce_only:
            assert float(units) * sent.lots > 0, "an entry against the target"
            assert abs(after) <= abs(sent.lots) + _SLACK or after * sent.lots < 0, "an entry doubled"
        elif within(units, -market.ours) != units:
            # In a shared position nothing can stop this, if the history does not yet show the user's trade.
            assert self.touched.get(order.symbol, 0) > order.sent - 30 - self.history_lag, "the user's units closed"
        elif self.limits is LOOSE and sent.reason == "signal" and not is_meddled and not self.is_unruly(order):
            cuts = [each for each in self.sent if each.symbol == order.symbol and each.reduce_only]
            others = [each for each in cuts if each is not order and self.known[each.id].lots == sent.lots]
            filled = [each for each in others if self.endings.get(each.id, (0,))[0] >= self.changed[order.symbol]]
            is_cut_again = before * sent.lots > 0 and any(self.endings[each.id][1].filled for each in filled)
            assert not is_cut_again or abs(after) >= abs(sent.lots) - _SLACK, "a cut doubled"

    def had_a_late_fill(self, symbol):
        ends = ((each, self.endings[each.id][0]) for each in self.sent if each.id in self.endings)
        return any(each.symbol == symbol and at - each.sent > _GIVEN_UP for each, at in ends)

    def is_unruly(self, order):
        """Whether a stop, or an order that came after it was given up, may have moved the position unseen."""
        return self.had_a_late_fill(order.symbol) or self.now - order.sent > _GIVEN_UP or order.symbol in self.stopped

    def deal(self, market, ours, theirs, cause, order=None):
        if ours and cause in ("stop", "take"):
            self.tally["stopped"] += 1
            if self.harness.scripts[market.spec.name].target.lots * float(ours) < 0:
                self.stopped[market.spec.name] = self.now, -ours
        super().deal(market, ours, theirs, cause, order)

    def decide(self, symbol, script):
        chance, before = self.random, script.target.lots
        side = chance.choice([1, -1]) if not before or chance.random() < 0.2 else 1 if before > 0 else -1
        self.tally["turn"] += side * before < 0
        script.resize(side * chance.choice(_LOTS), stop=0.0015, take=chance.choice([0, 0, 0.002]), atr=0.0002)
        if chance.random() < 0.1:
            script.target = script.target._replace(fresh=False)
        if script.target.lots * before <= 0:
            self.stopped.pop(symbol, None)
        self.changed[symbol] = self.now

    def stir(self):
        chance, is_step = self.random, self.random.random() < 0.3
        for symbol, script in self.harness.scripts.items():
            market, draw = script.market, chance.random()
            if not market.is_shut:
                self.move(round(market.bid + chance.gauss(0, 0.0004), 5), market)
            if market.is_delisted:
                if draw < 0.2:
                    script.hold(lots=0, cause="end")
            elif script.target.bar + script.costs.terms.timeframe >= int(self.now):
                pass  # no bar closes before its time
            elif draw < (0.8 * is_step if symbol in BASKET else 0.25):
                self.decide(symbol, script)
            elif draw > 0.85 and script.context:
                script.hold(stop=market.bid - (0.001 if script.target.lots > 0 else -0.001))
            if (draw := chance.random()) < 0.02 and self.meddles and not market.is_shut:
                self.by_hand(chance.choice([-1, 1]) * LOT / 10, market)
                self.touched[symbol] = self.now
            elif draw > (0.75 if market.is_shut else 0.98) and not market.is_delisted:
                market.is_shut = not market.is_shut
                self.tally["shut"] += market.is_shut
            elif 0.5 < draw < 0.502 and not market.is_delisted:
                self.tally["delisted"] += 1
                self.delist(market)
        self.refuses_stops, self.drops_stops = chance.random() < 0.05, chance.random() < 0.05
        if chance.random() < 0.2 and not self.delayed:  # an operator who has checked the account
            self.harness.resume()

    async def poll(self):
        """Poll once, and let its orders go as far as the venue answers."""
        for answer in self.slow:
            if self.calm or self.random.random() < 0.5:
                answer.set()
        await self.settle()
        if not self.calm:
            self.stir()
        self.harness.publish()
        self.jobs |= {asyncio.ensure_future(job()) for job in await self.harness.account.poll()}
        await self.settle()

    async def settle(self):
        self.slow = [answer for answer in self.slow if not answer.is_set()]
        while len(self.jobs) > len(self.slow):
            await asyncio.sleep(0)
            for job in [job for job in self.jobs if job.done()]:
                self.jobs.remove(job)
                job.result()

    async def crash(self):
        """End every task where it stands: nothing that it does from now on reaches the disk or the venue."""
        database, others = self.harness.database, asyncio.all_tasks() - {asyncio.current_task()}
        disk, database.hook = (database.db.serialize(), database.safe), lambda _: None
        for task in others:
            task.cancel()
        for outcome in await asyncio.gather(*others, *self.jobs, return_exceptions=True):
            if isinstance(outcome, Exception) and not isinstance(outcome, CrashError):
                raise outcome
        database.db.deserialize(disk[0])
        database.safe, database.hook, self.jobs, self.slow = disk[1], self.may_crash, set(), []
        if self.random.random() < 0.3:
            self.tally["power cut"] += 1
            database.cut_power()

    async def step(self, seconds):
        try:
            await self.poll()
        except CrashError:
            await self.crash()
            self.wait(self.random.choice([0, 1, 20, 300]))
            self.harness.restart()
        self.wait(seconds)


async def run(seed):
    """Returns how often each thing happened."""
    venue = Chaos(seed)
    for _ in range(_STEPS):
        await venue.step(venue.random.choice([0.1, 0.5, 2, 5, 15, 40]))
    venue.calm, venue.refuses_stops, venue.drops_stops = True, False, False
    for market in venue.markets.values():
        market.is_shut = market.is_delisted
    for seconds in (121, 121, *[50] * 5):
        await venue.step(seconds)
    _check_the_books(venue)
    await _settle_on_a_last_target(venue)
    _check_the_books(venue)
    venue.tally["orders"] = len(venue.sent)
    return venue.tally


async def _settle_on_a_last_target(venue):
    """All that was safe is worth nothing unless the account then gets to its targets."""
    harness = venue.harness
    harness.resume()
    await venue.step(50)
    for symbol, script in harness.scripts.items():
        if script.market.is_delisted:
            script.hold(lots=0, cause="end")
        else:
            script.want(venue.random.choice([-0.1, 0.2]), atr=0.0002)
            venue.stopped.pop(symbol, None)
            venue.changed[symbol] = venue.now
    for _ in range(4):
        await venue.step(50)
    if venue.touched and venue.limits is TIGHT:
        return  # what the user's trades have left in doubt takes up room
    for symbol, script in harness.scripts.items():
        if (
            symbol not in venue.touched
            and not script.market.is_delisted
            and not harness.managers[symbol].state.blocks.dust
        ):
            assert abs(float(script.market.ours / LOT) - script.target.lots) <= _SLACK, "the target was not reached"


def _check_the_books(venue):
    for symbol, manager in venue.harness.managers.items():
        _check_symbol(venue, manager.state, venue.markets[symbol])


def _check_symbol(venue, state, market):
    position = state.position
    assert not state.orders.under_way
    assert not state.orders.latest or venue.harness.ledger.order(state.orders.latest.request.id) == state.orders.latest
    assert position.units + position.external_units == market.ours + market.theirs * venue.shared, "other units"
    if not (venue.shared and state.symbol in venue.touched):  # whose units a crossing trade took is a matter of opinion
        assert position.units == market.ours, "other units"
        assert abs(position.realised - float(position.units) * position.price - market.cash) < 1e-6, "other money"
        assert not market.ours or market.stop or state.blocks.dust, "a position without a stop"
        assert market.ours or not market.stop, "a stop without a position"
