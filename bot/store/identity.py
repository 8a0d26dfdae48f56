"""Records what a strategy's stored evidence and figures are about, and tells whether a config still means the same."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from bot.config.strategy import StrategySettings
from bot.store.migrations.schema_2_hash import schema_2_hash
from strategies.market.conversion import RateSource
from strategies.market.instrument import Instrument
from strategies.market.settings import ListedTerms, MarketSettings
from strategies.model import Model
from strategies.plugins import code_digest, logic_digest
from strategies.settings import differences, duration_text
from strategies.stored import BY_NAME, Stored

_DECIDE_NOTHING: dict[str, Any] = {
    **dict.fromkeys(("history", "timezone", "file", "preset", "model", "gate", "live", "risk"), True),
    "instruments": True,  # what it says is in the members
    "training": {"device", "deadline", "cluster"},
    "instrument": {"margin_rate"},
}
_PORTFOLIO = "a portfolio"
_SIZES = "lots", "account.capital", "instrument.lot_step"  # returns are measured against the size


class AccountUnit(Stored):
    """What the virtual account's figures count in, to six digits."""

    contract_size: float
    currency: str | None
    conversion: float | None
    point_value: float = 1


class Identity(Stored):
    symbol: str
    timeframe: int
    unit: AccountUnit | None
    listed: Annotated[Instrument, BY_NAME] | None = None  # below the user's settings; it is no part of the comparison
    stated: dict[str, Any] = {}  # the keys that bear on decisions, as far as the user set them
    values: dict[str, Any] = {}  # all of those keys, with their defaults
    schema_2_hash: str | None = None  # in their place, from a migration until the next start
    members: dict[str, "Identity"] = {}  # of a portfolio, which may gain and lose some
    rates: dict[str, Annotated[RateSource, BY_NAME]] = {}

    @classmethod
    def of(cls, strategy: StrategySettings, frozen: Model | None = None) -> Self:
        files = {
            "code": code_digest(strategy.policy),
            "logic": logic_digest(strategy.policy),
            "model": frozen and frozen.name,
        }
        identity = cls._of_terms(strategy, {"symbol": True, "symbols": True} if strategy.is_portfolio else {})
        identity.stated |= files
        identity.values |= files
        if not strategy.is_portfolio:
            return identity
        unit = AccountUnit(contract_size=1, currency=strategy.account.currency, conversion=None)
        members = {each.symbol: cls._of_terms(each) for each in strategy.members if each is not strategy}
        own = {"symbol": _PORTFOLIO, "listed": None, "unit": unit, "members": members, "rates": dict(strategy.rates)}
        return identity.model_copy(update=own)

    @classmethod
    def _of_terms(cls, terms: MarketSettings, left_out: Mapping[str, Any] = {}) -> Self:
        size, rate, exclude = terms.contract.contract_size, terms.instrument.conversion, {**_DECIDE_NOTHING, **left_out}
        unit = AccountUnit(contract_size=f"{size:g}", currency=terms.currency, conversion=rate and f"{rate:g}")
        unit.point_value = terms.contract.point_value
        stated = terms.model_dump(mode="json", exclude=exclude, exclude_unset=True)
        values = terms.model_dump(mode="json", exclude=exclude)
        market = {"symbol": terms.symbol, "timeframe": terms.timeframe, "listed": terms.unstated}
        return cls(**market, unit=unit, stated=stated, values=values)

    def member(self, symbol: str) -> "Identity":
        """Return the part that is about a symbol. A strategy of one symbol is its own member."""
        return self.members.get(symbol, self)

    def with_its_members(self, strategy: StrategySettings) -> StrategySettings:
        """Return a portfolio with the members and the terms that are recorded here."""
        members = [ListedTerms.model_validate(each.stated).listed_as(each.listed) for each in self.members.values()]
        update = {"symbols": tuple(self.members), "account": members[0].account}
        return strategy.model_copy(update=update).with_members(members).with_rates(self.rates)

    def other_account(self, old: "Identity") -> "Identity | None":
        """Return the old account, or that of a member, if its figures count in another unit or are of other symbols."""
        if len(pairs := self._beside(old)) == 1 and self.members and old.members:
            return old
        return next((b for a, b in pairs if (a.symbol, a.timeframe, a.unit) != (b.symbol, b.timeframe, b.unit)), None)

    def changes_since(self, old: "Identity") -> list[str]:
        """List the keys that the user has changed, and that could change a decision."""
        edits = dict.fromkeys(key for new, before in self._beside(old) for key in new._edits_since(before))
        return ["the policy's code" if key == "logic" else key for key in edits if key not in (*_SIZES, "code")]

    def is_resized_from(self, old: "Identity") -> bool:
        return any(
            key in (("lots",) if new.values["lots"] else _SIZES)
            for new, before in self._beside(old)
            for key in new._edits_since(before)
        )

    def _beside(self, old: "Identity") -> list[tuple["Identity", "Identity"]]:
        """Pair this with the old one, and each member that both have."""
        return [
            (self, old),
            *((each, old.members[symbol]) for symbol, each in self.members.items() if symbol in old.members),
        ]

    def _edits_since(self, old: "Identity") -> list[str]:
        """List the keys that the user has changed. A setting or a default that is new in the code is no change."""
        if old.schema_2_hash is not None:
            return [] if old.schema_2_hash == schema_2_hash(self.stated, self.values) else ["settings"]
        # A value counts only under a key that was edited, and an edit only if it changes a value.
        edited = tuple(f"{key}." for key in differences(old.stated, self.stated))
        return [key for key in differences(old.values, self.values) if f"{key}.".startswith(edited)]

    def __str__(self) -> str:
        assert self.unit is not None
        size, currency, rate = self.unit.contract_size, self.unit.currency, self.unit.conversion
        unit = f"lots of {size:g} in {currency or 'the quote currency'}" + (f" at a rate of {rate:g}" if rate else "")
        return f"{self.symbol} {duration_text(self.timeframe)}, " + (
            f"in {currency}" if self.members else f"with {unit}"
        )
