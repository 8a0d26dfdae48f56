"""Gives what a forecast is about: the return that a position would have earned, in the symbol's own deviations."""

import numpy as np

from kernels.arrays import Floats
from strategies.features.slow import deviations
from strategies.market.bars import FUNDING, further_columns
from strategies.policy import Block


def outcomes(block: Block, horizon: int = 5) -> Floats:
    """Return each row's mean return a bar over the `horizon` bars after its fill, less funding. NaN is not yet known.

    It looks ahead, so it serves only to learn from.
    """
    count, opens = len(block.rows), block.bars["open"][-len(block.rows) :]
    returns = opens[2:] / opens[1:-1] - 1  # from each row's fill to the next row's
    if FUNDING in further_columns(block.bars):
        returns -= np.nan_to_num(block.bars[FUNDING][1 - count : -1])
    path, usual = np.append(0, returns.cumsum()), deviations(block.bars)[-count:]
    means = np.full(count, np.nan)
    means[: max(len(path) - horizon, 0)] = (path[horizon:] - path[:-horizon]) / horizon
    scaled: Floats = means / np.where(usual > 0, usual, np.inf)
    return scaled
