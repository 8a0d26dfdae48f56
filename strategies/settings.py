"""The base of every section of a config, and the kinds of value that users type."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

DAY = 86_400
# The sections that may be given as one word, and the key of theirs that it sets.
_WORDS = {
    "policy": "kind",
    "labels": "kind",
    "online": "enabled",
    "relevance": "enabled",
    "gate": "enabled",
    "sizing": "enabled",
    "cluster": "address",
}
_UNITS = {"w": 7 * DAY, "d": DAY, "h": 3600, "m": 60, "s": 1}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def with_defaults(self, **values: Any) -> Self:
        """Return a copy with these values for the keys that the user left out. They still do not pass as stated."""
        fields = {key: getattr(self, key) for key in type(self).model_fields}
        fields |= {key: value for key, value in values.items() if key not in self.model_fields_set}
        return type(self).model_construct(set(self.model_fields_set), **fields)  # type: ignore[return-value]


class Switch(Settings):
    """A section that `off` alone turns off."""

    enabled: bool = True
    """`on` or `off` in place of the section is short for it."""

    @model_validator(mode="before")
    @classmethod
    def _by_word(cls, keys: Any) -> Any:
        return {"enabled": keys} if isinstance(keys, str | bool) else keys


def parse_duration(value: object) -> int:
    """Return the seconds in `15m` or MetaTrader's `M15`. Python callers may give the seconds themselves."""
    if type(value) is int:
        return value
    text = re.sub(r"^([SMHDW])(\d+)$", lambda match: match[2] + match[1].lower(), str(value))
    match = re.fullmatch(r"([0-9]{1,9}) ?([smhdwSHDW])", text)  # not 1M, which venues use for a month
    if not match:
        raise ValueError("write a whole number and a unit (s, m, h, d or w), such as 15m or 12h")
    return int(match[1]) * _UNITS[match[2].lower()]


def duration_text(seconds: int) -> str:
    return next(f"{seconds // size}{unit}" for unit, size in _UNITS.items() if seconds % size == 0)


def _parse_percent(value: object) -> object:
    if isinstance(value, str) and value.strip("0."):
        if not value.endswith("%"):
            raise ValueError("write it with a percent sign, such as 0.05%")
        return float(value[:-1]) / 100
    return value


def percent_text(share: float) -> str:
    return f"{100 * share:.10g}%"


def visible(name: str) -> str:
    """Refuse a name with an invisible character, which could act on a terminal, a log or a topic."""
    if hidden := next((char for char in name if not char.isprintable()), None):
        raise ValueError(f"it holds the invisible character U+{ord(hidden):04X}; remove that")
    return name


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge nested settings, with `over` winning key by key. A section of another kind replaces the one below it."""
    result = dict(base)
    for key, value in over.items():
        below, above = _section(key, result.get(key)), _section(key, value)
        if below is None or above is None or above.get("kind") not in (None, below.get("kind", above.get("kind"))):
            result[key] = value
        else:
            result[key] = merged(below, above)
    return result


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Yield the dotted keys at which two nested settings differ."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from differences(old.get(key, ...), new.get(key, ...), f"{path}.{key}")
    elif old != new:
        yield path[1:]


def _section(key: str, value: object) -> Mapping[str, Any] | None:
    if key in _WORDS and isinstance(value, str | bool):
        return {_WORDS[key]: value}
    return value if isinstance(value, Mapping) else None


Duration = Annotated[int, Field(gt=0), BeforeValidator(parse_duration), PlainSerializer(duration_text)]
Percent = Annotated[float, BeforeValidator(_parse_percent), PlainSerializer(percent_text)]


def by_kind(value: object) -> object:
    """Expand a name alone into a section of that kind."""
    return {"kind": value} if isinstance(value, str) else value
