"""python -m benchmarks [SUITE...] [--device auto|cpu|cuda] [--bars FILE]"""

import argparse
import os
from importlib import import_module
from pathlib import Path

from kernels.device import open_device

SUITES = (
    "scoring",
    "training",
    "fitting",
    "commands",
    "reading",
    "frozen",
    "scaling",
    "portfolios",
    "account",
    "sizer",
    "stand",
    "features",
    "kohonen",
    "dataset",
    "habi",
    "gate",
    "bounce",
    "untradeable",
    "scorecard",
    "pooling",
    "results",
    "sweep",
    "interfaces",
    "folders",
    "latency",
    "steps",
    "replay",
    "kills",
    "orders",
    "polls",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
parser.add_argument("--device", default="auto")
parser.add_argument(
    "--bars",
    type=Path,
    help="a year of five-minute EURUSD bars in broker time, or the folder for `results` and `kills`",
)
options = parser.parse_args()
if unknown := set(options.suites) - set(SUITES):
    parser.error(f"no suite is named {unknown.pop()}")

device = open_device(options.device)
os.environ |= {"JAX_PLATFORMS": device.name, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # it would slow every start that is timed
print(f"On {device.description}")
for name in options.suites or SUITES:
    suite = import_module(f"benchmarks.{name}")
    print(f"\n{name}: {(suite.__doc__ or '').splitlines()[0]}", flush=True)
    suite.run(device, options.bars)
