"""Builds a sweep's trials from its files and `--grid` options, and reports any mistake before work starts."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from bot.config.document import YamlDocument
from bot.config.file import FileSettings
from bot.config.load import nested
from bot.config.strategy import StrategySettings
from bot.errors import UserError
from bot.files import BarFile, read_bars
from bot.files.folder import list_files
from bot.files.market_data import MarketData
from bot.release import release
from bot.research.period import WHOLE, Period
from bot.research.resolve import StrategyArgs, resolve_data, without_terms
from bot.training.frozen import frozen_model
from strategies.market.instrument import Instrument
from strategies.model import Model
from strategies.plugins import code_digest
from strategies.settings import merged

MAX_TRIALS = 10_000


class Trial(NamedTuple):
    """Holds all that one backtest of a sweep needs to run in any process."""

    path: Path
    point: dict[str, str]  # its value of each grid key, as text
    data: MarketData
    period: Period
    frozen: Model | None
    cache_key: str  # changes with anything that could change the result

    @property
    def strategy(self) -> StrategySettings:
        return self.data.strategy


def build_trials(paths: Sequence[Path], grid: Sequence[str], args: StrategyArgs, period: Period = WHOLE) -> list[Trial]:
    """Make a trial of each point of the grid on each path. A folder is one portfolio."""
    axes = parse_grid(grid)
    paths = list(dict.fromkeys(paths))
    if (count := len(paths) * math.prod(map(len, axes.values()))) > MAX_TRIALS:
        raise UserError(f"the files and the grid make {count:,} backtests, and the limit is {MAX_TRIALS:,}")
    points, clusters = [], set()
    for values in product(*axes.values()):
        point = {key: _format_value(value) for key, value in zip(axes, values, strict=True)}
        with _errors_at(point):
            keys: dict[str, Any] = reduce(merged, map(nested, axes, values), {})
            clusters.add(without_terms(args.to_keys(keys))[0].training.cluster)
        points.append((point, keys))
    if len(clusters) > 1:
        raise UserError("a sweep runs on one cluster; take training.cluster out of the grid")

    cache = _BarCache()
    trials = []
    for (path, found), (point, keys) in product([(path, list_files([path])) for path in paths], points):
        with _errors_at(point):
            strategy = (data := resolve_data(found, args, keys, cache.read)).strategy
            data = replace(data, notes=[*data.notes, *period.check(data)])
            frozen = frozen_model(strategy)
        settings = strategy.model_dump_json(exclude={"model": True, "training": {"cluster"}})
        settings += str(sorted(strategy.training.model_fields_set & {"window"}))  # a default one fits the history
        members = [member.model_dump_json() for member in strategy.members if member is not strategy]
        bars = (
            {symbol: cache.digest(file) for symbol, file in data.files.items()},
            data.strategy.rates,
            data.assumed,
            period,
        )
        parts = release(), bars, settings, members, code_digest(strategy.policy), frozen and frozen.checksum
        trials.append(Trial(path, point, data, period, frozen, hashlib.sha256(repr(parts).encode()).hexdigest()))
    return trials


def parse_grid(grid: Sequence[str]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for axis in grid:
        key, _, text = (part.strip() for part in axis.partition("="))
        values = YamlDocument(f"[{text}]", f"--grid {key}").data
        if not key or not values or not isinstance(values, list):
            raise UserError(f"--grid {axis}: write KEY=V1,V2, such as training.every=1d,5d")
        if key in axes:
            raise UserError(f"--grid {key} is given twice; put its values in one list")
        axes[key] = list({_format_value(value): value for value in values}.values())
    return axes


def format_point(point: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in point.items())


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_value(each)}" for key, each in value.items()) + "}"
    return "null" if value is None else str(value)


@contextmanager
def _errors_at(point: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"with {format_point(point)}: {error}" if point else str(error)) from None


class _BarCache:
    """Reads and hashes a file once for each way of reading it, so that its trials share the bars."""

    def __init__(self) -> None:
        self._files: dict[object, BarFile] = {}
        self._digests: dict[int, str] = {}

    def read(
        self,
        path: Path,
        timezone: str,
        timeframe: int | None,
        settings: FileSettings,
        instrument: Instrument,
        columns: Sequence[str],
    ) -> BarFile:
        if (way := (path, timezone, timeframe, settings.model_dump_json(), instrument, *columns)) not in self._files:
            file = self._files[way] = read_bars(path, timezone, timeframe, settings, instrument, columns)
            self._digests[id(file)] = (
                hashlib.sha256(file.bars.tobytes()).hexdigest()
                + f"{file.bars.dtype.names} {file.timezone} {file.spreads}"
            )
        return self._files[way]

    def digest(self, file: BarFile) -> str:
        return self._digests[id(file)]
