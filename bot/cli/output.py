"""Prints results to standard output, and progress to standard error."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bot.errors import UserError
from bot.text import table


def note(text: str) -> None:
    print(text, file=sys.stderr)


def print_facts(facts: dict[str, Any], assumed: dict[str, Any], as_json: bool) -> None:
    text = f"{table(facts)}\n\nAssumed\n{table(assumed)}"
    print(json.dumps(facts | {"assumptions": assumed}, indent=2) if as_json else text)


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Show a progress bar if this is a terminal, and yield a function that takes the amount done."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    from kernels.workers import FORK_SAFE

    console, earlier = Console(stderr=True), threading.enumerate()
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        for refresher in set(threading.enumerate()).difference(earlier):
            refresher.name = FORK_SAFE
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)


def require_writable(path: Path, *inputs: Path | None) -> None:
    """Refuse an output file that cannot be written or is also an input, before the long work starts."""
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise UserError(f"{path} is also an input; choose another name")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(f"cannot write {path}; name a file in a folder that exists and that this user may write")
