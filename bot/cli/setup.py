"""Defines the commands for getting started: `demo`, `init` and `check`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bot.cli import options
from bot.errors import UserError
from bot.text import printable


def check(
    config: options.ConfigFile = options.DEFAULT_CONFIG,
    trade: Annotated[bool, Option("--trade", help="On a demo account, open and close the smallest position.")] = False,
    alert: Annotated[bool, Option("--alert", help="Send a test to the alert services.")] = False,
) -> None:
    """Test the config, the data, the broker and the GPU, and say what to fix."""
    from bot import logs
    from bot.config.load import load_config

    settings = load_config(config)
    print(f"ok    config: {config}")
    from bot.service.check.run import check

    logs.configure("warning")
    failed = 0
    for finding in check(settings, trade, alert):
        detail = "\n      ".join(map(printable, finding.detail.split("\n")))
        print(f"{finding.verdict:<6}{finding.subject}: {detail}", flush=True)
        failed += finding.verdict == "FIX"
    if failed:
        raise UserError(f"{failed} thing{'s' * (failed > 1)} to fix")


def init(folder: Annotated[Path, Argument(metavar="[DIR]", help="Where to write it.")] = Path()) -> None:
    """Write a commented config, an example basket, and the files for systemd, Grafana, Prometheus and Mosquitto."""
    from bot.config.load import SHIPPED

    config, example, deploy = folder / options.DEFAULT_CONFIG, folder / "crypto-basket.yaml", folder / "deploy"
    files = {config: (SHIPPED / config.name).read_text("utf-8")}
    files[example] = (SHIPPED / "examples" / example.name).read_text("utf-8")
    for source in (SHIPPED.parent / "systemd", SHIPPED / "grafana", SHIPPED / "prometheus", SHIPPED / "mosquitto"):
        for path in filter(Path.is_file, sorted(source.rglob("*"))):
            files[deploy / path.relative_to(source.parent)] = _for_this_python(path.read_text("utf-8"))
    if taken := next(filter(os.path.lexists, files), None):
        raise UserError(f"{taken} exists; nothing was changed, so choose another folder")
    try:
        _write_all(files)
    except OSError as error:
        raise UserError(
            f"{error.filename or folder}: {error.strerror}; nothing was changed, so choose another folder"
        ) from None
    print(f"Wrote {config}. Edit it, test it with `habibot check -c {config}`, and start `habibot run -c {config}`.")
    print(f"To trade a basket of perpetuals on paper, with no account, follow the first lines of {example}.")
    print(f"The files for systemd, Grafana, Prometheus and Mosquitto are in {deploy}; see docs/service.md.")


def _for_this_python(text: str) -> str:
    """Point the shipped systemd unit, which is written for /opt/habibot, at the running Python."""
    needed = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable).resolve().parent, Path(__file__).parents[2]}
    outermost = " ".join(f'"{path}"' for path in sorted(needed) if needed.isdisjoint(path.parents))
    return text.replace('"/opt/habibot"', outermost).replace('"/opt/habibot/bin/python"', f'"{sys.executable}"')


def _write_all(files: dict[Path, str]) -> None:
    """Write all the files, or none if one fails."""
    with ExitStack() as undo:
        for path, text in files.items():
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            with path.open("x", encoding="utf-8", newline="\n") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()


def demo(bars: Annotated[int, Option(min=100, max=100_000, help="How many bars to publish.")] = 3000) -> None:
    """Watch the real daemon trade a synthetic market, then backtest a basket. It needs no broker, account or GPU."""
    import asyncio

    from bot import logs
    from bot.cli.output import progress_bar
    from bot.demo.basket import basket_summary
    from bot.demo.run import run_demo

    logs.configure("error")
    print(asyncio.run(run_demo(bars)), end="\n\n", flush=True)
    with progress_bar("Backtesting a basket", total=None):
        basket = basket_summary()
    print(
        f"{basket}\n\nThese edges were put there to be found: this says nothing about real markets.\n"
        "Next: `habibot backtest FILE` or `habibot backtest FOLDER` on your own bars, or `habibot init`."
    )
