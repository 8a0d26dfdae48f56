"""Tells the log and the metrics what one strategy has done."""

from functools import partial

import structlog

from bot.engine.engine import Engine, Step
from bot.engine.relevance import PARTS
from bot.engine.state import Attempt
from bot.engine.trade import trades_of
from bot.service.metrics import Metrics
from bot.service.status import is_overdue
from strategies.market.bars import iso
from strategies.model import Model
from strategies.policy import Failure


class Report:
    def __init__(self, name: str, engine: Engine, device: str | None, metrics: Metrics) -> None:
        self._name, self._engine, self._metrics = name, engine, metrics
        self._log, self._terms_told = structlog.get_logger().bind(strategy=name), False
        self._bars, self._trades = metrics.bars.labels(name), metrics.trades.labels(name)
        for outcome in ("ok", "failed"):
            metrics.trainings.labels(name, outcome)
        if device:
            metrics.device.labels(name, device.split(",")[0]).set(1)
        # Read when scraped, so that a bar's decision pays nothing for them.
        state, strategy = engine.state, engine.strategy
        metrics.last_bar.labels(name).set_function(lambda: state.last_bar or 0)
        metrics.position.labels(name).set_function(lambda: state.account.position.lots)
        metrics.equity.labels(name).set_function(lambda: strategy.account.capital + state.account.profit)
        metrics.model.labels(name).set_function(lambda: m.provenance.last_bar if (m := engine.succession.model) else 0)
        metrics.overdue.labels(name).set_function(lambda: is_overdue(strategy, state))
        metrics.gate.labels(name).set_function(lambda: state.gate.open)
        metrics.evidence.labels(name).set_function(lambda: min(state.gate.evidence / state.gate.threshold, 1))
        for part in PARTS:
            metrics.relevance.labels(name, part).set_function(
                partial(lambda part: getattr(state.relevance, part), part)
            )
        self._changes, self._conditions = metrics.changes.labels(name), (False, False, state.gate.open)

    def step(self, step: Step, seconds: float) -> None:
        self._metrics.decision_time.observe(seconds)
        self._bars.inc(len(step.bars))
        self._trades.inc(len(step.trades))
        if self._engine.market and not self._terms_told:
            self._log.info("trading on these terms", **self._engine.market.assumptions())
            self._terms_told = True
        if step.change:
            self._changes.inc()
            self._log.warning("the market has changed; forgetting the bars before it", bar=iso(step.bars["time"][-1]))
        if step.handover and step.handover.refused:
            self._log.info("a new model did clearly worse in its trial; the old one stays", model=step.handover.model)
        self._tell_conditions()
        for trade in trades_of(step.trades):
            details = {"side": trade.side, "lots": abs(trade.lots), "profit": round(trade.profit, 2)}
            self._log.info("virtual trade closed", bar=iso(trade.close_time), **details, reason=trade.reason)

    def training(self, attempt: Attempt, outcome: Model | Failure, seconds: float) -> None:
        self._metrics.training_time.labels(self._name).set(seconds)
        self._metrics.trainings.labels(self._name, "ok" if isinstance(outcome, Model) else "failed").inc()
        if isinstance(outcome, Failure):
            self._log.error("training failed", last_bar=iso(attempt.last_bar), cause=outcome.reason)
            return
        made = outcome.provenance
        figures = {
            key: float(f"{value:.4g}")
            for key, value in {"score": made.score, **made.diagnostics, "seconds": seconds}.items()
        }
        for name, value in made.diagnostics.items():
            self._metrics.diagnostics.labels(self._name, name).set(value)
        self._log.info("trained", reason=attempt.reason, model=outcome.name, device=made.device, **figures)

    def _tell_conditions(self) -> None:
        """Each is told once, when it begins."""
        state, (was_overdue, was_expired, was_open) = self._engine.state, self._conditions
        overdue, expired = is_overdue(self._engine.strategy, state), state.lineage.lost == "expired"
        if overdue and not was_overdue:
            attempt = state.lineage.pending or state.lineage.last_training
            self._log.error("ALERT: two trainings were due and no new model came", last=attempt and attempt.outcome)
        if expired and not was_expired:
            self._log.error("ALERT: the model has expired; staying out of the market")
        if state.gate.open != was_open:
            self._log.info(f"the evidence gate has {'opened' if state.gate.open else 'shut'}")
        self._conditions = overdue, expired, state.gate.open
