"""What targets would have earned on a fresh virtual account, and how much of that is safe to expect again."""

from typing import NamedTuple

import numpy as np

from kernels.arrays import Floats, Records
from strategies.market.account import follow
from strategies.market.holdings import AccountState
from strategies.market.market import RISK_BARS
from strategies.policy import Block


class Earnings(NamedTuple):
    profit: float
    gains: Floats  # in each bar, in units of `Market.risk`

    @property
    def promise(self) -> float:
        """The mean gain less two standard errors, since the model was picked on these very bars."""
        return max(0.0, float(self.gains.mean() - 2 * self.gains.std() / np.sqrt(len(self.gains))))

    def clearly_trails(self, other: "Earnings") -> bool:
        """On the same bars, by more than two standard errors."""
        lead = self.gains - other.gains
        return bool(lead.mean() < -2 * lead.std() / np.sqrt(len(lead)))


def earnings(targets: Records, block: Block) -> Earnings:
    bars, count = block.bars, len(targets)
    profit = follow(AccountState(), block.market, bars[-count:], int(bars["time"][-count - 1]), targets)[1]
    return Earnings(float(profit[-1]), np.diff(profit, prepend=0) / block.market.risk(bars[-count - RISK_BARS :]))
