"""Defines the top level of a config. docs/configuration.md is written from the fields' docstrings."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from bot.config.brokers import BrokerSettings
from bot.config.connections import MqttSettings
from bot.config.risk import AccountRiskSettings
from bot.config.service import AlertSettings, LogSettings, MetricsSettings, StorageSettings
from bot.config.strategy import StrategySettings
from bot.config.values import LocalPath, Name
from strategies.settings import Settings, by_kind


class MqttFeed(MqttSettings):
    password_name = "feed_password"

    kind: Literal["mqtt"] = "mqtt"


class BrokerFeed(Settings):
    kind: Literal["broker"]


def _with_kind(feed: object) -> object:
    return {"kind": "mqtt", **feed} if isinstance(feed, dict) else by_kind(feed)


Feed = Annotated[MqttFeed | BrokerFeed, Field(discriminator="kind"), BeforeValidator(_with_kind)]


def _without_a_list_as_a_name(strategy: StrategySettings) -> StrategySettings:
    """Refuse `symbol: A, B`, which YAML reads as one name. A name such as `Tesla, Inc.` passes."""
    if not strategy.symbols and re.fullmatch(r"[\w/:=^-]+(\s*[,;]\s*[A-Z][A-Z\d/:=_-]*)+,?", strategy.symbol):
        raise ValueError("its `symbol` seems to be several; list them as `symbols: [A, B]`")
    return strategy


_Strategy = Annotated[StrategySettings, AfterValidator(_without_a_list_as_a_name)]


class StateDirConfig(Settings):
    """Reads only `state_dir`, for commands that do not look at the strategies."""

    model_config = ConfigDict(extra="ignore")

    state_dir: LocalPath = Field(default=Path("state"), validate_default=True)
    """The folder for the journal and the models."""


class BrokerConfig(StateDirConfig):
    broker: BrokerSettings | None = None
    """The venue, for real orders and for bars."""


class RiskConfig(StateDirConfig):
    risk: AccountRiskSettings = Field(default_factory=AccountRiskSettings)


class Config(BrokerConfig):
    model_config = ConfigDict(extra="forbid")

    feed: Feed = Field(default_factory=MqttFeed)
    """Where bars come from: by default the `broker` if there is one, and otherwise `mqtt`."""
    risk: AccountRiskSettings = Field(default_factory=AccountRiskSettings)
    metrics: MetricsSettings = Field(default_factory=MetricsSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    storage: StorageSettings = Field(default_factory=StorageSettings)
    strategies: Annotated[dict[Name, _Strategy], Field(min_length=1, max_length=2000)]
    """Each strategy, by a name of your choice."""

    @model_validator(mode="before")
    @classmethod
    def _bars_from_the_broker(cls, keys: object) -> object:
        return {"feed": "broker", **keys} if isinstance(keys, dict) and keys.get("broker") else keys

    @model_validator(mode="after")
    def _safe_to_trade(self) -> Self:
        live = [
            (name, symbol) for name, strategy in self.strategies.items() for symbol in strategy.traded if strategy.live
        ]
        if self.broker is None and (live or self.feed.kind == "broker"):
            raise ValueError(f"{'`live: true`' if live else 'a feed from the broker'} needs a `broker` section")
        if live and self.feed.kind == "mqtt" and not self.feed.is_guarded:
            raise ValueError(
                "whoever can publish bars can steer real orders, so a feed on another machine needs TLS and a login; "
                "use mqtts:// and set feed.username"
            )
        clusters = (strategy.training.cluster for strategy in self.strategies.values())
        if live and not all(cluster.is_guarded for cluster in clusters if cluster):
            raise ValueError("a cluster can run code beside the broker's secrets, so one elsewhere needs tls://")
        first: dict[str, str] = {}
        for name, symbol in live:
            if (other := first.setdefault(symbol, name)) != name:
                raise ValueError(f"{other} and {name} would share one position in {symbol}; let only one be live")
        return self
