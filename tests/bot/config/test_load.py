from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.config.load import SHIPPED, load_config, parse_assignments, reloaded, validated
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from strategies.settings import merged
from tests.helpers import fast_strategy

SMALLEST = """\
state_dir: state
feed: {kind: mqtt, url: "mqtt://127.0.0.1:1883"}
metrics: {listen: "127.0.0.1:9464"}
strategies:
  euro:
    symbol: EURUSD
    timeframe: 15m
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "my.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "my.yaml")

    return load


def test_a_symbol_may_have_a_comma_in_its_name(load):
    assert load(SMALLEST.replace("EURUSD", "Tesla, Inc.")).strategies["euro"].symbol == "Tesla, Inc."


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load(SMALLEST + "    history: bars/a.csv\n")
    assert (config.state_dir, config.strategies["euro"].history) == (tmp_path / "state", tmp_path / "bars/a.csv")
    assert load(SMALLEST.partition("\n")[2]).state_dir == tmp_path / "state"


def test_values_that_yaml_would_misread(load):
    text = "strategies:\n  no: {symbol: 0700, timeframe: M15, lots: 1e-2, hours: {start: 9:30, end: 17:00}}"
    strategy = load(text).strategies["no"]
    assert (strategy.symbol, strategy.timeframe, strategy.lots) == ("0700", 900, 0.01)
    assert str(strategy.hours) == "09:30 to 17:00 UTC"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(load, encoding):
    assert load(SMALLEST.replace("\n", "\r\n"), encoding) == load(SMALLEST)


def test_empty_sections_mean_defaults(load):
    assert load(SMALLEST + "    policy:\n    training:\n    costs:\n") == load(SMALLEST + "    policy: mlp\n")


def test_anchors_share_settings(load):
    config = load(SMALLEST.replace("euro:", "euro: &euro") + "  cable: {<<: *euro, symbol: GBPUSD}\n")
    assert (config.strategies["cable"].symbol, config.strategies["cable"].timeframe) == ("GBPUSD", 900)


@pytest.mark.parametrize("policy", ["policy: mlp", "policy: {kind: mlp}", "policy:", "training:"])
def test_own_keys_go_over_a_preset(load, policy):
    strategy = load(SMALLEST + f"    preset: classic\n    lots: 0.5\n    {policy}\n").strategies["euro"]
    assert (strategy.lots, strategy.every, strategy.policy.stop_atr, strategy.policy.sizes) == (
        0.5,
        43_200,
        None,
        (18, 1, 1, 1),
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("training: {windwo: 5}", ["line 8", "strategies.euro.training.windwo", "nearest is `window`"]),
        ("device: cuda", ["strategies.NAME.training.device"]),
        ("policy: {kind: mlp, hiden: [2]}", ["strategies.euro.policy.hiden", "`hidden`"]),
        ("policy: {kind: lstm}", ["strategies.euro.policy", "'mlp'"]),
        ("policy: {hidden: 16}", ["policy.hidden", "list"]),
        ("policy: {hidden: [0]}", ["policy.hidden.0", "greater than or equal to 1"]),
        ("policy: {features: [{kind: rsi, perod: 3}]}", ["policy.features.0.perod", "`period`"]),
        ("policy: {threshold: .nan}", ["policy.threshold"]),
        ("training: {every: 12}", ["training.every", "unit"]),
        ("training: {every: 1M}", ["training.every", "unit"]),
        ("training: {window: 200}", ["training.window must be at least 229"]),
        ("training: {device: gpu}", ["training.device", "'cuda'"]),
        ("costs: {commission: 0.05}", ["costs.commission", "percent sign"]),
        ("costs: {commission: -1%}", ["costs.commission"]),
        ("lots: 0,1", ["lots", "dot"]),
        ("lots: 0.015", ["multiple of 0.01"]),
        ("timezone: Europe/Athen", ["Europe/Athens"]),
        ("hours: {start: 9am, end: 17:00}", ["hours.start", "such as 17:00"]),
        ("hours: {start: 9:00}", ["hours.end", "missing"]),
        ("account: {currency: CHF}", ["instrument.conversion"]),
        ("preset: clasic", ["line 8", "classic"]),
        ("symbol: GBPUSD", ["line 8", "symbol is set twice"]),
        ("\tlots: 1", ["line 8", "tabs"]),
        ("lots: !!bool maybe", ["line 8", "not valid YAML"]),
        ('history: "C:\\bars\\a.csv"', ["line 8", "control character", "single quotes"]),
        ('history: "C:\\Users\\a.csv"', ["line 8", "single quotes"]),
        ('history: "C:\\Program Files\\MetaTrader 5\\a.csv"', ["line 8", "single quotes"]),
        ('model: "~\\0"', ["line 8", "control character"]),
        ('lots: "\\UFFFFFFFF"', ["not readable"]),
        ("training: {cluster: 'tcp://[1]:1'}", ["training.cluster", "IPv6"]),
        ("risk: {blackouts: {dates: [{start: 20270317, end: 20270318}]}}", ["dates.0.start", "2027-03-17 18:00"]),
        ("lots: !!python/object/apply:os.getpid []", ["not valid YAML"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(load, line, words):
    with pytest.raises(UserError) as error:
        load(f"{SMALLEST}    {line}\n")
    assert all(word in str(error.value) for word in ["my.yaml", *words]), error.value


@pytest.mark.parametrize(
    "feed",
    [
        "{password: hunter2}",
        "{url: 'mqtt://me:hunter2@127.0.0.1'}",
        "{password: hunter2",
        "{password: *hunter2}",
        "hunter2",
    ],
)
def test_a_misplaced_secret_is_refused_and_not_repeated(load, feed):
    with pytest.raises(UserError) as error:
        load(f"feed: {feed}\nstrategies: {{a: {{symbol: A, timeframe: 1m}}}}")
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        "strategies: {}",
        "a: &a [*a]",
        "[" * 5000,
        "#" * 2**21,
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}x]\n" for n in range(12)),
    ],
    ids=range(7),
)
def test_hopeless_files_are_refused(load, text):
    with pytest.raises(UserError, match=r"my\.yaml"):
        load(text)


@given(st.integers(0, 300), st.integers(0, 9), st.text("{}[]:,-&*!#%?|>'\" \n\t\x00.1aé", max_size=8))
def test_a_damaged_config_loads_or_is_refused_in_words(load, start, length, noise):
    text = (
        SMALLEST
        + "    hours: {start: 9:00, end: 17:00}\n    policy: {hidden: [2], features: [rsi]}\n    preset: classic"
    )
    with suppress(UserError):
        assert load(text[:start] + noise + text[start + length :]).strategies


def test_the_shipped_config_is_valid_with_every_comment_switched_on(load):
    text = (SHIPPED / "habibot.yaml").read_text()
    assert load(text).strategies["euro"].every == 43_200
    assert load(text.replace("\n  # basket", "\n  basket").replace("\n  #   ", "\n    ")).strategies["basket"].sizer
    text += "broker: {kind: ccxt, exchange: bybit}\n"  # for `live`
    assert load(text.replace("\n    # ", "\n    ").replace("\n      # ", "\n      ")).strategies["euro"].hours


BASKET = "strategies:\n  basket:\n    timeframe: 1h\n    symbols: [A, B]\n"


@pytest.mark.parametrize(
    ("lines", "ending"),
    [
        ("symbols: A, B", "basket.symbols: should be a list, in brackets and with commas between its items"),
        ("symbols: []", "basket.symbol: is missing; add it, or for a portfolio `symbols: [A, B]`"),
        ("symbol: [A, B]", "basket.symbol: should be text; a list of several goes under `symbols`"),
        ("symbol: 'EURUSD, GBPUSD'", "basket: its `symbol` seems to be several; list them as `symbols: [A, B]`"),
        ("symbol: 'BTC/USDT,ETH/USDT,'", "list them as `symbols: [A, B]`"),
        ("symbol: A, sizing: 10%", "basket.sizing: should be `on`, `off`, or a section of `key: value` lines"),
        ("symbol: A, sizing: {long_only: 2}", "basket.sizing.long_only: should be `true` or `false`"),
        ("symbol: A, sizing: {volatility: 300%}", "volatility: should be less than or equal to 200%"),
        ("symbol: A, gate: {confidence: 50%}", "confidence: should be greater than or equal to 80%"),
        ("symbols: [A, B], lots: {A: 1}", "a symbol's own terms go in instruments.csv"),
        ("symbols: [A, B], costs: {A: {spread: 1}}", "a symbol's own terms go in instruments.csv"),
    ],
)
def test_a_mistake_in_a_portfolio_gets_one_line_that_fits_it(load, lines, ending):
    with pytest.raises(UserError) as error:
        load("strategies: {basket: {timeframe: 1d, " + lines.replace(": A, B", ": 'A, B'") + "}}")
    [line] = str(error.value).splitlines()
    assert line.endswith(ending)


@pytest.mark.parametrize(
    ("new", "key"),
    [
        (str([f"S{number}" for number in range(40)]), "symbols"),
        ("[A, B]\n    sizing: {volatility: 40%}", "sizing"),
        ("[A, B]\n    sizing: off\n    risk: {per_trade: 1%}", "sizing"),
    ],
    ids=range(3),
)
def test_a_change_that_needs_a_restart_moves_no_default_limit_before_it(load, new, key):
    running = load(BASKET)
    config, deferred = reloaded(running, load(BASKET.replace("[A, B]", new)))
    assert (config.model_dump(), deferred) == (running.model_dump(), [f"strategies.basket.{key}"])


def test_a_reload_applies_a_stated_limit_and_a_removed_one_returns_to_the_portfolios_default(load):
    plain, limited = load(BASKET), load(BASKET + "    risk: {max_exposure: 3}\n    gate: {paper_trades: 5}\n")
    assert (reloaded(plain, limited), reloaded(limited, plain)) == ((limited, []), (plain, []))


def test_assignments():
    assert parse_assignments(["a.b=5d", "a.c=[1, 2]", "d=17:00", "e=null"]) == {
        "a": {"b": "5d", "c": ["1", "2"]},
        "d": "17:00",
        "e": None,
    }


@pytest.mark.parametrize(("word", "enabled"), [("on", True), ("off", False), (False, False)])
def test_a_word_for_a_section_keeps_that_sections_other_keys_in_either_order(word, enabled):
    layers = {"relevance": {"floor": 0.4}}, {"relevance": word}
    for keys in (merged(*layers), merged(*layers[::-1])):
        relevance = fast_strategy(**keys).relevance
        assert (relevance.enabled, relevance.floor) == (enabled, 0.4)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("timeframe", "timeframe of 4s is shorter than the bars' 1h"),
        ("window", "a feature has no `window`"),
        ("bars", "at policy.bars"),
    ],
)
def test_a_features_key_is_not_sent_to_where_it_means_something_else(key, words):
    keys = {"symbol": "EURUSD", "timeframe": "1h", "policy": {"kind": "mlp", "features": [{"kind": "rsi", key: 4}]}}
    with pytest.raises(UserError, match=words):
        validated(StrategySettings, keys, lambda _: "")
