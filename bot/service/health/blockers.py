"""Says why a strategy is not trading. Each blocker has a code for metrics, and words for `status`."""

from typing import NamedTuple

from bot.config.strategy import StrategySettings
from bot.engine.snapshot import gate_block_reason
from bot.engine.state import EngineState
from bot.execution.view import RealAccount
from bot.store.journal import StrategyRow
from strategies.market.bars import iso

_NO_MODEL: dict[str | None, str] = {
    "expired": "the model has expired",
    "change": "the market has changed, and there is no model from since then yet",
    None: "there is no model yet",
}


class Blocker(NamedTuple):
    code: str
    text: str


def failure_blocker(row: StrategyRow | None) -> Blocker | None:
    return (
        Blocker("failed", f"stopped until it is mended and restarted: {row.failure}") if row and row.failure else None
    )


def virtual_blocker(strategy: StrategySettings, state: EngineState, now: float) -> Blocker | None:
    needed, lineage = strategy.bars_needed, state.lineage
    if state.last_bar is None or (state.bars < needed and not (strategy.trains and lineage.model)):
        text = f"warming up: {state.bars:,} of the {needed:,} bars needed; a `history` file would supply them"
        return Blocker("warming_up", text)
    if lineage.dropped_because == "damaged":
        return Blocker("no_model", "the pinned model cannot be loaded; pin another, or `habibot models unpin`")
    if lineage.model is None and lineage.pending and lineage.pending.model:
        return Blocker("no_model", "a model is trained, and takes over after training.delay, with a coming bar")
    if lineage.model is None:
        failure = lineage.last_training and lineage.last_training.failure
        cause = f"; the last training failed: {failure}" if failure else ""
        return Blocker("no_model", _NO_MODEL[lineage.dropped_because] + cause)
    closed = state.last_bar + strategy.timeframe
    if is_stale(strategy, state, now):
        return Blocker("stale", f"no fresh bars: the last one closed at {iso(closed)}")
    if strategy.hours and not strategy.hours.contains(closed):
        return Blocker("hours", f"outside trading hours, {strategy.hours}")
    return None


def real_blocker(
    strategy: StrategySettings, state: EngineState, paused: bool, real: RealAccount | None, at: float
) -> Blocker | None:
    if paused:
        return Blocker("paused", "paused: the real account opens nothing until `habibot resume`")
    if not strategy.live:
        return Blocker("not_live", "`live` is not true")
    own = real.positions.get(strategy.symbol) if real else None
    if real and (block := real.block or (own and own.block)):
        return Blocker(*block)
    if reason := virtual_blocker(strategy, state, at):
        return reason
    if unproven := gate_block_reason(strategy, state):
        return Blocker("gate", unproven)
    if real is None:
        return Blocker("venue", "the venue has not answered yet")
    if error := real.venue_error or (own and own.trouble):
        return Blocker("venue", error)
    if own is None or strategy.tracks:
        return None
    if own.waiting:
        return Blocker("waiting", f"the entry waits: {own.waiting}")
    if own.skipped and not own.lots:
        return Blocker("skipped", f"the last entry was skipped: {own.skipped}")
    virtual = state.sole.account.position if state.sole.account.target.keep else state.sole.account.target
    if virtual.lots and not real.is_open:
        return Blocker("waiting", "the virtual account is in a trade, and the real one waits for its next entry")
    return None


def is_stale(strategy: StrategySettings, state: EngineState, now: float) -> bool:
    return state.last_bar is None or now - (state.last_bar + strategy.timeframe) > max(2 * strategy.timeframe, 5)
