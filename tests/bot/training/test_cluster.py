import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import trustme

from bot.config.connections import ClusterSettings
from bot.engine.trade import csv_lines, trades_of
from bot.errors import UserError
from bot.research.backtest import backtest
from bot.research.resolve import StrategyArgs, resolve_strategy
from bot.store.identity import Identity
from bot.training import backends, dask_client
from bot.training.backends import backend_for
from bot.training.dask_client import ClusterError, connected
from kernels.device import open_device
from strategies.portfolio.panel import Panel
from tests.baskets import mixed
from tests.bot.service.basket_rig import write_folder
from tests.bot.training.dask_processes import Dask
from tests.helpers import ROOT, fast_keys, fast_strategy, market_of, same, trending, write_bars
from tests.servers import Daemon, command, eventually, here

pytest.importorskip("distributed")

# While the file `hold` exists, one trial notes its process and waits.
HELD = """
import os, pathlib, time
class HeldSettings(RidgeSettings):
    def build(self):
        folder = pathlib.Path(__file__).parent
        while self.penalty == 3 and (folder / "hold").exists():
            (folder / f"{os.getpid()}.held").touch()
            time.sleep(0.02)
        return super().build()
"""


def device_of(site, strategy):
    bars = trending(500)
    return next(
        site.train(strategy, [market_of(strategy, bars)], Panel.single(strategy.symbol, bars), [(0, 500)])
    ).provenance.device


def test_a_sweep_gives_the_local_table_though_a_worker_is_killed(tmp_path):
    (policy := tmp_path / "held.py").write_text((ROOT / "examples/ridge.py").read_text() + HELD)
    file = write_bars(tmp_path / "EURUSD.csv", trending(1500))
    sweep = "sweep", file, "--policy", policy, "--set", "training.window=500", "--grid", "policy.penalty=1,2,3,4"
    local = here(*sweep, "--json", "--results", tmp_path / "local").stdout
    assert len({row["net_profit"] for row in json.loads(local)["results"]}) > 1

    (tmp_path / "hold").touch()
    with Dask(tmp_path) as dask:
        dask.scheduler()
        workers = {worker.pid: worker for worker in dask.workers(2)}
        there = *sweep, "--json", "--results", tmp_path / "there", "--cluster", dask.address
        with subprocess.Popen(command(*there), stdout=subprocess.PIPE, text=True, cwd=ROOT) as running:
            try:
                workers[int(eventually(lambda: list(tmp_path.glob("*.held")))[0].stem)].kill()
            finally:
                (tmp_path / "hold").unlink()
            assert running.communicate()[0] == local


def test_a_portfolios_sweep_and_trainings_on_the_cluster_give_the_local_results(tmp_path):
    bars = write_folder(tmp_path / "bars", mixed(1, count=700))
    given = bars, "--set", "instrument.kind=other", "--set", "account.capital=1e6", "--device", "cpu", "--json"
    sweep = "sweep", *given, "--grid", "sizing.volatility=5%,15%", "--results"
    table, alone = here(*sweep, tmp_path / "local").stdout, json.loads(here("backtest", *given).stdout)
    assert len({row["net_profit"] for row in json.loads(table)["results"]} - {0}) == 2
    with Dask(tmp_path) as dask:
        dask.scheduler()
        dask.workers(1)
        assert here(*sweep, tmp_path / "there", "--cluster", dask.address).stdout == table
        there = json.loads(here("backtest", *given, "--set", f"training.cluster={dask.address}").stdout)
    assert there == alone | {"device": f"cpu at {dask.address}"}


def test_trainings_go_on_here_while_the_cluster_is_lost_and_return_to_it(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_client, "PATIENCE", 0.3)
    monkeypatch.setattr(backends, "PAUSE", 0)
    with Dask(tmp_path) as dask:
        strategy, told, bars = fast_strategy(training={"cluster": dask.address}), [], trending(2000)
        site, local = backend_for(strategy, told.append), backtest(fast_strategy(), bars, open_device("cpu"))
        assert (device_of(site, strategy), "no answer" in told.pop()) == ("cpu", True)

        monkeypatch.setattr(dask_client, "PATIENCE", 60)
        scheduler = dask.scheduler()
        assert (device_of(site, strategy), "no workers" in told.pop()) == ("cpu", True)

        (worker,) = dask.workers(1)
        remote = backtest(strategy, bars, site)
        assert (remote.device, told) == (f"cpu at {dask.address}", [f"the cluster at {dask.address} is back"])
        assert same(remote.trades, local.trades)

        worker.send_signal(signal.SIGSTOP)
        site.limit = 0.5
        assert (device_of(site, strategy), "no result in" in told.pop()) == ("cpu", True)
        worker.send_signal(signal.SIGCONT)

        def lose(done):
            if done > 800:
                scheduler.kill()
                monkeypatch.setattr(dask_client, "PATIENCE", 0.3)
                monkeypatch.setattr(dask_client, "LATER_PATIENCE", 0.3)

        site = backend_for(strategy, told.append)
        monkeypatch.setattr(backends, "PAUSE", 60)
        broken = backtest(strategy, bars, site, lose)
        assert broken.device == f"cpu and cpu at {dask.address}"
        assert same(broken.trades, local.trades)


def test_a_worker_with_other_code_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_client, "PATIENCE", 60)
    for package in ("bot", "strategies", "kernels"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "kernels/fills.py").open("a") as source:
        source.write("# another release\n")
    with Dask(tmp_path) as dask:
        dask.scheduler()
        dask.workers(1, checkout=tmp_path)
        strategy, told = fast_strategy(training={"cluster": dask.address}), []
        assert device_of(backend_for(strategy, told.append), strategy) == "cpu"
        assert "install the same on both" in told[0]
        file = write_bars(tmp_path / "EURUSD.csv", trending(50))
        sweep = "sweep", file, "--cluster", dask.address, "--results", tmp_path / "results"
        assert "install the same on both" in here(*sweep, status=2).stderr


def test_the_daemon_trains_over_tls_and_trades_on_when_the_cluster_goes(tmp_path, broker, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, signer in (("ours", authority), ("stranger", trustme.CA())):
        signer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / f"{name}.pem")
    shutil.copy(ROOT / "examples/ridge.py", tmp_path)
    bars, ours = trending(1200), tmp_path / "ours.pem"
    first, whole = write_bars(tmp_path / "first.csv", bars[:800]), write_bars(tmp_path / "whole.csv", bars)

    with Dask(tmp_path, "tls", "--tls-ca-file", tmp_path / "ca.pem", "--tls-cert", ours, "--tls-key", ours) as dask:
        cluster = {"address": dask.address, "ca_file": "ca.pem", "cert_file": "ours.pem"}
        keys = fast_keys(training={"cluster": cluster}) | {"policy": {"kind": "ridge.py", "penalty": 5}}
        daemon = Daemon(tmp_path, broker.url, {"euro": keys})
        dask.scheduler()
        (worker,) = dask.workers(1)
        try:
            daemon.start()
            here("replay", first, "-c", daemon.config)
            assert f"device='cpu at {dask.address}'" in daemon.log
            assert "/msgpack/" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()  # Dask would load it

            monkeypatch.setattr(dask_client, "PATIENCE", 0.5)
            for ca, cert in (("ca.pem", "stranger.pem"), ("stranger.pem", "ours.pem")):
                wrong = ClusterSettings(address=dask.address, ca_file=tmp_path / ca, cert_file=tmp_path / cert)
                with pytest.raises(ClusterError), connected(wrong):
                    pass

            worker.terminate()
            worker.wait()
            here("replay", whole, "-c", daemon.config)
            assert daemon.log.count("it has no workers") == 1
            assert "device='cpu'" in daemon.log

            daemon.stop()
            daemon.configure({"mlp": fast_keys(training={"cluster": cluster})})  # an own policy has no warm-up
            daemon.start()
            daemon.until(lambda: f"cpu, since the cluster at {dask.address} is lost" in daemon.log)
            daemon.configure({"euro": keys})
        finally:
            daemon.close()
    strategy, file = resolve_strategy(whole, StrategyArgs(daemon.config))
    assert strategy.training.cluster.cert_file == ours
    *expected, _end = csv_lines(trades_of(backtest(strategy, file.bars, open_device("cpu")).trades))
    assert len(expected) > 20
    assert daemon.trades() == "".join(expected)


def test_the_cluster_is_no_part_of_the_recipe():
    assert (
        Identity.of(fast_strategy(training={"cluster": "tcp://127.0.0.1:1"})).values
        == Identity.of(fast_strategy()).values
    )


@pytest.mark.parametrize(
    ("assignments", "words"),
    [
        (["training.cluster=127.0.0.1:8786"], "tcp://HOST:PORT"),
        (["training.cluster=tls://127.0.0.1:8786"], "needs ca_file and cert_file"),
        (["training.cluster=tcp://127.0.0.1:8786", "training.cluster.ca_file=ca.pem"], "not encrypted"),
    ],
)
def test_mistakes_in_the_cluster_are_named(tmp_path, assignments, words):
    with pytest.raises(UserError, match=words):
        resolve_strategy(tmp_path / "unread.csv", StrategyArgs(assignments=assignments))


def test_a_worker_trains_on_its_own_device_and_gives_the_local_trades(tmp_path, device):
    backtest = "backtest", write_bars(tmp_path / "EURUSD.csv", trending(2000)), "--device", device.name, "--json"
    backtest += "--set", "training.window=1000", "--set", "training.every=3d"
    with Dask(tmp_path) as dask:
        dask.scheduler()
        dask.workers(1)
        done = here(*backtest, "--cluster", dask.address)
    there, local = json.loads(done.stdout), json.loads(here(*backtest).stdout)
    assert there.pop("device") == f"{local.pop('device')} at {dask.address}"
    assert there == local
