import pytest

from bot.errors import UserError
from bot.research.setup import Choices, settle
from tests.helpers import trending, write_bars


@pytest.fixture
def file(tmp_path):
    return write_bars(tmp_path / "EURUSD.csv", trending(50))


@pytest.mark.parametrize("policy", ["mlp", "{kind: mlp}"])
@pytest.mark.parametrize("assignment", ["policy.search.optimiser=cla", "policy.method=search"])
def test_a_key_means_the_same_with_a_config_as_without(file, tmp_path, policy, assignment):
    (tmp_path / "a.yaml").write_text(f"strategies: {{a: {{symbol: EURUSD, timeframe: 15m, policy: {policy}}}}}")
    alone, over = (settle(file, Choices(config, assignments=[assignment]))[0] for config in (None, tmp_path / "a.yaml"))
    assert alone.policy == over.policy
    assert over.policy.method == "search"


def test_a_key_of_a_section_that_is_off_leaves_it_off(file, tmp_path):
    (tmp_path / "a.yaml").write_text("strategies: {a: {symbol: EURUSD, timeframe: 15m, policy: habi, relevance: off}}")
    strategy = settle(file, Choices(tmp_path / "a.yaml", assignments=["relevance.cooldown=9", "policy.width=5"]))[0]
    assert (strategy.relevance.enabled, strategy.policy.kind) == (False, "habi")


def test_a_strategy_needs_its_config(file):
    with pytest.raises(UserError, match="-c"):
        settle(file, Choices(strategy="euro"))
