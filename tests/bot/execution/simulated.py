"""A venue on an invented clock that misbehaves to order, and a harness of real order managers around it."""

import asyncio
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from bot.config.risk import AccountRiskSettings
from bot.engine.snapshot import EntryContext, TargetPosition, TargetSnapshot
from bot.engine.trade import Trade
from bot.execution.ledger import Ledger
from bot.execution.order_manager import OrderManager
from bot.execution.position import clamp_toward_zero
from bot.execution.risk_engine import RiskEngine
from bot.store.bars import bar_row
from bot.store.journal import Journal
from bot.venues.venue import ZERO, Account, Deal, InstrumentSpec, OrderReport, PositionReport, Quote, VenueError
from strategies.market.instrument import guess_instrument
from strategies.market.market import Market
from tests.clocks import FastClock
from tests.helpers import add_trade, at, fast_strategy

WEDNESDAY = at("2024-04-10T09:00")
LOT = Decimal(100_000)
SPREAD, FEE = 0.0001, 0.00004


class FakeSymbol:
    """One symbol. It knows the truth of whose units are whose, even where it does not tell."""

    def __init__(self, name):
        self.spec = InstrumentSpec(
            name, step=Decimal(100), min_quantity=Decimal(1000), max_quantity=100 * LOT, tick=Decimal("0.00001")
        )
        self.bid, self.ours, self.theirs, self.price, self.stop, self.take = 1.1, ZERO, ZERO, 0.0, None, None
        self.cash = 0.0  # what our deals have paid and brought
        self.deals, self.past = [], [(0, PositionReport())]


class SimulatedVenue:
    """It takes an order's id twice if it is sent twice. `fate` says what becomes of each order."""

    def __init__(self, symbols=("EURUSD",), shared=False):
        self.now, self.shared, self.equity, self.markets = (
            WEDNESDAY,
            shared,
            100_000,
            {s: FakeSymbol(s) for s in symbols},
        )
        self.history_lag = self.position_lag = 0
        self.fates, self.sent, self.delayed, self.endings = [], [], [], {}
        self.down, self.refuses_stops, self.drops_stops, self.stops_linger = set(), False, False, False
        self.quote_changes = {}

    @property
    def market(self):
        return next(iter(self.markets.values()))

    async def hook(self, call):
        if call in self.down:
            raise VenueError(f"{call} is down")

    def fate(self, order):
        return self.fates.pop(0) if self.fates else "fill"

    def wait(self, seconds):
        self.now += seconds
        for due, order in [each for each in self.delayed if each[0] <= self.now]:
            self.delayed.remove((due, order))
            self.execute(order, order.units)

    def move(self, bid, market=None, share=1):
        market = market or self.market
        market.bid, held = bid, market.ours + market.theirs * self.shared
        side, price = (1, bid) if held > 0 else (-1, bid + SPREAD)
        for cause, level, sign in (("stop", market.stop, -1), ("take", market.take, 1)):
            if held and level and sign * side * (price - float(level)) >= 0:
                self.deal(market, -market.ours * share, -market.theirs * self.shared * share, cause)
                return

    def by_hand(self, units, market=None):
        """In a shared position the user's own units go first."""
        market = market or self.market
        ours = (
            clamp_toward_zero(units - clamp_toward_zero(units, -market.theirs), -market.ours) if self.shared else ZERO
        )
        self.deal(market, ours, units - ours, "manual")

    def deal(self, market, ours, theirs, cause, order=None):
        units = ours + theirs * self.shared
        price = market.bid + SPREAD * (units > 0)
        market.price = price if not market.ours else market.price
        market.ours, market.theirs = market.ours + ours, market.theirs + theirs
        market.cash -= float(ours) * price + abs(float(ours)) * FEE
        if not (market.ours or (self.shared and market.theirs) or self.stops_linger):
            market.stop = market.take = None
        if units:
            market.deals.append(
                Deal(str(len(market.deals)), self.now, units, price, abs(float(units)) * FEE, cause, order)
            )
        self.note(market)

    def note(self, market):
        units = market.ours + market.theirs * self.shared
        market.past.append((self.now, PositionReport(units, market.price, market.stop, market.take, self.shared)))

    def execute(self, order, units):
        market = self.markets[order.symbol]
        if order.reduce_only:
            units = clamp_toward_zero(units, -market.ours - market.theirs * self.shared)
        elif (market.bid + SPREAD * (units > 0) - float(order.limit_price)) * float(units) > 0:
            units = ZERO
        elif not self.drops_stops:
            market.stop, market.take = order.stop, order.take
        self.on_fill(order, market, units)
        if units:
            ours = (
                clamp_toward_zero(units, -market.ours)
                if order.reduce_only
                else units - clamp_toward_zero(units, -market.theirs * self.shared)
            )
            self.deal(market, ours, units - ours, "order", order.id)
        self.endings[order.id] = self.now, OrderReport("ended", units)
        return OrderReport("ended", units)

    def on_fill(self, order, market, units):
        pass

    async def account(self):
        await self.hook("account")
        return Account("simulated", True, "USD", self.equity, 0)

    narrowest_spreads = False

    async def instrument(self, symbol):
        return guess_instrument(symbol)

    async def spread(self, symbol):
        quote = await self.quote(symbol)
        return quote.ask - quote.bid

    async def spec(self, symbol):
        return self.markets[symbol].spec

    async def require_trading(self, symbol):
        pass

    async def quote(self, symbol):
        await self.hook("quote")
        bid = self.markets[symbol].bid
        return Quote(self.now, bid, bid + SPREAD, True, 1, 0.02)._replace(**self.quote_changes)

    async def position(self, symbol):
        await self.hook("position")
        return next(held for time, held in self.markets[symbol].past[::-1] if time <= self.now - self.position_lag)

    async def deals(self, symbol, mark):
        await self.hook("deals")
        seen = [deal for deal in self.markets[symbol].deals if deal.time <= self.now - self.history_lag]
        return [] if mark is None else seen[max(int(mark) - 1, 0) :], str(len(seen))

    async def find(self, order):
        await self.hook("find")
        time, answer = self.endings.get(order.id, (0, OrderReport("unknown")))
        return answer if time <= self.now - self.history_lag else OrderReport("unknown")

    async def send(self, order):
        await self.hook("before send")
        self.sent.append(order)
        answer = self.treat(order, self.fate(order))
        await self.hook("after send")
        return answer

    def treat(self, order, fate):
        if fate in ("reject", "lose order"):
            return OrderReport("rejected", detail="no") if fate == "reject" else OrderReport("unknown")
        if isinstance(fate, tuple):  # an answer now, and the fill after some seconds
            self.delayed.append((self.now + fate[1], order))
            return OrderReport(fate[0])
        answer = self.execute(order, self.markets[order.symbol].spec.round_down(order.units / (1 + (fate == "half"))))
        return {"lose reply": OrderReport("unknown"), "say cancelled": OrderReport("ended")}.get(fate, answer)

    async def set_stops(self, symbol, stop, take):
        await self.hook("set_stops")
        market = self.markets[symbol]
        held = market.ours + market.theirs * self.shared
        away = (market.bid + SPREAD * (held < 0) - float(stop or 0)) * (1 if held > 0 else -1)
        if stop and (self.refuses_stops or not (held or self.stops_linger) or away <= market.spec.min_stop_distance):
            return "invalid stops"
        market.stop, market.take = stop, take
        self.note(market)
        return None


class ScriptedTargets:
    """A virtual account that is told what to hold."""

    def __init__(self, venue, symbol, **keys):
        self.venue, self.market, self.strategy = (
            venue,
            venue.markets[symbol],
            fast_strategy(symbol=symbol, live=True, **keys),
        )
        self.target, self.last_bar = TargetPosition(0), 0

    def want(self, lots, stop=0.005, take=0.0, **changes):
        """A new bar: an entry, or with no lots an exit."""
        bid, side = self.market.bid, 1 if lots > 0 else -1
        entry = EntryContext(bid, stop, take, atr=0.0005, last_move=0.0005, round_trip=0.0002)._replace(**changes)
        levels = bid - side * stop, take and bid + side * take
        self.target = TargetPosition(self.target.bar + 1, lots, *levels, fresh=True, entry=entry if lots else None)

    def hold(self, **changes):
        self.target = self.target._replace(bar=self.target.bar + 1, entry=None, **changes)

    def snapshot(self):
        return TargetSnapshot(self.strategy, self.target, self.last_bar, Market(self.strategy, 0.00001, 1.1))


class Disk(Journal):
    """In memory. A power cut takes it back to the last durable commit."""

    def __init__(self):
        super().__init__(Path("/no/such/folder"))
        self.safe, self.hook = self.db.serialize(), lambda _: None

    @contextmanager
    def transaction(self, durable=False):
        with super().transaction(durable):
            yield
            self.hook("before commit")
        self.safe = self.db.serialize() if durable else self.safe
        self.hook("after commit")

    def cut_power(self):
        self.db.deserialize(self.safe)


class Harness:
    def __init__(self, venue=None, limits=None, database=None, **keys):
        self.venue, self.database = venue or SimulatedVenue(), database or Disk()
        self.limits = AccountRiskSettings.model_validate(limits or {})
        self.scripts = {symbol: ScriptedTargets(self.venue, symbol, **keys) for symbol in self.venue.markets}
        self.script, self.market = next(iter(self.scripts.values())), self.venue.market
        self.restart()

    def restart(self):
        venue, account = self.venue, Account("simulated", True, "USD", self.venue.equity, 0)
        self.ledger = Ledger(self.database)
        self.risk = RiskEngine(self.ledger, account, self.limits, venue.now)
        self.clock = FastClock()
        self.clock.now = lambda: venue.now
        self.managers, self.unmanaged = [], set()
        for name, script in self.scripts.items():
            state = self.ledger.state_for(account, name, script.strategy, spec := script.market.spec)
            self.managers.append(OrderManager(state, spec, venue, self.ledger, self.risk, self.clock))
        self.state = self.managers[0].state

    def virtual_fill(self, price, profit=None):
        """Has the virtual account fill the last decision at this bid, and perhaps close it with a profit for a lot."""
        name, bar = self.state.strategy, self.script.target.bar + 1
        self.database.add_bars(name, [bar_row(bar, self.state.symbol, (bar, *[price] * 4, 1, 1), {}, True, None)])
        if profit is not None:
            add_trade(self.database, name, self.state.symbol, Trade(bar, bar, 1, price, price, profit, "signal"))
        self.script.last_bar = bar

    def resume(self):
        with self.ledger.transaction(durable=True):
            for state in self.ledger.states:
                self.ledger.resume(state.strategy, True, self.venue.now)

    async def step(self):
        """A crash in one order manager ends the others where they stand."""
        async with asyncio.TaskGroup() as tasks:
            for manager in self.managers:
                name = manager.state.strategy
                manager.follow(None if name in self.unmanaged else self.scripts[name].snapshot())
                tasks.create_task(manager.step())

    async def run(self, seconds=3):
        for _ in range(seconds):
            await self.step()
            self.venue.wait(1)

    async def trade(self, lots, seconds=3, **changes):
        self.script.want(lots, **changes)
        await self.run(seconds)

    @property
    def fills(self):
        return [(fill.units / LOT, fill.reason) for fill in self.ledger.fills(self.state)]
