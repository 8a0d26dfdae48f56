"""Loads a user's own policy from a Python file. Its source goes with its settings to every process that trains."""

import ast
import copyreg
import hashlib
import os
import pickle
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from pydantic import ValidationError

from strategies.policy import PolicySettings
from strategies.rules import rule_schema

_LOADING_LIMIT = 60  # seconds
_sources: dict[type[PolicySettings], bytes] = {}


def plugin_schema(path: Path) -> type[PolicySettings]:
    """Run the file, and return its class of settings. Raises ValueError with a message for its author."""
    try:
        with _time_limit():
            return _load(path.read_bytes(), str(path.absolute()))
    except (Exception, SystemExit) as error:  # the file may raise anything
        raise ValueError(f"cannot use {path}: {type(error).__name__}: {error}") from None


def plugin_settings(path: Path, keys: dict[str, Any]) -> PolicySettings:
    return own_settings(plugin_schema(path), keys, str(path))


def own_settings(schema: type[PolicySettings], keys: dict[str, Any], name: str) -> PolicySettings:
    """Validate an own policy's keys. Raises ValueError that names each wrong one, as the config's schema cannot."""
    try:
        return schema.model_validate(keys)
    except ValidationError as failure:
        mistakes = (": ".join((*map(str, error["loc"]), error["msg"])) for error in failure.errors())
        raise ValueError(f"{'; '.join(mistakes)} (the keys of {name}: {', '.join(schema.model_fields)})") from None


def code_digest(policy: PolicySettings) -> str:
    """Return a hash of the file that the policy came from, or nothing for a built-in one."""
    return _digest(source) if (source := _sources.get(type(policy))) else ""


def logic_digest(policy: PolicySettings) -> str:
    """Return a hash of the policy's file that ignores its comments, docstrings and layout."""
    tree = ast.parse(_sources.get(type(policy), b""))
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return _digest(ast.unparse(tree).encode())


@contextmanager
def _time_limit() -> Iterator[None]:
    """Interrupt a file that hangs while it loads. Only a signal can, so this needs the main thread, and Unix."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGUSR1"):
        yield
        return

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"it did not load in {_LOADING_LIMIT} s; move slow work into `build` or `train`")

    timer = threading.Timer(_LOADING_LIMIT, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    earlier = signal.signal(signal.SIGUSR1, interrupt)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGUSR1, earlier)


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:16]


@cache
def _load(source: bytes, filename: str) -> type[PolicySettings]:
    import cloudpickle

    module = ModuleType(f"own_policy_{_digest(source)}_{crc32(os.fsencode(filename))}")
    module.__file__, sys.modules[module.__name__] = filename, module
    exec(compile(source, filename, "exec"), vars(module))
    classes = {each for each in vars(module).values() if isinstance(each, type) and issubclass(each, PolicySettings)}
    buildable = (each for each in classes if each.build is not PolicySettings.build)
    leaves = [each for each in buildable if classes.isdisjoint(each.__subclasses__())]
    if not leaves and callable(rule := vars(module).get("rule")):
        leaves = [rule_schema(rule, Path(filename).stem)]
    if len(leaves) != 1:
        raise LookupError(
            "it should hold a function `rule`, or one subclass of PolicySettings that has a `build`, "
            f"and holds {len(leaves)}"
        )
    schema = leaves[0]
    _sources[schema] = source
    copyreg.pickle(schema, partial(_packed, source, filename))
    cloudpickle.register_pickle_by_value(module)  # for the jobs that a policy hands to `Device.run_all`
    return schema


def _packed(source: bytes, filename: str, settings: PolicySettings) -> tuple[Any, ...]:
    # The values are packed apart, since their classes exist only once the source has run.
    values = {key: getattr(settings, key) for key in type(settings).model_fields}
    return _unpacked, (source, filename, pickle.dumps(values), settings.inputs.timeframe)


def _unpacked(source: bytes, filename: str, values: bytes, timeframe: int | None) -> PolicySettings:
    return _load(source, filename).model_construct(**pickle.loads(values)).for_timeframe(timeframe)
