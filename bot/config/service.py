"""Defines the config's sections for metrics, logs, alerts and storage."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bot.config.values import host_and_port
from strategies.settings import Duration, Settings


class MetricsSettings(Settings):
    listen: str | None = "127.0.0.1:9464"
    """Where `/metrics` and `/health` are served; `null` for nowhere."""

    @property
    def address(self) -> tuple[str, int] | None:
        if self.listen is None:
            return None
        return host_and_port(self.listen, "{host}{port}", "HOST:PORT, such as 127.0.0.1:9464, or null for no metrics")

    @model_validator(mode="after")
    def _readable(self) -> Self:
        _ = self.address
        return self


class LogSettings(Settings):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """`debug`, `info`, `warning` or `error`. Alerts do not depend on it."""
    format: Literal["text", "json"] = "text"
    """`text` or `json`. Under systemd, text carries journald's priorities."""


class AlertSettings(Settings):
    notices: bool = True
    """Also send real fills, starts and stops, and the gate's opening and shutting."""
    every: Duration = 60
    """After a burst of five, one message at most goes out in this time, with all that has piled up."""
    heartbeat: Duration = 60
    """How often the dead-man switch is told that all is well."""


class StorageSettings(Settings):
    bars: Annotated[int, Field(ge=0)] = 50_000
    """How many bars and decisions a strategy keeps in all, unless it [needs more](operating.md#state)."""
    models: Annotated[int, Field(ge=0)] = 20
    """How many of its latest models each strategy keeps, besides the serving one."""
