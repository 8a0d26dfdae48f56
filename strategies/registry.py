"""The policies that a config can name: those built in, by their kind, and a user's own, by its Python file."""

from inspect import isfunction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import Field, PlainSerializer, SerializationInfo, ValidationInfo, WrapValidator
from pydantic_core.core_schema import ValidatorFunctionWrapHandler

from strategies.habi.settings import HabiSettings
from strategies.mlp.settings import MlpSettings
from strategies.plugins import own_settings, plugin_settings
from strategies.policy import Policy, PolicySettings
from strategies.rules import rule_schema
from strategies.settings import by_kind
from strategies.trend.policy import TrendRules
from strategies.trend.settings import TrendSettings

_BUILT_IN = "mlp", "habi", "trend"


def is_plugin(policy: PolicySettings) -> bool:
    return type(policy) not in (MlpSettings, HabiSettings, TrendSettings)


def build_policy(settings: PolicySettings) -> Policy:
    """Make the policy that these settings describe. Only now are its kernels imported."""
    if isinstance(settings, HabiSettings):
        from strategies.habi.policy import Habi

        return Habi(settings)
    if isinstance(settings, MlpSettings):
        from strategies.mlp.fit import FittedMlp
        from strategies.mlp.search import SearchedMlp

        return FittedMlp(settings) if settings.method == "fit" else SearchedMlp(settings)
    if isinstance(settings, TrendSettings):
        return TrendRules(settings)
    return settings.build()


def policy_file(policy: object) -> str | None:
    """Return the Python file that a policy's keys name as their kind, if they do."""
    kind = policy.get("kind") if isinstance(policy, dict) else policy
    return kind if isinstance(kind, str) and kind.endswith(".py") else None


def inherited(learned: Any, named: object) -> dict[str, Any]:
    """Return the policy's keys from a model file. Only the keys that the user `named` may name a file of code."""
    keys = dict(learned) if isinstance(learned, dict) else {}
    return keys | {"kind": policy_file(named) or (keys["kind"] if keys.get("kind") in _BUILT_IN else "own")}


def _settings(value: Any, built_in: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
    if isinstance(value, PolicySettings):
        return value
    if not isinstance(keys := {"kind": value} if isfunction(value) else by_kind(value), dict):
        return built_in(keys)
    own = {key: keys[key] for key in keys if key != "kind"}
    if isfunction(rule := keys.get("kind")):
        return own_settings(rule_schema(rule, rule.__name__), own, rule.__name__)
    if file := policy_file(keys):
        return plugin_settings((info.context or Path()) / file, own)
    if keys.get("kind", "mlp") not in _BUILT_IN:
        raise ValueError(
            f"unknown kind; choose from {', '.join(map(repr, _BUILT_IN))}, "
            "or name the .py file of your own policy, which a model does not bring with it"
        )
    return built_in({"kind": "mlp", **keys})


def _keys(policy: PolicySettings, info: SerializationInfo) -> dict[str, Any]:
    return policy.model_dump(mode=info.mode, exclude_unset=info.exclude_unset)


if TYPE_CHECKING:
    AnyPolicy: TypeAlias = PolicySettings
else:
    AnyPolicy = Annotated[
        MlpSettings | HabiSettings | TrendSettings,
        Field(discriminator="kind"),
        WrapValidator(_settings),
        PlainSerializer(_keys),
    ]
