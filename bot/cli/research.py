"""`backtest` and `train`."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated

from typer import Option

from bot.cli import options
from bot.cli.output import note, progress_bar, require_writable
from bot.errors import UserError
from bot.text import table


@options.reads_bars
def backtest(
    file: options.BarsFile,
    config: options.OptionalConfig = None,
    strategy: options.StrategyName = None,
    policy: options.PolicyKind = None,
    preset: options.Preset = None,
    assignments: options.Assignments = None,
    symbol: options.Symbol = None,
    device: options.DeviceChoice = None,
    model: Annotated[Path | None, Option(metavar="M", help="Trade this model, frozen, instead of retraining.")] = None,
    trades: Annotated[Path | None, Option(metavar="CSV", help="Write the trades to this file.")] = None,
    report: Annotated[Path | None, Option(metavar="HTML", help="Write a page with charts to this file.")] = None,
    as_json: options.AsJson = False,
    *,
    reading: options.Reading,
) -> None:
    """Walk forward through a file, retraining as the daemon would."""
    from bot.devices import device_for
    from bot.engine.trade import csv_lines, trades_of
    from bot.research.backtest import backtest
    from bot.research.setup import Choices, settle
    from bot.research.summary import describe, summarise
    from bot.store.models import load_model_for
    from strategies.model import Model

    for output in filter(None, (trades, report)):
        require_writable(output, file, config, model)
    keys = {"policy.kind": policy, "symbol": symbol, "training.device": device, "model": model, **reading}
    settings, read = settle(file, Choices(config, strategy, preset, assignments or (), keys))
    source = load_model_for(settings, settings.model) if settings.model else device_for(settings)
    if not isinstance(source, Model):
        note(f"Training on {source.description}")
    with progress_bar("Walking forward", len(read.bars)) as progress:
        result = backtest(settings, read.bars, source, progress)
    if trades:
        with trades.open("w", encoding="utf-8") as out:
            out.writelines(csv_lines(trades_of(result.trades)))
    summary = summarise(result, read.timezone)
    if report:
        from bot.research.report import page

        report.write_text(page.report(result, summary), encoding="utf-8")
    print(json.dumps(summary, indent=2) if as_json else describe(summary))


@options.reads_bars
def train(
    file: options.BarsFile,
    out: Annotated[Path, Option(metavar="M", help="Where to write the model.")],
    config: options.OptionalConfig = None,
    strategy: options.StrategyName = None,
    policy: options.PolicyKind = None,
    preset: options.Preset = None,
    assignments: options.Assignments = None,
    symbol: options.Symbol = None,
    device: options.DeviceChoice = None,
    until: Annotated[
        datetime | None, Option(metavar="DATE", help="Leave the bars from this UTC time on for a frozen test.")
    ] = None,
    as_json: options.AsJson = False,
    *,
    reading: options.Reading,
) -> None:
    """Train one model on the file's last window, to test frozen or to deploy."""
    from bot.devices import device_for
    from bot.engine.training import train
    from bot.research.backtest import require_bars
    from bot.research.setup import Choices, settle
    from bot.store.models import save_model
    from strategies.market.bars import iso, seconds
    from strategies.market.market import Market
    from strategies.policy import Failure

    require_writable(out, file, config)
    keys = {"policy.kind": policy, "symbol": symbol, "training.device": device, **reading}
    settings, read = settle(file, Choices(config, strategy, preset, [*(assignments or ()), "model=null"], keys))
    bars = read.bars[read.bars["time"] < seconds(until)] if until else read.bars
    require_bars(bars, settings.training.window, "to train; bring more, or lower training.window with --set")
    hardware, market = device_for(settings), Market.observe(settings, bars[: settings.policy.lookback])
    note(f"Training on {hardware.description}")
    with progress_bar("Training", total=None):
        outcome = next(train(settings, market, bars, [(len(bars) - settings.training.window, len(bars))], hardware))
    if isinstance(outcome, Failure):
        raise UserError(f"the training failed: {outcome.reason}")
    save_model(outcome, out)

    made, assumed = outcome.provenance, market.assumptions() | {"timezone": read.timezone}
    facts: dict[str, object] = {
        "model": str(out),
        "first_bar": iso(made.first_bar),
        "last_bar": iso(made.last_bar),
        "device": made.device,
        "score": made.score,
    }
    print(
        json.dumps(facts | {"assumptions": assumed}, indent=2)
        if as_json
        else f"{table(facts)}\n\nAssumed\n{table(assumed)}"
    )
