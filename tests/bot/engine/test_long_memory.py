"""Policies whose features look further back than their first decision needs."""

import numpy as np
import pytest

import habibot
from bot.config.strategy import StrategySettings
from bot.engine.engine import Engine
from bot.engine.state import EngineState
from bot.errors import UserError
from bot.research.backtest import backtest
from bot.research.dataset import ExportOptions, write_dataset
from kernels.device import open_device
from strategies.habi.policy import Habi
from strategies.model import RULES
from strategies.policy import Failure
from tests.helpers import fast_strategy, habi, same, trending, write_bars


def test_rules_on_two_timeframes_trade_alike_in_a_backtest_and_across_restarts():
    features = [{"kind": "trend", "periods": [2]}, {"kind": "breakout", "periods": [8], "timeframe": "30m"}]
    strategy = fast_strategy(policy={"kind": "trend", "features": features}, costs={"spread": 0, "commission": 0})
    bars, state, profits = trending(1800), EngineState(), []
    bars["spread"] = 1e-5
    for stop in [*range(1, 1700, 61), *range(1750, 1801)]:
        engine = Engine(strategy, RULES, state if stop > 1 else None, bars[: state.bars][-strategy.policy.memory :])
        while engine.state.bars < stop:
            profits.append(engine.on_bars(bars[engine.state.bars : stop]).profit)
        state = EngineState.model_validate_json(engine.state.model_dump_json())
    whole = backtest(strategy, bars, None)
    assert len(whole.trades) > 20
    assert same(np.concatenate(profits), whole.profit)


def test_online_study_learns_from_the_rows_that_were_traded(monkeypatch):
    policy = {"features": ["candle", "returns"], "online": {"every": 40}}
    strategy, bars, seen = habi(policy=policy, training={"every": "99d"}), trending(850), []
    monkeypatch.setattr(Habi, "fine_tune", lambda _, __, block, *___: seen.append(block.rows) or Failure("noted"))
    backtest(strategy, bars, open_device("cpu"))
    assert same(seen[0], strategy.policy.rows(bars[:840], 40))


def test_the_default_window_leaves_room_for_a_longer_timeframe():
    keys = {"symbol": "EURUSD", "timeframe": "15m", "policy": {"features": [{"kind": "trend", "timeframe": "1d"}]}}
    strategy = StrategySettings.model_validate(keys)
    assert strategy.training.window == 10_000 + 130 * 96
    assert strategy.for_history(30_000) == strategy
    assert strategy.for_history(20_000).training.window == 130 * 96 + 200


def test_a_backtest_reads_a_longer_timeframe_and_a_column_of_a_symbol_that_it_does_not_trade(tmp_path):
    bars = trending(900)
    write_bars(tmp_path / "EURUSD.csv", bars)
    header, *lines = write_bars(tmp_path / "DXY.csv", trending(900, 1)).read_text().splitlines()
    hints = np.sign(np.diff(bars["close"], append=0))  # the next move, which only this column knows
    (tmp_path / "DXY.csv").write_text("\n".join([f"{header},hint", *map("{},{}".format, lines, hints)]))
    features = [{"kind": "cci", "timeframe": "1h"}, {"kind": "column", "name": "hint", "raw": True, "symbol": "DXY"}]
    policy = {"features": features, "bars": 1, "fit": {"steps": 200, "members": 2}}
    training = {"window": 600, "every": "9d", "device": "cpu"}
    result = habibot.backtest(tmp_path, symbol="EURUSD", policy=policy, training=training, relevance="off")
    assert np.mean([trade.profit > 0 for trade in result.trades]) > 0.75


def test_a_dataset_refuses_another_symbol(tmp_path):
    strategy = fast_strategy(policy={"features": [{"kind": "cci", "symbol": "DXY"}]})
    with pytest.raises(UserError, match="remove the features that read DXY"):
        write_dataset(strategy, trending(500), tmp_path, ExportOptions([80, 20], "csv", True, False), print)
