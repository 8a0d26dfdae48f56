"""Says why a strategy or a symbol is not trading. Each blocker has a code for metrics, and words for `status`."""

from typing import NamedTuple, TypeVar

from bot.config.strategy import StrategySettings
from bot.engine.snapshot import gate_block_reason
from bot.engine.state import EngineState, SymbolState
from bot.execution.view import RealAccount, RealPosition
from bot.store.feed_states import FeedState
from bot.store.journal import StrategyRow
from strategies.market.bars import iso

Cause = TypeVar("Cause")
URGENT = "failed", "halted", "locked", "remainder", "foreign", "overdue", "feed", "venue", "no_model"
"""The codes that call for an operator, worst first."""
SYMBOL_CODES = (
    "locked",
    "remainder",
    "foreign",
    "overdue",
    "feed",
    "venue",
    "skipped",
    "waiting",
    "warming_up",
    "stale",
    "ended",
)
"""The codes that a symbol can have, in the order in which they deserve attention."""
_WELL = FeedState()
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


def virtual_blocker(
    strategy: StrategySettings, state: EngineState, now: float, feed: FeedState = _WELL
) -> Blocker | None:
    needed, lineage = strategy.bars_needed, state.lineage
    error = feed.error or (None if strategy.is_portfolio else feed.troubles.get(strategy.symbol))
    if state.symbols and all(each.ended for each in state.symbols.values()):
        return Blocker("ended", "delisted: there is nothing left to trade")
    if state.last_bar is None or (state.bars < needed and not (strategy.trains and lineage.model)):
        cause = (
            f"the feed fails: {error}"
            if error
            else f"a `history` {'folder' if strategy.is_portfolio else 'file'} would supply them"
        )
        return Blocker("warming_up", f"warming up: {state.bars:,} of the {needed:,} bars needed; {cause}")
    if lineage.dropped_because == "damaged":
        return Blocker("no_model", "the pinned model cannot be loaded; pin another, or `habibot models unpin`")
    if lineage.model is None and lineage.pending and lineage.pending.model:
        return Blocker("no_model", "a model is trained, and takes over after training.delay, with a coming bar")
    if lineage.model is None:
        failure = lineage.last_training and lineage.last_training.failure
        cause = f"; the last training failed: {failure}" if failure else ""
        return Blocker("no_model", _NO_MODEL[lineage.dropped_because] + cause)
    closed = state.last_bar + strategy.timeframe
    if is_stale(state.last_bar, strategy.timeframe, now):
        cause = f"; the feed fails: {error}" if error else ""
        return Blocker("stale", f"no fresh bars: the last one closed at {iso(closed)}{cause}")
    if strategy.hours and not strategy.hours.contains(closed):
        return Blocker("hours", f"outside trading hours, {strategy.hours}")
    return None


def real_blocker(
    strategy: StrategySettings, state: EngineState, paused: bool, real: RealAccount | None, virtual: Blocker | None
) -> Blocker | None:
    """Say what keeps the real account from following. A symbol's own block counts only if no symbol is free of one."""
    if paused:
        return Blocker("paused", "paused: the real account opens nothing until `habibot resume`")
    if not strategy.live:
        return Blocker("not_live", "`live` is not true")
    own = [real.positions.get(symbol) for symbol in strategy.traded] if real else []
    if real and (block := real.block or _of_all([each and each.block for each in own])):
        return Blocker(*block)
    if virtual:
        return virtual
    if unproven := gate_block_reason(strategy, state):
        return Blocker("gate", unproven)
    if real is None:
        return Blocker("venue", "the venue has not answered yet")
    if error := real.venue_error or _of_all([each and each.trouble for each in own]):
        return Blocker("venue", error)
    if strategy.tracks or (position := own[0]) is None:
        return None
    if position.waiting or (not position.lots and position.skipped):
        return _entry_blocker(position)
    if state.of(strategy.symbol).account.intended_lots and not real.is_open:
        return Blocker("waiting", "the virtual account is in a trade, and the real one waits for its next entry")
    return None


def symbol_blocker(
    symbol: str, own: SymbolState, timeframe: int, feed: FeedState, real: RealPosition | None, now: float
) -> Blocker | None:
    """Say what holds back this symbol, besides what holds back its whole strategy."""
    if own.ended and not (real and real.is_open):
        return Blocker("ended", "delisted or removed, and closed")
    if real and real.block:
        return Blocker(*real.block)
    trouble = feed.troubles.get(symbol)
    if symbol in feed.overdue:
        return Blocker("overdue", "bars have stopped in an open market" + f": {trouble}" * bool(trouble))
    if trouble:
        return Blocker("feed", f"the feed fails: {trouble}")
    if real and real.trouble:
        return Blocker("venue", real.trouble)
    if own.ended:
        return Blocker("ended", "delisted or removed; its real position is still open")
    if own.first_bars is None:
        return Blocker("warming_up", "no bars yet" if own.last_bar is None else "too few bars yet")
    if blocker := real and _entry_blocker(real):
        return blocker
    return Blocker("stale", "no fresh bars") if is_stale(own.last_bar, timeframe, now) else None


def is_stale(last_bar: int | None, timeframe: int, now: float) -> bool:
    return last_bar is None or now - (last_bar + timeframe) > max(2 * timeframe, 5)


def _entry_blocker(position: RealPosition) -> Blocker | None:
    if position.waiting:
        return Blocker("waiting", f"the entry waits: {position.waiting}")
    if position.skipped and (position.lots != position.target or not position.lots):
        return Blocker("skipped", f"the last entry was skipped: {position.skipped}")
    return None


def _of_all(causes: list[Cause | None]) -> Cause | None:
    return causes[0] if causes and all(causes) else None
