"""Opens and closes the smallest position on a demo account, through the order manager."""

from collections.abc import Callable
from decimal import Decimal
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory

from bot.clock import SYSTEM_CLOCK
from bot.config.brokers import BrokerSettings
from bot.config.risk import AccountRiskSettings
from bot.config.strategy import StrategySettings
from bot.engine.snapshot import DecisionContext, TargetPosition, TargetSnapshot
from bot.errors import UserError
from bot.execution.account_manager import AccountManager
from bot.execution.ledger import Ledger
from bot.execution.preflight import Specs, tradeable_specs
from bot.execution.pretrade import is_valid_quote
from bot.execution.state import ExecutionState
from bot.store.journal import Journal
from bot.text import listing
from bot.venues.venue import InstrumentSpec, Quote, Venue, open_venue
from strategies.market.market import Market

_PATIENCE = 45
_STOP = 0.01  # of the price
_BAR = 60  # seconds
_ANY_SIZE = dict.fromkeys(("lot_step", "min_lots", "min_value"))


async def place_test_trade(broker: BrokerSettings, name: str, strategy: StrategySettings) -> str:
    """Make a test trade, and describe it. It has a journal of its own, so the daemon's never holds it."""
    with TemporaryDirectory() as folder, Journal(Path(folder), write=True) as journal:
        ledger = Ledger(journal)
        async with open_venue(broker, ledger.owner) as venue:
            if not (account := await venue.account()).demo:
                raise UserError(f"{account.id} is not a demo account, so no test trade is made")
            symbol, spec, quote = await _cheapest(venue, (await tradeable_specs(venue, {name: strategy}))[name])
            terms = next(member for member in strategy.members if member.symbol == symbol)
            terms = terms.model_copy(update={"instrument": terms.instrument.model_copy(update=_ANY_SIZE)})
            lots, atr = float(_smallest(spec, quote)) / terms.contract.contract_size, quote.bid * _STOP / 10
            context = DecisionContext(quote.bid, quote.ask - quote.bid, 0, 0, 10 * atr, 0, atr, 0, atr, conversion=1)
            bar, market = int(SYSTEM_CLOCK.now()) - _BAR, Market(terms, None, quote.bid)
            target = TargetPosition(bar, lots, fresh=True, market=market, context=lambda: context)
            plain = {"symbol": symbol, "symbols": (), "lots": lots, "sizing": None, "hours": None, "timeframe": _BAR}
            fixed = strategy.model_copy(update=plain | {"risk": strategy.risk.model_copy(update={"per_trade": None})})
            manager = AccountManager(venue, ledger, account, AccountRiskSettings(), SYSTEM_CLOCK)
            manager.manage(state := ledger.state_for(account, name, terms, spec), spec)
            try:
                manager.follow(name, TargetSnapshot(fixed, {symbol: target}))
                await _step_until(manager, state, lambda: bool(state.orders.latest or state.orders.skipped))
                protected = (await venue.positions([symbol]))[symbol].stop
            finally:
                manager.follow(name, TargetSnapshot(fixed, {symbol: TargetPosition(bar + 1)}))
                await _step_until(manager, state, lambda: not (state.position.units or state.stops.just_closed))
            fills = [fill for fill in ledger.fills(state) if fill.units]
    if not fills:
        raise UserError(f"nothing was opened: {state.orders.skipped or state.latest_news}. Try again later")
    if protected is None:
        raise UserError("the position opened and closed, but the venue showed no stop on it")
    return (
        f"bought {fills[0].units:f} units of {symbol} at {fills[0].price:.10g} with a stop at {protected:f}, "
        f"and sold at {fills[-1].price:.10g}; fees {state.position.fees:.4g} {state.currency}"
    )


async def _cheapest(venue: Venue, specs: Specs) -> tuple[str, InstrumentSpec, Quote]:
    """Choose among the flat symbols an open market, and of those the one whose smallest order is worth least."""
    known = {symbol: spec for symbol, spec in specs.items() if isinstance(spec, InstrumentSpec)}
    quotes, reports = await venue.quotes(list(known)), await venue.positions(list(known))
    if not (priced := [symbol for symbol, quote in quotes.items() if is_valid_quote(quote)]):
        raise UserError(f"the venue has no usable price for {listing(known)}; try again when its market is open")
    if not (flat := [symbol for symbol in priced if not (reports[symbol].units or reports[symbol].opposing_units)]):
        raise UserError(f"the account holds a position in {listing(priced)}; try again when it is flat")

    def cost(symbol: str) -> tuple[bool, float]:
        quote = quotes[symbol]
        return not quote.tradeable, float(_smallest(known[symbol], quote)) * quote.ask * quote.conversion

    return (symbol := min(flat, key=cost)), known[symbol], quotes[symbol]


def _smallest(spec: InstrumentSpec, quote: Quote) -> Decimal:
    return max(spec.min_quantity, ceil(1.01 * spec.min_notional / quote.bid / float(spec.step)) * spec.step)


async def _step_until(manager: AccountManager, state: ExecutionState, is_done: Callable[[], bool]) -> None:
    if not await manager.step_until(is_done, _PATIENCE):
        news = manager.error or state.latest_news
        raise UserError(f"the test trade did not finish ({news}); look for its position at the venue")
