"""The servers that suites measure: a real daemon on a real Mosquitto, and a Dask cluster."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.servers import Daemon, Mosquitto


@contextmanager
def service() -> Iterator[tuple[Daemon, Mosquitto, Path]]:
    """The daemon is neither configured nor started."""
    if (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        raise SystemExit("this suite needs Mosquitto")
    with TemporaryDirectory() as name:
        broker = Mosquitto(program, Path(name, "mosquitto"))
        broker.start()
        daemon = Daemon(Path(name), broker.url, {})
        try:
            yield daemon, broker, Path(name)
        finally:
            daemon.close()
            broker.stop()


@contextmanager
def dask_cluster(workers: int) -> Iterator[str]:
    """Yield the address of workers of one core each."""
    from distributed import LocalCluster

    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with patch.dict(os.environ):  # Dask sets limits on threads and memory there, which would slow all that follows
        cluster = LocalCluster(n_workers=workers, threads_per_worker=1, **private)
    with cluster:
        yield cluster.scheduler_address


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def mebibytes(process: int, kind: str = "VmRSS") -> float:
    return int(Path(f"/proc/{process}/status").read_text().partition(f"{kind}:")[2].split()[0]) / 1024


LONG_SEARCH = {"hidden": [32], "search": {"population": 256, "evaluations": 500_000}}  # on 100,000 bars, many minutes
