"""Records what a strategy's stored evidence and figures are about, and tells whether a config still means the same."""

from typing import Annotated, Any, Self

from bot.config.strategy import StrategySettings
from bot.store.migrations.schema_2_hash import schema_2_hash
from strategies.market.instrument import Instrument
from strategies.model import Model
from strategies.plugins import code_digest, logic_digest
from strategies.settings import differences, duration_text
from strategies.stored import BY_NAME, Stored

_DECIDE_NOTHING: dict[str, Any] = {
    **dict.fromkeys(("history", "timezone", "file", "preset", "model", "gate", "live", "risk"), True),
    "training": {"device", "deadline", "cluster"},
    "instrument": {"margin_rate"},
}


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

    @classmethod
    def of(cls, strategy: StrategySettings, frozen: Model | None = None) -> Self:
        size, rate = strategy.contract.contract_size, strategy.instrument.conversion
        unit = AccountUnit(contract_size=f"{size:g}", currency=strategy.currency, conversion=rate and f"{rate:g}")
        unit.point_value = strategy.contract.point_value
        files = {
            "code": code_digest(strategy.policy),
            "logic": logic_digest(strategy.policy),
            "model": frozen and frozen.name,
        }
        stated = strategy.model_dump(mode="json", exclude=_DECIDE_NOTHING, exclude_unset=True) | files
        values = strategy.model_dump(mode="json", exclude=_DECIDE_NOTHING) | files
        market = {"symbol": strategy.symbol, "timeframe": strategy.timeframe, "listed": strategy.unstated}
        return cls(**market, unit=unit, stated=stated, values=values)

    def is_same_account(self, other: Self) -> bool:
        return (self.symbol, self.timeframe, self.unit) == (other.symbol, other.timeframe, other.unit)

    def changes_since(self, old: Self) -> list[str]:
        """List the keys that the user has changed, and that could change a decision."""
        changed = [key for key in self._edits_since(old) if key not in (*_SIZES, "code")]
        return ["the policy's code" if key == "logic" else key for key in changed]

    def is_resized_from(self, old: Self) -> bool:
        sizes = ("lots",) if self.values["lots"] else _SIZES
        return any(key in sizes for key in self._edits_since(old))

    def _edits_since(self, old: Self) -> list[str]:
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
        return f"{self.symbol} {duration_text(self.timeframe)}, with {unit}"
