"""Results go to standard output or to files; progress goes to standard error."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bot.errors import UserError


def note(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the amount done. The bar shows only on a terminal."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(label, total=total)
        yield lambda done: progress.update(task, completed=done)


def require_writable(path: Path, *inputs: Path | None) -> None:
    """Fail before the long work, not after it, and never write over what was read."""
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise UserError(f"{path} is also an input; choose another name")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UserError(f"cannot write {path}; name a file in a folder that exists and that this user may write")
