import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from structlog.testing import capture_logs

from bot.feeds import replay
from bot.feeds.messages import Cursor, Stream, cursor_payload
from tests.helpers import trending


@pytest.mark.parametrize(("received", "cause"), [(0, "to take bars"), (-1, "is training or has failed")])
async def test_a_replay_that_waits_says_why_once(monkeypatch, received, cause):
    monkeypatch.setattr(replay, "_PATIENCE", 0)
    times = (bars := trending(10))["time"].tolist()
    stream = Stream("EURUSD", times[1] - times[0])
    publisher = replay.Replay({stream.symbol: bars}, stream.timeframe)
    cursor = cursor_payload(Cursor(times[0], times[received]))
    publisher._on_cursor(SimpleNamespace(topic=SimpleNamespace(value=stream.topic("cursor")), payload=cursor))
    client = SimpleNamespace(publish=AsyncMock(), _client=SimpleNamespace(publish=lambda *_, **__: None))
    with capture_logs() as lines:
        task = asyncio.create_task(publisher._publish(client))
        for _ in range(1000):
            await asyncio.sleep(0)
        assert task.cancel()
    [line] = lines
    assert line["event"].endswith(cause)
