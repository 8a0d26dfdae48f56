"""Reads gauges from the daemon's state when Prometheus scrapes it, so that a decision pays nothing for them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.registry import Collector

from bot.clock import Clock
from bot.engine.relevance import PARTS
from bot.engine.schedule import is_overdue
from bot.execution.orders import OUTCOMES
from bot.execution.view import RealAccount, real_account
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
        risk, account = self._execution.risk, self._execution.account
        managers = {name: each for name, each in dict(account.strategies).items() if each.managers} if account else {}
        reals = {name: real for name in managers if (real := real_account(self._execution.ledger, name))}
        owned = [(runner.name, self._strategy(runner, reals.get(runner.name), now)) for runner in self._runners]
        for name, readings in (*owned, *((name, _real(real, managers[name].outcomes)) for name, real in reals.items())):
            yield from (each._replace(labels={"strategy": name, **each.labels}) for each in readings)
        if risk:
            currency = {"currency": risk.account.currency}
            yield Reading("real_equity", "The real account's equity, by the venue", risk.account.equity, currency)
            yield Reading("real_margin", "Its margin in use", risk.account.margin, currency)

    def _strategy(self, runner: StrategyRunner, real: RealAccount | None, now: float) -> Iterator[Reading]:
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
        reasons = {
            "virtual": virtual_blocker(strategy, state, now),
            "real": real_blocker(strategy, state, runner.row.paused, real, now),
        }
        for kind, reason in reasons.items():
            reason = failure_blocker(runner.row) or reason
            labels = {"account": kind, "reason": reason.code if reason else "none"}
            yield Reading("not_trading", "1 with the reason, or 0 with the reason none", bool(reason), labels)


def _real(real: RealAccount, outcomes: Mapping[str, int]) -> Iterator[Reading]:
    lots = sum(position.lots for position in real.positions.values())
    yield Reading("venue_connected", "1 while the venue answers", real.venue_error is None)
    yield Reading("real_position_lots", "The real position; negative is short", lots)
    yield Reading("real_exposure", "Its value", real.exposure)
    yield Reading("real_profit", "After fees, with the open position", real.profit)
    yield Reading("real_drawdown", "How far that lies under its best", real.drawdown)
    yield Reading("real_fees", "Commission, swap and funding so far", real.fees)
    yield Reading("real_slippage", "What fills have cost so far beyond the virtual account's", real.slippage)
    for outcome in (*OUTCOMES, "skipped"):
        yield Reading("orders_total", "Real orders", outcomes[outcome], {"outcome": outcome})
