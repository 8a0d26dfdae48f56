"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DEFAULT_CONFIG = Path("habibot.yaml")

BarsFile = Annotated[Path, Argument(metavar="FILE", help="A file of bars.", show_default=False)]
ConfigFile = Annotated[Path, Option("--config", "-c", metavar="CFG", help="The config file.")]
OptionalConfig = Annotated[
    Path | None, Option("--config", "-c", metavar="CFG", help="Take the strategy from a config.")
]
StrategyName = Annotated[str | None, Option(metavar="NAME", help="Which strategy, if the config has several.")]
PolicyKind = Annotated[str | None, Option(metavar="KIND", help="The kind of policy: mlp or habi.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="Start from a preset, such as classic.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a strategy's key, such as training.every=5d.")
]
Symbol = Annotated[str | None, Option(metavar="NAME", help="What the bars are of. By default, from the file's name.")]
DeviceChoice = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="Where to train.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

Reading = dict[str, Any]  # the strategy's keys that the options below stand for


def _text(metavar: str, about: str) -> Any:
    return Annotated[str | None, Option(metavar=metavar, help=about)]


_READING = {
    "timezone": _text("ZONE", "The zone of times that name none: UTC, broker, UTC+2, Europe/Athens..."),
    "file.ignore_zone": Annotated[
        bool | None, Option("--ignore-zone", help="Read times in --timezone even if the file states a zone.")
    ],
    "file.columns": _text("LIST", "The columns in order, as time,open,high,low,close,-,volume; or as close=Last."),
    "file.date_format": _text("FORMAT", "The order in dates: dmy, mdy or ymd; or a format such as %d/%m/%Y."),
    "file.decimal": _text("dot|comma", "The decimal mark."),
    "file.stamped": _text("open|close", "Which end of its bar a time is."),
    "file.ticker": _text("NAME", "Which instrument, if the file has several."),
    "file.resample": _text("TIMEFRAME", "Make longer bars of the file's, such as 1h."),
    "file.widen": Annotated[bool | None, Option("--widen", help="Stretch highs and lows to hold opens and closes.")],
}


def reads_bars(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that say how to read a file. It receives them together, as `reading`."""
    names = {key: key.removeprefix("file.") for key in _READING}

    @wraps(command)
    def with_options(**given: Any) -> None:
        reading = {key: given.pop(name) for key, name in names.items()}
        command(**given, reading=reading)

    own = [parameter for parameter in signature(command).parameters.values() if parameter.name != "reading"]
    added = [Parameter(names[key], Parameter.KEYWORD_ONLY, default=None, annotation=_READING[key]) for key in names]
    with_options.__dict__["__signature__"] = signature(command).replace(parameters=own + added)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return with_options
