"""Logs and counts what one strategy has done."""

import time

import structlog

from bot.config.secrets import redacted
from bot.engine.engine import Engine, StepResult
from bot.engine.schedule import is_overdue
from bot.engine.state import TrainingRun
from bot.engine.trade import trades_of
from bot.errors import UserError
from bot.service.telemetry.metrics import Metrics
from bot.text import listing
from strategies.market.bars import iso
from strategies.market.hours import is_quiet
from strategies.market.settings import MarketSettings
from strategies.model import Model
from strategies.policy import Failure


class StrategyTelemetry:
    def __init__(self, name: str, engine: Engine, metrics: Metrics) -> None:
        self._name, self._engine, self._metrics = name, engine, metrics
        self._log = structlog.get_logger(strategy=name)
        self._bars, self._trades = metrics.bars.labels(name), metrics.trades.labels(name)
        self._changes, self._gaps = metrics.changes.labels(name), metrics.gaps.labels(name)
        for outcome in ("ok", "failed"):
            metrics.trainings.labels(name, outcome)
        self._unlogged = set(engine.portfolio.symbols)  # whose terms
        self._without_cluster = self._was_overdue = self._was_expired = False
        self._was_open = engine.state.gate.open

    def gap(self, terms: MarketSettings, last: int, opened: int) -> None:
        """Report bars that are missing in an open market. The hole stays, so trainings see what decisions saw."""
        missing, kind = (opened - last) // terms.timeframe - 1, terms.contract.kind
        if missing and (kind == "crypto" or (kind == "forex" and not is_quiet((last + opened) / 2))):
            self._gaps.inc()
            self._log.warning("bars are missing; none is invented", symbol=terms.symbol, after=iso(last), bars=missing)

    def step(self, step: StepResult, fresh: bool, seconds: float) -> None:
        self._log.debug("committed", bar=self._engine.state.last_bar, at=time.time(), took=round(seconds, 6))
        self._metrics.decision_time.observe(seconds)
        self._bars.inc(sum(map(len, step.panel.bars)))
        for symbol in [each for each in self._unlogged if each.market]:
            self._unlogged.remove(symbol)
            tell = self._log.debug if self._engine.strategy.is_portfolio else self._log.info
            tell("trading on these terms", **symbol.market.assumptions())  # type: ignore[union-attr]
        if step.change:
            self._changes.inc()
            self._log.warning("the market has changed; forgetting the bars before it", bar=iso(step.panel.times[-1]))
        if step.completed_training and step.completed_training.refused:
            self._log.info(
                "a new model did worse on held-out bars; the old one stays", model=step.completed_training.model
            )
        self._report_changes(fresh)
        for name, traded in zip(step.panel.symbols, step.symbols, strict=True):
            for trade in trades_of(traded.trades) if len(traded.trades) else ():
                self._trades.inc()
                details = {"side": trade.side, "lots": abs(trade.lots), "profit": round(trade.profit, 2)}
                tell = self._log.info if fresh else self._log.debug
                tell("virtual trade closed", symbol=name, bar=iso(trade.close_time), **details, reason=trade.reason)

    def delisting(self, symbols: list[str]) -> None:
        self._log.warning("delisted, and closed at the last price", symbols=listing(symbols), notify=True)

    def training(self, run: TrainingRun, outcome: Model | Failure, bars: int, seconds: float) -> None:
        if bars < run.length:
            self._log.warning("the window is longer than the bars that were kept", window=run.length, bars=bars)
        self._metrics.training_time.labels(self._name).set(seconds)
        self._metrics.trainings.labels(self._name, "ok" if isinstance(outcome, Model) else "failed").inc()
        if isinstance(outcome, Failure):
            self._log.error("training failed", last_bar=iso(run.last_bar), cause=outcome.reason)
            return
        made, cluster = outcome.provenance, self._engine.strategy.training.cluster
        if cluster and self._without_cluster != (without := cluster.address not in made.device):
            self._without_cluster = without
            if without:
                self._log.error("the cluster is lost; training on this machine", cluster=cluster.address)
        # A pooled model is not traded until the sizer has it, so it has no score.
        score = {"score": made.score} if made.score or not self._engine.strategy.is_portfolio else {}
        exact = {**score, **made.diagnostics, "seconds": seconds}
        figures = {key: float(f"{value:.4g}") for key, value in exact.items()}
        for name, value in made.diagnostics.items():
            self._metrics.diagnostics.labels(self._name, name).set(value)
        self._log.info("trained", reason=run.reason, model=outcome.name, device=made.device, **figures)

    def _report_changes(self, fresh: bool) -> None:
        """Report an overdue training, an expired model or a turn of the gate, once each as it happens."""
        state = self._engine.state
        overdue, expired = is_overdue(self._engine.strategy, state), state.lineage.dropped_because == "expired"
        if overdue and not self._was_overdue:
            run = state.lineage.pending or state.lineage.last_training
            self._log.error("two trainings were due and no new model came", last=run and run.outcome)
        if expired and not self._was_expired:
            self._log.error("the model has expired; staying out of the market")
        if state.gate.open != self._was_open:
            self._log.info(f"the evidence gate has {'opened' if state.gate.open else 'shut'}", notify=fresh)
        self._was_overdue, self._was_expired, self._was_open = overdue, expired, state.gate.open


def report_failure(name: str, error: Exception) -> str:
    """Raise the alert for a strategy that has stopped, and return its cause."""
    expected = isinstance(error, UserError)
    cause = redacted(str(error) if expected else f"{type(error).__name__}: {error}")[:1000]
    text = "the strategy has stopped, and any real position is closed; mend it and restart"
    structlog.get_logger().error(text, strategy=name, cause=cause, exc_info=not expected and error)
    return cause
