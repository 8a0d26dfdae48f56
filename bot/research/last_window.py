"""Trains one model on the last window of a history."""

import numpy as np

from bot.config.strategy import StrategySettings
from bot.engine.plugins import check_policy
from bot.errors import UserError
from bot.research.backtest import priced, require_bars
from bot.training.backends import TrainingBackend
from strategies.market.bars import Bars
from strategies.market.market import Market
from strategies.model import Model
from strategies.policy import Failure
from strategies.pooling import markets_of
from strategies.portfolio.panel import Panel


def train_last_window(
    strategy: StrategySettings, bars: Bars | Panel, backend: TrainingBackend, until: int | None
) -> tuple[Model, Market]:
    """Train on the last window of bars that open before `until`. Returns the model, and a market that it trades."""
    if not strategy.policy.learns:
        raise UserError(f"the {strategy.policy.kind} policy learns nothing, so it needs no model; backtest it as it is")
    panel = priced(strategy, bars)
    panel = panel if until is None else panel[: int(panel.times.searchsorted(until))]
    rounds, window = np.flatnonzero(panel.starts_round(strategy.timeframe)), strategy.training.window
    if "window" in strategy.training.model_fields_set:
        require_bars(len(rounds), window, "to train; bring more, or lower training.window")
    require_bars(len(rounds), strategy.for_history(0).first_training, "to train; bring more")
    markets = markets_of(strategy.members, strategy.policy, panel)
    outcome = next(backend.train(strategy, markets, panel, [(int(rounds[-window:][0]), len(panel))]))
    if isinstance(outcome, Failure):
        raise UserError(f"the training failed: {outcome.reason}")
    traded = zip(map(outcome.tensors_for, panel.symbols), panel.bars, markets, strict=True)
    tensors, own, market = next(
        (tensors, own, market) for tensors, own, market in traded if market and tensors is not None
    )
    check_policy(strategy.policy, tensors, own, market)
    return outcome, market
