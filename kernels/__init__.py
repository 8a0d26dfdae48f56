"""Numerical kernels, arrays in and arrays out: indicators, fills, networks, scoring and search, on the CPU and CUDA."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernels import indicators as indicators
    from kernels import screening as screening
    from kernels import slow as slow
else:

    def __getattr__(name: str) -> ModuleType:
        """Load these on first use, so that settings and stored state can name them without importing numba."""
        if name not in ("indicators", "screening", "slow"):
            raise AttributeError(name)
        return import_module(f"kernels.{name}")
