"""Describes an instrument, and guesses it from its symbol where neither the user nor the venue says what it is."""

import re
from decimal import Decimal
from itertools import pairwise
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, PositiveFloat, StringConstraints

from strategies.settings import Percent, Settings

Kind = Literal["forex", "metal", "crypto", "other"]
Currency = Annotated[str, StringConstraints(to_upper=True, pattern=r"^[A-Za-z0-9]{2,12}$")]

_MAJORS = "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD"
_FIAT = f"{_MAJORS}|SEK|NOK|DKK|PLN|CZK|HUF|TRY|ZAR|MXN|SGD|HKD|CNH|CNY|RUB|INR|BRL|ILS|THB|KRW"
_STABLE = "FDUSD|USDT(?!RY|HB|WD)|USDC(?!AD|HF|NH|NY|ZK)"
_COINS = (
    "BTC|XBT|ETH|SOL|XRP|BNB|ADA|DOGE|LTC|BCH|DOT|LINK|AVAX|XLM|TRX|SHIB|SUI|ETC|TON|UNI|ATOM|NEAR|APT|FIL|XMR|AAVE|"
    f"PEPE|HBAR|MATIC|{_STABLE}"
)
# Capital in currencies whose unit is far from a dollar's, to a power of ten. Any other has 10,000.
_CAPITALS = {
    **dict.fromkeys(("SEK", "NOK", "DKK", "CZK", "TRY", "ZAR", "MXN", "HKD", "CNH", "CNY", "BRL", "THB"), 1e5),
    **dict.fromkeys(("JPY", "HUF", "RUB", "INR"), 1e6),
    **{"KRW": 1e7, "BTC": 0.1, "ETH": 10, "BNB": 10},
}
_OUNCES = {"XAU": 100, "XAG": 5000}
_PAIRS: list[tuple[str, str, Kind]] = [  # base, quote, kind
    ("[A-Z0-9]+?", _STABLE, "crypto"),
    (_COINS, f"{_FIAT}|BTC|ETH", "crypto"),
    ("|".join(_OUNCES), _FIAT, "metal"),
    (_FIAT, _FIAT, "forex"),
]


class InstrumentSettings(Settings):
    """Overrides what the venue states, and what the symbol and its prices suggest."""

    kind: Kind | None = None
    """`forex`, `metal`, `crypto` or `other`. Each of these keys is by default [the venue's, or a guess](costs.md)."""
    point: PositiveFloat | None = None
    """The step of price in which spreads and costs are counted."""
    contract_size: PositiveFloat | None = None
    """Units in a lot."""
    point_value: PositiveFloat | None = None
    """What a unit earns in the quote currency from a move of 1: 5 for the future MES, and usually 1."""
    lot_step: PositiveFloat | None = None
    """The smallest change of size, in lots."""
    min_lots: PositiveFloat | None = None
    """The smallest order, in lots; by default the venue's, or one step."""
    min_value: PositiveFloat | None = None
    """The smallest order's value, in the account's currency; by default the venue's, or none."""
    margin_rate: Annotated[Percent, Field(gt=0, le=1)] | None = None
    """The share of a position's value that it ties up, for a backtest's `risk.max_margin`. A venue states its own."""
    base: Currency | None = None
    """The base currency."""
    quote: Currency | None = None
    """The quote currency."""
    conversion: PositiveFloat | None = None
    """Account currency for one unit of the quote currency."""


class Instrument(NamedTuple):
    """What is traded, and on what terms. The journal stores it, so a new field needs a default."""

    kind: Kind = "other"
    base: str | None = None
    quote: str | None = None
    contract_size: float = 1
    lot_step: float = 0.01
    point_value: float = 1
    point: float | None = None  # if the user, the venue or a file gives it
    known: bool = False  # whether its kind is more than a fallback
    # A venue's terms, each None unless it is stated.
    min_lots: float | None = None  # a venue that states it also states `lot_step`
    min_value: float | None = None  # of an order, in the quote currency; in a strategy's `contract`, in the account's
    margin_rate: float | None = None
    commission: float | None = None  # a share of the value, on each side
    swap_long: float | None = None  # today's, as a share of the value a year; negative is a credit
    swap_short: float | None = None

    @property
    def is_major(self) -> bool:
        return self.kind == "forex" and {self.base, self.quote} <= set(_MAJORS.split("|"))

    def with_contract_size(self, size: float) -> "Instrument":
        """Count in lots of another size. The venue's step and smallest order stay the same number of units."""
        if self.min_lots is None:
            return self._replace(contract_size=size)
        step, least = (float(f"{lots * self.contract_size / size:.12g}") for lots in (self.lot_step, self.min_lots))
        return self._replace(contract_size=size, lot_step=step, min_lots=least)

    def round_down(self, lots: float) -> float:
        """Round down to a whole number of steps, in decimal so that 0.29 stays 0.29."""
        step = Decimal(repr(self.lot_step))
        return float(int(Decimal(f"{lots:.12g}") / step) * step)


def instrument(symbol: str, settings: InstrumentSettings, listed: Instrument | None = None) -> Instrument:
    """Lay the user's settings over the instrument as it is listed, or else as its symbol suggests."""
    found = listed or guess_instrument(symbol)
    if listed is None and not found.known and settings.kind == "forex":
        found = found._replace(contract_size=100_000)
    if settings.contract_size:
        found = found.with_contract_size(settings.contract_size)
    stated = settings.model_dump(include=set(Instrument._fields), exclude_none=True)
    return found._replace(**stated, known=found.known or settings.kind is not None)


def usual_capital(currency: str | None) -> float:
    return float(_CAPITALS.get(currency or "", 10_000))


def of_kind(kind: Kind, base: str | None, quote: str | None) -> Instrument:
    """Return an instrument with the sizes that are usual for its kind."""
    size = 100_000 if kind == "forex" else _OUNCES.get(base or "", 1) if kind == "metal" else 1
    return Instrument(kind, base, quote, size, 0.001 if kind == "crypto" else 0.01, known=True)


def of_pair(base: str, quote: str) -> Instrument | None:
    """Return the instrument that these two currencies make, if they are known."""
    kinds = (kind for bases, quotes, kind in _PAIRS if re.fullmatch(bases, base) and re.fullmatch(quotes, quote))
    return next((of_kind(kind, base, quote) for kind in kinds if base != quote), None)


def guess_instrument(symbol: str) -> Instrument:
    """Find a pair among the symbol's words, whatever an exchange or a broker has put before and after it."""
    bare = re.sub(r"(?<![A-Za-z])([A-Z]{6})[a-z]+", r"\1", symbol)  # EURUSDc is not quoted in USDC
    words = re.findall(r"[A-Z0-9]+", bare.upper())
    for word in words:
        for bases, quotes, kind in _PAIRS:
            if match := re.match(f"({bases})({quotes})", word):
                return of_kind(kind, match[1], match[2])
    for base, quote in pairwise(words):
        if pair := of_pair(base, quote):
            return pair
        if quote in ("PERP", "PERPETUAL"):
            return of_kind("crypto", base, None)
    if match := re.fullmatch(r"(?:\w+:)?([A-Z0-9]+)[-/](BTC|ETH|BNB)", symbol.upper()):
        return of_kind("crypto", match[1], match[2])
    return Instrument()
