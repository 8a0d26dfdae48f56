"""Defines the `habibot` command. Each subcommand imports what it needs when it runs, so `--help` answers at once."""

import atexit
import gc
import os
import sys
from itertools import chain
from typing import Annotated

import typer

from bot import __version__
from bot.cli import control, data, research, service, setup
from bot.cli.options import Command
from bot.config.secrets import redacted
from bot.errors import UserError

# The daemon needs Unix's signals and sockets.
_NOT_ON_WINDOWS = "demo", "check", "run", "replay", "pause", "resume", "flatten", "retrain", "reload"

app = typer.Typer(
    help="A trading daemon that retrains its own neural policy. Start with `habibot demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: tuple[tuple[Command, ...], ...] = (  # in the order of --help
    (setup.demo, setup.init, setup.check),
    (service.run, service.replay, service.status, service.trades),
    (control.pause, control.resume, control.flatten, control.retrain, control.reload),
    (service.models, service.backup, service.restore),
    (data.download, data.bars, data.dataset),
    (research.backtest, research.train, research.sweep),
    (service.mt5_bridge,),
)
for command in chain(*_COMMANDS):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    if sys.platform == "win32" and context.invoked_subcommand in _NOT_ON_WINDOWS:
        raise UserError(
            f"`{context.invoked_subcommand}` belongs on the daemon's machine, and the daemon does not run on Windows; "
            "use Linux for it, and `habibot mt5-bridge` here"
        )


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # we run our own threads, and its pool slows the start
    # Imports make many objects and no garbage. The collector would search them again and again, and at the exit.
    gc.set_threshold(5000)
    atexit.register(gc.freeze)
    try:
        app()
    except BrokenPipeError:  # as after `habibot trades | head`
        os._exit(141)
    except UserError as error:
        print(f"habibot: {redacted(str(error))}", file=sys.stderr)
        sys.exit(2)
