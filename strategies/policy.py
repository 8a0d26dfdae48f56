"""What the engine asks of a policy. A policy names positions; it knows no order, broker or file."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from kernels.arrays import Records
from strategies.market.bars import Bars
from strategies.settings import Settings

if TYPE_CHECKING:
    from kernels.device import Device
    from strategies.market.market import Market

FEWEST_ROWS = 100  # decisions to learn from
Tensors: TypeAlias = Mapping[str, NDArray[Any]]


class Window(NamedTuple):
    """One training: on bars[start:stop], with this seed."""

    start: int
    stop: int
    seed: int


class Fit(NamedTuple):
    tensors: Tensors
    score: float


class Failure(NamedTuple):
    reason: str


class Policy(Protocol):
    def train(
        self, bars: Bars, windows: Sequence[Window], market: "Market", device: "Device"
    ) -> Iterator[Fit | Failure]:
        """One outcome for each window, in order. It depends on that window alone, not on those trained beside it."""

    def targets(self, tensors: Tensors, bars: Bars, market: "Market") -> Records:
        """A `TARGET` at the close of each bar that has its whole lookback among these bars."""


class PolicySettings(Settings):
    kind: str

    @property
    @abstractmethod
    def lookback(self) -> int:
        """The bars that one decision needs, its own included."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """The inputs, in order. A model serves only a policy with the fingerprint that it was trained under."""

    @abstractmethod
    def build(self) -> Policy: ...
