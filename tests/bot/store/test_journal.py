import sqlite3
from contextlib import closing

import pytest

from bot.engine.state import State
from bot.engine.trade import Trade
from bot.errors import UserError
from bot.store.journal import Entry, Journal
from tests.helpers import same, trending

NAME = "x'; DROP TABLE bars; --"


def test_bars_come_back_exactly(tmp_path):
    bars = trending(10)
    with Journal(tmp_path, write=True) as journal:
        journal.add_bars(NAME, [(*bar, index > 6) for index, bar in enumerate(bars.tolist())])
    with Journal(tmp_path) as reader:
        assert same(reader.bars_until(NAME, int(bars["time"][7]), 3), bars[5:8])
        later, fresh = reader.bars_after(NAME, int(bars["time"][5]), 3)
    assert same(later, bars[6:9])
    assert fresh.tolist() == [False, True, True]


def test_a_bars_effects_commit_together_or_not_at_all(tmp_path):
    def interrupted(journal):
        with journal.transaction():
            journal.add_trades(NAME, [Trade(1, 2, 1, 1, 1, 0, "signal")])
            journal.save(NAME, Entry("X", 60, None, State()))
            raise OSError

    with Journal(tmp_path, write=True) as journal:
        with pytest.raises(OSError, match=r"^$"):
            interrupted(journal)
        assert (journal.entry(NAME), list(journal.trades(NAME))) == (None, [])


def test_reading_creates_nothing(tmp_path):
    with Journal(tmp_path / "state ?#") as reader:
        assert reader.entry(NAME) is None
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
