"""Reads bars, trains, backtests and runs policies of your own from Python. docs/python.md shows how."""

import ast
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING


def _refuse_if_hidden(package: str) -> None:
    """Say which file to rename if importing `package` would find a user's own module instead of ours."""
    if package in sys.modules:
        found = getattr(sys.modules[package], "__file__", None)
    else:
        found = getattr(find_spec(package), "origin", None)
    if found and Path(found).resolve() != (Path(__file__).parents[1] / package / "__init__.py").resolve():
        path = Path(found).parent if Path(found).stem == "__init__" else found
        raise ImportError(f"{path} hides habibot's own `{package}` package; rename it")


for _package in ("bot", "strategies", "kernels"):
    _refuse_if_hidden(_package)

if TYPE_CHECKING:
    from bot.errors import UserError as UserError
    from bot.research.workflows import Result as Result
    from habibot.history import History as History
    from habibot.research import backtest as backtest
    from habibot.research import load_model as load_model
    from habibot.research import read_bars as read_bars
    from habibot.research import save_model as save_model
    from habibot.research import train as train
    from kernels.device import Device as Device
    from kernels.records import TARGET as TARGET
    from strategies.features.rows import Features as Features
    from strategies.features.rows import Span as Span
    from strategies.features.slow import deviations as deviations
    from strategies.market.bars import Bars as Bars
    from strategies.market.market import Market as Market
    from strategies.model import Model as Model
    from strategies.outcomes import outcomes as outcomes
    from strategies.policy import Block as Block
    from strategies.policy import Failure as Failure
    from strategies.policy import Fit as Fit
    from strategies.policy import ForecastSettings as ForecastSettings
    from strategies.policy import Policy as Policy
    from strategies.policy import PolicySettings as PolicySettings
    from strategies.policy import Tensors as Tensors
    from strategies.policy import Window as Window
else:
    # The imports above are the API's one list of names. They are read here, and each is run on first use.
    _IMPORTS = [node for node in ast.walk(ast.parse(Path(__file__).read_bytes())) if isinstance(node, ast.ImportFrom)]
    _MODULES = {alias.asname: node.module for node in _IMPORTS for alias in node.names if alias.asname}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        """Import a name on first use, so that a policy's file does not make `habibot status` import numba."""
        if name not in _MODULES:
            raise AttributeError(f"habibot has no {name}")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return __all__
