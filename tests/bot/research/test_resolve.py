import pytest

from bot.errors import UserError
from bot.research.resolve import StrategyArgs, resolve_strategy
from tests.helpers import trending, write_bars


@pytest.fixture
def file(tmp_path):
    return write_bars(tmp_path / "EURUSD.csv", trending(50))


def configured(folder, keys):
    (folder / "a.yaml").write_text(f"strategies: {{a: {{symbol: EURUSD, timeframe: 15m, {keys}}}}}")
    return folder / "a.yaml"


@pytest.mark.parametrize("policy", ["mlp", "{kind: mlp}"])
@pytest.mark.parametrize("assignment", ["policy.search.optimiser=cla", "policy.method=search"])
def test_a_key_means_the_same_with_a_config_as_without(file, tmp_path, policy, assignment):
    configs = None, configured(tmp_path, f"policy: {policy}")
    alone, over = (resolve_strategy(file, StrategyArgs(config, assignments=[assignment]))[0] for config in configs)
    assert alone.policy == over.policy
    assert over.policy.method == "search"


def test_a_key_of_a_section_that_is_off_leaves_it_off(file, tmp_path):
    config = configured(tmp_path, "policy: habi, relevance: off")
    strategy = resolve_strategy(file, StrategyArgs(config, assignments=["relevance.cooldown=9", "policy.width=5"]))[0]
    assert (strategy.relevance.enabled, strategy.policy.kind) == (False, "habi")


def test_a_strategy_needs_its_config(file):
    with pytest.raises(UserError, match="-c"):
        resolve_strategy(file, StrategyArgs(strategy="euro"))


@pytest.mark.parametrize(
    ("key", "word"),
    [
        ("policy.bars=7", "policy=habi"),
        ("policy.fit.labels.depth=60", "policy.fit.labels=zigzag"),
        ("relevance.floor=0.5", "relevance=on"),
        ("gate.paper_trades=5", "gate=on"),
        ("training.cluster.ca_file=a", "training.cluster=tls://127.0.0.1:1"),
    ],
)
def test_a_sections_word_keeps_its_keys_in_either_order(file, key, word):
    certificate = ["training.cluster.cert_file=b"] * ("cluster" in key)
    first, second = (
        resolve_strategy(file, StrategyArgs(assignments=[*order, *certificate]))[0]
        for order in ([key, word], [word, key])
    )
    assert first == second


@pytest.mark.parametrize("choice", [{"assignments": ["policy=habi"]}, {"shorthands": {"policy.kind": "habi"}}])
def test_another_policy_replaces_one_whose_kind_goes_without_saying(file, tmp_path, choice):
    assert (
        resolve_strategy(file, StrategyArgs(configured(tmp_path, "policy: {hidden: [8]}"), **choice))[0].policy.kind
        == "habi"
    )


@pytest.mark.parametrize("name", ["zigzag", "null"])
def test_a_later_preset_leaves_nothing_of_an_earlier_one(file, tmp_path, name):
    later = [f"preset={name}"]
    alone = resolve_strategy(file, StrategyArgs(assignments=later))[0]
    in_config = resolve_strategy(file, StrategyArgs(configured(tmp_path, "preset: classic"), assignments=later))[0]
    assert in_config.with_overall(None) == alone
    assert resolve_strategy(file, StrategyArgs(preset="classic", assignments=later))[0] == alone


def test_a_configs_keys_go_over_its_own_preset_and_under_a_typed_one(file, tmp_path):
    config = configured(tmp_path, "preset: classic, lots: 2, policy: {bars: 9}")
    own, typed = (resolve_strategy(file, StrategyArgs(config, preset=name))[0] for name in (None, "classic"))
    assert (own.lots, own.policy.bars, own.policy.method) == (2, 9, "search")
    assert (typed.lots, typed.policy.bars) == (0.01, 3)
