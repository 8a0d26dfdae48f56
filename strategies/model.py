"""A trained model, with everything needed to say where it came from and whether it fits."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strategies.market.bars import iso
from strategies.policy import Tensors


@dataclass(frozen=True)
class Provenance:
    fingerprint: str
    settings: dict[str, Any]  # the strategy's keys that say how the model trades
    first_bar: int
    last_bar: int
    seed: int
    score: float
    promise: float
    diagnostics: Mapping[str, float]
    device: str

    def to_json(self) -> str:
        return json.dumps(vars(self), sort_keys=True)


@dataclass(frozen=True, eq=False)
class Model:
    tensors: Tensors
    provenance: Provenance

    @cached_property
    def checksum(self) -> str:
        digest = hashlib.sha256(self.provenance.to_json().encode())
        for name, tensor in sorted(self.tensors.items()):
            digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode() + tensor.tobytes())
        return digest.hexdigest()

    @cached_property
    def name(self) -> str:
        return f"{iso(self.provenance.last_bar).replace('-', '').replace(':', '')}-{self.checksum[:8]}"
