"""Settles a strategy's instrument from what the venue says now and what the journal knows."""

import structlog

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.store.identity import Identity
from bot.store.journal import Journal
from strategies.market.instrument import Instrument
from strategies.market.settings import MarketSettings

log = structlog.get_logger()


def settled(name: str, strategy: StrategySettings, journal: Journal) -> StrategySettings:
    """Return the strategy with the venue's instrument if it has that, or else with the one that it last ran on.

    Once it has bars, the unit of its account stays: another would change what its figures mean.
    """
    if (row := journal.strategy(name)) is None:
        return strategy
    has_bars = journal.last_received(name) is not None
    return strategy.with_each(lambda terms: _settled(name, terms, row.identity.member(terms.symbol), has_bars))


def _settled(name: str, strategy: MarketSettings, stored: Identity, has_bars: bool) -> MarketSettings:
    if stored.symbol != strategy.symbol:
        return strategy
    if strategy.listed is None and stored.listed and (stored.listed.known or stored.listed.point):
        strategy = strategy.listed_as(stored.listed)
    if stored.unit is None or not has_bars:
        return strategy
    # A journal of release 0.1.0 has only the unit.
    before = stored.listed or Instrument(quote=stored.unit.currency, contract_size=stored.unit.contract_size)
    kept = strategy.unstated.with_contract_size(before.contract_size)
    kept = kept._replace(point_value=before.point_value, lot_step=min(kept.lot_step, before.lot_step))
    if stored.listed is None and f"{strategy.contract.contract_size:g}" == f"{before.contract_size:g}":
        kept = kept.with_contract_size(strategy.contract.contract_size)  # the unit has only six digits
    result = strategy.listed_as(kept)
    if result.currency != stored.unit.currency or not _is_consistent(result):
        result = strategy.listed_as(kept._replace(base=before.base, quote=before.quote))
    if _unit(result) != _unit(strategy):
        text = "the strategy keeps the unit that it began with; under a new name it would count in the right one"
        log.warning(text, strategy=name, symbol=strategy.symbol, kept=_unit(result), right=_unit(strategy))
    return result


def _unit(strategy: MarketSettings) -> str:
    contract = strategy.contract
    return f"{contract.contract_size * contract.point_value:g} a lot, in {strategy.currency or 'the quote currency'}"


def _is_consistent(strategy: MarketSettings) -> bool:
    return strategy.instrument.conversion is not None or strategy.currency in (
        strategy.contract.base,
        strategy.contract.quote,
    )


def require_convertible(name: str, strategy: StrategySettings) -> None:
    if terms := next((each for each in strategy.members if not _is_consistent(each)), None):
        raise UserError(
            f"{name}: at the venue {terms.symbol} earns in {terms.contract.quote}, and its bars hold no rate to "
            f"{terms.currency}; set instrument.conversion, or leave account.currency out"
        )
