"""Stores how each strategy's feed is doing, so that `status` can say why bars do not come."""

from bot.store.database import Database, dump
from strategies.stored import Stored


class FeedState(Stored):
    error: str | None = None  # why the feed answers for none of the strategy's symbols
    troubles: dict[str, str] = {}  # with single symbols: the venue's error, or why an overdue one's bar was not taken
    overdue: frozenset[str] = frozenset()  # the symbols whose bars have stopped in an open market
    is_dead: bool = False  # they stand for the whole feed


def feed_state(journal: Database, name: str) -> FeedState:
    return journal.parse(FeedState, journal.value("SELECT state FROM feed_states WHERE strategy = ?", name) or "{}")


def save_feed_state(journal: Database, name: str, state: FeedState) -> None:
    with journal.transaction():
        journal.db.execute("REPLACE INTO feed_states VALUES (?, ?)", (name, dump(state)))
