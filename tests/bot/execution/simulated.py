"""A venue on an invented clock that misbehaves to order, and a harness of real order managers around it."""

import json
from collections import Counter
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from pathlib import Path

from bot.config.risk import AccountRiskSettings
from bot.engine.snapshot import DecisionContext, TargetPosition, TargetSnapshot
from bot.engine.trade import Trade
from bot.execution.account_manager import AccountManager
from bot.execution.ledger import Ledger
from bot.execution.view import real_account
from bot.store.bars import bar_row
from bot.store.journal import Journal
from bot.venues.venue import (
    ZERO,
    Account,
    Deal,
    DelistedError,
    History,
    InstrumentSpec,
    OrderReport,
    PositionReport,
    Quote,
    VenueError,
)
from strategies.market.instrument import guess_instrument
from strategies.market.market import Market
from strategies.market.settings import MarketSettings
from tests.clocks import FastClock
from tests.helpers import add_trade, at, fast_strategy

WEDNESDAY = at("2024-04-10T09:00")
LOT = Decimal(100_000)
SPREAD, FEE = 0.0001, 0.00004


def within(units, limit):
    """As much of the units as lies between 0 and the limit."""
    return min(units, limit, key=abs) if units * limit > 0 else ZERO


# Its capital is in another currency than the venue's account, so no profit compounds.
SIZED = {"lots": None, "sizing": {}, "account": {"currency": "CHF"}, "instrument": {"conversion": 1}}


class FakeSymbol:
    """One symbol. It knows the truth of whose units are whose, even where it does not tell."""

    def __init__(self, name):
        self.spec = InstrumentSpec(
            name, step=Decimal(100), min_quantity=Decimal(1000), max_quantity=100 * LOT, tick=Decimal("0.00001")
        )
        self.bid, self.ours, self.theirs, self.price, self.stop, self.take = 1.1, ZERO, ZERO, 0.0, None, None
        self.cash = 0.0  # what our deals have paid and brought
        self.deals, self.past = [], [(0, PositionReport())]
        self.trades = []  # our units with their prices, oldest first
        self.is_shut = self.is_delisted = False

    def book(self, units, price):
        """Returns the profit, first in, first out."""
        profit = 0.0
        while self.trades and (closed := within(-units, self.trades[0][0])):
            profit, units = profit + float(closed) * (price - self.trades[0][1]), units + closed
            self.trades[0][0] -= closed
            self.trades = [trade for trade in self.trades if trade[0]]
        self.trades += [[units, price]] if units else []
        if held := sum(size for size, _ in self.trades):
            self.price = sum(float(size / held) * paid for size, paid in self.trades)
        return profit


class SimulatedVenue:
    """It takes an order's id twice if it is sent twice. `fate` says what becomes of each order."""

    def __init__(self, symbols=("EURUSD",), shared=False):
        self.now, self.shared, self.equity, self.markets = (
            WEDNESDAY,
            shared,
            100_000,
            {s: FakeSymbol(s) for s in symbols},
        )
        self.history_lag = self.position_lag = self.margin = 0
        self.fates, self.sent, self.delayed, self.endings = [], [], [], {}
        self.down, self.refuses_stops, self.drops_stops, self.stops_linger = set(), False, False, False
        self.quote_changes, self.states_profit, self.calls = {}, False, Counter()

    @property
    def market(self):
        return next(iter(self.markets.values()))

    async def hook(self, call):
        self.calls[call] += 1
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
        ours = within(units - within(units, -market.theirs), -market.ours) if self.shared else ZERO
        self.deal(market, ours, units - ours, "manual")

    def delist(self, market):
        """The venue settles what is held at the last price."""
        market.is_delisted = market.is_shut = True
        self.deal(market, -market.ours, -market.theirs, "liquidation")
        market.stop = market.take = None
        self.note(market)

    def deal(self, market, ours, theirs, cause, order=None):
        units = ours + theirs * self.shared
        price = market.bid + SPREAD * (units > 0)
        profit = market.book(ours, price)
        market.ours, market.theirs = market.ours + ours, market.theirs + theirs
        market.cash -= float(ours) * price + abs(float(ours)) * FEE
        if not (market.ours or (self.shared and market.theirs) or self.stops_linger):
            market.stop = market.take = None
        if units:
            deal = Deal(str(len(market.deals)), self.now, units, price, abs(float(units)) * FEE, cause, order)
            market.deals.append(deal._replace(profit=profit) if self.states_profit else deal)
        self.note(market)

    def note(self, market):
        units = market.ours + market.theirs * self.shared
        market.past.append((self.now, PositionReport(units, market.price, market.stop, market.take, self.shared)))

    def execute(self, order, units):
        market = self.markets[order.symbol]
        if market.is_shut:
            units = ZERO
        elif order.reduce_only:
            units = within(units, -market.ours - market.theirs * self.shared)
        elif (market.bid + SPREAD * (units > 0) - float(order.limit_price)) * float(units) > 0:
            units = ZERO
        else:
            market.stop, market.take = (None, None) if self.drops_stops else (order.stop, order.take)
        self.on_fill(order, market, units)
        if units:
            ours = (
                within(units, -market.ours)
                if order.reduce_only
                else units - within(units, -market.theirs * self.shared)
            )
            self.deal(market, ours, units - ours, "order", order.id)
        self.endings[order.id] = self.now, OrderReport("ended", units)
        return OrderReport("ended", units)

    def on_fill(self, order, market, units):
        pass

    async def account(self):
        await self.hook("account")
        return Account("simulated", True, "USD", self.equity, self.margin)

    narrowest_spreads = False

    async def instrument(self, symbol):
        return guess_instrument(symbol)

    async def spread(self, symbol):
        return SPREAD

    async def spec(self, symbol):
        if self.markets[symbol].is_delisted:
            raise DelistedError(f"{symbol} is delisted")
        return self.markets[symbol].spec

    async def require_trading(self, symbol):
        pass

    async def quotes(self, symbols):
        await self.hook("quotes")
        return {symbol: self._quote(self.markets[symbol]) for symbol in symbols if not self.markets[symbol].is_delisted}

    def _quote(self, market):
        quote = Quote(self.now, market.bid, market.bid + SPREAD, not market.is_shut, 1, 0.02)
        return quote._replace(**self.quote_changes) if self.quote_changes else quote

    async def positions(self, symbols):
        await self.hook("positions")
        until = self.now - self.position_lag
        return {
            symbol: next(held for time, held in reversed(self.markets[symbol].past) if time <= until)
            for symbol in symbols
        }

    async def histories(self, cursors):
        await self.hook("histories")
        return {symbol: self._history(self.markets[symbol], cursor) for symbol, cursor in cursors.items()}

    def _history(self, market, cursor):
        seen = [deal for deal in market.deals if deal.time <= self.now - self.history_lag]
        return History([] if cursor is None else seen[max(int(cursor) - 1, 0) :], str(len(seen)))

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
        if self.markets[order.symbol].is_shut:
            return OrderReport("rejected", detail="the market is closed")
        if fate in ("reject", "lose order"):
            return OrderReport("rejected", detail="no") if fate == "reject" else OrderReport("unknown", detail="code 7")
        if isinstance(fate, tuple):  # an answer now, and the fill after some seconds
            self.delayed.append((self.now + fate[1], order))
            return OrderReport(fate[0])
        answer = self.execute(order, self.markets[order.symbol].spec.round_down(order.units / (1 + (fate == "half"))))
        return {"lose reply": OrderReport("unknown"), "say cancelled": OrderReport("ended")}.get(fate, answer)

    async def set_stops(self, symbol, stop, take):
        await self.hook("set_stops")
        market = self.markets[symbol]
        if market.is_shut:
            return "the market is closed"
        held = market.ours + market.theirs * self.shared
        away = (market.bid + SPREAD * (held < 0) - float(stop or 0)) * (1 if held > 0 else -1)
        if stop and (self.refuses_stops or not (held or self.stops_linger) or away <= market.spec.min_stop_distance):
            return "invalid stops"
        market.stop, market.take = stop, take
        self.note(market)
        return None


@cache
def scripted_markets(symbols, keys):
    """A live strategy of these symbols, and the market of each."""
    keys = json.loads(keys)
    if len(symbols) == 1:
        strategy = fast_strategy(symbol=symbols[0], live=True, **keys)
    else:
        strategy = fast_strategy(symbol=f"{len(symbols)} symbols", symbols=symbols, live=True, **keys)
        shared = strategy.model_dump(include=set(MarketSettings.model_fields), exclude_unset=True)
        strategy = strategy.with_members(MarketSettings.model_validate(shared | {"symbol": each}) for each in symbols)
    return strategy, {terms.symbol: Market(terms, 0.00001, 1.1) for terms in strategy.members}


class ScriptedSymbol:
    """A virtual position that is told what to hold. Each call is a bar that has just closed."""

    def __init__(self, venue, costs):
        self.venue, self.market, self.costs = venue, venue.markets[costs.terms.symbol], costs
        self.target, self.context = TargetPosition(0, market=costs), None

    def want(self, lots, stop=0.005, take=0.0, **changes):
        """A new virtual trade, or with no lots an exit."""
        self.target = self.target._replace(lots=0)
        self.resize(lots, stop, take, **changes)

    def resize(self, lots, stop=0.005, take=0.0, **changes):
        bid, side = self.market.bid, 1 if lots > 0 else -1
        levels = stop and bid - side * stop, take and bid + side * take
        context = DecisionContext(bid, SPREAD, *levels, stop, take, 0.0005, 0.0005, 0.0002, float(LOT))
        self.context = context._replace(**changes)
        self._decide(lots=lots)

    def hold(self, **changes):
        levels = {key: changes.pop(key) for key in DecisionContext._fields if key in changes}
        self.context = self.context and self.context._replace(**{"close": self.market.bid} | levels)
        self._decide(**changes)

    def _decide(self, **changes):
        last, context = self.target, self.context
        bar = max(int(self.venue.now) - self.costs.terms.timeframe, last.bar + 1)
        opened = last.opened if last.held * last.lots > 0 else last.bar + self.costs.terms.timeframe
        target = TargetPosition(bar, last.lots, last.lots, opened, True, "signal", self.costs, lambda: context)
        self.target = target._replace(**changes)


class ScriptedStrategy:
    def __init__(self, venue, symbols, **keys):
        self.strategy, markets = scripted_markets(tuple(symbols), json.dumps(keys))
        self.symbols = {symbol: ScriptedSymbol(venue, markets[symbol]) for symbol in symbols}
        self.is_live, self.is_behind, self.may_enter = True, False, True

    def want(self, *lots, **changes):
        """A new step, with the lots of each symbol."""
        for script, own in zip(self.symbols.values(), lots, strict=True):
            script.resize(own, **changes)

    def snapshot(self):
        targets = None if self.is_behind else {symbol: script.target for symbol, script in self.symbols.items()}
        return TargetSnapshot(self.strategy, targets, may_enter=self.may_enter) if self.is_live else None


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
    """Each symbol has a strategy of its own name, but for those of `basket`, which share one."""

    def __init__(self, venue=None, limits=None, database=None, basket=(), basket_keys=None, **keys):
        self.venue, self.database = venue or SimulatedVenue(), database or Disk()
        self.limits = AccountRiskSettings.model_validate(limits or {})
        self.strategies = {"basket": ScriptedStrategy(self.venue, basket, **basket_keys or keys)} if basket else {}
        for symbol in self.venue.markets:
            if symbol not in basket:
                self.strategies[symbol] = ScriptedStrategy(self.venue, [symbol], **keys)
        self.scripts = {symbol: own for each in self.strategies.values() for symbol, own in each.symbols.items()}
        self.name, self.strategy = next(iter(self.strategies.items()))
        self.script, self.market = next(iter(self.scripts.values())), self.venue.market
        self.clock = FastClock()
        self.clock.now = self.clock.monotonic = lambda: self.venue.now
        self.restart()

    def restart(self):
        account = Account("simulated", True, "USD", self.venue.equity, 0)
        self.ledger = Ledger(self.database)
        self.account = AccountManager(self.venue, self.ledger, account, self.limits, self.clock)
        self.risk, self.managers = self.account.risk, {}
        for name, each in self.strategies.items():
            for symbol, script in each.symbols.items():
                state = self.ledger.state_for(account, name, script.costs.terms, script.market.spec)
                self.managers[symbol] = self.account.manage(state, script.market.spec)
        self.state = next(iter(self.managers.values())).state
        self.strategy_state = self.ledger.strategy(account.id, self.name)

    def virtual_fill(self, price, profit=None, symbol=None):
        """Has the virtual account fill the last decision at this bid, and perhaps close it with a profit for a lot."""
        script = self.scripts[symbol or self.state.symbol]
        script.hold()
        symbol, bar = script.costs.terms.symbol, script.target.bar
        self.database.add_bars(self.name, [bar_row(bar, symbol, (bar, *[price] * 4, 1, SPREAD), {}, True, None)])
        if profit is not None:
            add_trade(self.database, self.name, symbol, Trade(bar, bar, 1, price, price, profit, "signal"))

    def resume(self):
        with self.ledger.transaction(durable=True):
            for name in self.strategies:
                self.ledger.resume(name, True, self.venue.now)

    def publish(self):
        for name, each in self.strategies.items():
            if (snapshot := each.snapshot()) != self.account.strategies[name].snapshot:
                self.account.follow(name, snapshot)

    async def step(self):
        """A crash in one order manager ends the others where they stand."""
        self.publish()
        await self.account.step()

    async def run(self, seconds=3):
        for _ in range(seconds):
            await self.step()
            self.venue.wait(1)

    async def trade(self, lots, seconds=3, **changes):
        self.script.want(lots, **changes)
        await self.run(seconds)

    async def track(self, *lots, seconds=3, **changes):
        self.strategy.want(*lots, **changes)
        await self.run(seconds)

    @property
    def fills(self):
        return [(fill.units / LOT, fill.reason) for fill in self.ledger.fills(self.state)]

    @property
    def held(self):
        """The lots at the venue."""
        return [float(market.ours / LOT) for market in self.venue.markets.values()]

    @property
    def view(self):
        return real_account(self.ledger, self.name)
