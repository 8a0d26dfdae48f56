"""`run`, and the commands that go with a daemon: `replay`, `status` and `trades`."""

import json
import os
import signal
import sys
from typing import Annotated

from typer import Option

from bot.cli import options
from bot.cli.output import progress_bar
from bot.text import table


def run(config: options.ConfigFile = options.DEFAULT_CONFIG) -> None:
    """Run the daemon until SIGTERM or Ctrl-C."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # until the loop takes over, there is nothing to save
    import asyncio

    from bot import logs
    from bot.config.load import load_config

    settings = load_config(config)
    from bot.service.daemon import serve, until_signalled

    logs.configure()
    asyncio.run(until_signalled(serve(settings)))


@options.reads_bars
def replay(
    file: options.BarsFile,
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    strategy: options.StrategyName = None,
    rate: Annotated[float | None, Option(min=0.001, metavar="N", help="At most this many bars a second.")] = None,
    *,
    reading: options.Reading,
) -> None:
    """Publish a file's bars on MQTT, no faster than the daemon takes them."""
    import asyncio

    from bot import logs
    from bot.config.load import load_config
    from bot.feeds.files import refuse_future
    from bot.feeds.messages import Stream
    from bot.feeds.replay import Replay
    from bot.research.setup import Choices, settle

    logs.configure()
    settings, read = settle(file, Choices(config, strategy, options=reading))
    refuse_future(file, read.bars, read.timeframe)
    stream = Stream(settings.symbol, settings.timeframe)
    with progress_bar("Replaying", len(read.bars)) as progress:
        publisher = Replay(read.bars, stream, rate, progress)
        asyncio.run(publisher.run(load_config(config).feed))
    skipped = f"; the daemon was already past {publisher.skipped:,} more" if publisher.skipped else ""
    print(f"Replayed {len(read.bars) - (publisher.skipped or 0):,} bars on {stream.topic('bars')}{skipped}")


def status(config: options.ConfigFile = options.DEFAULT_CONFIG, as_json: options.AsJson = False) -> None:
    """Show what each strategy is doing, and why it is not trading."""
    from bot.config.load import load_config
    from bot.service.status import status

    report = status(load_config(config))
    tables = (table({"strategy": name, **facts}) for name, facts in report["strategies"].items())
    print(json.dumps(report, indent=2) if as_json else "\n\n".join(tables))


def trades(config: options.ConfigFile = options.DEFAULT_CONFIG, strategy: options.StrategyName = None) -> None:
    """Print the virtual account's closed trades as CSV."""
    from bot.config.load import choose_strategy, load_config
    from bot.engine.trade import csv_lines
    from bot.store.journal import Journal

    settings = load_config(config)
    with Journal(settings.state_dir) as journal:
        sys.stdout.writelines(csv_lines(journal.trades(choose_strategy(settings, strategy))))
