"""Evaluates targets on a fresh virtual account."""

from typing import NamedTuple

import numpy as np

from kernels.arrays import Floats, Records
from strategies.market.market import RISK_BARS
from strategies.policy import Block
from strategies.portfolio.account import simulate
from strategies.portfolio.account_state import AccountState


class Evaluation(NamedTuple):
    profit: float
    returns: Floats  # each bar's profit, in units of `Market.pnl_volatility`

    @property
    def return_lower_bound(self) -> float:
        """The mean return less two standard errors, since the model was picked on these very bars."""
        return max(0.0, float(self.returns.mean() - 2 * self.returns.std() / np.sqrt(len(self.returns))))

    def beats_flat(self, errors: float) -> bool:
        """Say whether the mean return lies more than this many standard errors above 0."""
        return bool(self.returns.mean() > errors * self.returns.std() / np.sqrt(len(self.returns)))

    def clearly_trails(self, other: "Evaluation") -> bool:
        """Say whether this did worse than another on the same bars, by more than two standard errors."""
        lead = self.returns - other.returns
        return bool(lead.mean() < -2 * lead.std() / np.sqrt(len(lead)))


def evaluate(targets: Records, block: Block) -> Evaluation:
    bars, count = block.bars, len(targets)
    profit = simulate(AccountState(), block.market, bars[-count:], int(bars["time"][-count - 1]), targets).profit
    volatility = block.market.pnl_volatility(bars[-count - RISK_BARS :])
    return Evaluation(float(profit[-1]), np.diff(profit, prepend=0) / volatility)
