import os
import shutil

import pytest

from tests.servers import here


def program(name):
    if (path := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


@pytest.fixture(scope="session")
def deploy(tmp_path_factory):
    """The files as `init` writes them."""
    folder = tmp_path_factory.mktemp("init")
    here("init", folder)
    return folder / "deploy"
