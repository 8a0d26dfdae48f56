import os
import sys

import pytest

from kernels.device import DeviceError, open_device
from tests.helpers import trending, write_bars
from tests.servers import habibot

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}


def test_cuda_without_a_gpu_is_an_error_and_auto_says_what_it_chose(tmp_path):
    file = write_bars(tmp_path / "EURUSD.csv", trending(600))
    arguments = "backtest", file, "--set", "training.window=500", "--device"
    refused = habibot(*arguments, "cuda", status=2, env=NO_GPU).stderr
    assert "CUDA does not work here" in refused or "numba-cuda is not installed" in refused
    assert "Traceback" not in refused
    assert "Training on cpu" in habibot(*arguments, "auto", env=NO_GPU).stderr


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.raises(DeviceError, match="`cuda` extra"):
        open_device.__wrapped__("cuda")
    assert "not installed" in open_device.__wrapped__("auto").description
