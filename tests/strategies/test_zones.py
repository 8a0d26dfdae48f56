from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strategies.market.hours import Hours
from strategies.market.zones import zone
from tests.helpers import at


@given(
    st.sampled_from(["America/New_York", "Europe/Athens", "Australia/Lord_Howe", "Asia/Kolkata", "Etc/GMT+5"]),
    st.lists(st.integers(0, 2**32), min_size=1, max_size=20),
)
def test_it_agrees_with_zoneinfo_both_ways(name, times):
    times = np.array(times)
    local = zone(name).to_local(times)
    assert local.tolist() == [datetime.fromtimestamp(t, ZoneInfo(name)).replace(tzinfo=UTC).timestamp() for t in times]
    first, second = zone(name).readings(local)
    assert ((first == times) | (second == times)).all()


@pytest.mark.parametrize(
    ("name", "utc", "hours"),
    [
        ("broker", "2024-01-15", 2),
        ("broker", "2024-03-10T06:59:59", 2),
        ("broker", "2024-03-10T07:00:00", 3),
        ("America/New_York+7", "2024-03-20", 3),  # America has changed its clocks, and Europe has not
        ("Europe/Athens", "2024-03-20", 2),
        ("utc+2", "2024-07-01", 2),
        ("GMT-03:30", "2024-07-01", -3.5),
    ],
)
def test_offsets(name, utc, hours):
    assert zone(name).to_local(np.array([at(utc)]))[0] - at(utc) == hours * 3600


@pytest.mark.parametrize("name", ["New_York", "../etc/passwd", "", "Europe", "UTC+99"])
def test_unknown_zones_are_refused(name):
    with pytest.raises(ValueError, match="unknown time zone"):
        zone(name)


def test_hours_may_span_midnight_and_follow_the_clocks():
    hours = Hours(start="22:00", end="6", timezone="Europe/London")
    times = ["2024-01-10T21:59", "2024-01-10T22:00", "2024-01-11T05:59", "2024-01-11T06:00", "2024-07-10T21:00"]
    before, evening, morning, after, summer = hours.sessions(np.array([at(time) for time in times]))
    assert before == after == 0
    assert 0 != evening == morning != summer != 0
