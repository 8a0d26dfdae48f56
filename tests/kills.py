"""Kills a daemon at random moments of a replay."""

import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.helpers import ROOT
from tests.servers import command, eventually


def children(parent, named=""):
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"PPid:\t{parent}\n" in (folder / "status").read_text() and named in (folder / "cmdline").read_text():
                found.append(int(folder.name))
    return found


def is_alive(process):
    with suppress(OSError):
        return "State:\tZ" not in Path(f"/proc/{process}/status").read_text()
    return False


def replay_with_kills(daemon, file, marks, kills, seed, options=()):
    """Kills after some of these numbers of bars. Returns the number at each kill; one in ten falls in the start-up."""
    chance, decided = random.Random(seed), []
    replay = subprocess.Popen(
        command("replay", file, "-c", daemon.config, *options), cwd=ROOT, stdout=subprocess.DEVNULL
    )
    try:
        for mark in sorted(chance.sample(marks, kills)):
            daemon.start(connected=False)
            if chance.random() < 0.1:
                time.sleep(chance.uniform(0, 1))
            else:
                least = max(mark, *decided[-1:], 0)  # a late kill may have let the daemon take all the bars
                daemon.until(lambda least=least: daemon.status()["bars"] > least or replay.poll() is not None)
                time.sleep(chance.uniform(0, 0.03))
            family = children(daemon.process.pid)
            family += [grandchild for child in family for grandchild in children(child)]
            assert daemon.stop(signal.SIGKILL) == -signal.SIGKILL
            eventually(lambda family=family: not any(map(is_alive, family)))
            decided.append(daemon.status()["bars"])
        daemon.start()
        assert replay.wait(1200) == 0
    finally:
        replay.kill()
    return decided
