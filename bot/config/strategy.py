"""Defines a strategy's keys. docs/configuration.md is written from the fields' docstrings."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Self, cast

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from bot.config.file import FileSettings
from bot.config.learning import GateSettings, RelevanceSettings, TrainingSettings
from bot.config.risk import AccountRiskSettings, RiskSettings
from bot.config.values import LocalPath
from strategies.market.conversion import RateSource
from strategies.market.settings import MarketSettings, Symbol
from strategies.market.zones import ZoneName
from strategies.policy import MIN_ROWS
from strategies.portfolio.panel import MAX_SYMBOLS
from strategies.portfolio.settings import SizingSettings
from strategies.registry import AnyPolicy
from strategies.settings import DAY

_FIRST_DAYS, _PAPER_DAYS, _HALF_YEAR = 500, 60, 182 * DAY


class StrategySettings(MarketSettings):
    symbols: Annotated[tuple[Symbol, ...], Field(max_length=MAX_SYMBOLS)] = ()
    """In place of `symbol`, a list of symbols that share one account and one model: a [portfolio](portfolios.md)."""
    instruments: LocalPath | None = None
    """A file of [each symbol's own terms](data.md#instrumentscsv); by default a folder's own `instruments.csv`."""
    sizing: SizingSettings | None = None
    """Size positions [by risk](portfolios.md#sizing). It is the default for several symbols without `lots`."""
    policy: AnyPolicy = Field(default="mlp", validate_default=True)
    """`mlp`, `habi`, `trend`, or the Python file of [your own](python.md#a-policy-of-your-own)."""
    training: TrainingSettings = Field(default_factory=TrainingSettings, validate_default=True)
    relevance: RelevanceSettings = Field(default_factory=RelevanceSettings)
    gate: GateSettings = Field(default_factory=GateSettings)
    live: bool = False
    """Send [real orders](going-live.md) to the `broker`."""
    risk: RiskSettings = Field(default_factory=RiskSettings)
    preset: str | None = None
    """Start from `classic`, `zigzag` or `habi-large`. The strategy's own keys override the preset's."""
    model: LocalPath | None = None
    """A file from `habibot train`, to trade frozen. It brings its policy and hours."""
    history: LocalPath | None = None
    """A file or a folder of earlier bars to walk through. Once the daemon has trained, only later bars are added."""
    timezone: ZoneName = "UTC"
    """The zone of times in bar files that name none."""
    file: FileSettings = Field(default_factory=FileSettings)
    _members: tuple[MarketSettings, ...] = PrivateAttr(())
    _overall: AccountRiskSettings | None = PrivateAttr(None)
    _rates: Mapping[str, RateSource] = PrivateAttr({})

    @property
    def members(self) -> tuple[MarketSettings, ...]:
        """Each symbol's own terms, sorted by symbol. A strategy of one symbol is its own member."""
        return self._members or (self,)

    def with_members(self, members: Iterable[MarketSettings]) -> Self:
        copy = self.model_copy()
        copy._members = tuple(sorted(members, key=lambda member: member.symbol))
        return copy

    def terms_of(self, symbol: str) -> MarketSettings:
        """Return a member's terms, or for a symbol that is only an input, those that its name suggests."""
        place = bisect_left(self.members, symbol, key=lambda member: member.symbol)
        found = (member for member in self.members[place : place + 1] if member.symbol == symbol)
        return next(found, None) or MarketSettings(symbol=symbol, timeframe=self.timeframe)

    def columns_of(self, symbol: str) -> tuple[str, ...]:
        """Name the further columns that the features read in a symbol's bars."""
        link, own = self.policy.inputs.links.get(symbol), self.policy.columns
        return own * (symbol in (self.symbols or [self.symbol])) + (link.inputs.further_columns if link else ())

    def with_each(self, change: Callable[[Any], Any]) -> Self:
        """Change each member's terms."""
        return self.with_members(map(change, self._members)) if self._members else cast(Self, change(self))

    @property
    def rates(self) -> Mapping[str, RateSource]:
        """The symbol that converts a member's profit, for each member that needs one."""
        return self._rates

    def with_rates(self, rates: Mapping[str, RateSource]) -> Self:
        copy = self.model_copy()
        copy._rates = rates
        return copy

    @property
    def overall(self) -> AccountRiskSettings | None:
        """The top-level `risk` of the config that a backtest took it from."""
        return self._overall

    def with_overall(self, overall: AccountRiskSettings | None) -> Self:
        copy = self.model_copy()
        copy._overall = overall
        return copy

    @property
    def traded(self) -> list[str]:
        return sorted(self.symbols) or [self.symbol]

    @property
    def inputs(self) -> list[str]:
        """The symbols that features or rates draw on. Some may be traded too."""
        return sorted({*self.policy.other_symbols, *(source.symbol for source in self.rates.values())})

    @property
    def streams(self) -> list[str]:
        """All the symbols whose bars it needs."""
        return sorted({*self.traded, *self.inputs})

    @property
    def is_portfolio(self) -> bool:
        return len(self.symbols) > 1

    @property
    def sizer(self) -> SizingSettings | None:
        """How positions are sized by risk, if they are."""
        if self.sizing:
            return self.sizing if self.sizing.enabled else None
        return SizingSettings() if self.is_portfolio and self.lots is None and not self.policy.names_lots else None

    @property
    def tracks(self) -> bool:
        """Whether a real account closes any gap to the targets. Otherwise only a virtual entry adds to its position."""
        return self.is_portfolio or self.sizer is not None

    @property
    def compounds(self) -> bool:
        """Whether real sizes grow and shrink with the strategy's own profit: unless the user or a policy names them."""
        return self.lots is None and (self.sizer is not None or not self.policy.names_lots)

    @property
    def trains(self) -> bool:
        return self.model is None and self.policy.learns

    @property
    def every(self) -> int:
        usual = self.timeframe * (self.training.window // 20)
        return self.training.every or (min(usual, max(_HALF_YEAR, self.timeframe)) if self._window_grows else usual)

    @property
    def first_training(self) -> int:
        """Return how many bars the first training waits for."""
        if not self._window_grows:
            return self.training.window
        return min(max(_FIRST_DAYS * DAY // self.timeframe, self._least_window), self.training.window)

    @property
    def _window_grows(self) -> bool:
        return self.timeframe >= DAY and "window" not in self.training.model_fields_set

    @property
    def _least_window(self) -> int:
        return self.policy.lookback + 2 * MIN_ROWS

    def for_history(self, bars: int) -> Self:
        """Return the settings for a backtest of this many bars. A default window that is too long becomes half."""
        if "window" in self.training.model_fields_set or bars > self.first_training + self.training.delay:
            return self
        training = self.training.model_copy(update={"window": max(bars // 2, self._least_window)})
        return self.model_copy(update={"training": training})

    @property
    def every_bars(self) -> int:
        return max(-(-self.every // self.timeframe), self.training.delay)

    @property
    def lifetime(self) -> int:
        """Return a model's lifetime. It is counted in bars, so that a weekend does not age a model."""
        return self.training.lifetime or 4 * self.every_bars + self.training.delay

    @property
    def bars_needed(self) -> int:
        """Return how many bars the first decision or training needs."""
        return self.first_training if self.trains else self.policy.lookback

    def reloaded(self, wanted: "StrategySettings") -> Self:
        """Take the keys that may change without a restart. Their defaults still follow the sizing that is running."""
        risk, gate = (
            type(section).model_construct(**{key: getattr(section, key) for key in section.model_fields_set})
            for section in (wanted.risk, wanted.gate)
        )
        changes = {
            "risk": risk.model_copy(update={"per_trade": None}) if self.sizer and wanted.risk.per_trade else risk,
            "gate": gate,
            "live": self.live and wanted.live,
            "training": self.training.model_copy(update={"deadline": wanted.training.deadline}),
        }
        return self.model_copy(update=changes)._with_fitting_defaults()

    @model_validator(mode="before")
    @classmethod
    def _named_by_its_symbols(cls, keys: Any) -> Any:
        if not isinstance(keys, dict) or not (symbols := keys.get("symbols")):
            return keys
        if not isinstance(symbols, list | tuple):
            return {"symbol": "any"} | keys  # so that only `symbols` is refused
        name = symbols[0] if len(symbols) == 1 else f"{len(symbols)} symbols"
        if keys.get("symbol", name) != name:
            raise ValueError("give either symbol or symbols")
        if twice := [symbol for symbol, count in Counter(map(str, symbols)).items() if count > 1]:
            raise ValueError(f"symbols names {twice[0]} twice")
        return keys | {"symbol": name}

    @field_validator("policy")
    @classmethod
    def _knows_the_timeframe(cls, policy: AnyPolicy, info: ValidationInfo) -> AnyPolicy:
        return policy.for_timeframe(info.data.get("timeframe"))

    @field_validator("training")
    @classmethod
    def _leaves_room_for_longer_bars(cls, training: TrainingSettings, info: ValidationInfo) -> TrainingSettings:
        """Lengthen the default window by the warm-up of features on a longer timeframe, which could fill it alone."""
        policy = info.data.get("policy")
        if "window" in training.model_fields_set or not (policy and policy.inputs.timeframe):
            return training
        longer = training.model_copy(update={"window": training.window + policy.lookback})
        longer.model_fields_set.remove("window")
        return longer

    @model_validator(mode="after")
    def _defaults_follow_the_pace_and_the_sizing(self) -> Self:
        return self._with_fitting_defaults()

    def _with_fitting_defaults(self) -> Self:
        """Slow positions close too seldom to count trades, and limits made for one position would strangle a basket."""
        if (self.sizer or self.timeframe >= DAY) and "paper_trades" not in self.gate.model_fields_set:
            vars(self)["gate"] = self.gate.with_defaults(paper_trades=0, paper_time=_PAPER_DAYS * DAY)
        if self.sizer:
            vars(self)["risk"] = self.risk.for_volatility(self.sizer.volatility, len(self.symbols))
        return self

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if self.lots and self.sizing and self.sizing.enabled:
            raise ValueError("lots and sizing both say how large a position is; remove one")
        if self.risk.per_trade and self.sizer:
            raise ValueError("risk.per_trade and sizing both set the size; remove it, or set `sizing: off`")
        if self.is_portfolio and self.policy.fine_tune_every:
            raise ValueError("online study follows the account of one symbol; set `policy.online: off`")
        return self

    @model_validator(mode="after")
    def _has_a_stop_when_live(self) -> Self:
        if self.live and not self.policy.has_stop:
            raise ValueError("a real position needs a protective stop; set policy.stop_atr, such as 10")
        return self

    @model_validator(mode="after")
    def _window_is_long_enough(self) -> Self:
        if self.policy.learns and self.training.window < (needed := self.policy.lookback + MIN_ROWS):
            raise ValueError(
                f"training.window must be at least {needed} bars: "
                f"{self.policy.lookback} lead up to the first decision, and {MIN_ROWS} are the fewest to learn from"
            )
        return self
