"""The config loader. A case is a file."""

import json
from pathlib import Path
from unittest.mock import patch

import yaml

from bot.config.load import load_config
from bot.config.schema import Config
from bot.engine.engine import Engine
from strategies import registry
from strategies.features.rows import AnyFeature
from tests.fuzz.damage import damaged_bytes, damaged_tree

_TLS = {"ca_file": "ca.pem", "cert_file": "cert.pem", "key_file": "key.pem"}
_HOURS = {"start": "08:00", "end": "17:00", "timezone": "Europe/London"}
_COMMON = {
    "symbol": "EURUSD",
    "timeframe": "15m",
    "lots": 0.1,
    "hours": _HOURS,
    "history": "bars.csv",
    "file": {"columns": "time,open,high,low,close", "date_format": "%d/%m/%Y", "resample": "15m", "ticker": "A"},
    "instrument": {"point": 1e-5, "contract_size": 1000, "lot_step": 0.01, "conversion": 1},
    "training": {"every": "1d", "lifetime": 500, "cluster": {"address": "tls://127.0.0.1:1", **_TLS}},
    "risk": {"blackouts": {"daily": [_HOURS], "dates": [{"start": "2024-01-02 12:00", "end": "2024-01-03"}]}},
}
_FEATURES = [feature.model_fields["kind"].default for feature in AnyFeature.__origin__.__args__]
_FEATURES[_FEATURES.index("column")] = {"kind": "column", "name": "volume", "timeframe": "1h"}
_POLICIES = [{"policy": "habi"}, {"policy": {"search": {}}}, {"policy": {"features": _FEATURES}, "live": True}]
_BROKERS = [
    {"kind": "oanda", "url": "http://127.0.0.1:1", "account": "101-1"},
    {"kind": "ccxt", "exchange": "bybit"},
    {"kind": "mt5", "url": "mqtts://127.0.0.1:1", "account": 1, **_TLS},
]
# Dumping spells out every default, so that each key of the schema gets damaged, new ones too.
CONFIGS = [
    Config.model_validate({"broker": broker, "feed": "mqtt", "strategies": {"a": _COMMON | policy}}).model_dump(
        mode="json"
    )
    for broker, policy in zip(_BROKERS, _POLICIES, strict=True)
]
WORDS = ["1s", "999999999w", "100%", "1e308%", "nan%", "~nobody/a", "..", "mlp", "habi", "search", "classic", "zigzag"]
WORDS += ["broker", "UTC+19", "Europe", "mqtt://[::]", "tcp://[:]:1", "https://[1]", "mqtt://[1]", "%Q", "missing.py"]
TAGS = [b": &a ", b": *a\n", b"<<: ", b"? ", b"---\n", b"%YAML ", b'"\\U', b"\\ud800"]
TAGS += [f": !!{tag} ".encode() for tag in ("binary", "set", "int", "float", "bool", "timestamp", "omap", "null")]


def _no_code(path, keys):
    raise ValueError("a fuzzed config runs no file")


without_code = patch.object(registry, "plugin_settings", _no_code)


def _some(random, section, *needed):
    return {key: value for key, value in section.items() if key in needed or random.random() < 0.2}


def case(random):
    whole = random.choice(CONFIGS)
    strategy = _some(random, whole["strategies"]["a"], "symbol", "timeframe")
    config = _some(random, whole, "broker") | {"strategies": {"a": strategy}}
    if random.random() < 0.3:
        return damaged_bytes(random, yaml.dump(config, Dumper=yaml.CSafeDumper).encode(), TAGS * 4)
    return json.dumps(damaged_tree(random, config, WORDS)).encode()


def check_strategy(strategy):
    Engine(strategy)
    json.dumps(strategy.model_dump(mode="json", warnings="error"), allow_nan=False)
    for path in filter(None, (strategy.model, strategy.history)):
        assert b"\0" not in bytes(path)


@without_code
def check(case):
    (path := Path("habibot.yaml")).write_bytes(case)
    config = load_config(path)
    config.model_dump_json(warnings="error")
    assert b"\0" not in bytes(config.state_dir)
    for section in config.feed, config.broker, *(each.training.cluster for each in config.strategies.values()):
        for fact in "is_guarded", "demo":
            assert getattr(section, fact, True) in (True, False)
    for strategy in config.strategies.values():
        check_strategy(strategy)
