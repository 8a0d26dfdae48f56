"""Defines the commands that fetch, inspect and export bars: `download`, `bars` and `dataset`."""

import json
import re
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bot.cli import options
from bot.cli.output import print_facts, progress_bar, require_writable
from bot.errors import UserError
from bot.text import table

if TYPE_CHECKING:
    from bot.research.resolve import StrategyArgs


@options.with_file_options
def bars(
    file: options.BarsFile,
    out: Annotated[Path | None, Option(metavar="CSV", help="Write the bars to this file, clean.")] = None,
    config: options.OptionalConfig = None,
    strategy: options.StrategyName = None,
    assignments: options.Assignments = None,
    symbol: options.Symbol = None,
    as_json: options.AsJson = False,
    *,
    file_keys: options.FileKeys,
) -> None:
    """Show how a file of bars is read, and write it clean."""
    import numpy as np

    from bot.files import write_bars
    from bot.research.resolve import StrategyArgs, resolve_strategy
    from strategies.market.bars import iso
    from strategies.market.market import Market
    from strategies.market.points import point_for, to_points
    from strategies.settings import duration_text

    if out:
        require_writable(out, file, config)
    args = StrategyArgs(config, strategy, None, assignments or (), {"symbol": symbol, **file_keys})
    settings, read = resolve_strategy(file, args)
    if out:
        write_bars(out, read.charged(settings), settings.contract)

    times = read.bars["time"]
    spreads = to_points(read.bars["spread"][read.bars["spread"] > 0], point_for(read.bars, settings.contract))
    pauses = np.diff(times) - read.timeframe
    gaps = np.flatnonzero(pauses > (3600 if read.timeframe > 3600 else 0))  # the clocks may add an hour to a bar
    longest = int(pauses.argmax()) if len(gaps) else None
    longest_gap = None if longest is None else f"{duration_text(int(pauses[longest]))} until {iso(times[longest + 1])}"
    assumed = Market.observe(settings, read.bars[: settings.policy.lookback]).assumptions()
    facts: dict[str, Any] = read.facts | {
        "bars": len(times),
        "first_bar": iso(times[0]),
        "last_bar": iso(times[-1]),
        "timeframe": assumed.pop("timeframe"),
        "timezone": read.timezone,
        "point": assumed.pop("point"),
        "gaps": len(gaps),
        "longest_gap": longest_gap,
        "with_spread": len(spreads),
        "median_spread": float(np.median(spreads)) if len(spreads) else None,
    }
    if read.spreads.narrowest:
        facts["spreads"] = "each bar's narrowest, as MetaTrader stores it; at least the typical one is charged"
    if not as_json:
        facts["columns"] = ", ".join(f"{role}={name}" for role, name in facts["columns"].items())
        facts["unused"] = ", ".join(facts["unused"]) or None
    print_facts(facts, assumed, as_json)


def download(
    symbol: Annotated[str | None, Argument(help="By default the strategy's.", show_default=False)] = None,
    timeframe: Annotated[str | None, Argument(help="Such as 15m.", show_default=False)] = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: options.StrategyName = None,
    since: Annotated[datetime | None, Option("--from", metavar="DATE", help="UTC. By default a year ago.")] = None,
    until: Annotated[datetime | None, Option("--to", metavar="DATE", help="UTC. By default now.")] = None,
    out: Annotated[Path | None, Option(metavar="CSV", help="By default SYMBOL_TIMEFRAME.csv.")] = None,
) -> None:
    """Fetch history from the config's broker. Run it again to go on, or to add the latest bars."""
    from pydantic import ValidationError

    from bot import logs
    from bot.config.load import choose_strategy, load_config, load_part
    from bot.config.schema import BrokerConfig
    from bot.feeds.download import download
    from bot.mqtt import run_with_mqtt
    from bot.venues.venue import open_venue
    from strategies.market.bars import seconds
    from strategies.market.settings import MarketSettings
    from strategies.settings import duration_text

    if (broker := load_part(BrokerConfig, config).broker) is None:
        raise UserError(f"{config} has no `broker` section to download from")
    if symbol is None:
        settings = load_config(config)
        terms: MarketSettings = settings.strategies[choose_strategy(settings, strategy)]
    else:
        try:
            terms = MarketSettings.model_validate({"symbol": symbol, "timeframe": timeframe})
        except ValidationError:
            raise UserError("after the symbol, write a timeframe such as 15m or 4h") from None
    end = min(seconds(until) if until else 2**62, int(time.time()))
    start = max(seconds(since), 0) if since else None
    if (start or 0) >= end:
        raise UserError("--from must lie before --to, and in the past")
    path = out or Path(f"{re.sub(r'[^A-Za-z0-9]+', '_', terms.symbol)}_{duration_text(terms.timeframe)}.csv")
    if path.suffix != ".csv":
        raise UserError(f"--out {path}: it writes plain CSV, so end the name in .csv")
    require_writable(path, config)
    logs.configure()

    async def fetch() -> int:
        async with open_venue(broker, "hbread") as venue:
            with progress_bar("Downloading", 1000) as progress:
                return await download(venue, terms, start, end, path, lambda share: progress(int(1000 * share)))

    print(f"Added {run_with_mqtt(fetch()):,} bars to {path}")


@options.with_strategy_args("symbol", "device")
def dataset(
    file: options.BarsFile,
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    split: Annotated[str, Option(metavar="SHARES", help="Study/validation/test, or study/test.")] = "60/20/20",
    kohonen: Annotated[str | None, Option(metavar="PERCENT", help="Thin the study set to this, such as 80%.")] = None,
    kind: Annotated[str, Option("--format", metavar="csv|parquet")] = "csv",
    scaled: Annotated[bool, Option("--scaled/--unscaled", help="Whether to apply the scaling.")] = True,
    times: Annotated[bool, Option("--times", help="Add a first column with each row's time.")] = False,
    as_json: options.AsJson = False,
    *,
    args: "StrategyArgs",
) -> None:
    """Write training, validation and test sets, split by time. Without a config the preset is zigzag."""
    from bot.files.folder import list_files
    from bot.research.dataset import FORMATS, ExportOptions, write_dataset
    from bot.research.resolve import resolve_data

    if not re.fullmatch(r"[1-9][0-9]?(/[1-9][0-9]?){1,2}", split):
        raise UserError("--split: write two or three whole shares, such as 80/20 or 60/20/20")
    if kind not in FORMATS:
        raise UserError(f"--format: choose {' or '.join(FORMATS)}")
    if any(out.glob("*_data.*")):  # a set left from another split would overlap the new ones
        raise UserError(f"{out} already holds a dataset; remove it, or choose another folder")
    if not args.config and not args.preset:
        args = replace(args, preset="zigzag")
    data = resolve_data(list_files([file]), args, {"policy": {"fit": {"kohonen": kohonen}}} if kohonen else {})
    if data.strategy.is_portfolio:
        raise UserError("a dataset holds the rows of one symbol; choose it with --symbol")
    bars = data.panel().bars[0]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with progress_bar("Writing", len(bars)) as progress:
            export = ExportOptions([int(share) for share in split.split("/")], kind, scaled, times)
            facts = write_dataset(data.strategy, bars, out, export, progress) | {"timezone": data.timezone}
    except OSError as error:
        raise UserError(f"cannot write in {out}: {error}") from None
    print(json.dumps(facts, indent=2) if as_json else table(facts))
