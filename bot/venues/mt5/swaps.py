"""Converts a symbol's swaps, which MetaTrader states in any of ten ways, to shares of a position's value a year."""

from typing import Any

from bot.venues.venue import Quote
from strategies.market.costs import UNKNOWN

# Values of ENUM_SYMBOL_SWAP_MODE. The last is newer than the package's constants.
_DISABLED, _POINTS, _BASE, _MARGIN, _DEPOSIT, _INTEREST, _INTEREST_AT_OPEN, _REOPEN, _REOPEN_AT_BID, _PROFIT = range(10)
_BANK_YEAR = 360  # days


def yearly_swaps(info: Any, currency: str, quote: Quote, point_value: float) -> tuple[float, float]:
    """Return what a long and a short position pay, at the present price. `currency` is the account's.

    Where they cannot be converted, both sides pay the dearest typical swap of any kind of instrument.
    """
    if (share := _nightly_share(info, currency, quote, point_value)) is None:
        return UNKNOWN.swap_long, UNKNOWN.swap_long
    long, short = (round(0 - 365 * share * swap, 6) for swap in (info.swap_long, info.swap_short))
    if info.swap_mode in (_REOPEN, _REOPEN_AT_BID):  # they move the price of reopening, and may cost in either sign
        return abs(long), abs(short)
    return long, short


def _nightly_share(info: Any, currency: str, quote: Quote, point_value: float) -> float | None:
    """Return the share of its value that a position earns in a night from a swap of 1."""
    if info.swap_mode == _DISABLED:
        return 0.0
    if info.swap_mode in (_POINTS, _REOPEN, _REOPEN_AT_BID):
        return float(info.point / quote.bid)
    if info.swap_mode in (_INTEREST, _INTEREST_AT_OPEN):
        return 1 / 100 / _BANK_YEAR
    # The rest are money for a lot. A base currency that is also the profit's is no unit of the symbol.
    size = info.trade_contract_size
    lot_values = {info.currency_base: size, currency: size * quote.bid * quote.conversion}
    lot_values[info.currency_profit] = size * quote.bid * point_value
    paid_in = {
        _BASE: info.currency_base,
        _MARGIN: info.currency_margin,
        _DEPOSIT: currency,
        _PROFIT: info.currency_profit,
    }
    value = lot_values.get(paid_in.get(info.swap_mode))
    return 1 / value if value else None
