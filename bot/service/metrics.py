"""What Prometheus scrapes. docs/operating.md lists the names."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

from bot.errors import UserError

_DECISION_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"habibot_{name}", text, ("strategy", *labels), registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"habibot_{name}", text, ("strategy", *labels), registry=registry)

        self.connected = Gauge("habibot_feed_connected", "1 while the MQTT broker is connected", registry=registry)
        self.bars = counter("bars", "Bars decided on")
        self.skipped = counter("skipped_messages", "Messages not taken as bars", "reason")
        self.trades = counter("virtual_trades", "Trades closed on the virtual account")
        self.trainings = counter("trainings", "Trainings finished", "outcome")
        self.last_bar = gauge("last_bar_timestamp_seconds", "Opening time of the last bar decided on")
        self.position = gauge("virtual_position_lots", "The virtual position; negative is short")
        self.equity = gauge("virtual_equity", "Capital plus profit, in the account's currency")
        self.model = gauge("model_timestamp_seconds", "Last bar that the serving model learned from; 0 without one")
        self.relevance = gauge("relevance_ratio", "How well the model still fits; the least part counts", "part")
        self.overdue = gauge("retraining_overdue", "1 when two slots of the schedule have passed without a new model")
        self.gate = gauge("gate_open", "1 while the evidence gate is open")
        self.evidence = gauge("gate_evidence_ratio", "The evidence of an edge, as a share of what opens the gate")
        self.changes = counter("market_changes", "Changes of the market that were noticed")
        self.training_time = gauge("training_duration_seconds", "How long the last training took, queueing included")
        self.diagnostics = gauge("training_diagnostic", "What the policy says of its last training", "name")
        self.device = gauge("training_device_info", "Where trainings run", "device")
        self.decision_time = Histogram(
            "habibot_decision_duration_seconds",
            "Time to decide on a block of bars and commit it",
            buckets=_DECISION_BUCKETS,
            registry=registry,
        )

    @contextmanager
    def served(self, address: tuple[str, int] | None) -> Iterator[None]:
        if address is None:
            yield
            return
        try:
            server, _ = start_http_server(address[1], address[0], self._registry)
        except OSError as error:
            raise UserError(f"metrics.listen {address[0]}:{address[1]}: {error.strerror}; choose another") from None
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
