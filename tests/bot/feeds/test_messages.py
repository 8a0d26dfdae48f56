import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.feeds.admission import require_next_bar
from bot.feeds.messages import BarMessage, SkippedMessageError, Stream, bar_payload, parse_bar
from strategies.market.bars import fresh_until
from tests.helpers import at, trending

GOOD = {"time": "2024-01-10T09:00:00Z", "open": 1.1, "high": 1.3, "low": 1.0, "close": 1.2, "volume": 5}
TIME = at("2024-01-10T09:00")


def outcome(last=TIME - 900, now=TIME + 901, **changes):
    try:
        require_next_bar(parse_bar(json.dumps(GOOD | changes).encode()), last, 900, now)
    except SkippedMessageError as skip:
        return skip.reason
    return "taken"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "taken"),
        ({"spread": None, "symbol": "EURUSD", "close": "1.2"}, "taken"),
        ({"time": "2024-01-10T11:00:00+02:00"}, "taken"),
        ({"time": TIME * 1000}, "taken"),
        ({"last": TIME - 3 * 86_400}, "taken"),
        ({"last": TIME - 3 * 86_400, "previous": "2024-01-07T09:00:00Z"}, "taken"),
        ({"last": TIME - 1800, "previous": "2024-01-10T08:45:00Z"}, "gap"),
        ({"last": TIME}, "repeated"),
        ({"last": TIME + 900}, "out_of_order"),
        ({"last": TIME - 60}, "out_of_order"),
        ({"closed": False}, "unfinished"),
        ({"now": TIME + 890}, "unfinished"),
        ({"now": TIME + 890, "closed": True}, "unfinished"),
        ({"now": TIME + 899}, "taken"),
        ({"now": TIME - 7200}, "future"),
        ({"time": "9999-12-31T23:59:59-23:00"}, "malformed"),
        ({"time": "9998-12-31T23:59:59-23:00"}, "future"),
        ({"time": "0001-01-01T00:00:00+23:00"}, "malformed"),
        ({"time": "yesterday"}, "malformed"),
        ({"high": 1.15}, "malformed"),
        ({"low": 0}, "malformed"),
        ({"close": float("nan")}, "malformed"),
        ({"high": float("inf")}, "malformed"),
        ({"open": None}, "malformed"),
        ({"spread": -1}, "malformed"),
        ({"note": "x" * 5000}, "oversized"),
    ],
)
def test_what_is_taken(changes, expected):
    assert outcome(**changes) == expected


JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3)


@given(
    st.binary()
    | st.dictionaries(st.sampled_from([*GOOD, "previous", "closed"]), JSON).map(lambda d: json.dumps(GOOD | d).encode())
)
def test_any_payload_is_a_sound_bar_or_is_skipped(payload):
    with suppress(SkippedMessageError):
        message = parse_bar(payload)
        require_next_bar(message, None, 900, TIME + 901)
        assert 0 < message.bar[3] <= message.bar[4] <= message.bar[2]


def test_a_daily_bar_that_ends_early_is_taken_only_if_it_says_that_it_has_closed():
    require_next_bar(parse_bar(json.dumps(GOOD | {"closed": True}).encode()), None, 86_400, TIME + 30_000)
    with pytest.raises(SkippedMessageError, match="not closed"):
        require_next_bar(parse_bar(json.dumps(GOOD).encode()), None, 86_400, TIME + 85_000)


def test_a_bar_survives_the_trip_exactly():
    bar = trending(5)[3].item()
    assert parse_bar(bar_payload(bar, previous=7).encode()) == BarMessage(bar, None, 7)


@pytest.mark.parametrize(
    ("timeframe", "late", "fresh"), [(1, 4, True), (1, 6, False), (60, 59, True), (60, 61, False), (86_400, 301, False)]
)
def test_freshness(timeframe, late, fresh):
    assert (TIME + timeframe + late <= fresh_until(TIME, timeframe)) == fresh


def test_a_symbol_stays_text_in_its_topic():
    assert Stream("EURUSD", 900).topic("bars") == "habibot/bars/EURUSD/15m"
    assert Stream("#A/B+", 86_400).topic("cursor") == "habibot/cursor/%23A%2FB%2B/1d"
