"""The unit as systemd judges it, and the daemon under the conditions that the unit sets."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from kernels.jit import CACHE_FOLDER
from tests.deploy.conftest import program
from tests.helpers import ROOT, fast_keys, trending, write_bars
from tests.servers import Daemon, eventually

NOBODY = 65534

# What ProtectHome=tmpfs, BindReadOnlyPaths and User do, in a mount namespace that ends with the command.
SANDBOX = """
set -e
umask 022
mount -t tmpfs -o mode=755 none "$STAGE"
mkdir "$STAGE/root" "$STAGE/home"
echo "$VISIBLE" | while read -r path; do
  case $path in
    /root/* | /home/*) mkdir -p "$STAGE$path"; mount --bind -o ro "$path" "$STAGE$path" ;;
    *) mount --bind -o ro "$path" "$path" ;;
  esac
done
mount --rbind "$STAGE/root" /root
mount --rbind "$STAGE/home" /home
cd "$CODE"
umask 077
exec setpriv --reuid "$OWNER" --regid "$OWNER" --clear-groups --no-new-privs "$@"
"""


def values(deploy, key):
    return re.findall(rf"(?m)^{key}=(.*)", (deploy / "systemd/habibot.service").read_text())


@pytest.mark.parametrize("gpu", [False, True])
def test_systemd_takes_the_unit_and_finds_it_hardened(deploy, tmp_path, gpu):
    unit = shutil.copy(deploy / "systemd/habibot.service", tmp_path)
    if gpu:
        (tmp_path / "habibot.service.d").mkdir()
        shutil.copy(deploy / "systemd/gpu.conf", tmp_path / "habibot.service.d")

    def analyze(*words):
        done = subprocess.run([program("systemd-analyze"), *words, unit], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    analyze("verify", "--recursive-errors=no")
    assert ("char-nvidia" in analyze("security", "--offline=true", "--threshold=20")) == gpu


def test_the_unit_loads_every_secret_that_the_code_names(deploy):
    source = "\n".join(path.read_text() for path in (ROOT / "bot").rglob("*.py"))
    secrets = re.findall(r'(?:secret\(|password_name = )"(\w+)"', source)
    secrets += re.findall(r'"(broker_\w+)"', " ".join(re.findall(r"_SECRETS = .*", source)))
    assert set(values(deploy, "LoadCredential")) == {f"{name}:habibot.{name}" for name in secrets}


def test_habibotctl_asks_for_the_services_user_and_secrets_but_not_its_supervision(deploy, tmp_path):
    fakes = {"systemctl": f"cat {deploy}/systemd/habibot.service {deploy}/systemd/gpu.conf"}
    fakes["systemd-run"] = r'printf "%s\n" "$@"'
    for name, script in fakes.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    line = [program("bash"), deploy / "systemd/habibotctl", "flatten", "--strategy", "a $b"]
    words = subprocess.check_output(line, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, text=True).splitlines()
    python, *_, config = shlex.split(values(deploy, "ExecStart")[0])
    assert words[-8:] == [python, "-m", "bot", "flatten", "--strategy", "a $$b", "-c", config]
    for key in ("User", "StateDirectory", "Environment", "LoadCredential", "BindReadOnlyPaths"):
        assert {f"--property={key}={value}" for value in values(deploy, key)} <= set(words)
    assert "--property=PrivateDevices=no" in words
    assert not re.search("=(Type|Exec|Restart|Watchdog|RuntimeDirectory)", " ".join(words))


class Service:
    """Runs the unit's own command lines as a user who can write only the state and the cache."""

    def __init__(self, deploy, folder, url):
        self.deploy, self.folder = deploy, folder
        self.owner = os.getuid() or NOBODY
        for name in ("etc", "lib", "cache", "run", "stage"):
            (folder / name).mkdir()
        self.daemon = Daemon(folder / "etc", url, {"euro": fast_keys(history="history.csv")})
        write_bars(folder / "etc/history.csv", trending(700))
        (folder / "etc/state").symlink_to(folder / "lib")
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": "/nonexistent",
            "NOTIFY_SOCKET": str(folder / "notify"),
            "WATCHDOG_USEC": "200000",
            "RUNTIME_DIRECTORY": str(folder / "run"),
        }
        for assignment in values(deploy, "Environment"):
            name, value = assignment.split("=")
            self.environment[name] = value.replace("/var/cache/habibot", str(folder / "cache"))
        self.prefix, self.code = self._in_a_namespace() if os.getuid() == 0 else self._in_a_copy()

    def _in_a_namespace(self):
        if subprocess.run([program("unshare"), "--mount", program("setpriv"), "true"]).returncode:
            pytest.skip("root may not make a mount namespace here")
        with suppress(FileNotFoundError):  # it only saves compiling
            shutil.copytree(CACHE_FOLDER, self.folder / "cache" / CACHE_FOLDER.name)
        subprocess.run(["chmod", "-R", "a+rX", self.folder], check=True)
        subprocess.run(["chown", "-R", str(NOBODY), "lib", "cache", "run"], cwd=self.folder, check=True)
        visible = "\n".join(shlex.split(values(self.deploy, "BindReadOnlyPaths")[0]))
        self.environment |= {"STAGE": self.folder / "stage", "VISIBLE": visible, "CODE": ROOT, "OWNER": str(NOBODY)}
        return ["unshare", "--mount", "sh", "-c", SANDBOX, "sh"], ROOT

    def _in_a_copy(self):
        for name in ("bot", "strategies", "kernels", "config"):
            shutil.copytree(ROOT / name, self.folder / "stage" / name)
        subprocess.run(["chmod", "-R", "a-w", self.folder / "stage"], check=True)
        return [], self.folder / "stage"

    def spawn(self, line, **options):
        words = [word.replace("/etc/habibot", str(self.folder / "etc")) for word in shlex.split(line)]
        return subprocess.Popen([*self.prefix, *words], cwd=self.code, env=self.environment, text=True, **options)

    def run(self, line, status=0):
        with self.spawn(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.stdout.read()
        assert process.returncode == status, output
        return output


@pytest.fixture
def service(deploy, broker):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        service = Service(deploy, Path(folder), broker.url)
        yield service
        service.daemon.close()


@pytest.fixture
def notices(service):
    """Gives what systemd has been told since the last call."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(service.environment["NOTIFY_SOCKET"])
        (service.folder / "notify").chmod(0o666)

        def told(silence=0.01):
            channel.settimeout(silence)
            messages = []
            with suppress(TimeoutError):
                while len(messages) < 100:
                    messages.append(channel.recv(256).decode())
            return messages

        yield told


@pytest.mark.alone
def test_the_daemon_serves_systemd_without_privileges_or_writable_code(deploy, service, notices):
    (start,), (reload,), daemon = values(deploy, "ExecStart"), values(deploy, "ExecReload"), service.daemon
    assert service.run("find bot kernels strategies -writable") == ""
    with daemon.log_file.open("w") as log:
        daemon.process = service.spawn(start, stderr=log)
    daemon.until(lambda: "READY=1" in notices())
    daemon.until(lambda: daemon.metric("habibot_bars_total") == 700)
    assert daemon.metric("habibot_trainings_total", outcome="ok") > 0
    assert (service.folder / "lib/journal.sqlite").stat().st_uid == service.owner != 0
    assert any((service.folder / "cache").rglob("*.nbi"))

    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.process.pid, os.WUNTRACED)
    notices()
    assert notices(silence=0.4) == []
    daemon.process.send_signal(signal.SIGCONT)
    daemon.until(lambda: "WATCHDOG=1" in notices())

    assert service.run(reload) == "Reloaded\n"
    good = daemon.config.read_text()
    daemon.config.write_text(good + "metric: {}\n")
    assert "the old config goes on" in service.run(reload, status=2)
    daemon.config.write_text(good)

    notices()  # the socket's queue is short
    daemon.process.terminate()
    eventually(lambda: "STOPPING=1" in notices())
    assert daemon.process.wait(30) == 0
    assert "Traceback" not in daemon.log
    report = service.run(start.replace(" run ", " status "))
    assert "the daemon is not running" in report
    assert "700" in report
