"""Says when a strategy's blackouts keep entries out, for real orders and for the gated account."""

import numpy as np

from bot.config.risk import Blackouts
from kernels.arrays import Bools, Integers
from strategies.market.bars import seconds
from strategies.market.hours import rollover_left, weekend_left
from strategies.market.instrument import Kind

_WEEKEND_MARGIN = 3600


def seconds_left(blackouts: Blackouts, kind: Kind, times: Integers) -> dict[str, Integers]:
    """Return how long each blackout still lasts at each time, by its key; 0 outside it."""
    left, closes = {}, kind != "crypto"
    if closes if blackouts.weekend is None else blackouts.weekend:
        left["weekend"] = weekend_left(times, _WEEKEND_MARGIN)
    if closes if blackouts.rollover is None else blackouts.rollover:
        left["rollover"] = rollover_left(times)
    for hours in blackouts.daily:
        left["daily"] = np.maximum(left.get("daily", 0), hours.seconds_left(times))
    for period in blackouts.dates:
        until_end = (seconds(period.end) - times) * (times >= seconds(period.start))
        left["dates"] = np.maximum(left.get("dates", 0), until_end)
    return left


def last_through(blackouts: Blackouts, kind: Kind, starts: Integers, ends: Integers) -> Bools:
    """Say of each span whether blackouts cover all of it, also where one follows on another."""
    reached, waiting = starts.copy(), np.arange(len(starts))
    while len(waiting) and (left := seconds_left(blackouts, kind, reached[waiting])):
        longest = np.maximum.reduce(list(left.values()))
        reached[waiting] += longest
        waiting = waiting[(longest > 0) & (reached[waiting] < ends[waiting])]
    return reached >= ends
