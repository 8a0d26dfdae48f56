import pkgutil
from importlib import import_module

import pytest

from tests.bot.venues import fakes
from tests.servers import Mosquitto

MODULES = [import_module(f"{fakes.__name__}.{each.name}") for each in pkgutil.iter_modules(fakes.__path__)]
STAGES = {variant: module for module in MODULES for variant in module.VARIANTS}


@pytest.fixture(scope="session")
def shared_broker(mosquitto_program, tmp_path_factory):
    """One Mosquitto for the tests that neither stop nor watch it."""
    server = Mosquitto(mosquitto_program, tmp_path_factory.mktemp("shared") / "mosquitto")
    server.start()
    yield server
    server.stop()


@pytest.fixture(params=STAGES)
def stage(request):
    with STAGES[request.param].stage(request.param, request) as stage:
        yield stage


@pytest.fixture
async def venue(stage):
    async with stage.connect() as venue:
        yield venue
