import fcntl
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from structlog.testing import capture_logs

from bot.training import trainer
from kernels.device import DeviceError, open_device
from tests.servers import Daemon, Mosquitto

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start hundreds of processes
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, and so would its children


@pytest.fixture(autouse=True)
def _turn(request):
    """Tests run side by side, except those marked `alone`: they race the clock, and a trainer yields to any work."""
    with Path(__file__).open() as lock:
        with request.config.inipath.open() as queue:  # or later tests would keep passing one that waits
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(lock, fcntl.LOCK_EX if request.node.get_closest_marker("alone") else fcntl.LOCK_SH)
        yield


@pytest.fixture(scope="session", autouse=True)
def _trainers_at_the_usual_priority():
    """At their own they get no turn on a busy machine. The test of the systemd unit still runs one so."""
    start = """
import gc, os
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.disable()  # imports leave little garbage, and a collection would only slow them
import bot.cli, bot.service.daemon
gc.enable()
bot.training.trainer._lower_priority = int
bot.cli.main()
"""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "_lower_priority", int)
        patch.setattr(Daemon, "program", ("-c", start))
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    try:
        return open_device(request.param)
    except DeviceError as error:
        pytest.skip(f"no GPU: {str(error)[:60]}")


@pytest.fixture(scope="session")
def mosquitto_program():
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin:/opt/homebrew/sbin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Mosquitto is not installed")
    return program


@pytest.fixture
def mosquitto(mosquitto_program, tmp_path):
    """A real broker on a free loopback port, not yet started."""
    server = Mosquitto(mosquitto_program, tmp_path / "mosquitto")
    yield server
    server.stop()


@pytest.fixture
def broker(mosquitto):
    mosquitto.start()
    return mosquitto


@pytest.fixture
def alerts():
    """A function that gives the errors logged so far, which are what the alert services get."""
    with capture_logs() as logs:
        yield lambda: [f"{line['event']} {line.get('cause', '')}" for line in logs if line["log_level"] == "error"]
