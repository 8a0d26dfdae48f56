"""Writes a dataset's study, validation and test files, a block of rows at a time."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files.table import to_arrow
from bot.training.backends import device_for
from kernels.arrays import Integers
from strategies.datasets.dataset import Dataset
from strategies.datasets.labels import NAMES
from strategies.features.rows import Scaling
from strategies.market.bars import Bars, iso
from strategies.market.market import Market
from strategies.mlp.settings import MlpSettings

Progress = Callable[[int], None]
SETS = {2: ("study", "test"), 3: ("study", "validation", "test")}
FORMATS = "csv", "parquet"


class ExportOptions(NamedTuple):
    shares: Sequence[float]
    format: str
    scaled: bool
    times: bool


def write_dataset(
    strategy: StrategySettings, bars: Bars, folder: Path, export: ExportOptions, progress: Progress
) -> dict[str, Any]:
    """Write the sets, scaling.json and dataset.json in `folder`, and return the facts that dataset.json holds."""
    policy = strategy.policy
    if not isinstance(policy, MlpSettings):
        raise UserError("a dataset takes its labels from an MLP's settings; leave the policy out, or choose mlp")
    if policy.other_symbols:
        raise UserError(f"a dataset is made of one file; remove the features that read {policy.other_symbols[0]}")
    market = Market.observe(strategy, bars[: policy.lookback])
    data = Dataset(bars, policy.inputs, policy.fit.labels.of(bars, market.point or 0))
    sets = dict(zip(SETS[len(export.shares)], data.split(export.shares), strict=True))
    if empty := [name for name, rows in sets.items() if len(rows) < 2]:
        raise UserError(
            f"there are {len(bars):,} bars, which leave the {empty[0]} set empty: {policy.inputs.lookback} lead up to "
            "the first row, and each set needs enough after that for its labels to settle"
        )

    scaling = data.scaling(sets["study"])
    facts: dict[str, Any] = {
        "inputs": policy.inputs.width,
        "targets": len(NAMES),
        "features": str(policy.inputs),
        "labels": policy.fit.labels.model_dump(),
        "scaled": export.scaled,
    }
    if policy.fit.kohonen:
        sets["study"], entropy = data.sampled(
            sets["study"], policy.fit.kohonen, device_for(strategy), strategy.training.seed
        )
        facts["entropy"] = {"H0": entropy.random, "H": entropy.sampled, "Hmax": entropy.most}
    for name, rows in sets.items():
        _write_set(folder / f"{name}_data.{export.format}", data, rows, scaling, export, progress)
        first, last = bars["time"][rows[[0, -1]]]
        facts[name] = {"rows": len(rows), "first_bar": iso(first), "last_bar": iso(last)}

    scales = zip(policy.inputs.names, *(part.tolist() for part in scaling), strict=True)
    columns = {name: {"centre": centre, "divisor": divisor} for name, centre, divisor in scales}
    for name, content in (("scaling", columns), ("dataset", facts)):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    return facts


def _write_set(
    path: Path, data: Dataset, rows: Integers, scaling: Scaling, export: ExportOptions, progress: Progress
) -> None:
    fields = [("time", pa.timestamp("s", "UTC"))] * export.times
    schema = pa.schema([*fields, *((name, pa.float32()) for name in (*data.inputs.names, *NAMES))])
    if export.format == "csv":
        writer = csv.CSVWriter(path, schema, write_options=csv.WriteOptions(quoting_header="none"))
    else:
        writer = parquet.ParquetWriter(path, schema, use_dictionary=False)
    with writer:
        for block, inputs in data.blocks(rows):
            features = scaling.apply(inputs) if export.scaled else inputs
            values = np.vstack([features.T, data.targets(block).T], dtype=np.float32)
            times = [to_arrow(data.bars["time"][block]).cast(kind) for _, kind in fields]
            writer.write_table(pa.Table.from_arrays([*times, *map(to_arrow, values)], schema=schema))
            progress(int(block[-1]))
