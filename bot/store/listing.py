"""Settles a strategy's instrument from what the venue says now and what the journal knows."""

import structlog

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.store.journal import Journal
from strategies.market.instrument import Instrument

log = structlog.get_logger()


def settled(name: str, strategy: StrategySettings, journal: Journal) -> StrategySettings:
    """Return the strategy with the venue's instrument if it has that, or else with the one that it last ran on.

    Once it has bars, the unit of its account stays: another would change what its figures mean.
    """
    row = journal.strategy(name)
    stored = row.identity if row and row.identity.symbol == strategy.symbol else None
    if strategy.listed is None and stored and stored.listed and (stored.listed.known or stored.listed.point):
        strategy = strategy.listed_as(stored.listed)
    if stored is None or stored.unit is None or journal.last_received(name) is None:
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
        log.warning(text, strategy=name, kept=_unit(result), right=_unit(strategy))
    return result


def _unit(strategy: StrategySettings) -> str:
    contract = strategy.contract
    return f"{contract.contract_size * contract.point_value:g} a lot, in {strategy.currency or 'the quote currency'}"


def _is_consistent(strategy: StrategySettings) -> bool:
    return strategy.instrument.conversion is not None or strategy.currency in (
        strategy.contract.base,
        strategy.contract.quote,
    )


def require_convertible(name: str, strategy: StrategySettings) -> None:
    if not _is_consistent(strategy):
        raise UserError(
            f"{name}: at the venue {strategy.symbol} earns in {strategy.contract.quote}, and its bars hold no rate to "
            f"{strategy.currency}; set instrument.conversion, or leave account.currency out"
        )
