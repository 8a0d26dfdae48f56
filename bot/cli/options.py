"""Declares the arguments and options that several commands share."""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DEFAULT_CONFIG = Path("habibot.yaml")

BarsFile = Annotated[Path, Argument(metavar="FILE", help="A file of bars.", show_default=False)]
BarsPaths = Annotated[
    list[Path], Argument(metavar="PATH...", help="A file of bars, or several, or their folder.", show_default=False)
]
From = Annotated[str | None, Option("--from", metavar="DATE", help="Trade from here, in UTC; earlier bars only teach.")]
To = Annotated[str | None, Option("--to", metavar="DATE", help="Stop after this day or time, in UTC.")]
ConfigFile = Annotated[Path, Option("--config", "-c", metavar="CFG", help="The config file.")]
OptionalConfig = Annotated[
    Path | None, Option("--config", "-c", metavar="CFG", help="Take the strategy from a config.")
]
StrategyName = Annotated[str | None, Option(metavar="NAME", help="Which strategy, if the config has several.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a strategy's key, such as training.every=5d.")
]
Symbol = Annotated[str | None, Option(metavar="NAME", help="What the bars are of, or which of a folder's to trade.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Command = Callable[..., None]
FileKeys = dict[str, Any]  # the strategy's keys that the options below stand for


def _text(metavar: str, about: str) -> Any:
    return Annotated[str | None, Option(metavar=metavar, help=about)]


_FILE_OPTIONS = {
    "timezone": _text("ZONE", "The zone of times that name none: UTC, broker, UTC+2, Europe/Athens..."),
    "file.ignore_zone": Annotated[
        bool | None, Option("--ignore-zone", help="Read times in --timezone even if the file states a zone.")
    ],
    "file.columns": _text("LIST", "The columns in order, as time,open,high,low,close,-,volume; or as close=Last."),
    "file.date_format": _text("FORMAT", "The order in dates: dmy, mdy or ymd; or a format such as %d/%m/%Y."),
    "file.decimal": _text("dot|comma|32nds", "The decimal mark."),
    "file.spread_unit": _text("points|pips|price|bps|percent", "What the spread column counts in."),
    "file.stamped": _text("open|close", "Which end of its bar a time is."),
    "file.ticker": _text("NAME", "Which instrument, if the file has several."),
    "file.resample": _text("TIMEFRAME", "Make longer bars of the file's, such as 1h."),
    "file.widen": Annotated[bool | None, Option("--widen", help="Stretch highs and lows to hold opens and closes.")],
    "file.jumps": _text("LIST", "What doubtful jumps are, as 2024-06-10=split; or real, drop, or a split's ratio."),
    "file.untradeable": Annotated[
        bool | None, Option("--untradeable", help="Read bars that nobody could trade, such as Heikin-Ashi.")
    ],
}

_STRATEGY_OPTIONS = {  # in the order of the fields of `StrategyArgs`
    "config": OptionalConfig,
    "strategy": StrategyName,
    "preset": _text("NAME", "Start from a preset, such as classic."),
    "assignments": Assignments,
}
_SHORTHANDS = {  # each option's strategy key, and its declaration
    "policy": ("policy.kind", _text("KIND", "The policy: mlp, habi, trend, or the .py file of your own.")),
    "symbol": ("symbol", Symbol),
    "device": ("training.device", _text("auto|cpu|cuda", "What to train on.")),
    "cluster": ("training.cluster.address", _text("ADDRESS", "A Dask cluster to work on, as tcp://HOST:PORT.")),
    "model": ("model", _text("M", "Trade this model, frozen, instead of retraining.")),
}


def with_file_options(command: Command) -> Command:
    """Add the options that say how to read a file. The command receives them together, as `file_keys`."""
    return _add_options(command, "file_keys", _FILE_OPTIONS, lambda given: given)


def with_strategy_args(*shorthands: str) -> Callable[[Command], Command]:
    """Add the options that choose a strategy and read its file. The command receives them together, as `args`."""

    def gather(given: dict[str, Any]) -> object:
        from bot.research.resolve import StrategyArgs

        config, strategy, preset, assignments = map(given.pop, _STRATEGY_OPTIONS)
        keys = {_SHORTHANDS[name][0]: given.pop(name) for name in shorthands}
        return StrategyArgs(config, strategy, preset, assignments or (), keys | given)

    declared = _STRATEGY_OPTIONS | {name: _SHORTHANDS[name][1] for name in shorthands} | _FILE_OPTIONS
    return lambda command: _add_options(command, "args", declared, gather)


def _add_options(
    command: Command, into: str, declared: Mapping[str, Any], gather: Callable[[dict[str, Any]], object]
) -> Command:
    """Replace the command's parameter `into` with the declared options, and pass it what `gather` makes of them."""
    names = {key: key.removeprefix("file.") for key in declared}

    @wraps(command)
    def with_options(**given: Any) -> None:
        gathered = gather({key: given.pop(name) for key, name in names.items()})
        command(**given, **{into: gathered})

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != into]
    added = [Parameter(names[key], Parameter.KEYWORD_ONLY, default=None, annotation=declared[key]) for key in names]
    with_options.__dict__["__signature__"] = signature(command).replace(parameters=own + added)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return with_options
