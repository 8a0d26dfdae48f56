"""Real processes for tests to talk to, on loopback only."""

import asyncio
import gc
import getpass
import io
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import patch

import structlog
import yaml
from paho.mqtt import publish
from paho.mqtt.client import CallbackAPIVersion, Client
from prometheus_client.parser import text_string_to_metric_families

from bot import cli
from bot.config import secrets
from bot.config.load import load_config
from bot.service import daemon
from bot.service.health.status import status
from tests.helpers import ROOT


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(min(max(10 * (time.thread_time() - began), 0.02), 0.1))  # asking must leave it the processor


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def command(*args):
    return [sys.executable, "-m", "bot", *map(str, args)]


def habibot(*args, status=0, **options):
    done = subprocess.run(command(*args), capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert done.returncode == status, done.stderr
    return done


def here(*args, status=0, env=None):
    """Runs a command as `habibot` does, but in this process, which spares the second that its imports take."""
    out, err, logging_as, code = io.StringIO(), io.StringIO(), structlog.get_config(), 0
    with ExitStack() as stack:
        stack.callback(structlog.configure, **logging_as)
        stack.enter_context(patch.object(logging, "lastResort", logging.lastResort))
        stack.enter_context(patch.object(sys, "excepthook", sys.excepthook))
        stack.enter_context(patch.object(sys, "argv", ["habibot", *map(str, args)]))
        stack.enter_context(patch.object(secrets, "_read", set(secrets._read)))
        stack.enter_context(patch.dict(os.environ, env or {}))
        with redirect_stdout(out), redirect_stderr(err):
            try:
                cli.main()
            except SystemExit as stop:
                code = stop.code
    assert code == status, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(args, code, out.getvalue(), err.getvalue())


class Mosquitto:
    def __init__(self, program, folder):
        self.program, self.folder, self.port, self.process = program, folder, free_port(), None
        self.url = f"mqtt://127.0.0.1:{self.port}"
        folder.mkdir()

    def start(self, *settings):
        lines = [f"user {getpass.getuser()}", "set_tcp_nodelay true", f"listener {self.port} 127.0.0.1"]
        (self.folder / "conf").write_text("\n".join([*lines, *(settings or ["allow_anonymous true"])]) + "\n")
        self.process = subprocess.Popen([self.program, "-c", self.folder / "conf"], stderr=subprocess.DEVNULL)
        eventually(lambda: listening(self.port))

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def watching(self, topic):
        """Yields a list that fills with the payloads."""
        client, payloads = Client(CallbackAPIVersion.VERSION2), []
        client.on_message = lambda _, __, message: payloads.append(message.payload)
        client.connect("127.0.0.1", self.port)
        client.subscribe(topic)
        client.loop_start()
        try:
            yield payloads
        finally:
            client.disconnect()
            client.loop_stop()

    def publish(self, topic, *payloads, retain=False):
        publish.multiple([(topic, payload, 1, retain) for payload in payloads], "127.0.0.1", self.port)


class Receiver(ThreadingHTTPServer):
    """A webhook, or a dead-man switch."""

    def __init__(self):
        self.bodies, self.status = [], 200
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                receiver.bodies.append(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
                self.send_response(receiver.status)
                self.end_headers()

            do_GET = do_POST  # noqa: N815

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_port
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class Daemon:
    """`habibot run` with its own config, log and metrics port."""

    program = "-m", "bot"

    def __init__(self, folder, url, strategies, sections=None, **feed):
        self.config, self.log_file, self.port = folder / "habibot.yaml", folder / "daemon.log", free_port()
        self.sections, self.process = {"feed": {"url": url, **feed}, **(sections or {})}, None
        self._loaded = None, None
        self.configure(strategies)

    def configure(self, strategies, **sections):
        self.sections |= sections
        keys = {**self.sections, "metrics": {"listen": f"127.0.0.1:{self.port}"}, "strategies": strategies}
        self.config.write_text(yaml.safe_dump(json.loads(json.dumps(keys, default=str))))

    def start(self, connected=True, **options):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, *self.program, "run", "-c", self.config], stderr=log, cwd=ROOT, **options
            )
        self.until(lambda: listening(self.port))
        if connected:
            self.until(lambda: self.metric("habibot_feed_connected"))
        return self

    @contextmanager
    def running_on(self, clock, connected=True):
        """Runs it in a thread of this process instead, on a clock that the test moves."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(
            daemon.Daemon(load_config(self.config, broken := {}), clock=clock, broken=broken).serve()
        )
        self.process = SimpleNamespace(poll=lambda: task.result() if task.done() else None)
        (thread := threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])).start()
        try:
            self.until(lambda: listening(self.port) and (not connected or self.metric("habibot_feed_connected")))
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()
            gc.unfreeze()
            self.process = None

    def until(self, condition):
        def alive_and_holds():
            assert self.process.poll() is None, self.log
            return condition()

        return eventually(alive_and_holds)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def close(self):
        if self.process and self.process.poll() is None:
            self.stop(signal.SIGKILL)

    @property
    def log(self):
        return self.log_file.read_text()

    def status(self, name="euro"):
        if (text := self.config.read_text()) != self._loaded[0]:
            self._loaded = text, load_config(self.config, {})
        return status(self._loaded[1], name)["strategies"][name]

    def tell(self, *words, **options):
        """A command gets a process of its own only if it is the daemon, or is given an environment."""
        return (habibot if words[0] == "run" or "env" in options else here)(*words, "-c", self.config, **options)

    def trades(self, name="euro"):
        return self.tell("trades", "--strategy", name).stdout

    def scrape(self, path="metrics"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(f"http://127.0.0.1:{self.port}/{path}", timeout=10).read().decode()

    def metric(self, name, /, **labels):
        lines = "".join(line for line in self.scrape().splitlines(keepends=True) if line.startswith(name))
        samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
