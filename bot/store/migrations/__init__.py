"""Brings a journal to the present schema. Its version is the number of these steps that it has run.

Steps are only ever added. They work on SQL and plain JSON, never on the classes that read the journal today.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from bot.store.migrations import schema_1, schema_2, schema_3, schema_4, schema_5, schema_6

MIGRATIONS: tuple[Callable[[sqlite3.Connection], None], ...] = (
    schema_1.migrate,
    schema_2.migrate,
    schema_3.migrate,
    schema_4.migrate,
    schema_5.migrate,
    schema_6.migrate,
)


def migrate(db: sqlite3.Connection, version: int) -> None:
    """Run the missing steps in one transaction, so that a failure or a kill leaves the journal as it was."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        for step in MIGRATIONS[version:]:
            step(db)
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def keep_copy(db: sqlite3.Connection, path: Path) -> None:
    """Copy a journal, as before it is migrated. The copy appears only when it is whole."""
    draft = path.with_name(f".{path.name}.partial")
    for left in path.parent.glob(f"{draft.name}*"):
        left.unlink()
    with closing(sqlite3.connect(draft)) as copy:
        db.backup(copy)
    draft.replace(path)
