"""Reads gauges from the daemon's state when Prometheus scrapes it, so that a decision pays nothing for them."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.registry import Collector

from bot.clock import Clock
from bot.engine.relevance import PARTS
from bot.engine.schedule import is_overdue
from bot.execution.orders import OUTCOMES
from bot.execution.view import RealAccount, real_account
from bot.service.execution import ExecutionService
from bot.service.health.blockers import Blocker, failure_blocker, real_blocker, symbol_blocker, virtual_blocker
from bot.service.health.monitor import HealthMonitor
from bot.service.health.readings import Reading, blocked, exposure, real_holdings, virtual_holdings
from bot.service.runner import StrategyRunner
from bot.store.feed_states import FeedState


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
        baskets = {runner.name for runner in self._runners if runner.strategy.is_portfolio}
        owned += [(name, _real(real, managers[name].outcomes, name in baskets)) for name, real in reals.items()]
        for name, readings in owned:
            yield from (Reading(*each[:-1], {"strategy": name, **each.labels}) for each in readings)
        if risk:
            currency = {"currency": risk.account.currency}
            yield Reading("real_equity", "The real account's equity, by the venue", risk.account.equity, currency)
            yield Reading("real_margin", "Its margin in use", risk.account.margin, currency)

    def _strategy(self, runner: StrategyRunner, real: RealAccount | None, now: float) -> Iterator[Reading]:
        strategy, state, model = runner.strategy, runner.engine.state, runner.engine.lifecycle.model
        gate, feed = state.gate, self._health.feeds[runner.name].state
        yield from _virtual(runner)
        if state.last_bar is not None:
            yield Reading("last_bar_timestamp_seconds", "Opening time of the last bar decided on", state.last_bar)
            yield Reading("bar_age_seconds", "Time since its close", now - state.last_bar - strategy.timeframe)
        yield Reading("bars_overdue", "1 when two bars have failed to come in an open market", feed.is_dead)
        if model and strategy.policy.learns:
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
        if len(runner.feed.intakes) > 1:
            yield from blocked(_symbol_blockers(runner, feed, real, now))
        virtual = virtual_blocker(strategy, state, now)
        reasons = {"virtual": virtual, "real": real_blocker(strategy, state, runner.row.paused, real, virtual)}
        for kind, reason in reasons.items():
            reason = failure_blocker(runner.row) or reason
            labels = {"account": kind, "reason": reason.code if reason else "none"}
            yield Reading("not_trading", "1 with the reason, or 0 with the reason none", bool(reason), labels)


def _virtual(runner: StrategyRunner) -> Iterator[Reading]:
    strategy, state = runner.strategy, runner.engine.state
    profit, capital = state.profit, strategy.capital
    if not strategy.is_portfolio:  # lots of different symbols do not add up
        lots = state.of(strategy.symbol).account.position.lots
        yield Reading("virtual_position_lots", "The virtual position; negative is short", lots)
    yield Reading("virtual_equity", "Capital plus profit", capital + profit)
    yield Reading("virtual_profit", "After costs, with the open positions", profit)
    yield Reading("virtual_drawdown", "How far that lies under its best", max(state.peak - profit, 0))
    if (volatility := state.volatility.yearly(capital)) is not None:
        yield Reading("virtual_volatility_ratio", "A year's deviation of late, as a share of the capital", volatility)
    if strategy.sizer:
        yield Reading("target_volatility_ratio", "What the sizer aims at", strategy.sizer.volatility)
    yield from exposure("virtual", list(virtual_holdings(runner.engine.portfolio.symbols)), strategy.is_portfolio)


def _symbol_blockers(
    runner: StrategyRunner, feed: FeedState, real: RealAccount | None, now: float
) -> dict[str, Blocker | None]:
    """Say what holds back each traded symbol, and each input whose feed is at fault."""
    strategy, state = runner.strategy, runner.engine.state
    positions = real.positions if real and strategy.live else {}
    return {
        symbol: symbol_blocker(symbol, state.of(symbol), strategy.timeframe, feed, positions.get(symbol), now)
        for symbol in {*strategy.traded, *feed.overdue, *feed.troubles}
    }


def _real(real: RealAccount, outcomes: Mapping[str, int], is_basket: bool) -> Iterator[Reading]:
    holdings = list(real_holdings(real))
    yield Reading("venue_connected", "1 while the venue answers", real.venue_error is None)
    if not (is_basket or len(holdings) > 1):
        lots = sum(position.lots for position in real.positions.values())
        yield Reading("real_position_lots", "The real position; negative is short", lots)
    yield from exposure("real", holdings, is_basket or len(holdings) > 1)
    yield Reading("real_exposure", "The positions' value, with what entries under way may add", real.exposure)
    yield Reading("real_profit", "After fees, with the open position", real.profit)
    yield Reading("real_drawdown", "How far that lies under its best", real.drawdown)
    yield Reading("real_fees", "Commission, swap and funding so far", real.fees)
    yield Reading("real_slippage", "What fills have cost so far beyond the virtual account's", real.slippage)
    for outcome in (*OUTCOMES, "skipped"):
        yield Reading("orders_total", "Real orders", outcomes[outcome], {"outcome": outcome})
