"""Tells, bar by bar, whether prices are ones that somebody could have traded. Only those give evidence of an edge."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from pydantic import ConfigDict

import kernels
from kernels.arrays import Bools, Floats, Integers
from strategies.market.bars import Bars
from strategies.stored import Stored

SYMPTOMS = (  # in the order of `kernels.screening.watch_prices`
    "the opens lag behind the closes before them, as stale opens and those of Heikin-Ashi bars do",
    "the bodies are all of one size, as Renko bricks are",
    "each bar's wicks repeat those of the bar before, as in Heikin-Ashi and other smoothed bars",
    "the closes keep to the middle of their bars, as averages do",
    "each move repeats the one before more than a market's do, as in smoothed, averaged or stale prices",
    "the closes lag behind their own highs and lows, as stale or smoothed closes do",
    "large moves are taken back at once, as bad ticks are",
    "a close that repeats the one before is made up for in the next bar, as a stale close is",
    "what a bar foretells comes at the very start of the next, as in smoothed ticks or closes",
    "moves repeat, and the wicks do too or are missing, as in mildly smoothed bars",
    "the closes stop short of their moves and catch up in the next bar, as late or averaged closes do",
    "each bar's longer wick is on the side of earlier ones', as in bars blended with a moving mean",
    "moves go on, yet no close comes near its high or low, as in bars blended with earlier ones",
)
_FIRST_MEMORY = {
    # Of the last bar. `lean` is the upper wick less the lower, `tilt` that as a share of the range, and `skew` as a
    # share of both wicks, less what is usual. `place` is that of the close, from -1 at the low to 1 at the high.
    **dict.fromkeys(("close", "move", "tilt", "lean", "body", "skew", "place"), 0),
    "usual_move": 0,
    "wicks": 0.5,  # their mean share of a bar's range
    "momentum": 0,  # the mean likeness of one move to the next
    "usual_skew": 0,
    "older_skews": 0,  # the mean of the few bars before the last
    "older_moves": 0,
    # The wealths of rules that trade on what they are named after, one for each of the last five symptoms.
    **dict.fromkeys(("place_rule", "move_rule", "skew_rule", "older_moves_rule", "all_moves_rule"), 1),
}
_BETS = 3  # on each symptom


class PriceWatch(Stored):
    """What the bars so far have shown, as the kernel's arrays. As numbers they would slow a large basket's step."""

    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")

    memory: bytes = np.array(list(_FIRST_MEMORY.values()), "<f8").tobytes()
    e_values: bytes = np.ones((len(SYMPTOMS), _BETS), "<f8").tobytes()
    alarms: bytes = bytes(len(SYMPTOMS))

    @property
    def symptom(self) -> str | None:
        return SYMPTOMS[self.alarms.index(1)] if 1 in self.alarms else None


_PARTS = tuple(map(attrgetter, PriceWatch.model_fields))


class Doubts(NamedTuple):
    symptoms: Integers  # the first under alarm after each bar; -1 for none
    suspect: Bools  # the bars before it showed a symptom, if not yet enough for an alarm
    undoes_spike: Bools  # the bar may only be the way back from a bad tick

    @property
    def untradeable(self) -> Bools:
        return self.symptoms >= 0

    def evidence(self, returns: Floats) -> Floats:
        """Return what counts of these returns, with NaN for a bar that does not. No rule here can make an edge."""
        return kernels.screening.evidence(returns, self.suspect, self.undoes_spike)


def watch_prices(state: PriceWatch, bars: Bars, cost: Floats | float) -> Doubts:
    """Advance `state` over these bars. `cost` is what one fill pays, in price; an open may lag by that much."""
    return watch_symbols([state], np.ascontiguousarray(bars), cost + np.zeros(len(bars)), np.array([len(bars)]))


def watch_symbols(states: Sequence[PriceWatch], bars: Bars, costs: Floats, ends: Integers) -> Doubts:
    """Advance each symbol's state over its part of these stacked bars."""
    stored = [bytearray().join(map(part, states)) for part in _PARTS]
    memories, e_values = (np.frombuffer(each, "<f8") for each in stored[:2])
    alarms = np.frombuffer(stored[2], np.bool_)
    arrays = (
        memories.reshape(len(states), -1),
        e_values.reshape(len(states), -1, _BETS),
        alarms.reshape(len(states), -1),
    )
    found = kernels.screening.watch_symbols(bars, costs, ends, *arrays)
    for state, memory, bets, alarmed in zip(states, *arrays, strict=True):
        vars(state).update(memory=memory.tobytes(), e_values=bets.tobytes(), alarms=alarmed.tobytes())
    return Doubts(*found)
