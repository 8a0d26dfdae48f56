"""A plain rule: long while the fast moving average lies above the slow one, and short while it lies below."""

import numpy as np


def rule(bars, fast=20, slow=100):
    return np.sign(bars.close.rolling(fast).mean() - bars.close.rolling(slow).mean())
