"""Offers `bars`, `train` and `backtest` as functions. `keys` are a strategy's, nested as in a config."""

import warnings
from datetime import date, datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from bot import model_files
from bot.errors import UserError
from bot.files.market_data import MarketData
from bot.research.period import Period
from bot.research.resolve import StrategyArgs
from bot.research.workflows import Result, model_source, run_backtest, train_once
from bot.training.backends import backend_for
from habibot.history import History
from habibot.sources import Source, Sources, resolve_source
from strategies.model import Model

File: TypeAlias = str | PathLike[str]


def read_bars(source: Source, *, config: File | None = None, strategy: str | None = None, **keys: Any) -> History:
    """Read and check bars. The keys that matter here are `symbol`, `timezone` and `file`."""
    data = _resolve(source, config, strategy, keys, with_inputs=False)
    if data.strategy.is_portfolio:
        raise UserError("a History holds one symbol; read each alone, or give them all to backtest or train")
    return History.of(data.files[data.strategy.symbol], data.strategy)


def train(
    source: Sources,
    *,
    until: date | str | None = None,
    config: File | None = None,
    strategy: str | None = None,
    **keys: Any,
) -> Model:
    """Train one model on the last window of bars that open before `until`. A time without a zone is UTC."""
    try:
        moment = None if until is None else datetime.fromisoformat(str(until))
    except ValueError:
        raise UserError('until: write a time such as "2025-01-01" or "2025-01-01T12:00"') from None
    data = _resolve(source, config, strategy, keys | {"model": None})
    return train_once(data, backend_for(data.strategy, warnings.warn), moment)[0]


def backtest(
    source: Sources,
    *,
    model: Model | File | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    config: File | None = None,
    strategy: str | None = None,
    **keys: Any,
) -> Result:
    """Walk forward through the bars, retraining as the daemon would, or trading a frozen `model`.

    It trades from `start` to `end`, which are included. Earlier bars are only learned from.
    """
    period = Period.of(start, end, ("start", "end"))
    with TemporaryDirectory() as folder:
        if isinstance(model, Model):  # its settings are taken over and its fingerprint is checked as a file's are
            save_model(model, path := Path(folder, model.name))
            model = path
        data = _resolve(source, config, strategy, keys | ({"model": model} if model else {}))
        return run_backtest(data, model_source(data.strategy, warnings.warn), period, warnings.warn)


def save_model(model: Model, path: File) -> None:
    """Write a model to a file that `--model` and a strategy's `model` accept."""
    model_files.save_model(model, Path(path))


def load_model(path: File) -> Model:
    return model_files.load_model(Path(path))


def _resolve(
    source: Sources, config: File | None, name: str | None, keys: dict[str, Any], with_inputs: bool = True
) -> MarketData:
    keys = {key: str(value) if isinstance(value, PathLike) else value for key, value in keys.items()}
    data = resolve_source(source, StrategyArgs(Path(config) if config else None, name), keys, with_inputs)
    for note in data.notes if with_inputs else ():  # they are about trading
        warnings.warn(note, stacklevel=3)
    return data
