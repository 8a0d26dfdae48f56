import sqlite3
from contextlib import closing

import pytest

from bot.engine.trade import Trade
from bot.errors import UserError
from bot.execution.ledger import Ledger
from bot.store.bars import bar_row
from bot.store.journal import Journal
from bot.store.migrations import MIGRATIONS
from tests.helpers import add_trade, same, store_strategy, trending

NAME = "x'; DROP TABLE bars; --"


def test_bars_come_back_exactly(tmp_path):
    bars = trending(10)
    with Journal(tmp_path, write=True) as journal:
        journal.add_bars(
            NAME, [bar_row(bar[0], "EURUSD", bar, {}, index > 6, None) for index, bar in enumerate(bars.tolist())]
        )
    with Journal(tmp_path) as reader:
        assert same(reader.bars_until(NAME, "EURUSD", int(bars["time"][7]), 3), bars[5:8])
        later, fresh = reader.bars_after(NAME, "EURUSD", int(bars["time"][5]), 3)
    assert same(later, bars[6:9])
    assert fresh.tolist() == [False, True, True]


def test_a_bars_effects_commit_together_or_not_at_all(tmp_path):
    def interrupted(journal):
        with journal.transaction():
            add_trade(journal, NAME, "EURUSD", Trade(1, 2, 1, 1, 1, 0, "signal"))
            store_strategy(journal, NAME)
            raise OSError

    with Journal(tmp_path, write=True) as journal:
        with pytest.raises(OSError, match=r"^$"):
            interrupted(journal)
        assert (journal.strategy(NAME), list(journal.trades(NAME))) == (None, [])


def test_reading_creates_nothing(tmp_path):
    with Journal(tmp_path / "state ?#") as reader:
        assert reader.strategy(NAME) is None
    assert not list(tmp_path.iterdir())


def test_a_newer_or_damaged_journal_is_refused_untouched(tmp_path):
    path = tmp_path / "journal.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    for content, words in ((path.read_bytes(), "newer habibot"), (b"rubbish" * 100, "not a database")):
        path.write_bytes(content)
        with pytest.raises(UserError, match=words):
            Journal(tmp_path, write=True)
        assert path.read_bytes() == content


def test_an_older_journal_is_read_untouched_and_migrated_whole_by_a_writer(tmp_path):
    path = tmp_path / "journal.sqlite"
    with closing(sqlite3.connect(path)) as db, db:
        MIGRATIONS[0](db)
        db.execute("PRAGMA user_version = 1")
        db.execute("INSERT INTO trades VALUES ('a', 1, 2, 1, 1, 1, 0, 'signal')")
        db.execute("INSERT INTO strategies VALUES ('a', 'X', 60, 'cpu', '{\"bars\": 7}')")
    stored = path.read_bytes()
    for write in (False, True):
        assert path.read_bytes() == stored
        with Journal(tmp_path, write) as journal:
            assert (len(list(journal.trades("a"))), journal.engine_state("a").bars, Ledger(journal).states) == (
                1,
                7,
                [],
            )
            assert journal.value("PRAGMA user_version") == len(MIGRATIONS)


def test_damage_that_only_a_query_meets_is_a_plain_message_too(tmp_path):
    with Journal(tmp_path, write=True) as journal:
        size = journal.value("PRAGMA page_size")
        page = journal.value("SELECT rootpage FROM sqlite_schema WHERE name = 'trades'")
    with journal.path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"rubbish")
    with pytest.raises(UserError, match="restore a backup"), Journal(tmp_path) as reader:
        list(reader.trades(NAME))
