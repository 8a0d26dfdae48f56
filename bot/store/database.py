"""Opens the journal: one SQLite file, in WAL mode so that readers never hold up the daemon."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from bot.errors import UserError
from bot.store.migrations import MIGRATIONS, keep_copy, migrate
from strategies.stored import Stored

NAME = "journal.sqlite"
_TRACE = "journal.created"
State = TypeVar("State", bound=Stored)


class Database:
    def __init__(self, state_dir: Path, write: bool = False) -> None:
        """Open the journal. A reader changes nothing: it migrates a missing or older one as a copy in memory."""
        self.path = path = state_dir.absolute() / NAME
        with ExitStack() as on_failure:
            try:
                _refuse_lost(path)
                if write:
                    _create(path)
                self.db = _connect(path, "rw" if write else "ro" if path.exists() else "memory")
                on_failure.callback(self.db.close)
                self._upgrade(write)
            except (sqlite3.Error, OSError) as error:
                fix = "check the file, its folder's permissions and the free space"
                raise UserError(f"{path}: {error}; {fix}") from None
            except (ValueError, LookupError, TypeError, AttributeError) as error:  # a migration met garbled state
                raise _damaged(path, repr(error)) from None
            on_failure.pop_all()

    def _upgrade(self, write: bool) -> None:
        version = self.value("PRAGMA user_version")
        if version > len(MIGRATIONS):
            raise UserError(f"{self.path} was written by a newer habibot; upgrade to open it")
        if write:
            self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 16777216;")
            self.db.execute("PRAGMA wal_autocheckpoint = 4000")  # pages; `checkpoint` usually comes sooner
        if version < len(MIGRATIONS):
            if not write:
                with closing(self.db) as stored:
                    self.db = _connect(self.path, "memory")
                    stored.backup(self.db)
            elif version:
                keep_copy(self.db, self.path.with_name(f"journal-schema-{version}.sqlite"))
            migrate(self.db, self.value("PRAGMA user_version"))
        self.db.execute("PRAGMA synchronous = NORMAL")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.db.close()
        if told := damage(error, self.path.parent):
            raise told from None

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        """Commit all or nothing. A commit survives a kill; a durable one, and all before it, also a power cut."""
        if durable:
            self.db.execute("PRAGMA synchronous = FULL")
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield
        if durable:
            self.db.execute("PRAGMA synchronous = NORMAL")

    @property
    def client_id(self) -> str:
        """A random name, so that a new journal does not inherit an old one's MQTT session or positions."""
        return str(self.value("SELECT client_id FROM identity"))

    def parse(self, kind: type[State], text: str) -> State:
        """Read stored state, and refuse it if it is garbled or has a key that this release does not know."""
        try:
            return kind.model_validate_json(text)
        except ValidationError as failure:
            error = failure.errors()[0]
            key = ".".join(map(str, (kind.__name__, *error["loc"])))
            if error["type"] == "extra_forbidden":
                raise UserError(f"{self.path} holds {key}, which only a newer habibot knows; upgrade") from None
            raise _damaged(self.path, f"{key}: {error['msg']}") from None

    def value(self, query: str, *parameters: object) -> Any:
        row = self.db.execute(query, parameters).fetchone()
        return row and row[0]

    def _insert(self, table: str, name: str, rows: Iterable[tuple[Any, ...]], columns: int) -> None:
        """Insert rows of a strategy, each of so many further columns."""
        if rows:
            self.db.executemany(f"INSERT INTO {table} VALUES (?{', ?' * columns})", ((name, *row) for row in rows))


def dump(state: Stored, exclude: Any = None) -> str:
    """Return state as JSON. Raises ValueError for a NaN or an infinity where a number is required."""
    text = state.model_dump_json(exclude=exclude)
    if "NaN" in text or "Infinity" in text:  # to read back every bar's state would delay its decision
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
        state.model_validate_json(text)
    return text


def checkpoint(state_dir: Path) -> None:
    """Move the journal's log into its file. That waits for the disk, so a thread does it, and no decision's commit."""
    with closing(_connect(state_dir.absolute() / NAME, "rw")) as db:
        db.execute("PRAGMA wal_checkpoint(PASSIVE)")


def damage(error: BaseException | None, state_dir: Path) -> UserError | None:
    """Return what to tell the user, if the error shows that the journal is corrupt."""
    if getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_CORRUPT:
        return None
    return _damaged(state_dir / NAME, str(error))


def _damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is damaged ({cause}); move its folder aside, and restore a backup")


def _refuse_lost(path: Path) -> None:
    """A new journal in the place of a lost one would not know its positions, and could double them."""
    if path.exists() and path.stat().st_size:
        return
    traces = path, *path.parent.glob("journal[.-]*"), *path.parent.glob("models/*.safetensors")
    if any(map(Path.exists, traces)):
        raise UserError(
            f"{path} is empty or missing, but this folder has held a journal. Move the folder aside and restore a "
            "backup; or, once you have closed habibot's positions at the venue, move it aside to start anew"
        )


def _create(path: Path) -> None:
    """Make a new journal, which appears only when it is whole, and leave a trace that outlasts it."""
    if not path.exists():
        with closing(_connect(path, "memory")) as new:
            migrate(new, 0)
            keep_copy(new, path)
    path.with_name(_TRACE).touch()
    path.chmod(0o600)


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, isolation_level=None)
