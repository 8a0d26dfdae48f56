"""Backtests one trial in a worker, and measures its evidence of an edge."""

import math
import sys
from typing import Any

import numpy as np

from bot.engine.state import Gate
from bot.research.backtest import Backtest
from bot.research.sweep.grid import Trial
from bot.research.workflows import run_backtest
from bot.training.backends import LocalBackend, device_for
from kernels.arrays import Floats
from kernels.monitors import update_gate

_CHUNK = 1000  # bars, in which the wealth cannot outgrow a float


def run_trial(trial: Trial) -> dict[str, Any]:
    source = trial.frozen or LocalBackend(device_for(trial.strategy))
    result = run_backtest(trial.data, source, trial.period, compare=False)
    return result.summary | {"log10_evidence": log10_evidence(out_of_sample_returns(result.details))}


def out_of_sample_returns(result: Backtest) -> Floats:
    """Return the bar profits over volatility that the gate weighs: from the first model on, and none in sample."""
    first = max(result.first, result.bars_in_sample)
    returns: Floats = result.evidence[first:]
    return returns[~np.isnan(returns)]


def log10_evidence(returns: Floats) -> float:
    """Return log10 of the gate's evidence had it never stopped. Luck alone reaches x with a chance of at most 1 / x."""
    gate = Gate(threshold=math.inf).record()
    total = 0.0
    for first in range(0, len(returns), _CHUNK):
        chunk = returns[first : first + _CHUNK]
        update_gate(chunk, gate, np.empty(len(chunk), np.bool_))
        wealth = max(float(gate["evidence"][0]), sys.float_info.min)
        gate["e_values"] /= wealth  # bets are shares of the wealth, so its unit is free
        gate["reserve"] /= wealth
        total += math.log10(wealth)
    return total
