"""Explains what the schema refused. Messages never repeat the value, which might be a secret."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import get_args

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from strategies.settings import percent_text

_PLAIN = {
    "missing": "is missing; add it",
    "model_type": "should be a section of `key: value` lines",
    "model_attributes_type": "should be a section of `key: value` lines",
    "dict_type": "should be a section of `key: value` lines",
    "tuple_type": "should be a list, in brackets and with commas between its items",
    "int_parsing": "should be a whole number, without commas or units",
    "float_parsing": "should be a number, with a dot for decimals",
    "bool_parsing": "should be `true` or `false`",
    "string_type": "should be text",
    "path_type": "should be a path",
    "union_tag_not_found": "needs a `kind`",
}
_OF_SYMBOL = {
    "missing": "is missing; add it, or for a portfolio `symbols: [A, B]`",
    "string_type": "should be text; a list of several goes under `symbols`",
}
_OWN_TERMS = "holds for all symbols; a symbol's own terms go in instruments.csv"
_BOUNDS = "gt", "ge", "lt", "le"
_SECRETS = [
    (r"heartbeat.*url|^heartbeat", "heartbeat_url"),
    (r"^alerts?.*(url|apprise|telegram|mail|webhook|token)", "alert_urls"),
    (r"token", "broker_token"),
    (r"phrase", "broker_passphrase"),
    (r"^broker\..*pass", "broker_password"),
    (r"pass", "feed_password"),
    (r"secret", "broker_secret"),
    (r"api.?key|^broker\.key$", "broker_key"),
]


def sections(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from sections(argument)


def known_keys(schema: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    """Yield the path of every key, without the names and indices that the user chooses."""
    for key, field in schema.model_fields.items():
        yield (key,)
        for section in sections(field.annotation):
            yield from ((key, *inner) for inner in known_keys(section))


def explain(error: ErrorDetails, schema: type[BaseModel]) -> tuple[list[str | int], str]:
    """Return the keys that lead to a mistake, and what to do about it."""
    location = error["loc"]
    known = set(known_keys(schema))
    keys: list[str | int] = []
    section: tuple[str, ...] = ()
    for index, key in enumerate(location):
        chosen = isinstance(key, int) or (index == 1 and section == ("strategies",))
        if error["type"] == "extra_forbidden" and index == len(location) - 1:
            if section[-1:] in (("costs",), ("instrument",)) and isinstance(error["input"], dict):
                return keys, _OWN_TERMS
            return [*keys, key], _unknown(str(key), section, known)
        if not chosen:
            if (*section, key) not in known:
                continue  # pydantic's name for a member of a union
            section = (*section, str(key))
        keys.append(key)

    if section in (("symbol",), ("strategies", "symbol")) and error["type"] in _OF_SYMBOL:
        return keys, _OF_SYMBOL[error["type"]]
    if section[-1:] == ("lots",) and isinstance(error["input"], dict):
        return keys, _OWN_TERMS
    if section[-1:] == ("enabled",) and error["type"] == "bool_parsing":
        return keys[:-1], "should be `on`, `off`, or a section of `key: value` lines"
    if error["type"] == "too_short" and error["ctx"]["min_length"] == 1:
        return keys, "is empty; add at least one"
    if error["type"] == "union_tag_invalid":
        return keys, f"unknown kind; choose from {error['ctx']['expected_tags']}"
    message = re.sub(r"^(Value error,|Input|String|Tuple|Dictionary) ", "", error["msg"])
    bound = next((value for name, value in error.get("ctx", {}).items() if name in _BOUNDS), None)
    if bound is not None and str(error["input"]).endswith("%"):
        return keys, f"{message.rpartition(' ')[0]} {percent_text(bound)}"
    return keys, _PLAIN.get(error["type"], message)


def _unknown(key: str, section: tuple[str, ...], known: set[tuple[str, ...]]) -> str:
    for pattern, name in _SECRETS:
        if re.search(pattern, ".".join((*section, key)), re.IGNORECASE):
            return f"secrets never go in the config; set HABIBOT_{name.upper()}, or the systemd credential {name}"
    if (*section, key) in known:
        return "it is a key of another `kind`; remove it, or choose that kind"
    siblings = sorted(path[-1] for path in known if path[:-1] == section)
    elsewhere = sorted(".".join(path).replace("strategies.", "strategies.NAME.") for path in known if path[-1] == key)
    if elsewhere and section[-1:] == ("features",) and (*section[:-1], key) not in known:
        # Moved to the key of that name, a feature's window would change the whole strategy.
        return (
            f"a feature has no `{key}`; remove it, "
            f"and lengthen its period or timeframe to look further back (known here: {', '.join(siblings)})"
        )
    if elsewhere:
        return f"unknown key here; it belongs at {' or '.join(elsewhere)}"
    nearest = get_close_matches(key.lower(), siblings, n=1, cutoff=0)
    return f"unknown key; the nearest is `{nearest[0]}` (known here: {', '.join(siblings)})"
