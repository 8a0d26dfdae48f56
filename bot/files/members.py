"""Works out each member's own terms from a portfolio's keys and its row, and how its profit is converted."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from bot.config.load import validated
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files.instruments import NO_ROW, InstrumentRow
from bot.text import listing, printable
from strategies.market.conversion import RateSource, as_dollars, common_currency, has_sure_quote, rate_source
from strategies.market.instrument import Instrument, usual_capital
from strategies.market.settings import MarketSettings
from strategies.settings import merged


class _Listed(MarketSettings):
    """A symbol whose currencies the venue states, so that a guess from its name must not refuse it."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        return self


class Members:
    """Holds the terms of the `traded` symbols as far as they are known before any bars are read.

    `at_hand` are all the symbols that have a file, and may so give a rate. `listed` is what a venue says of them.
    """

    def __init__(
        self,
        provisional: StrategySettings,
        keys: Mapping[str, Any],
        rows: Mapping[str, InstrumentRow],
        traded: Sequence[str],
        at_hand: Sequence[str],
        listed: Mapping[str, Instrument] = {},
    ) -> None:
        self._listed = listed
        self._keys, self._rows, self._traded, self._at_hand = keys, rows, traded, at_hand
        self._sizing = provisional.sizing
        self._terms: dict[str, MarketSettings] = {}
        self._conversions: dict[str, float | None] = {}  # in place of the keys' own
        self._unconverted: dict[str, str] = {}  # why each symbol's profit counts as it is
        self.rates: dict[str, RateSource] = {}
        self._account = keys.get("account", {})
        if provisional.account.currency or len(traded) > 1:  # else the one symbol counts in its own currency
            currency = provisional.account.currency or common_currency(map(self.terms, traded))
            self._account = {"currency": currency, "capital": provisional.account.capital or usual_capital(currency)}
            for symbol in traded:
                self._plan_conversion(self.terms(symbol), currency)

    def terms(self, symbol: str) -> MarketSettings:
        """Return a symbol's instrument and costs, apart from any account."""
        if symbol not in self._terms:
            self._terms[symbol] = self._validated(symbol, {"timeframe": 1}, ("instrument", "costs"))
        return self._terms[symbol]

    def strategy(self, timeframe: int, points: Mapping[str, float | None]) -> StrategySettings:
        """Return the strategy with its members, now that the files have shown their timeframe and their points."""
        keys = {key: value for key, value in self._keys.items() if key not in ("symbol", "symbols")}
        shared = {"timeframe": timeframe, "account": self._account}
        if len(self._traded) == 1:
            symbol = self._traded[0]
            keys = merged(self._row(symbol).over(keys) | shared | {"symbol": symbol}, self._conversion(symbol))
            strategy = validated(StrategySettings, keys, lambda _: "").listed_as(self._listed.get(symbol))
            return strategy.with_point(points.get(symbol)).with_rates(self.rates)
        keys |= {"symbols": self._traded} | shared | self._sizing_keys()
        own = ("instrument", "costs", "hours", "lots")
        return validated(StrategySettings, keys, lambda _: "").with_rates(self.rates).with_members(
            self._validated(symbol, shared | self._conversion(symbol), own).with_point(points.get(symbol))
            for symbol in self._traded
        )

    @property
    def assumed(self) -> dict[str, str]:
        """Say how profit that is not earned in the account's currency was counted."""
        ways: dict[str, list[str]] = {}
        for symbol in self._traded:
            if way := f"by {self.rates[symbol].symbol}" if symbol in self.rates else self._unconverted.get(symbol):
                ways.setdefault(way, []).append(symbol)
        text = "; ".join(f"{way}: {listing(symbols, 3)}" for way, symbols in sorted(ways.items()))
        return {"conversion": text} if text else {}

    def _row(self, symbol: str) -> InstrumentRow:
        return self._rows.get(symbol, NO_ROW)

    def _conversion(self, symbol: str) -> dict[str, Any]:
        return {"instrument": {"conversion": self._conversions[symbol]}} if symbol in self._conversions else {}

    def _validated(self, symbol: str, over: Mapping[str, Any], own: Sequence[str]) -> MarketSettings:
        keys = {key: value for key, value in self._row(symbol).over(self._keys).items() if key in own}
        place = ": ".join(filter(None, (self._row(symbol).place, printable(symbol))))
        listed = self._listed.get(symbol)
        terms = validated(_Listed if listed else MarketSettings, merged(keys, over) | {"symbol": symbol}, lambda _: place)
        return terms.listed_as(listed) if listed else terms

    def _sizing_keys(self) -> dict[str, Any]:
        """Turn sizing by risk off where the rows give lots. One account cannot have both."""
        unsized = [symbol for symbol in self._traded if "lots" not in self._row(symbol).cells]
        if len(unsized) == len(self._traded):
            return {}
        place = next(self._row(symbol).place for symbol in self._traded if symbol not in unsized)
        if unsized and self._keys.get("lots") is None:
            raise UserError(f"{place} gives lots, and {listing(unsized)} none; give lots for every symbol or for none")
        if self._sizing and self._sizing.enabled:
            raise UserError(f"{place}: lots and sizing both say how large a position is; remove one")
        return {"sizing": "off"}

    @cached_property
    def _pairs(self) -> dict[str, MarketSettings]:
        return {symbol: terms for symbol in self._at_hand if (terms := self.terms(symbol)).contract.base}

    def _plan_conversion(self, terms: MarketSettings, currency: str) -> None:
        symbol, base, quote = terms.symbol, terms.contract.base, terms.contract.quote
        fixed = terms.instrument.conversion
        # A rate among the keys of the whole portfolio is meant for those of its symbols that need one.
        is_own = "instrument.conversion" in self._row(symbol).cells or len(self._traded) == 1
        if currency in (base, quote) and not (fixed and is_own):
            self._conversions[symbol] = None
            return
        if fixed:
            self._unconverted[symbol] = f"at a fixed {fixed:g}"
            return
        self._conversions[symbol] = 1
        if as_dollars(quote) == as_dollars(currency):
            self._unconverted[symbol] = f"{quote} counts as {currency}"
        elif quote and (source := rate_source(quote, currency, self._pairs)):
            self.rates[symbol] = source
        elif not quote or not has_sure_quote(terms):
            self._unconverted[symbol] = f"an unknown currency counts as {currency}"
        else:
            raise UserError(
                f"{printable(symbol)} earns in {quote}, and the account counts in {currency}; add a file of "
                f"{quote}{currency} or {currency}{quote}, which `symbols` may leave untraded, or give it a fixed "
                "instrument.conversion in instruments.csv, or set another account.currency"
            )
