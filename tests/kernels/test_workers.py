import os
import signal
import subprocess
import sys
from functools import partial

import pytest

from kernels.workers import as_completed
from tests.helpers import ROOT

LEFT_UNFINISHED = """
import time
from functools import partial
from kernels.workers import as_completed
outcomes = as_completed([int, partial(time.sleep, 1000)], 2)
next(outcomes)
"""


def test_work_whose_process_dies_is_tried_again_and_harms_no_other(tmp_path):
    def die_unless(marker):
        if not marker.exists():
            (tmp_path / "once").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return marker.name

    works = [partial(die_unless, marker) for marker in (tmp_path / "once", tmp_path / "never", tmp_path)]
    outcomes = dict(as_completed(works, 1))
    assert (outcomes[0], isinstance(outcomes[1], Exception), outcomes[2]) == ("once", True, tmp_path.name)


@pytest.mark.parametrize(
    ("ending", "status"), [("", 0), ("raise ValueError", 1), ("raise KeyboardInterrupt", -signal.SIGINT)]
)
def test_a_script_that_leaves_work_unfinished_ends_and_so_do_its_workers(ending, status):
    # The workers share its standard error, so that closes only when they too have gone.
    script = [sys.executable, "-c", LEFT_UNFINISHED + ending]
    assert subprocess.run(script, stderr=subprocess.PIPE, cwd=ROOT, timeout=100, check=False).returncode == status
