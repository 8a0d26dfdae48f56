"""The policies that a config can name. To add one, add its settings to the union."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from strategies.habi.settings import HabiSettings
from strategies.mlp.settings import MlpSettings


def _with_kind(value: Any) -> Any:
    if isinstance(value, str):
        return {"kind": value}
    return {"kind": "mlp", **value} if isinstance(value, dict) else value


AnyPolicy = Annotated[MlpSettings | HabiSettings, Field(discriminator="kind"), BeforeValidator(_with_kind)]
