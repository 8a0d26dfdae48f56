"""A real Dask cluster, on loopback only."""

import os
import subprocess
import sys

from tests.helpers import ROOT
from tests.servers import eventually, free_port, listening

PRIVATE = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
ONE_THREAD = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # as `habibot` itself starts


class Dask:
    def __init__(self, folder, protocol="tcp", *options):
        self.folder, self.options, self.port = folder, ("--protocol", protocol, *options), free_port()
        self.address, self.processes = f"{protocol}://127.0.0.1:{self.port}", []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def scheduler(self):
        process = self._start("scheduler", ROOT, "--port", self.port)
        eventually(lambda: listening(self.port))
        return process

    def workers(self, count, checkout=ROOT):
        before = self._joined()
        options = self.address, "--no-nanny", "--nthreads", 1, "--local-directory", self.folder
        started = [self._start("worker", checkout, *options) for _ in range(count)]
        eventually(lambda: self._joined() >= before + count)
        return started

    def _joined(self):
        return (self.folder / "dask.log").read_text().count("Registered to:")

    def _start(self, role, checkout, *options):
        command = sys.executable, "-m", f"distributed.cli.dask_{role}", *PRIVATE, *self.options, *options
        with (self.folder / "dask.log").open("a") as log:
            self.processes.append(subprocess.Popen(list(map(str, command)), stderr=log, cwd=checkout, env=ONE_THREAD))
        return self.processes[-1]
