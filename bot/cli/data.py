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
    from strategies.market.settings import MarketSettings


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
    words: Annotated[
        list[str] | None,
        Argument(metavar="[SYMBOL... TIMEFRAME]", help="Such as EURUSD 15m. By default the strategy's."),
    ] = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: options.StrategyName = None,
    since: Annotated[
        datetime | None,
        Option("--from", metavar="DATE", help="UTC. By default a year ago, and for a folder at least 3,000 bars."),
    ] = None,
    until: Annotated[datetime | None, Option("--to", metavar="DATE", help="UTC. By default now.")] = None,
    out: Annotated[
        Path | None,
        Option(metavar="CSV|DIR", help="By default SYMBOL_TIMEFRAME.csv; for several symbols `history`, or bars."),
    ] = None,
) -> None:
    """Fetch history from the config's broker. Run it again to go on, or to add the latest bars."""
    from bot import logs
    from bot.config.load import load_part
    from bot.config.schema import BrokerConfig
    from bot.feeds.basket import download_basket
    from bot.feeds.download import Download, file_name
    from bot.mqtt import run_with_mqtt
    from bot.venues.venue import open_venue
    from strategies.market.bars import seconds

    if (broker := load_part(BrokerConfig, config).broker) is None:
        raise UserError(f"{config} has no `broker` section to download from")
    members, history = (_typed_terms(words), None) if words else _strategy_terms(config, strategy)
    end = min(seconds(until) if until else 2**62, int(time.time()))
    start = max(seconds(since), 0) if since else None
    if (start or 0) >= end:
        raise UserError("--from must lie before --to, and in the past")
    if is_basket := len(members) > 1 or bool(out and out.is_dir()):
        path = out or history or Path("bars")
        if path.suffix == ".csv" or path.is_file():
            raise UserError(f"{path}: several symbols need a folder; name one with --out")
    else:
        path = out or Path(file_name(members[0]))
        if path.suffix != ".csv":
            raise UserError(f"--out {path}: it writes plain CSV, so end the name in .csv, or name a folder that exists")
        require_writable(path, config)
    logs.configure()

    async def fetch() -> tuple[list[str], list[str]]:
        async with open_venue(broker, "hbread") as venue:
            with progress_bar("Downloading", 1000) as show:

                def progress(share: float) -> None:
                    show(int(1000 * share))

                if is_basket:
                    return await download_basket(venue, members, start, end, path, progress)
                await (one := Download(members[0], path)).run(venue, start, end, progress)
                return [f"Added {one.added:,} bars to {path}", *one.notes], []

    lines, failures = run_with_mqtt(fetch())
    for line in lines:
        print(line)
    if failures:
        raise UserError("\n".join(failures))


def _typed_terms(words: list[str]) -> list["MarketSettings"]:
    from bot.config.load import validated
    from strategies.market.settings import MarketSettings

    symbols = dict.fromkeys(symbol.strip() for word in words[:-1] for symbol in word.split(",") if symbol.strip())
    if not symbols or not re.fullmatch(r"[0-9.]+ ?[a-z]*|[MHDW][0-9]+", words[-1], re.IGNORECASE):
        raise UserError("after the symbols, write a timeframe such as 15m or 4h")
    return [validated(MarketSettings, {"symbol": each, "timeframe": words[-1]}, lambda _: "") for each in symbols]


def _strategy_terms(config: Path, name: str | None) -> tuple[list["MarketSettings"], Path | None]:
    """Return the terms of each symbol that a strategy reads, and its `history`."""
    from bot.config.load import choose_strategy, load_config
    from strategies.market.settings import MarketSettings

    settings = load_config(config)
    strategy = settings.strategies[choose_strategy(settings, name)]
    shared = {key: getattr(strategy, key) for key in ("timeframe", "account", "instrument", "costs")}
    return [MarketSettings.model_construct(symbol=symbol, **shared) for symbol in strategy.streams], strategy.history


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
