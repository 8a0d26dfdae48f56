"""Builds a validated config from a file, presets and command-line settings."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from bot.config.document import MAX_DEPTH, YamlDocument
from bot.config.errors import explain
from bot.config.schema import Config, StateDirConfig
from bot.errors import UserError
from bot.text import excerpt
from strategies.plugins import plugin_schema
from strategies.registry import inherited, policy_file
from strategies.settings import differences, merged

Schema = TypeVar("Schema", bound=BaseModel)
_MAX_ERRORS = 10

# A wheel carries the project's config/ folder inside this package; a checkout has it at the top.
SHIPPED = next(
    path for path in (Path(__file__).parent / "shipped", Path(__file__).parents[2] / "config") if path.is_dir()
)


def load_config(path: Path, broken: dict[str, UserError] | None = None) -> Config:
    """Read a config. With `broken`, a strategy whose own policy does not load is put there instead of refused."""
    document, folder = YamlDocument.read(path), path.parent.absolute()
    strategies = document.data.get("strategies") if isinstance(document.data, dict) else None
    if broken is not None and isinstance(strategies, dict):
        for name, keys in list(strategies.items()):
            if len(strategies) > 1 and isinstance(keys, dict) and (file := policy_file(keys.get("policy"))):
                try:
                    plugin_schema(folder / file)
                except ValueError as error:
                    broken[name] = UserError(f"{document.locate(['strategies', name, 'policy'])}: {error}")
                    del strategies[name]
    return _config(document, folder)


def _config(document: YamlDocument, folder: Path) -> Config:
    data = document.data
    if isinstance(data, dict) and isinstance(data.get("strategies"), dict):
        strategies = {
            name: with_model(_with_preset(keys, document.locate(["strategies", name, "preset"])), folder)
            for name, keys in data["strategies"].items()
        }
        data = {**data, "strategies": strategies}
    return validated(Config, data, document.locate, folder)


def load_part(schema: type[Schema], path: Path) -> Schema:
    """Load only the keys that `schema` has, so that a mistake elsewhere in the config does not matter."""
    document = YamlDocument.read(path)
    return validated(schema, document.data, document.locate, path.parent.absolute())


def load_state_dir(path: Path) -> Path:
    return load_part(StateDirConfig, path).state_dir


def strategy_keys(path: Path, name: str | None) -> dict[str, Any]:
    """Return a strategy's keys as the config writes them, without preset or defaults, to merge others over."""
    document = YamlDocument.read(path)
    folder = path.parent.absolute()
    config = _config(document, folder)
    name = choose_strategy(config, name)
    strategy = config.strategies[name]
    keys = dict(document.data["strategies"][name])
    # Make its paths absolute: they are relative to the config, but the keys merged over them are not.
    keys |= {key: str(file) for key in ("model", "history", "instruments") if (file := getattr(strategy, key))}
    if cluster := strategy.training.cluster:
        keys["training"] = keys["training"] | {"cluster": cluster.model_dump()}
    if code := policy_file(policy := keys.get("policy")):
        keys["policy"] = (policy if isinstance(policy, dict) else {}) | {"kind": str(folder / code)}
    elif isinstance(policy, dict):  # with its kind, so that a policy of another kind replaces it
        keys["policy"] = {"kind": strategy.policy.kind} | policy
    return keys


def with_model(keys: Any, folder: Path) -> Any:
    """Add the policy and hours with which a frozen model was trained, where the strategy's keys do not set them."""
    if not isinstance(keys, dict) or not isinstance(keys.get("model"), str):
        return keys
    from bot.model_files import load_model

    try:
        learned = load_model(folder / os.path.expanduser(keys["model"])).provenance.settings  # noqa: PTH111
    except UserError:  # whoever needs the model will say so; `train` and `status` do not
        return keys
    return merged({"policy": inherited(learned["policy"], keys.get("policy")), "hours": learned["hours"]}, keys)


def validated(
    schema: type[Schema], data: object, locate: Callable[[Sequence[object]], str], folder: Path | None = None
) -> Schema:
    """Validate `data`, or raise a UserError that locates and explains each mistake."""
    try:
        return schema.model_validate(data, context=folder)
    except ValidationError as failure:
        # A list's length is judged after its bad items are dropped, which would only confuse.
        errors = [error for error in failure.errors() if error["type"] != "too_short" or not error["input"]]
        mistakes = [explain(error, schema) for error in errors[:_MAX_ERRORS]]
        lines = (": ".join(filter(None, (locate(keys), ".".join(map(excerpt, keys)), fix))) for keys, fix in mistakes)
        raise UserError("\n".join(lines)) from None


@cache
def preset(name: str) -> Mapping[str, Any]:
    files = {path.stem: path for path in (SHIPPED / "presets").glob("*.yaml")}
    if name not in files:
        raise UserError(f"no preset is named {excerpt(name)}; choose from {', '.join(sorted(files))}")
    return {**YamlDocument.read(files[name]).data, "preset": name}


def _with_preset(keys: Any, location: str) -> Any:
    """Add the keys of a strategy's preset, where its own keys do not set them."""
    if not isinstance(keys, dict) or not isinstance(keys.get("preset"), str):
        return keys
    try:
        return merged(preset(keys["preset"]), keys)
    except UserError as error:
        raise UserError(f"{location}: preset: {error}") from None


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Turn assignments such as `training.every=5d` into nested settings."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        if not equals or not path.strip():
            raise UserError(f"--set {excerpt(assignment)}: write KEY=VALUE, such as training.every=5d")
        settings = merged(settings, nested(path.strip(), YamlDocument(text, f"--set {excerpt(path)}").data))
    return settings


def nested(path: str, value: object) -> dict[str, Any]:
    first, *inner = path.split(".", MAX_DEPTH)
    for key in reversed(inner):
        value = {key: value}
    return {first: value}


def choose_strategy(config: Config, name: str | None) -> str:
    if name is None and len(config.strategies) == 1:
        return next(iter(config.strategies))
    if name is None or name not in config.strategies:
        raise UserError(f"choose a strategy with --strategy; the config has {', '.join(config.strategies)}")
    return name


def reloaded(running: Config, wanted: Config) -> tuple[Config, list[str]]:
    """Return the config to go on with, and the changed keys that need a restart.

    A key changes in place only if it affects no decision, and nothing that was checked at start-up.
    """
    strategies = {
        name: each.reloaded(wanted.strategies.get(name) or each.model_copy(update={"live": False}))
        for name, each in running.strategies.items()
    }
    changes = {key: getattr(wanted, key) for key in ("risk", "alerts", "log", "storage")}
    config = running.model_copy(update={**changes, "strategies": strategies})
    return config, list(differences(_fixed_keys(config), _fixed_keys(wanted)))


def _fixed_keys(config: Config) -> dict[str, Any]:
    """Leave out the sections that a reload applies, and a `symbol` that only stands for `symbols`."""
    strategies = config.strategies.items()
    left_out = {name: {"risk", "gate", *["symbol"] * bool(each.symbols)} for name, each in strategies}
    return config.model_dump(exclude={"strategies": left_out})
