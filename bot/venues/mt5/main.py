"""Runs the bridge as a program on Windows, with its config, its console and its second process."""

import asyncio
import ctypes
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from bot.config.brokers import Mt5Settings
from bot.config.load import load_part
from bot.config.schema import StateDirConfig
from bot.mqtt import run_with_mqtt
from bot.venues.mt5.bridge import serve
from bot.venues.mt5.history import BarHistory, HistorySnapshot, SettledBars
from bot.venues.mt5.terminal import Terminal
from bot.venues.venue import VenueError
from kernels.workers import Worker, WorkerDiedError

_INPUT = -10
_MOUSE, _QUICK_EDIT, _EXTENDED = 0x10, 0x40, 0x80  # QuickEdit changes only together with the last


class BridgeConfig(StateDirConfig):
    broker: Mt5Settings


def run(path: Path) -> None:
    config = load_part(BridgeConfig, path)
    with suppress(KeyboardInterrupt), quick_edit_disabled(), closing(Worker()) as worker:
        settled = SettledBars(partial(_snapshot_from_worker, worker, config.broker))
        run_with_mqtt(serve(config.broker, config.state_dir, settled.bars))


async def _snapshot_from_worker(worker: Worker, settings: Mt5Settings, *arguments: Any) -> HistorySnapshot:
    """Fetch bars in a second process. It can take many seconds, with the GIL held, so a thread would stall orders."""
    try:
        return await asyncio.wrap_future(worker.submit(partial(_snapshot, settings, *arguments)))
    except WorkerDiedError:
        raise VenueError("the bridge's process for bars has died; it starts another") from None


@cache
def _history(settings: Mt5Settings) -> BarHistory:
    return BarHistory(Terminal(settings))


def _snapshot(settings: Mt5Settings, *arguments: Any) -> HistorySnapshot:
    return _history(settings).snapshot(*arguments)


@contextmanager
def quick_edit_disabled() -> Iterator[None]:
    """Turn off the console's QuickEdit mode, in which a click blocks the next log line and with it every order."""
    with ExitStack() as stack:
        if sys.platform == "win32":
            kernel, mode = ctypes.windll.kernel32, ctypes.c_ulong()
            console = kernel.GetStdHandle(_INPUT)
            if kernel.GetConsoleMode(console, ctypes.pointer(mode)):
                kernel.SetConsoleMode(console, mode.value & ~(_MOUSE | _QUICK_EDIT) | _EXTENDED)
                stack.callback(kernel.SetConsoleMode, console, mode.value)
        yield
