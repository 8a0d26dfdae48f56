"""Finds the model of a strategy that does not train."""

from bot.config.strategy import StrategySettings
from bot.model_files import load_model_for
from strategies.model import RULES, Model


def frozen_model(strategy: StrategySettings) -> Model | None:
    """Return the strategy's `model`, or the stand-in for a policy that needs none. None if the strategy trains."""
    if not strategy.policy.learns:
        return RULES
    return load_model_for(strategy, strategy.model) if strategy.model else None
