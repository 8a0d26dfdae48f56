"""Defines the `broker` section for each kind of venue."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from bot.config.connections import MqttSettings
from bot.config.values import host_and_port, is_loopback
from strategies.market.zones import ZoneName
from strategies.settings import Settings


class CcxtSettings(Settings):
    kind: Literal["ccxt"]
    exchange: str
    """The exchange's name in ccxt. Orders work on `bybit` and `okx`, and bars on any."""
    demo: bool = True
    """Send orders to the exchange's demo trading."""
    host: str | None = None
    """The API host of the account's region, such as `eea.okx.com` or `api.bybit.kz`. By default the global one."""

    @field_validator("host")
    @classmethod
    def _check_host(cls, host: str | None) -> str | None:
        return host and host_and_port(host.lower(), "(?:https://)?{host}()/?", "only the host, such as eea.okx.com")[0]


class Mt5Settings(MqttSettings):
    password_name = "broker_password"

    kind: Literal["mt5"]
    account: Annotated[int, Field(gt=0)]
    """The login that the terminal must be on."""
    timezone: ZoneName = "broker"
    """The trade server's clock, as Market Watch shows it. `broker` is New York + 7 hours."""
    terminal: str | None = None
    """The path of `terminal64.exe` on the bridge's machine, if that has several."""

    @model_validator(mode="after")
    def _check_guarded(self) -> Self:
        if not self.is_guarded:
            raise ValueError("an MQTT broker on another machine needs TLS and a login; use mqtts:// and set username")
        return self


_PRACTICE = "api-fxpractice.oanda.com"


class OandaSettings(Settings):
    kind: Literal["oanda"]
    url: str = f"https://{_PRACTICE}"
    """The practice server; real money is at `https://api-fxtrade.oanda.com`."""
    account: str
    """The account's id, such as `101-004-1234567-001`."""

    @property
    def local(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "")

    @property
    def demo(self) -> bool:
        return self.local or urlsplit(self.url).hostname == _PRACTICE

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if "@" in url:
            raise ValueError("keep the login out of the URL; give the token as HABIBOT_BROKER_TOKEN")
        host, _ = host_and_port(url, r"https?://{host}{port}?(?:/v3)?/?", f"https://HOST, such as https://{_PRACTICE}")
        if url.startswith("http:") and not is_loopback(host):
            raise ValueError("start it with https://, or the token would travel unencrypted")
        parts = urlsplit(url)
        return f"{parts.scheme}://{parts.netloc}"

    @field_validator("account")
    @classmethod
    def _check_account(cls, account: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", account):  # it goes into paths, and a token is longer
            raise ValueError("write the v20 account's id, such as 101-004-1234567-001")
        return account


BrokerSettings = Annotated[OandaSettings | CcxtSettings | Mt5Settings, Field(discriminator="kind")]
