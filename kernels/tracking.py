"""States how a real account sizes its positions. Real orders call these functions, and the gated account compiles them.

Sizes are in lots, and not negative unless they are called virtual. It imports no numba.
"""

from typing import NamedTuple

import numpy as np

from kernels.limits import NO_LIMIT, compounded, is_too_small, size_at_stop

_BAND = 0.1  # of a target: while the virtual position stays, no order closes a smaller gap
_STOP_BAND = 0.25  # of its distance: a sized position's stop is not moved by less
_FARTHEST = 0.8  # of the price


class Rules(NamedTuple):
    capital: float
    timeframe: int
    silence: int  # seconds without a bar, after which a symbol's position no longer counts
    compounds: bool
    is_sized: bool  # its lots are a share of the present equity, and not of that at the entry
    tracks: bool  # it closes any gap to its targets; otherwise only a virtual entry adds to a position
    stop_atr: float  # of a sized position
    per_trade: float
    max_trade_loss: float
    max_exposure: float
    max_margin: float
    max_daily_loss: float
    max_drawdown: float
    max_slippage: float
    max_jump: float


class OrderSizes(NamedTuple):
    """The orders that a symbol allows. 0 stands for no bound."""

    step: float
    min_lots: float
    min_value: float  # of an entry
    lot_value: float


def whole_steps(steps: float, lot_step: float) -> float:
    """Return this many steps in lots, so that 29 steps of 0.01 are the float that 0.29 is."""
    per_lot = np.rint(1 / lot_step)
    return float(steps / per_lot if abs(per_lot * lot_step - 1) < 1e-9 else steps * lot_step)


def rounded(lots: float, step: float, down: bool) -> float:
    """Round a size to whole steps."""
    return whole_steps(np.floor(lots / step * (1 + 1e-12) + (0 if down else 0.5)), step) if step else lots


def is_entry(before: float, virtual: float) -> bool:
    """Say whether a decision opens, turns or adds to the virtual position."""
    return virtual * before <= 0 or abs(virtual) > abs(before)


def takes_new_ratio(enters: bool, held: float, rules: Rules) -> bool:
    """Say whether a decision sets the real lots for a virtual one anew. Otherwise they stay as at the entry."""
    return enters or rules.is_sized or (rules.tracks and not held)


def grown(size: float, profit: float, lot_step: float, rules: Rules) -> float:
    """Return a virtual size as the strategy's real profit has compounded it."""
    return compounded(size, rules.capital, profit, 0.0 if rules.is_sized else lot_step) if rules.compounds else size


def allowed_size(size: float, loss: float, equity: float, step: float, rules: Rules) -> tuple[float, int]:
    """Return the size that a symbol wants by itself, and the limit that cut it. A lot loses `loss` at its stop."""
    size, limit = size_at_stop(size, loss, equity, rules.per_trade, rules.max_trade_loss)
    return size if rules.is_sized and limit == NO_LIMIT else rounded(size, step, True), limit


def size_to_hold(
    exact: float, kept: float, sizes: OrderSizes, enters: bool, moved: bool, is_over: bool, rules: Rules
) -> float:
    """Turn a scaled target into whole steps and smallest orders. `kept` is what is held on its side.

    `moved` says that the virtual position has changed, and `is_over` that what is held is past a limit.
    """
    step, by_value = sizes.step, sizes.min_value / sizes.lot_value if sizes.lot_value > 0 else 0.0
    least = max(sizes.min_lots, by_value * (1 + 1e-9))
    least = whole_steps(max(np.ceil(least / step - 1e-12), 1), step) if step else least
    must_cut = is_over and exact < kept
    size = rounded(exact, step, must_cut or not rules.tracks)
    if not (enters or rules.tracks):
        size = min(size, kept)
    elif not (enters or moved or must_cut) and abs(exact - kept) <= _BAND * exact + least / 2:
        size = kept if exact else 0.0
    elif rules.is_sized and least / 2 < exact - kept < least:  # or a small loss would stop all the smallest orders
        size = rounded(kept + least, step, False)
    if size < kept and is_too_small(size, 0.0, sizes.min_lots, 0.0):
        return 0.0  # so little could not be closed later
    return kept if size < kept and is_too_small(kept - size, 0.0, sizes.min_lots, 0.0) else size


def size_in_room(size: float, kept: float, share: float, room: float, step: float) -> float:
    """Cut an entry to its share of what the limits leave, and to `room` lots. Returns the size to hold after it."""
    more = rounded((size - kept) * share, step, False)  # rounding all down would leave a small account with nothing
    return rounded(kept + min(more, room), step, True)


def stop_distance(atr: float, close: float, side: float, rules: Rules) -> float:
    """Return how far a sized position's stop lies from the close. A long's must stay well above zero."""
    return min(rules.stop_atr * atr, _FARTHEST * close) if side > 0 else rules.stop_atr * atr


def recentred(standing: float, level: float, distance: float) -> float:
    """Return a sized position's stop. It follows the closes both ways, since the virtual account has none."""
    return level if not standing or abs(level - standing) > _STOP_BAND * distance else standing
