"""Tells the log and the metrics what one strategy has done."""

import structlog

from bot.engine.engine import Engine, Step
from bot.engine.trade import trades_of
from bot.service.metrics import Metrics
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
        account, capital = engine.state.account, engine.strategy.account.capital
        metrics.last_bar.labels(name).set_function(lambda: engine.state.last_bar or 0)
        metrics.position.labels(name).set_function(lambda: account.position.lots)
        metrics.equity.labels(name).set_function(lambda: capital + account.realised + account.unrealised)
        metrics.model.labels(name).set_function(lambda: model.provenance.last_bar if (model := engine.model) else 0)

    def step(self, step: Step, seconds: float) -> None:
        self._metrics.decision_time.observe(seconds)
        self._bars.inc(len(step.bars))
        self._trades.inc(len(step.trades))
        if self._engine.market and not self._terms_told:
            self._log.info("trading on these terms", **self._engine.market.assumptions())
            self._terms_told = True
        if step.handover and self._engine.model is None:
            self._log.error("no model serves; staying out of the market", failed_trainings=self._engine.state.failures)
        for trade in trades_of(step.trades):
            details = {"side": trade.side, "lots": abs(trade.lots), "profit": round(trade.profit, 2)}
            self._log.info("virtual trade closed", bar=iso(trade.close_time), **details, reason=trade.reason)

    def training(self, last_bar: int, outcome: Model | Failure, seconds: float) -> None:
        self._metrics.training_time.labels(self._name).set(seconds)
        self._metrics.trainings.labels(self._name, "ok" if isinstance(outcome, Model) else "failed").inc()
        if isinstance(outcome, Model):
            device, score = outcome.provenance.device, round(outcome.provenance.score, 2)
            self._log.info("trained", model=outcome.name, device=device, score=score, seconds=round(seconds, 2))
        else:
            self._log.error("training failed", last_bar=iso(last_bar), cause=outcome.reason)
