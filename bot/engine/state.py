"""Everything the engine must remember, besides bars and models. Only the engine changes it."""

import math
from typing import Literal

from pydantic import Field

from bot.engine.volatility import RealisedVolatility
from kernels.arrays import Floats
from kernels.records import BETS, GATE
from strategies.market.tradeability import PriceWatch
from strategies.portfolio.account_state import AccountState, RecordModel
from strategies.portfolio.sizer_state import SizerState
from strategies.stored import Stored

_ENOUGH_BETS = 100
TrainingReason = Literal["schedule", "relevance", "change", "study", "operator"]
"""Why a training ran. A `study` fine-tunes the serving model on the bars that it has just traded."""


class TrainingRun(Stored):
    """One training, from the bar that ends its window until its outcome takes effect."""

    reason: TrainingReason
    last_bar: int
    length: int  # of the window
    held_out: int  # the window's last bars, on which its model is compared with the serving one
    handover: int  # the number of bars seen before the first one that its model may decide
    account: AccountState | None = None  # for fine-tuning: as it stood before the window
    traded: int | None = None  # for fine-tuning: the window's last bars, to which the rest only lead up
    model: str | None = None
    failure: str | None = None
    refused: bool = False  # its model did clearly worse on the held-out bars

    @property
    def finished(self) -> bool:
        return self.model is not None or self.failure is not None

    @property
    def outcome(self) -> str:
        if self.model:
            return "refused: clearly worse than the serving model" if self.refused else "ok"
        return f"failed: {self.failure}" if self.finished else "running"


class OnlineSegment(Stored):
    """The start of the bars that the model will next be fine-tuned on, with the account as it stood then."""

    start: int
    account: AccountState


class Lineage(Stored):
    """The serving model and the trainings around it. Its moments are counts of bars seen, except `grid_time`."""

    model: str | None = None
    pinned: bool = False
    frozen: bool = False  # the pin is the config's, not an operator's
    serving_since: int = 0  # fine-tuning does not make a model younger
    dropped_because: Literal["expired", "change", "damaged"] | None = None  # why no model serves
    regime_start: int = 0  # the market last changed; earlier bars are not learned from
    last_requested: int = 0
    last_trained: int | None = None  # a training last gave a model, or the first was requested
    grid_time: int | None = None  # the first bar to close at or after it ends the next window; None for at once
    next_refit: int | None = None  # after a change of regime, there are enough new bars to train again
    online_segment: OnlineSegment | None = None
    pending: TrainingRun | None = None
    last_training: TrainingRun | None = None


class Relevance(Stored):
    """How well the serving model still fits, in three parts from 0 to 1, with the statistics behind them."""

    age: float = 0
    drift: float = 0
    results: float = 0
    distance: float | None = None  # of the inputs from those that the model learned on, smoothed
    results_cusum: float = 0
    cusum_bars: int = 0  # since the CUSUM was last at 0

    @classmethod
    def anew(cls, has_model: bool) -> "Relevance":
        """Return it as it stands before any bar has spoken against the model."""
        return cls(age=has_model, drift=has_model, results=has_model)

    @property
    def overall(self) -> float:
        return min(self.age, self.drift, self.results)


class Gate(RecordModel):
    """The evidence gate, as `kernels.monitors.update_gate` advances it."""

    dtype = GATE
    open: bool = False
    e_values: list[float] = Field(default_factory=lambda: [0.0] * len(BETS))  # one for each size of bet
    bets: int = 0
    count: int = 0  # of the returns since the evidence was at its lowest; `total` and `squares` are their sums
    threshold: float = 100
    evidence: float = 1
    reserve: float = 1  # the part of the evidence that is not yet staked
    lowest: float = 1
    total: float = 0
    squares: float = 0
    edge: float = 0
    variance: float = 0
    cusum: float = 0  # that the edge has halved

    @property
    def bars_to_open(self) -> float | None:
        """How many more bars the best of its bets needs, if that grows as it has so far."""
        best, staked = max(self.e_values), (1 - self.reserve) / len(BETS)
        if self.bets < _ENOUGH_BETS or best <= staked or self.evidence <= 1:
            return None
        return max(math.log(self.threshold / self.evidence), 0) * self.bets / math.log(best / staked)


class FirstBars(Stored):
    """The point and the price, as a strategy's first bars showed them."""

    point: float | None
    price: float
    rate: float = 1  # to the account's currency, where another symbol gives that


class SymbolState(Stored):
    last_bar: int | None = None  # the opening time of the last one that the engine has taken
    fresh: bool = False  # that bar was decided on soon after its close
    ended: bool = False  # the symbol was delisted or removed, and its position is closed
    first_bars: FirstBars | None = None
    account: AccountState = Field(default_factory=AccountState)
    policy_account: AccountState | None = None  # in the policy's own lots, where it looks at one and they are scaled
    prices: PriceWatch = Field(default_factory=PriceWatch)


class OpenRound(Stored):
    """Sums over the steps since a round last began, in money."""

    gain: float = 0
    counted: float = 0  # the gain that counts as evidence
    deviation: float = 0


class PaperResults(Stored):
    """The virtual account's results on fresh bars, on which no slip in a policy or a file can look ahead."""

    trades: int = 0
    trades_in_profit: int = 0  # how many there were when they last stood at no loss
    bars: int = 0
    bars_in_profit: int = 0
    total: float = 0  # of the returns
    gap: float = 0  # by which the returns since the gate opened exceed half of its edge
    squares: float = 0  # of those returns

    def add(self, returns: Floats, trades: int, gate: Gate) -> None:
        gain = float(returns.sum())
        self.trades, self.bars = self.trades + trades, self.bars + len(returns)
        self.total += gain
        if self.total >= 0:
            self.trades_in_profit, self.bars_in_profit = self.trades, self.bars
        self.gap = self.gap + gain - len(returns) * gate.edge / 2 if gate.open else 0
        self.squares = self.squares + float(returns @ returns) if gate.open else 0

    @property
    def contradict_history(self) -> bool:
        """Whether they lie three standard errors below half of the edge that opened the gate."""
        return self.squares > 0 and self.gap < -3 * math.sqrt(self.squares)


class EngineState(Stored):
    bars: int = 0  # rounds
    last_bar: int | None = None  # the last step
    symbols: dict[str, SymbolState] = Field(default_factory=dict)
    sizer: SizerState | None = None
    open_round: OpenRound = Field(default_factory=OpenRound)
    peak: float = 0  # of the account's profit
    volatility: RealisedVolatility = Field(default_factory=RealisedVolatility)
    lineage: Lineage = Field(default_factory=Lineage)
    relevance: Relevance = Field(default_factory=Relevance)
    gate: Gate = Field(default_factory=Gate)
    odds: float = 100  # the gate's first threshold, from which its present one was doubled
    since: tuple[int, int] | None = None  # an early step and the rounds until then, which give a round's usual time
    paper: PaperResults = Field(default_factory=PaperResults)
    walked_until: int | None = None  # the last bar decided on under earlier settings

    @property
    def seconds_to_open(self) -> float | None:
        """How long the evidence should take to open the gate at its present rate; None unless it is growing."""
        if self.gate.open or self.since is None or self.last_bar is None or self.bars <= self.since[1]:
            return None
        bars = self.gate.bars_to_open
        return bars and bars * (self.last_bar - self.since[0]) / (self.bars - self.since[1])

    @property
    def profit(self) -> float:
        return sum(symbol.account.profit for symbol in self.symbols.values())

    @property
    def symptom(self) -> str | None:
        """What shows that nobody could trade these prices, if most of the symbols are under alarm."""
        found = [each.prices.symptom for each in self.symbols.values() if not each.ended and each.last_bar is not None]
        return next(filter(None, found)) if 2 * found.count(None) < len(found) else None

    def of(self, symbol: str) -> SymbolState:
        """Return a symbol's state, or that of one which has had no bar."""
        return self.symbols.get(symbol) or SymbolState()
