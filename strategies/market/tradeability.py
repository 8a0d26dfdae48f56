"""Tells, bar by bar, whether prices are ones that somebody could have traded. Only those give evidence of an edge."""

from itertools import chain
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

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
_LAST_BAR = "close", "move", "tilt", "lean", "body", "skew", "place"
_MEANS = "usual_move", "wicks", "momentum", "usual_skew", "older_skews", "older_moves"
_MEMORY = *_LAST_BAR, *_MEANS, "place_rule", "move_rule", "skew_rule", "older_moves_rule", "all_moves_rule"
_remembered = attrgetter(*_MEMORY)


class PriceWatch(Stored):
    """What the bars so far have shown. The first seven keys describe the last one."""

    close: float = 0
    move: float = 0
    lean: float = 0  # the upper wick less the lower
    tilt: float = 0  # that, as a share of the range
    skew: float = 0  # and as a share of both wicks, less what is usual
    body: float = 0
    place: float = 0  # of the close, from -1 at the low to 1 at the high
    usual_move: float = 0
    wicks: float = 0.5  # their mean share of a bar's range
    momentum: float = 0  # the mean likeness of one move to the next
    usual_skew: float = 0
    older_skews: float = 0  # the mean of the few bars before the last
    older_moves: float = 0
    # The wealths of rules that trade on what they are named after, one for each of the last five symptoms.
    place_rule: float = 1
    move_rule: float = 1
    skew_rule: float = 1
    older_moves_rule: float = 1
    all_moves_rule: float = 1
    e_values: list[list[float]] = Field(default_factory=lambda: [[1.0] * 3 for _ in SYMPTOMS])  # one for each bet
    alarms: list[bool] = Field(default_factory=lambda: [False] * len(SYMPTOMS))

    @model_validator(mode="after")
    def _with_every_symptom(self) -> Self:
        """Start the symptoms that were not yet watched when this state was stored."""
        self.e_values += [[1.0] * 3 for _ in SYMPTOMS[len(self.e_values) :]]
        self.alarms += [False] * (len(SYMPTOMS) - len(self.alarms))
        return self

    @property
    def symptom(self) -> str | None:
        return SYMPTOMS[self.alarms.index(True)] if any(self.alarms) else None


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
    memory, alarms = np.array(_remembered(state), float), np.array(state.alarms, bool)
    e_values = np.fromiter(chain.from_iterable(state.e_values), float).reshape(-1, 3)  # quicker than from nested lists
    found = kernels.screening.watch_prices(
        np.ascontiguousarray(bars), cost + np.zeros(len(bars)), memory, e_values, alarms
    )
    vars(state).update(zip(_MEMORY, memory.tolist(), strict=True), e_values=e_values.tolist(), alarms=alarms.tolist())
    return Doubts(*found)
