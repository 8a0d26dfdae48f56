from types import SimpleNamespace

import numpy as np
import pytest
from structlog.testing import capture_logs

from bot.service.health.monitor import expects_bars, send_heartbeats
from bot.store.bars import rows_of
from bot.store.journal import Journal
from strategies.market.bars import BAR
from strategies.portfolio.panel import Series
from strategies.settings import DAY
from tests.clocks import FastClock
from tests.helpers import at, fast_strategy
from tests.servers import Receiver


@pytest.mark.parametrize(
    ("symbol", "time", "expected"),
    [
        ("EURUSD", "2024-04-10T12:00", True),
        ("EURUSD", "2024-04-13T12:00", False),  # Saturday
        ("EURUSD", "2024-04-14T21:40", False),  # the week began less than two bars ago
        ("EURUSD", "2024-04-14T21:50", True),
        ("BTCUSDT", "2024-04-13T12:00", True),
        ("AAPL", "2024-04-10T15:00", True),
        ("AAPL", "2024-04-10T13:40", False),  # its session has only just begun
        ("AAPL", "2024-04-10T23:00", False),
    ],
)
def test_a_closed_market_raises_nothing(tmp_path, symbol, time, expected):
    sessions = np.zeros(26 * 12, BAR)
    sessions["time"] = at("2024-03-28T13:30") + (DAY * np.arange(12)[:, None] + 900 * np.arange(26)).ravel()
    with Journal(tmp_path, write=True) as journal:
        journal.add_bars("a", rows_of(symbol, Series(sessions, sessions["time"])))
        assert (
            expects_bars(SimpleNamespace(name="a", strategy=fast_strategy(symbol=symbol)), journal, at(time))
            == expected
        )


async def test_a_heartbeat_that_fails_in_any_way_is_only_a_warning():
    with Receiver() as switch, capture_logs() as logs, pytest.raises(ZeroDivisionError):
        await send_heartbeats(
            f"http://127.0.0.1:{switch.port + 2**16}/", every=lambda: 1 // 0, faults=list, clock=FastClock()
        )  # no such port
    assert [line["event"] for line in logs] == ["the heartbeat was not taken"]
