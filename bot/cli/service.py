"""Defines the commands that run the daemon, feed it, and read or copy its state."""

import csv
import json
import os
import signal
import sys
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bot.cli import options
from bot.cli.output import note, progress_bar
from bot.errors import UserError


def run(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Run the daemon until SIGTERM or Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # until the loop takes over, there is nothing to save
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    import asyncio

    import structlog

    from bot import logs
    from bot.config.load import load_config

    broken: dict[str, UserError] = {}
    settings = load_config(config, broken)
    from bot.service.daemon import Daemon

    logs.configure(settings.log.level, settings.log.format)
    try:
        asyncio.run(Daemon(settings, lambda: load_config(config), broken=broken).until_signalled())
    except UserError as error:
        if settings.log.format != "json":
            raise
        structlog.get_logger().error("stopped", cause=str(error))
        raise Exit(2) from None


@options.with_file_options
def replay(
    paths: options.BarsPaths,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: options.StrategyName = None,
    rate: Annotated[float | None, Option(min=0.001, metavar="N", help="At most this many bars a second.")] = None,
    *,
    file_keys: options.FileKeys,
) -> None:
    """Publish the bars of a file or a folder on MQTT, no faster than the daemon takes them."""
    import asyncio

    from bot import logs
    from bot.config.load import load_config
    from bot.feeds.messages import Stream
    from bot.feeds.replay import Replay
    from bot.files import refuse_future
    from bot.files.folder import list_files
    from bot.research.resolve import StrategyArgs, resolve_data

    logs.configure()
    if (feed := load_config(config).feed).kind != "mqtt":
        raise UserError(f"{config} takes its bars from the broker; to replay a file, set `feed: mqtt`")
    data = resolve_data(list_files(paths), StrategyArgs(config, strategy, shorthands=file_keys))
    settings, terms = data.strategy, {symbol: data.strategy.terms_of(symbol) for symbol in data.files}
    bars = {symbol: file.charged(terms[symbol]) for symbol, file in data.files.items()}
    for path, own in zip(data.paths, bars.values(), strict=False):
        refuse_future(path, own, settings.timeframe)
    for text in data.notes:
        note(text)
    total, points = sum(map(len, bars.values())), {symbol: each.contract.point for symbol, each in terms.items()}
    with progress_bar("Replaying", total) as progress:
        asyncio.run((publisher := Replay(bars, settings.timeframe, rate, progress, points)).run(feed))
    where = (
        f"of {len(bars)} symbols"
        if len(bars) > 1
        else f"on {Stream(settings.symbol, settings.timeframe).topic('bars')}"
    )
    skipped = f"; the daemon was already past {publisher.skipped:,} more" if publisher.skipped else ""
    print(f"Replayed {total - publisher.skipped:,} bars {where}{skipped}")


def status(
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: Annotated[
        str | None, Option(metavar="NAME", help="Show this strategy in full, with its symbols.")
    ] = None,
    as_json: options.AsJson = False,
    watch: Annotated[bool, Option("--watch", help="Refresh it every second, until Ctrl-C.")] = False,
) -> None:
    """Show what each strategy is doing, and why it is not trading."""
    from bot.config.load import load_config
    from bot.service.health.status import status
    from bot.service.health.status_text import status_text

    broken: dict[str, UserError] = {}
    settings = load_config(config, broken)

    def text() -> str:
        report = status(settings, strategy, broken)
        if as_json:
            return json.dumps(report, indent=None if watch else 2)
        return status_text(report, in_detail=strategy is not None)

    if not watch:
        print(text())
        return
    home = "\x1b[H\x1b[J" if sys.stdout.isatty() and not as_json else ""
    with suppress(KeyboardInterrupt):
        while True:
            print(home + text(), flush=True)
            time.sleep(1)


def trades(
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: options.StrategyName = None,
    real: Annotated[bool, Option("--real", help="The real account's fills, with fees and slippage.")] = False,
    fills: Annotated[
        bool, Option("--fills", help="The virtual account's fills, as `backtest --fills` writes them.")
    ] = False,
) -> None:
    """Print the virtual account's closed trades as CSV."""
    from bot.config.load import choose_strategy, load_config
    from bot.engine.trade import basket_lines, csv_lines, fill_lines
    from bot.execution.ledger import Ledger, statement
    from bot.store.journal import Journal

    settings = load_config(config)
    with Journal(settings.state_dir) as journal:
        name = strategy if strategy and journal.strategy(strategy) else choose_strategy(settings, strategy)
        if real:
            csv.writer(sys.stdout, lineterminator="\n").writerows(statement(Ledger(journal), name))
        elif fills:
            sys.stdout.writelines(fill_lines(journal.virtual_fills(name)))
        elif (row := journal.strategy(name)) and row.identity.members:
            sys.stdout.writelines(basket_lines(list(journal.symbol_trades(name))))
        else:
            sys.stdout.writelines(csv_lines(journal.trades(name)))
        sys.stdout.flush()


class ModelAction(StrEnum):
    LIST = "list"
    PIN = "pin"
    UNPIN = "unpin"
    ROLLBACK = "rollback"


def models(
    action: Annotated[ModelAction, Argument(help="`rollback` pins the previous model.")] = ModelAction.LIST,
    model: Annotated[str | None, Argument(help="The one to pin; by default the serving one.")] = None,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: options.StrategyName = None,
    as_json: options.AsJson = False,
) -> None:
    """List a strategy's models, pin one, or roll back."""
    from bot.config.load import choose_strategy, load_config
    from bot.service.control.socket import Command, send
    from bot.service.health.status import trainings

    settings = load_config(config)
    name = choose_strategy(settings, strategy)
    if action != ModelAction.LIST:
        command = Command.model_validate({"action": action.value, "strategy": name, "model": model})
        print(send(settings.state_dir, command))
    elif as_json:
        print(json.dumps(trainings(settings, name), indent=2))
    else:
        print(f"{'model':<27}{'took effect':<22}{'reason':<11}state")
        for each in trainings(settings, name):
            print(f"{each['model'] or 'none':<27}{each['took_effect']:<22}{each['reason']:<11}{each['state']}")


def backup(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")],
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Copy the journal and the models, also while the daemon runs."""
    from bot.config.load import load_state_dir
    from bot.store.backup import back_up

    print(f"Copied the journal and {back_up(load_state_dir(config), folder)} models to {folder}")


def restore(
    folder: Annotated[Path, Argument(metavar="DIR", help="What `backup` wrote.")],
    config: options.ConfigFile = options.DEFAULT_CONFIG,
) -> None:
    """Check a backup, and restore the journal and the models from it."""
    from bot.config.load import load_state_dir
    from bot.store.backup import restore

    state_dir = load_state_dir(config)
    print(f"Restored the journal and {restore(folder, state_dir)} models to {state_dir}")


def mt5_bridge(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Serve a MetaTrader 5 terminal to the daemon, until Ctrl-C. It runs on Windows, beside the terminal."""
    from bot import logs
    from bot.venues.mt5.main import run

    logs.configure()
    run(config)
