"""Reads gauges from the daemon's state when Prometheus scrapes it, so that a decision pays nothing for them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.registry import Collector

from bot.clock import Clock
from bot.engine.relevance import PARTS
from bot.engine.schedule import is_overdue
from bot.execution.order_manager import OrderManager
from bot.execution.orders import OUTCOMES
from bot.service.execution import ExecutionService
from bot.service.health.blockers import failure_blocker, real_blocker, virtual_blocker
from bot.service.health.monitor import HealthMonitor
from bot.service.runner import StrategyRunner


class Reading(NamedTuple):
    name: str
    about: str
    value: float
    labels: Mapping[str, str] = {}


class Gauges(Collector):
    def __init__(
        self, runners: Iterable[StrategyRunner], execution: ExecutionService, health: HealthMonitor, clock: Clock
    ) -> None:
        self._runners, self._execution = list(runners), execution
        self._health, self._clock = health, clock

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, about, value, labels in self._readings(self._clock.now()):
            if name not in families:
                kind = "counter" if name.endswith("_total") else "gauge"
                families[name] = Metric(f"habibot_{name.removesuffix('_total')}", about, kind)
            families[name].add_sample(f"habibot_{name}", dict(labels), float(value))
        return families.values()

    def _readings(self, now: float) -> Iterator[Reading]:
        risk, managers = self._execution.risk, dict(self._execution.managers)
        owned = [(runner.name, self._strategy(runner, managers.get(runner.name), now)) for runner in self._runners]
        for name, readings in (*owned, *((name, _real(manager)) for name, manager in managers.items())):
            yield from (each._replace(labels={"strategy": name, **each.labels}) for each in readings)
        if risk:
            currency = {"currency": risk.account.currency}
            yield Reading("real_equity", "The real account's equity, by the venue", risk.account.equity, currency)
            yield Reading("real_margin", "Its margin in use", risk.account.margin, currency)

    def _strategy(self, runner: StrategyRunner, manager: OrderManager | None, now: float) -> Iterator[Reading]:
        strategy, state, model = runner.strategy, runner.engine.state, runner.engine.lifecycle.model
        account, gate = state.sole.account, state.gate
        yield Reading("virtual_position_lots", "The virtual position; negative is short", account.position.lots)
        yield Reading("virtual_equity", "Capital plus profit", strategy.capital + account.profit)
        yield Reading("virtual_profit", "After costs, with the open position", account.profit)
        yield Reading("virtual_drawdown", "How far that lies under its best", state.peak - account.profit)
        if state.last_bar is not None:
            yield Reading("last_bar_timestamp_seconds", "Opening time of the last bar decided on", state.last_bar)
            yield Reading("bar_age_seconds", "Time since its close", now - state.last_bar - strategy.timeframe)
        overdue = runner.name in self._health.stale_feeds
        yield Reading("bars_overdue", "1 when two bars have failed to come in an open market", overdue)
        if model:
            learned = model.provenance.last_bar + strategy.timeframe
            yield Reading("model_age_seconds", "Time since the last bar that the model learned from", now - learned)
        if runner.row.device:
            yield Reading("training_device_info", "Where trainings run", 1, {"device": runner.row.device})
        yield Reading("relevance_ratio", "How well the model still fits: the least part", state.relevance.overall)
        for part in PARTS:
            yield Reading("relevance_part_ratio", "Its parts", getattr(state.relevance, part), {"part": part})
        yield Reading("retraining_overdue", "1 after two slots without a new model", is_overdue(strategy, state))
        yield Reading("gate_open", "1 while the evidence gate is open", gate.open)
        evidence = min(gate.evidence / gate.threshold, 1)
        yield Reading("gate_evidence_ratio", "The evidence of an edge, as a share of what opens the gate", evidence)
        real = manager.state if manager else None
        reasons = {
            "virtual": virtual_blocker(strategy, state, now),
            "real": real_blocker(strategy, state, runner.row.paused, real, self._execution.ledger, now),
        }
        for kind, reason in reasons.items():
            reason = failure_blocker(runner.row) or reason
            labels = {"account": kind, "reason": reason.code if reason else "none"}
            yield Reading("not_trading", "1 with the reason, or 0 with the reason none", bool(reason), labels)


def _real(manager: OrderManager) -> Iterator[Reading]:
    state, position = manager.state, manager.state.position
    profit = position.profits[-1]
    yield Reading("venue_connected", "1 while the venue answers", manager.is_connected)
    yield Reading("real_position_lots", "The real position; negative is short", state.lots)
    yield Reading("real_exposure", "Its value", state.worst_case_value)
    yield Reading("real_profit", "After fees, with the open position", profit)
    yield Reading("real_drawdown", "How far that lies under its best", max(state.losses.peak - profit, 0))
    yield Reading("real_fees", "Commission, swap and funding so far", position.fees)
    yield Reading("real_slippage", "What fills have cost so far beyond the virtual account's", position.slippage)
    for outcome in (*OUTCOMES, "skipped"):
        yield Reading("orders_total", "Real orders", manager.tracker.outcomes[outcome], {"outcome": outcome})
