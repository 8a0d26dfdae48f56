"""Settles the strategy for a command that takes a file of bars."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from bot.config.load import nested, parse_assignments, preset, strategy_keys, validated, with_model
from bot.config.schema import Strategy
from bot.errors import UserError
from bot.feeds.files import BarFile, read_bars
from strategies.market.instrument import InstrumentSettings, instrument
from strategies.settings import merged


@dataclass(frozen=True)
class Choices:
    """What the command line said. Later fields win: a frozen model's own settings, the config, a preset, then keys."""

    config: Path | None = None
    strategy: str | None = None
    preset: str | None = None
    assignments: Sequence[str] = ()
    options: dict[str, Any] | None = None  # options that are short for a key, such as --timezone


def settle(path: Path, choices: Choices) -> tuple[Strategy, BarFile]:
    typed = parse_assignments(choices.assignments)
    for key, value in (choices.options or {}).items():
        if value is not None:
            typed = merged(typed, nested(key, str(value)))

    if choices.strategy and not choices.config:
        raise UserError("--strategy chooses from a config; name that with -c")
    keys = strategy_keys(choices.config, choices.strategy) if choices.config else {}
    if name := choices.preset or typed.get("preset"):
        keys = merged(keys, preset(str(name)))
    keys = with_model(merged(keys, typed), Path())

    def strategy(symbol: str, timeframe: int) -> Strategy:
        return validated(Strategy, {"symbol": symbol, "timeframe": timeframe} | keys, lambda _: "")

    draft = strategy(_symbol(path), timeframe=1)  # mistakes in the settings are told before a large file is read
    file = read_bars(path, draft.timezone, draft.timeframe if "timeframe" in keys else None, draft.file)
    return strategy(_symbol(path, file.ticker), file.timeframe), file


def _symbol(path: Path, ticker: str | None = None) -> str:
    """The part of the ticker or the file's name that is a known kind of symbol, as in DAT_ASCII_EURUSD_M1.

    Or else the ticker, or the name's first word.
    """
    name = f"{ticker or ''} {path.name.split('.')[0]}"
    words = [word for word in re.split(r"[\W_]+", name) if word] or ["UNKNOWN"]
    for candidate in (*words, *map("".join, pairwise(words))):
        named = instrument(candidate, InstrumentSettings())
        if named.kind != "other":
            return f"{named.base}{named.quote}"
    return (ticker or words[0])[:64]
