"""Reads and writes model files: safetensors with the provenance and a checksum. Nothing in them is a pickle."""

import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple, Self

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bot.errors import UserError
from strategies.features.rows import FeatureSet
from strategies.market.settings import MarketSettings
from strategies.model import FORMAT, Model, Provenance
from strategies.policy import PolicySettings
from strategies.settings import duration_text, parse_duration


def model_path(state_dir: Path, model: str) -> Path:
    return state_dir / "models" / f"{model}.safetensors"


def is_stored_model(path: Path) -> bool:
    """Say whether the daemon named this file, whole or partial."""
    return bool(re.fullmatch(r"\.?[0-9]{8}T[0-9]{6}Z-[0-9a-f]{8}\.safetensors(\.partial)?", path.name))


def save_model(model: Model, path: Path) -> None:
    """Write a model atomically."""
    metadata = {**model.metadata, "checksum": model.checksum}
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("wb") as file:
        file.write(save(dict(model.tensors), metadata))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def load_model(path: Path) -> Model:
    try:
        with safe_open(path, "numpy") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata.get("format") not in (FORMAT, "habibot-model-1"):
            raise UserError(f"{path}: not a model that this release of habibot can read")
        fields = json.loads(metadata["provenance"])
        if metadata["format"] == "habibot-model-1":
            fields["return_lower_bound"] = fields.pop("promise")
            del fields["fingerprint"]  # a sentence; the settings hold the same facts
        model = Model(tensors, Provenance(**fields), metadata)
        if model.checksum != metadata["checksum"]:
            raise ValueError("its checksum does not match")
    except FileNotFoundError:
        raise UserError(f"{path}: no such file; `habibot train` makes a model") from None
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: damaged, or not a model ({error}); train it again") from None
    return model


def load_model_for(strategy: MarketSettings, path: Path) -> Model:
    """Load a model, and refuse it if this strategy's inputs are not those that it was trained on."""
    model = load_model(path)
    try:
        learned = Fingerprint.of(model.provenance.settings)
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path}: its features are not ones that this release of habibot knows") from None
    if learned != (wanted := Fingerprint.of(strategy.model_dump(mode="json", include={"timeframe", "policy"}))):
        raise UserError(
            f"{path}: feature fingerprint mismatch: the model is an {learned}, but the settings ask for an {wanted}"
        )
    return model


class Fingerprint(NamedTuple):
    """What a model's inputs mean."""

    kind: str
    method: str | None
    features: FeatureSet
    timeframe: int

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        """Read it from a strategy's keys. A feature's key that is newer than they are takes its default."""
        policy = settings["policy"]
        features = PolicySettings(kind=policy["kind"], features=policy["features"], bars=policy["bars"]).inputs
        method = policy.get("method") if policy["kind"] == "mlp" else None
        return cls(policy["kind"], method, features, parse_duration(settings["timeframe"]))

    def __str__(self) -> str:
        method = f" by {self.method}" if self.method else ""
        return f"{self.kind} on {self.features}{method} at {duration_text(self.timeframe)}"
