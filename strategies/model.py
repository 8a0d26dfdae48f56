"""A trained model, with a record of where it came from."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from strategies.market.bars import iso
from strategies.policy import Tensors

FORMAT = "habibot-model-2"
_APART = "\t"  # between a symbol, which holds none, and the name of one of its own tensors
_NEVER = -(2**62)


@dataclass(frozen=True)
class Provenance:
    """How a model was trained. Model files store it, so a new field needs a default."""

    settings: dict[str, Any]  # the strategy's keys that say how the model trades
    first_bar: int
    last_bar: int
    seed: int
    score: float
    return_lower_bound: float
    diagnostics: Mapping[str, float]
    device: str


@dataclass(frozen=True, eq=False)
class Model:
    tensors: Tensors
    provenance: Provenance
    file_metadata: Mapping[str, str] | None = None  # of a model that was read from a file

    @cached_property
    def metadata(self) -> Mapping[str, str]:
        """The format and the provenance as stored. A loaded model keeps its file's, and so its checksum and name."""
        return self.file_metadata or {"format": FORMAT, "provenance": json.dumps(vars(self.provenance), sort_keys=True)}

    @cached_property
    def checksum(self) -> str:
        digest = hashlib.sha256(self.metadata["provenance"].encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode() + tensor.tobytes())
        return digest.hexdigest()

    @cached_property
    def name(self) -> str:
        if self is RULES:
            return "rules"
        return f"{iso(self.provenance.last_bar).replace('-', '').replace(':', '')}-{self.checksum[:8]}"

    def tensors_for(self, symbol: str) -> Tensors | None:
        """Return the tensors that decide on a symbol. If each was learned apart, one that was not has None."""
        return self._by_symbol.get(symbol) if self._by_symbol else self.tensors

    @cached_property
    def _by_symbol(self) -> dict[str, dict[str, Any]]:
        parts: dict[str, dict[str, Any]] = {name[:-1]: {} for name in self.tensors if name.endswith(_APART)}
        for key, tensor in self.tensors.items() if parts else ():
            symbol, _, name = key.partition(_APART)
            parts[symbol] |= {name: tensor} if name else {}
        return parts

    def other_symbols(self, symbols: Sequence[str]) -> str | None:
        """Name what it was trained on, if that is not these symbols."""
        settings = self.provenance.settings
        learned = settings.get("symbols") or [settings.get("symbol", each) for each in symbols]
        return None if set(symbols) <= set(learned) else str(settings["symbol"])


RULES = Model({}, Provenance({}, _NEVER, _NEVER, 0, 0, 0, {}, "cpu"))
"""Stands for the model of a policy that learns nothing."""


def joined_tensors(by_symbol: Mapping[str, Tensors]) -> Tensors:
    """Put the tensors of symbols that were learned apart into one model. An empty name marks each symbol."""
    return {
        f"{symbol}{_APART}{name}": tensor
        for symbol, tensors in by_symbol.items()
        for name, tensor in {"": np.zeros(1), **tensors}.items()
    }
