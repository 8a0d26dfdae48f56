from typing import get_args

import numpy as np
import pytest

from bot.research.backtest import backtest
from kernels.optimisers import OPTIMISERS
from strategies.mlp.settings import SearchSettings
from strategies.policy import Failure
from strategies.registry import build_policy
from tests import reference
from tests.helpers import block_of, fast_strategy, model_of, models_of, trending

HOURS = {"start": "03:00", "end": "12:00", "timezone": "broker"}


@pytest.mark.parametrize(
    "terms",
    [
        {},
        {"hours": HOURS},
        {"symbol": "USDCHF", "costs": {"slippage": 2, "swap_short": "-3%"}},
        {"symbol": "BTCUSDT", "costs": {"commission": "0.001%"}},
    ],
    ids=str,
)
@pytest.mark.parametrize("hidden", [[1, 1], [12, 5]], ids=str)
def test_the_training_score_is_what_the_engine_earns_without_a_stop(device, terms, hidden):
    policy = {"hidden": hidden, "stop_atr": None, "search": {"evaluations": 600}}
    strategy, bars = fast_strategy(policy=policy, training={"window": 3000}, **terms), trending(3600)
    bars = np.delete(bars, np.s_[1000:1600])[-3000:]  # a gap, across which trading hours end unseen
    bars["spread"] = np.random.default_rng(0).integers(0, 5, len(bars)) * 1e-5
    model = model_of(strategy, bars, device)
    result = backtest(strategy, bars, model)
    assert len(result.trades) > 10
    slack = 1e-4 + 0.02 * np.abs(result.symbols[0].fills["swap"]).sum()  # the search takes swap on the entry's price
    assert result.trades["profit"].sum() == pytest.approx(model.provenance.score, abs=slack)
    assert model.provenance.device == device.name


@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_windows_trained_together_give_the_models_of_one_at_a_time(device, optimiser, monkeypatch):
    strategy = fast_strategy(hours=HOURS, policy={"search": {"optimiser": optimiser}}, training={"window": 900})
    bars = trending(2000)
    ends = [899, 900, 947, 1300, 1999]
    alone = [model_of(strategy, bars[: end + 1], device).checksum for end in ends]
    for room in (2**30, 150_000):
        monkeypatch.setattr(device, "batch_bytes", room)
        assert [model.checksum for model in models_of(strategy, bars, ends, device)] == alone


def test_the_settings_offer_every_optimiser():
    assert set(get_args(SearchSettings.model_fields["optimiser"].annotation)) == set(OPTIMISERS)


def test_targets_follow_the_threshold():
    strategy, bars = fast_strategy(policy={"hidden": [], "threshold": 0.5}), trending(600)
    settings, weights = strategy.policy, np.random.default_rng(1).uniform(-2, 2, 19).astype(np.float32)
    scaling, rows = settings.inputs.scaling([]), settings.rows(bars)
    tensors = {"sizes": np.array([18, 1]), "weights": weights, **scaling._asdict()}
    targets = build_policy(settings).targets(tensors, block_of(strategy, bars))
    outputs = reference.outputs((18, 1), weights, scaling.apply(rows))
    assert (targets["keep"] == (np.abs(outputs) <= 0.5)).all()
    assert (targets["lots"] == 0.1 * np.sign(outputs) * ~targets["keep"]).all()
    assert set(targets["lots"]) == {-0.1, 0, 0.1}
    assert (targets["stop"] > 0).all()


def test_nan_output_never_becomes_an_order():
    strategy, bars = fast_strategy(), trending(600)
    model = model_of(strategy, bars)
    model.tensors["weights"][3] = np.nan
    assert len(backtest(strategy, bars, model).trades) == 0


def test_training_refuses_too_few_rows():
    outcome = model_of(fast_strategy(hours={"start": "09:00", "end": "10:00"}), trending(500))
    assert isinstance(outcome, Failure)
    assert "100 are needed" in outcome.reason


def test_flat_bars_train_a_model_that_stays_out():
    strategy, bars = fast_strategy(), trending(900)
    bars["open"] = bars["high"] = bars["low"] = bars["close"] = 1.1
    bars["volume"] = 0
    assert len(backtest(strategy, bars, model_of(strategy, bars)).trades) == 0
    assert isinstance(model_of(fast_strategy(policy={"search": {"objective": "published"}}), bars), Failure)


def test_the_published_fitness_charges_only_its_own_cost():
    free = {"spread": 3, "commission": "0%", "swap_long": "0%", "swap_short": "0%"}
    policy, bars = {"stop_atr": None, "search": {"objective": "published"}}, trending(500)
    bars["spread"] = 0
    model = model_of(fast_strategy(policy=policy), bars)
    profits = backtest(fast_strategy(policy=policy, costs=free), bars, model).trades["profit"]
    assert model.provenance.score == pytest.approx(
        profits[profits > 0].sum() / -profits[profits < 0].sum() * len(profits)
    )
