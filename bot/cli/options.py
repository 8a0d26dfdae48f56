"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_CONFIG = Path("habibot.yaml")

BarsFile = Annotated[Path, Argument(metavar="FILE", help="A file of bars.", show_default=False)]
ConfigFile = Annotated[Path, Option("--config", "-c", metavar="CFG", help="The config file.")]
OptionalConfig = Annotated[
    Path | None, Option("--config", "-c", metavar="CFG", help="Take the strategy from a config.")
]
StrategyName = Annotated[str | None, Option(metavar="NAME", help="Which strategy, if the config has several.")]
PolicyKind = Annotated[str | None, Option(metavar="KIND", help="The kind of policy: mlp.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="Start from a preset, such as classic.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a strategy's key, such as training.every=5d.")
]
Symbol = Annotated[str | None, Option(metavar="NAME", help="What the bars are of. By default, from the file's name.")]
Timezone = Annotated[
    str | None, Option(metavar="ZONE", help="The zone of times that name none: UTC, broker, UTC+2, Europe/Athens...")
]
DeviceChoice = Annotated[str | None, Option(metavar="auto|cpu|cuda", help="Where to train.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
