"""Chooses a portfolio's currency, and the symbols whose prices convert its members' profit to that."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from strategies.market.instrument import guess_instrument
from strategies.market.settings import MarketSettings

_DOLLARS = "USD", "USDT", "USDC", "FDUSD", "BUSD", "TUSD", "DAI"
_BASE_FIRST = "EUR", "GBP", "AUD", "NZD", "USD", "CAD", "CHF"


class RateSource(NamedTuple):
    symbol: str
    inverse: bool  # its price is that of the account's currency


def as_dollars(currency: str | None) -> str | None:
    """Return USD for a dollar stablecoin, and any other currency as it is."""
    return "USD" if currency in _DOLLARS else currency


def has_sure_quote(terms: MarketSettings) -> bool:
    """Say whether its quote currency is known. A name is no proof of one where the user states another kind."""
    guess = guess_instrument(terms.symbol)
    listed = terms.listed or guess  # the journal lists a guess too, so only another quote shows that a venue spoke
    is_named = listed.quote and (listed.kind == terms.contract.kind or listed.quote != guess.quote)
    return bool(terms.instrument.quote or is_named)


def common_currency(members: Iterable[MarketSettings]) -> str:
    """Return the currency in which all of them count, or else a side that all pairs share, or else USD."""
    known = [member for member in members if has_sure_quote(member)]
    currencies = {member.currency for member in known}
    if len(currencies) > 1 and "USD" not in map(as_dollars, currencies):
        currencies = set.intersection(*({member.contract.base, member.contract.quote} for member in known))
    return (currencies.pop() if len(currencies) == 1 else None) or "USD"


def rate_source(quote: str, currency: str, symbols: Mapping[str, MarketSettings]) -> RateSource | None:
    """Find the symbol that prices `quote` in `currency`. The very pair goes before its inverse and a stablecoin's."""
    wanted, found = (as_dollars(quote), as_dollars(currency)), []
    for symbol, terms in symbols.items():
        pair = terms.contract.base, terms.contract.quote
        for inverse, sides in ((False, pair), (True, pair[::-1])):
            if tuple(map(as_dollars, sides)) == wanted:
                found.append((sides != (quote, currency), inverse, symbol))
    return next((RateSource(symbol, inverse) for _, inverse, symbol in sorted(found)), None)


def usual_pair(quote: str, currency: str) -> RateSource | None:
    """Name the pair in which the forex market prices one currency in another, if it does."""
    sides = quote, as_dollars(currency) or currency
    first, second = sorted(sides, key=lambda each: _BASE_FIRST.index(each) if each in _BASE_FIRST else len(_BASE_FIRST))
    pair = guess_instrument(first + second)
    return RateSource(first + second, inverse=first != quote) if pair.known and pair.kind == "forex" else None
