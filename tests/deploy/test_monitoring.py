"""A real Prometheus scrapes a daemon with a paper strategy, and a symbol and a basket on a stand-in for OANDA."""

import json
import re
import shutil
import subprocess
import time
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from bot.feeds.messages import bar_payload
from scripts.dashboard import build
from tests.bot.service.basket_rig import write_folder
from tests.bot.venues.fakes.oanda import stage
from tests.deploy.conftest import program
from tests.helpers import ALWAYS, PRICES, ROOT, fast_keys, habi_keys, trending, write_bars
from tests.servers import Daemon, Mosquitto, eventually, free_port, listening

LIVE, PAPER, BASKET = 'the "euro" (1.0) \\ it\'s/$x', "paper", 'a "basket"'
SILENT, FREE = "XAUUSD", dict.fromkeys(("spread", "commission", "swap_long", "swap_short"), 0)
QUICK = {"kind": "trend", "features": [{"kind": "trend", "periods": [2, 4]}]}
DASHBOARD = (ROOT / "config/grafana/dashboards/habibot.json").read_text()
PANELS = {panel["title"]: panel["targets"] for panel in json.loads(DASHBOARD)["panels"] if "targets" in panel}
RULES = yaml.safe_load((ROOT / "config/prometheus/habibot.rules.yml").read_text())["groups"][0]["rules"]
PAGE = (ROOT / "docs/monitoring.md").read_text()


class Prometheus:
    """On the shipped files, but for the daemon's port and a faster pace."""

    def __init__(self, deploy, folder, target):
        config, self.port = shutil.copytree(deploy / "prometheus", folder) / "prometheus.yml", free_port()
        config.write_text(config.read_text().replace(":9464", f":{target}").replace("15s", "500ms"))
        options = {"config.file": config, "storage.tsdb.path": folder / "data"}
        options["web.listen-address"] = f"127.0.0.1:{self.port}"
        words = [program("prometheus"), *(f"--{name}={value}" for name, value in options.items())]
        self.process = subprocess.Popen(words, stderr=subprocess.DEVNULL)
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{self.port}", trust_env=False)
        self.moment = {}  # of the queries; by default now

    def close(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        return listening(self.port) and self.client.get("/-/ready").is_success

    def ask(self, path, **parameters):
        reply = self.client.get(f"/api/v1/{path}", params=parameters).json()
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def query(self, expression, strategy=None):
        """The variable is filled in as Grafana does it."""
        chosen = re.sub(r"[\\^$*+?.()|[\]{}/]", r"\\\g<0>", strategy) if strategy else ".+"
        found = self.ask("query", query=expression.replace("${strategy:regex}", chosen), **self.moment)["result"]
        return [(each["metric"], float(each["value"][1])) for each in found if each["value"][1] != "NaN"]

    def panel(self, title, strategy=None):
        return [each for target in PANELS[title] for each in self.query(target["expr"], strategy)]


def rising(last, seed):
    """Hourly bars that end at this price, the one before the last an hour ago."""
    bars = trending(500, seed, 3600, end=int(time.time()) - 60)
    trend = np.linspace(0.8, 1, 500) * last / bars["close"][-1]
    for name in PRICES:
        bars[name] = (bars[name] * trend).round(5)
    return bars


@pytest.fixture(scope="module")
def watched(deploy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with ExitStack() as stack:
        venue, broker = stack.enter_context(stage("oanda-netting", None)), Mosquitto(program("mosquitto"), folder / "m")
        stack.callback(broker.stop)
        broker.start()
        live = fast_keys(history="live.csv", live=True, gate="off", relevance="off", costs={"slippage": 999})  # so flat
        paper = habi_keys(symbol="USDCHF", history="paper.csv")
        held = {symbol: rising(venue.on(symbol).bid, seed) for seed, symbol in enumerate(["AUDUSD", "GBPUSD"])}
        write_folder(
            folder / "basket", {symbol: bars[:-1] for symbol, bars in held.items()} | {SILENT: rising(1, 2)[:-9]}
        )
        basket = {"symbols": [*held, SILENT], "timeframe": "1h", "history": "basket", "policy": QUICK, "live": True}
        basket |= {"gate": "off", "risk": ALWAYS, "costs": FREE, "instrument": {"kind": "crypto"}}  # always open
        daemon = Daemon(folder, broker.url, {LIVE: live, PAPER: paper, BASKET: basket}, {"broker": venue.keys})
        stack.callback(daemon.close)
        prometheus = Prometheus(deploy, folder / "prometheus", daemon.port)
        stack.callback(prometheus.close)

        bars = trending(511, end=int(time.time()) - 400)  # the last is not stale, but too old for an order
        write_bars(folder / "live.csv", bars[:-1])
        write_bars(folder / "paper.csv", trending(810))  # long ago, so that it has a reason not to trade
        daemon.start().until(lambda: daemon.metric("habibot_bars_total") == 510 + 810 + 3 * 500 - 11)
        daemon.until(lambda: prometheus.is_ready() and prometheus.query("habibot_bars_total > 0"))
        broker.publish("habibot/bars/EURUSD/15m", "not a bar", bar_payload(bars[-1].item()))
        daemon.until(lambda: daemon.metric("habibot_venue_connected") == 2)
        for symbol, own in held.items():
            broker.publish(f"habibot/bars/{symbol}/1h", bar_payload((int(time.time()) - 3600, *own[-1].item()[1:])))
        daemon.until(lambda: daemon.metric("habibot_positions", account="real") == 2)
        for last in ("increase(habibot_skipped_messages_total[1h])", "increase(habibot_orders_total[1h])"):
            daemon.until(lambda last=last: prometheus.query(last))
        daemon.until(lambda: prometheus.query("rate(habibot_decision_duration_seconds_count[1h]) > 0"))
        # On a busy machine any scrape may time out and blank all series, so the tests ask about one that did not.
        settled = "sum(habibot_positions{account='real'}) == 2 and sum(habibot_symbols{reason='overdue'}) == 1"
        settled += " and sum(habibot_bars_total) == 511 + 810 + 3 * 500 - 9"
        [(_, scraped)] = daemon.until(lambda: prometheus.query(f"timestamp(up) and on () ({settled})"))
        prometheus.moment = {"time": scraped}
        yield daemon, prometheus


def promtool(*words, **options):
    done = subprocess.run([program("promtool"), *words], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_dashboard_is_what_its_script_builds():
    assert build() == DASHBOARD


def test_the_provider_points_at_the_dashboard(deploy):
    (provider,) = yaml.safe_load((deploy / "grafana/provider.yml").read_text())["providers"]
    folder = deploy.parent / provider["options"]["path"].removeprefix("/etc/habibot/")
    assert [path.read_text() for path in folder.iterdir()] == [DASHBOARD]


def test_every_rule_is_tested_and_documented():
    promtool("test", "rules", "rules.yml", cwd=ROOT / "tests/deploy")
    alerts = {rule["alert"] for rule in RULES if "alert" in rule}
    assert set(re.findall(r'alertname="(\w+)"', (ROOT / "tests/deploy/rules.yml").read_text())) == alerts
    assert set(re.findall(r"`(Habibot\w+)`", PAGE)) == alerts


def test_the_metrics_follow_prometheus_conventions(watched):
    assert promtool("check", "metrics", input=watched[0].scrape()) == ""


def test_the_page_lists_every_metric_with_its_labels(watched):
    exported = {}
    for family in text_string_to_metric_families(watched[0].scrape()):
        if family.name.startswith("habibot_"):
            name = family.name.removeprefix("habibot_") + "_total" * (family.type == "counter")
            exported[name] = {label for sample in family.samples for label in sample.labels} - {"le"}
    rows = re.findall(r"(?m)^\| `(\w+)` \|(.*?)\|", PAGE.partition("## Metrics")[2].partition("\n## ")[0])
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in rows} == exported


def test_the_rules_run_on_metrics_that_exist(watched):
    _, prometheus = watched
    rules = prometheus.ask("rules")["groups"][0]["rules"]
    assert [rule["health"] for rule in rules] == ["ok"] * len(RULES)
    names = set(re.findall(r"\b(?:habibot|process)_\w+\b(?!:)", " ".join(rule["expr"] for rule in RULES)))
    assert names - set(prometheus.ask("label/__name__/values")) == set()
    assert prometheus.query('ALERTS{alertstate="firing"}') == []


def test_every_query_of_the_dashboard_returns_data(watched):
    _, prometheus = watched
    queries = [target["expr"] for targets in PANELS.values() for target in targets]
    assert len(queries) > 30
    assert [query for query in queries if not prometheus.query(query)] == []
    variable = json.loads(DASHBOARD)["templating"]["list"][1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert set(prometheus.ask(f"label/{label}/values", **{"match[]": metric})) == {LIVE, PAPER, BASKET}


def test_the_first_row_tells_the_truth_about_the_chosen_strategy(watched):
    daemon, prometheus = watched
    for name, reason in ((LIVE, "none"), (PAPER, "not_live")):
        assert [(labels["strategy"], labels["reason"]) for labels, _ in prometheus.panel("Trading? Real", name)] == [
            (name, reason)
        ]
        assert [value for _, value in prometheus.panel("Making money? Virtual", name)] == [
            pytest.approx(daemon.status(name)["profit"])
        ]
    assert len(prometheus.panel("Making money? Real", LIVE)) == 1
    assert prometheus.panel("Making money? Real", PAPER) == []


def test_a_baskets_panels_and_its_alert_name_its_symbols(watched):
    daemon, prometheus = watched
    facts = daemon.status(BASKET)
    shown = {labels["symbol"]: value for labels, value in prometheus.panel("Real positions and targets", BASKET)}
    assert shown.keys() == {"AUDUSD", "GBPUSD"}
    assert sum(shown.values()) == pytest.approx(facts["real"]["exposure"], rel=0.01)
    assert [value for _, value in prometheus.panel("Volatility", BASKET)] == pytest.approx(
        [facts["volatility"], 0.1], abs=1e-4
    )
    assert [labels["symbol"] for labels, _ in prometheus.panel("Symbols that need attention", BASKET)] == [SILENT]
    assert prometheus.panel("Model still relevant?", BASKET)[0][1] > 0  # rules need no model
    [alert] = eventually(
        lambda: [each for each in prometheus.ask("alerts")["alerts"] if "Symbols" in each["labels"]["alertname"]]
    )
    assert alert["annotations"]["summary"] == f"{BASKET}: bars have stopped for 1 of its symbols: {SILENT}"
    assert (daemon.log.count("bars have stopped in an open market; the others"), facts["reason"]) == (1, None)


def test_the_first_row_shows_nothing_of_a_dead_daemon(watched):
    """It ends the daemon, so it comes last."""
    daemon, prometheus = watched
    assert prometheus.panel("Alive?")[0][1] > 0
    daemon.stop()
    prometheus.moment = {}
    eventually(lambda: prometheus.panel("Alive?")[0][1] == 0)
    assert [title for title in PANELS if "?" in title and prometheus.panel(title)] == ["Alive?"]
