"""What the engine asks of a policy. A policy names positions; it knows no order, broker or file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, PositiveFloat, PrivateAttr

from kernels.arrays import Float32s, Floats, Records
from kernels.records import TARGET
from strategies.features.rows import Features, FeatureSet, Span
from strategies.market.bars import Bars
from strategies.portfolio.account_state import AccountState
from strategies.portfolio.panel import Panel
from strategies.settings import Settings, duration_text

if TYPE_CHECKING:
    from kernels.device import Device
    from strategies.market.market import Market

MIN_ROWS = 100  # decisions to learn from
STOP_PERIOD = 100  # of the ATR behind stops: long, so that one quiet hour does not pull them in
Tensors: TypeAlias = Mapping[str, NDArray[Any]]


class Window(NamedTuple):
    """One training: on bars[start:stop], with this seed."""

    start: int
    stop: int
    seed: int


class Fit(NamedTuple):
    tensors: Tensors
    score: float
    return_lower_bound: float = 0.0  # a bar, in units of `Market.pnl_volatility`, as validation found it
    diagnostics: Mapping[str, float] = {}


class Failure(NamedTuple):
    reason: str


Steps = TypeVar("Steps", Bars, Panel)
BatchJob: TypeAlias = Callable[[Bars, Sequence[Window]], list[Fit | Failure]]


def batches(bars: Steps, spans: Sequence[Sequence[int]], size: int) -> Iterator[tuple[Steps, list[Any]]]:
    """Split spans, each a start and a stop and perhaps more, into batches that hold only the bars that they need."""
    for batch in (spans[first : first + size] for first in range(0, len(spans), size)):
        first, last = min(span[0] for span in batch), max(span[1] for span in batch)
        yield bars[first:last], [(start - first, stop - first, *more) for start, stop, *more in batch]


def in_batches(
    job: BatchJob, bars: Bars, windows: Sequence[Window], most: int, device: "Device"
) -> Iterator[Fit | Failure]:
    """Train the windows in batches of at most `most`, which the device may run side by side."""
    jobs = [partial(job, own, [Window(*each) for each in spans]) for own, spans in batches(bars, windows, max(1, most))]
    return chain.from_iterable(device.run_all(jobs))


class Block(NamedTuple):
    """Bars to decide on."""

    bars: Bars  # with those that lead up to the first decision
    rows: Float32s  # the unscaled inputs of each decision
    market: "Market"
    account: AccountState  # as it stood before the first of them

    def usual_move(self, period: int) -> Floats:
        """Return the average true range at each decision."""
        return self.market.usual_move(self.bars[-len(self.rows) - period :], period)


class Policy(Protocol):
    def train(
        self, bars: Bars, windows: Sequence[Window], market: "Market", device: "Device"
    ) -> Iterator[Fit | Failure]:
        """Yield one outcome for each window, in order. It must not depend on the windows trained beside it."""
        return (Failure("this policy has no `train`") for _ in windows)

    def targets(self, tensors: Tensors, block: Block) -> Records:
        """Return a `TARGET` for each of the block's rows."""
        return np.empty(0, TARGET)

    def fit(self, blocks: Sequence[Block], seed: int, device: "Device") -> Fit | Failure:
        """Learn from one window of all symbols together. A policy that gives forecasts has this in place of `train`."""
        return Failure("this policy has no `fit`")

    def forecasts(self, tensors: Tensors, block: Block) -> Floats:
        """Return each row's expected return a bar, before costs, in deviations of one bar's return."""
        return np.empty(0)

    def reads_only_rows(self, tensors: Tensors) -> bool:
        """Say whether its forecasts need only the rows, so that those of several symbols can go in one block."""
        return False

    def fine_tune(self, tensors: Tensors, block: Block, seed: int, device: "Device") -> Fit | Failure:
        """Learn from a block that these tensors traded. Only a policy with a `fine_tune_every` is asked to."""
        return Failure("this policy cannot be fine-tuned")


class PolicySettings(Settings):
    model_config = ConfigDict(validate_default=True)  # so that a default is written as a user would write it

    kind: str
    features: Features
    """A list of [features](policies.md#features). Each policy has its own by default."""
    bars: Span
    """How many bars of them a row holds."""
    _timeframe: int | None = PrivateAttr(None)  # the strategy's, if a feature has one of its own

    @cached_property
    def inputs(self) -> FeatureSet:
        return FeatureSet(self.features, self.bars, self._timeframe)

    def for_timeframe(self, timeframe: int | None) -> Self:
        """Return these settings for bars of this length, which features with a longer one need to know."""
        stated = [feature.timeframe for feature in self.features if feature.timeframe]
        if timeframe is None or not stated:
            return self
        if min(stated) < timeframe:
            raise ValueError(
                f"a feature's timeframe of {duration_text(min(stated))} is shorter than the bars' "
                f"{duration_text(timeframe)}; remove it, or use shorter bars"
            )
        copy = self.model_copy()
        copy._timeframe = timeframe
        vars(copy).pop("inputs", None)
        return copy

    @property
    def lookback(self) -> int:
        """The bars that one decision needs, its own included."""
        return max(self.inputs.lookback, STOP_PERIOD + 1)

    @property
    def memory(self) -> int:
        """The most bars that one decision looks at, if there are that many."""
        return max(self.inputs.memory, self.lookback)

    @property
    def learns(self) -> bool:
        """Whether it needs a trained model."""
        return True

    @property
    def gives_forecasts(self) -> bool:
        """Whether it has `forecasts` for the sizer, and so learns from all symbols together."""
        return False

    @property
    def gives_targets(self) -> bool:
        """Whether it has `targets` of its own, for trading without the sizer."""
        return not self.gives_forecasts

    @property
    def horizon_bars(self) -> float:
        """For how many bars a forecast holds, and so over how many a fill must earn its cost back."""
        return 15

    @property
    def forecast_horizon(self) -> float:
        """That horizon, or 0 if it gives no forecasts."""
        return self.horizon_bars if self.gives_forecasts else 0

    @property
    def names_lots(self) -> bool:
        """Whether it chooses its own sizes, so that `sizing` applies only if the user asks for it."""
        return not self.gives_forecasts

    @property
    def reads_account(self) -> bool:
        """Whether its targets may depend on `Block.account`."""
        return not self.gives_forecasts

    @property
    def columns(self) -> tuple[str, ...]:
        """The further columns that its bars must have."""
        return self.inputs.further_columns

    @property
    def other_symbols(self) -> tuple[str, ...]:
        """The symbols whose bars its inputs draw on, besides the one that it decides on."""
        return tuple(dict.fromkeys(feature.symbol for feature in self.features if feature.symbol))

    @property
    def fine_tune_every(self) -> int | None:
        """How many bars a model trades before it is fine-tuned on them."""
        return None

    @property
    def has_stop(self) -> bool:
        """Whether its targets carry the protective stop that a real position needs."""
        return True

    def for_warm_up(self) -> Self:
        """Return settings whose training is over at once, but runs the same kernels."""
        return self

    def rows(self, bars: Bars, count: int | None = None) -> Float32s:
        """Compute the unscaled inputs of each bar that has its whole lookback among these, or of the last `count`."""
        most = len(bars) - self.lookback + 1
        return self.inputs.rows(bars, most if count is None else min(count, most))

    def build(self) -> Policy:
        """Make the policy that these settings describe. Every plugin defines it."""
        raise NotImplementedError


class ForecastSettings(PolicySettings):
    """The settings of a policy that learns from all symbols together and gives forecasts, which are then sized."""

    stop_atr: PositiveFloat | None = 10
    """The stop's distance in ATR(100), or `null`. With `sizing`: ATR(50), [and real only](going-live.md#stops)."""

    @property
    def gives_forecasts(self) -> bool:
        return True

    @property
    def has_stop(self) -> bool:
        return self.stop_atr is not None
