"""Writes the tables of docs/configuration.md from the schema: python -m scripts.configuration

A key's meaning is the docstring under its field. They are read here, since pydantic's reading would slow every command.
"""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from bot.config.brokers import CcxtSettings, Mt5Settings, OandaSettings
from bot.config.errors import sections
from bot.config.schema import Config, MqttFeed
from bot.config.strategy import StrategySettings
from strategies.habi.settings import HabiSettings
from strategies.mlp.settings import MlpSettings
from strategies.trend.settings import TrendSettings

PAGE = Path(__file__).parents[1] / "docs" / "configuration.md"
MARK = "<!-- The rest is written by `python -m scripts.configuration`. -->\n"
_DEFAULT_IN_TEXT = "feed", "hidden", "features"  # their meanings give the default, which depends on other keys
_REQUIRED = {"symbol": "required, or `symbols`"}
TABLES: list[tuple[str, type[BaseModel]]] = [
    ("Top level", Config),
    ("`feed`, of the kind `mqtt`", MqttFeed),
    ("`broker`, of the kind `oanda`", OandaSettings),
    ("`broker`, of the kind `ccxt`", CcxtSettings),
    ("`broker`, of the kind `mt5`", Mt5Settings),
    ("A strategy", StrategySettings),
    ("`policy`, of the kind `mlp`", MlpSettings),
    ("`policy`, of the kind `habi`", HabiSettings),
    ("`policy`, of the kind `trend`", TrendSettings),
]


def meanings(section: type[BaseModel]) -> dict[str, str]:
    found = {}
    for ancestor in reversed(section.__mro__[: section.__mro__.index(BaseModel)]):
        for field, after in pairwise(ast.parse(inspect.getsource(ancestor)).body[0].body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                found[field.target.id] = after.value.value.removesuffix(".")
    return found


def default(field: FieldInfo, value: object) -> str:
    if value in (None, (), {}):
        return ""
    if isinstance(value, BaseModel | str):
        return f"`{getattr(value, 'kind', value)}`"
    shown = TypeAdapter(Annotated[field.annotation, *field.metadata, None]).dump_python(value, mode="json")
    if isinstance(shown, list):
        shown = f"[{', '.join(each['kind'] if isinstance(each, dict) else each for each in shown)}]"
    return f"`{shown if isinstance(shown, str) else json.dumps(shown).removesuffix('.0')}`"


def rows(section: type[BaseModel], prefix: str = "", defaults: BaseModel | None = None) -> Iterator[str]:
    about, tabled = meanings(section), [each for _, each in TABLES]
    for key, field in section.model_fields.items():
        inner = list(sections(field.annotation))
        nested = len(inner) == 1 and inner[0] not in tabled
        if defaults:
            value = getattr(defaults, key)
        else:
            value = None if field.is_required() else field.get_default(call_default_factory=True)
        if key == "kind" and not prefix:
            continue
        if key in about or not nested:
            shown = (
                _REQUIRED.get(key, "required")
                if field.is_required() and not defaults
                else default(field, None if key in _DEFAULT_IN_TEXT else value)
            )
            yield f"| `{prefix}{key}` | {shown} | {about[key]} |\n".replace("|  |", "| |")
        if nested and not (value == () and key == "daily"):
            yield from rows(inner[0], f"{prefix}{key}.", value if isinstance(value, BaseModel) else None)


def page() -> str:
    text = PAGE.read_text("utf-8").partition(MARK)[0] + MARK
    for title, section in TABLES:
        defaults = section() if section in (MlpSettings, HabiSettings, TrendSettings) else None
        text += (
            f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows(section, defaults=defaults))}"
        )
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
