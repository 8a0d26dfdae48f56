"""Names the slow features' kinds and windows, apart from their kernels so that settings need not import numba."""

TREND, RETURN, BREAKOUT, SKEW, VOLATILITY, CARRY = range(6)
SCREEN, FAST, SLOW = 64, 56, 512  # bars: of the mean move that caps the next, of the deviation, and of its mean
DEVIATION_MEMORY = SCREEN + FAST + SLOW  # the earlier bars that one deviation depends on


def taper(span: int) -> int:
    """Return the length of the linearly weighted average that lags as much as an exponential one of this span."""
    return 3 * span // 2
