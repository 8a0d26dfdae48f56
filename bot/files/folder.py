"""Finds the bar files among folders and paths, and the symbol that each is named after."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bot.errors import UserError
from bot.files.names import folded
from bot.text import listing
from strategies.market.instrument import guess_instrument

INSTRUMENTS = "instruments.csv"
# Workbooks are taken for bars too, so that they are refused with the way out.
_ENDINGS = re.compile(
    r"(?i)(\.(csv|tsv|txt|dat|prn|asc|json|jsonl|ndjson|parquet|pq|feather|arrow|xlsx?|ods|gz|zip|bz2|xz|zst))+$"
)
_TIMEFRAME = re.compile(
    r"(?i)[-_., ]+(m[1-6]|m1[025]|m[23]0|h[123468]|h12|[dw]1|[0-9]{1,4}(s|m|min|h|d|w|hour|day)|hourly|daily|weekly)$"
)
_PROSE = re.compile(r"(?i)(read_?me|licen[cs]e|changelog|notes|requirements)(\.txt)?")
_DOCUMENT = re.compile(r"(?i)\.(md|html?|pdf|png|ya?ml|py|ipynb|log|safetensors)$")
# How our own fills, trades, sweep tables and figures begin.
_OUTPUT = re.compile(
    rb'time,symbol,units,|(symbol,)?open_time,close_time,(symbol,)?side,|rank,file,|\{\s*"(bars|backtests)": [0-9]+,'
)


class Listing(NamedTuple):
    files: list[Path]
    instruments: Path | None = None  # their own instruments.csv
    is_whole: bool = False  # they are all the files of their folders, so no row of it should lack its file
    passed_over: Sequence[str] = ()  # the names of what else is there
    symbols: Sequence[str] = ()  # of each file, where its name does not say


def list_files(paths: Sequence[Path]) -> Listing:
    """List the bar files in these folders, and these files. A lone file is read whatever its name."""
    if len(paths) == 1 and not paths[0].is_dir():
        return Listing(list(paths))
    found = list(dict.fromkeys(entry for path in paths for entry in _entries(path)))
    tables = [path for path in found if path.name.lower() == INSTRUMENTS]
    files = [path for path in found if path not in tables and _holds_bars(path, named=path in paths)]
    passed_over = [path.name + "/" * path.is_dir() for path in sorted({*found} - {*files, *tables})]
    if not files:
        has = f", only {listing(passed_over)}" if passed_over else ""
        raise UserError(
            f"{listing(paths)}: found no files of bars{has}; a folder holds one for each symbol, such as AAPL.csv, "
            "and its subfolders are not read"
        )
    tables = tables or [path for folder in {file.parent for file in files} if (path := folder / INSTRUMENTS).is_file()]
    return Listing(files, _only(tables), all(path.is_dir() for path in paths), passed_over)


def _entries(path: Path) -> list[Path]:
    try:
        entries = sorted(path.iterdir())
    except NotADirectoryError:
        return [path]
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    return [entry for entry in entries if not entry.name.startswith((".", "~$"))]  # Excel locks a file with ~$


def _holds_bars(path: Path, named: bool) -> bool:
    """Judge a file by its name and its start. One that the user names needs no known ending."""
    if path.is_dir() or _PROSE.fullmatch(path.name):
        return False
    if not _ENDINGS.search(path.name):
        return named and not _DOCUMENT.search(path.name)
    with suppress(OSError), path.open("rb") as file:  # the reader says what is wrong
        return not _OUTPUT.match(file.read(64))
    return True


def _only(tables: list[Path]) -> Path | None:
    if len(tables) > 1:
        raise UserError(f"there are several of {INSTRUMENTS}: {listing(sorted(tables))}; join them in one folder")
    return next(iter(tables), None)


def spellings(path: Path) -> list[str]:
    """Return the symbols that a file may be named after: its whole name first, and the likeliest last."""
    stem = _ENDINGS.sub("", path.name).strip()
    pair = guess_instrument(stem)
    pairs = [word for word in re.split(r"[\W_]+", stem.upper()) if word == f"{pair.base}{pair.quote}"]
    return [stem, _TIMEFRAME.sub("", stem) or stem, *pairs[:1]]


class Symbols:
    """Looks names up among the symbols that the user has written, ignoring case and punctuation if need be."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._exact = dict.fromkeys(symbols)
        self._folded = {folded(symbol): symbol for symbol in reversed(self._exact)}

    def find(self, *names: str) -> str | None:
        found = (name if name in self._exact else self._folded.get(folded(name)) for name in names)
        return next(filter(None, found), None)


def by_symbol(files: Iterable[Path], *written: Iterable[str]) -> dict[str, list[Path]]:
    """Group files by symbol. It is spelled as in the first of the `written` lists that has it, or else as its file."""
    lists, groups = [Symbols(symbols) for symbols in written], defaultdict(list)
    first_seen: dict[str, str] = {}
    for path in files:
        names = spellings(path)
        symbol = next(filter(None, (each.find(name) for name in names for each in lists)), None)
        groups[symbol or first_seen.setdefault(names[-1].casefold(), names[-1])].append(path)
    return dict(groups)
