"""Defines the research commands: `backtest`, `train` and `sweep`."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from bot.cli import options
from bot.cli.output import note, print_facts, progress_bar, require_writable
from bot.errors import UserError

if TYPE_CHECKING:
    from bot.files.market_data import MarketData
    from bot.research.resolve import StrategyArgs


@options.with_strategy_args("policy", "symbol", "device", "cluster", "model")
def backtest(
    paths: options.BarsPaths,
    since: options.From = None,
    until: options.To = None,
    fills: Annotated[Path | None, Option(metavar="CSV", help="Write the fills to this file.")] = None,
    trades: Annotated[Path | None, Option(metavar="CSV", help="Write the trades to this file.")] = None,
    report: Annotated[Path | None, Option(metavar="HTML", help="Write a page with charts to this file.")] = None,
    as_json: options.AsJson = False,
    *,
    args: "StrategyArgs",
) -> None:
    """Walk forward through a file or a portfolio of files, retraining as the daemon would."""
    from bot.research.period import Period
    from bot.research.workflows import model_source, run_backtest
    from bot.training.backends import TrainingBackend

    period, outputs = Period.of(since, until), list(filter(None, (trades, fills, report)))
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise UserError("--trades, --fills and --report each need a file of their own")
    data = _read(paths, args, outputs)
    source = model_source(data.strategy, note)
    if isinstance(source, TrainingBackend):
        note(f"Training on {source.description}")
    with progress_bar("Walking forward", 1000) as progress:
        result = run_backtest(data, source, period, note, lambda share: progress(int(1000 * share)))
    if fills:
        result.write_fills(fills)
    if trades:
        result.write_trades(trades)
    if report:
        result.write_report(report)
    print(json.dumps(result.summary, indent=2) if as_json else result)


@options.with_strategy_args("policy", "symbol", "device", "cluster")
def train(
    paths: options.BarsPaths,
    out: Annotated[Path, Option(metavar="M", help="Where to write the model.")],
    until: Annotated[datetime | None, Option(metavar="DATE", help="Train only on bars before this UTC time.")] = None,
    as_json: options.AsJson = False,
    *,
    args: "StrategyArgs",
) -> None:
    """Train one model on the last window, to test frozen or to deploy."""
    from bot.model_files import save_model
    from bot.research.workflows import train_once
    from bot.training.backends import backend_for
    from strategies.market.bars import iso

    data = _read(paths, args, [out], {"model": None})
    backend = backend_for(data.strategy, note)
    note(f"Training on {backend.description}")
    with progress_bar("Training", total=None):
        model, assumed = train_once(data, backend, until)
    save_model(model, out)

    provenance = model.provenance
    facts: dict[str, object] = {
        "model": str(out),
        "first_bar": iso(provenance.first_bar),
        "last_bar": iso(provenance.last_bar),
        "device": provenance.device,
    }
    # A pooled model is not traded until the sizer has it, so it has no score.
    has_score = provenance.score or len(data.strategy.members) == 1
    facts |= {"score": provenance.score} if has_score else {"diagnostics": dict(provenance.diagnostics)}
    print_facts(facts, assumed, as_json)


@options.with_strategy_args("policy", "symbol", "device", "cluster", "model")
def sweep(
    files: Annotated[
        list[Path], Argument(metavar="PATH...", help="Files of bars, or folders of them.", show_default=False)
    ],
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=V1,V2", help="Values to try for a key, such as 'policy.hidden=[16],[16,8]'. Repeat it."),
    ] = None,
    since: options.From = None,
    until: options.To = None,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="How many cores to use; by default all.")] = None,
    results: Annotated[Path | None, Option(metavar="DIR", help="Keep results here, instead of in your cache.")] = None,
    csv: Annotated[Path | None, Option("--csv", metavar="CSV", help="Write the table to this file.")] = None,
    as_json: options.AsJson = False,
    *,
    args: "StrategyArgs",
) -> None:
    """Backtest every combination of files and settings, and rank them. A folder is one portfolio."""
    from bot.research.period import Period
    from bot.research.sweep.grid import build_trials
    from bot.research.sweep.ranking import format_ranking, rank_trials, write_csv
    from bot.research.sweep.run import ResultCache, run_trials

    trials = build_trials(files, grid or (), args, Period.of(since, until))
    for text in dict.fromkeys(text for trial in trials for text in trial.data.notes):
        note(text)
    if csv:
        inputs = {path for trial in trials for path in trial.data.paths}
        require_writable(csv, *inputs, args.config, *{trial.strategy.model for trial in trials})
    with progress_bar("Sweeping", len(trials)) as progress:
        ranking = rank_trials(trials, run_trials(trials, ResultCache(results), jobs, note, progress))
    if csv:
        write_csv(ranking, csv)
    print(json.dumps(ranking, indent=2) if as_json else format_ranking(ranking))


def _read(
    paths: Sequence[Path], args: "StrategyArgs", outputs: Sequence[Path], over: Mapping[str, Any] = {}
) -> "MarketData":
    """Read the bars, tell what was left out, and make sure that the outputs overwrite none of the inputs."""
    from bot.files.folder import list_files
    from bot.research.resolve import resolve_data

    data = resolve_data(found := list_files(paths), args, over)
    for text in data.notes:
        note(text)
    for output in outputs:
        require_writable(output, *found.files, *data.paths, args.config, data.strategy.model)
    return data
