"""States the risk limits as plain functions. The order manager calls them, and the gated account compiles them.

It imports no numba, since `habibot status` reads the loss limits.
"""

import math
from typing import NamedTuple

LIMITS = (
    "risk.max_exposure",
    "risk.max_margin",
    "risk.max_trade_loss",
    "risk.max_daily_loss",
    "risk.max_drawdown",
    "risk.max_entries",
    "risk.max_jump",
    "risk.blackouts",
    "the smallest order",
)
EXPOSURE, MARGIN, TRADE_LOSS, DAILY_LOSS, DRAWDOWN, ENTRIES, JUMP, BLACKOUT, SMALLEST_ORDER = range(len(LIMITS))
NO_LIMIT = -1
ENTRY_WINDOW = 3600  # seconds
_DAY = 86_400


class Losses(NamedTuple):
    """Holds what the loss limits know of the profit so far."""

    day: int
    day_start: float
    last: float
    peak: float
    halt_ends: float  # -inf without a halt, and inf until `resume`


def compounded(lots: float, capital: float, profit: float, lot_step: float) -> float:
    """Scale lots as the profit has scaled the capital, to the nearest step: a small loss must not stop one lot."""
    grown = lots * max(capital + profit, 0.0) / capital
    return math.floor(grown / lot_step + 0.5) * lot_step if lot_step else grown


def price_bound(close: float, spread: float, side: float, max_slippage: float, atr: float) -> float:
    """Return the worst price at which an entry may fill."""
    return close + spread * (side > 0) + side * max_slippage * atr


def is_jump(move: float, atr: float, max_jump: float) -> bool:
    return move > max_jump * atr


def size_at_stop(size: float, loss: float, equity: float, per_trade: float, max_loss: float) -> tuple[float, int]:
    """Return a position's size, and the limit that cut it. A size of 1 loses `loss` at its stop, or has none for 0."""
    if not loss:
        return size, NO_LIMIT
    size, most = per_trade * equity / loss if per_trade else size, max_loss * equity / loss
    return (most, TRADE_LOSS) if most < size else (size, NO_LIMIT)


def share_that_fits(value: float, margin: float, value_left: float, margin_left: float) -> tuple[float, int]:
    """Return the share of some positions, all alike, for which there is room, and the limit that leaves no more."""
    by_value = max(value_left, 0.0) / value if value > max(value_left, 0.0) else 1.0
    by_margin = max(margin_left, 0.0) / margin if margin > max(margin_left, 0.0) else 1.0
    return (by_margin, MARGIN) if by_margin < by_value else (by_value, EXPOSURE if by_value < 1 else NO_LIMIT)


def lots_that_fit(value: float, margin: float, value_left: float, margin_left: float) -> float:
    """Return for how many lots of this value and margin there is room."""
    by_value = value_left / value if value > 0 else math.inf
    return max(min(by_value, margin_left / margin if margin > 0 else math.inf), 0.0)


def is_too_small(size: float, value: float, min_size: float, min_value: float) -> bool:
    """Say whether an entry is under the smallest order. A size of 1 is worth `value`."""
    return size <= 0 or size < min_size * (1 - 1e-12) or size * value < min_value


def reaches(loss: float, equity: float, share: float) -> bool:
    """Say whether a loss is this share of the equity before it."""
    return loss > 0 and loss >= share * (equity + loss)


def watch_losses(
    losses: Losses, profits: tuple[float, float], equity: float, max_daily_loss: float, max_drawdown: float, now: float
) -> tuple[Losses, int]:
    """Take the lower and the higher estimate of the profit, and return the limit at which a halt begins, if any.

    Both must confirm a new peak or a loss, so that one bad tick is neither.
    """
    (low, high), day = profits, max(int(now // _DAY), losses.day)
    day_start, peak = losses.last if day > losses.day else losses.day_start, max(losses.peak, low)
    ends, limit = losses.halt_ends if now < losses.halt_ends else -math.inf, NO_LIMIT
    if ends < math.inf and reaches(peak - high, equity, max_drawdown):
        ends, limit = math.inf, DRAWDOWN
    elif ends == -math.inf and reaches(day_start - high, equity, max_daily_loss):
        ends, limit = (day + 1.0) * _DAY, DAILY_LOSS
    return Losses(day, day_start, low, peak, ends), limit
