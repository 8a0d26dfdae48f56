"""Signs and checks the messages between the bridge and its clients: an HMAC-SHA256 in hex, and then JSON."""

import hmac
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from bot.config.secrets import secret
from bot.errors import UserError

SHORTEST_KEY = 32
_SIGNATURE = 64

Token = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]


class Message(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: Token
    expires: float


class Request(Message):
    sent: float
    client: Token
    call: str
    arguments: list[Any]


class Reply(Message):
    """The bridge's answer. It repeats its request's id and expiry, and counts only while that request waits."""

    outcome: Literal["done", "fault", "mistake"]
    value: Any
    delisted: bool = False  # a kind of mistake


_MAX_BYTES: dict[type[Message], int] = {Request: 2**17, Reply: 2**20}
Kind = TypeVar("Kind", bound=Message)


class ForgedError(Exception):
    """A message is not one of ours."""


class Wire:
    def __init__(self, account: int) -> None:
        self._account, self._key = account, (secret("broker_secret") or "").strip().encode()
        if len(self._key) < SHORTEST_KEY:
            raise UserError(
                f"set HABIBOT_BROKER_SECRET, or the systemd credential broker_secret, to the same {SHORTEST_KEY} or "
                "more random characters for the daemon and for the MetaTrader bridge"
            )
        self.requests = f"habibot/mt5/{account}/requests"

    def replies(self, client: str) -> str:
        return f"habibot/mt5/{self._account}/replies/{client}"

    def seal(self, message: Message) -> bytes:
        body = message.model_dump_json().encode()
        return self._signature(type(message), body) + body

    def open(self, kind: type[Kind], payload: bytes) -> Kind:
        if len(payload) > _MAX_BYTES[kind]:
            raise ForgedError(f"it has more than {_MAX_BYTES[kind]:,} bytes")
        signature, body = payload[:_SIGNATURE], payload[_SIGNATURE:]
        if not hmac.compare_digest(signature, self._signature(kind, body)):
            raise ForgedError("its signature is wrong; both sides need the same HABIBOT_BROKER_SECRET")
        try:
            return kind.model_validate_json(body)
        except ValidationError:
            raise ForgedError("it cannot be read; both sides need the same version of habibot") from None

    def _signature(self, kind: type[Message], body: bytes) -> bytes:
        heading = f"habibot mt5 {self._account} {kind.__name__}\n".encode()  # so the class's name is on the wire
        return hmac.new(self._key, heading + body, "sha256").hexdigest().encode()
