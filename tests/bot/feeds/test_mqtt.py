import asyncio
import gc
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bot.config.schema import MqttFeed
from bot.mqtt import MqttConnection


async def test_a_cancellation_at_any_moment_ends_the_connection(broker):
    async def chatter(client):
        for _ in itertools.count():
            await client.publish("habibot/test", b"")

    for turns in range(120):  # of the event loop: through connecting, subscribing and publishing
        task = asyncio.create_task(
            MqttConnection(MqttFeed(url=broker.url), lambda _: None).keep(["habibot/none"], chatter)
        )
        for _ in range(turns):
            await asyncio.sleep(0 if turns % 2 else 1e-4)
        task.cancel()
        await asyncio.wait([task], timeout=20)
        assert task.cancelled(), turns
    broker.stop()  # aiomqtt leaves a half-made connection open until the broker closes it
    await asyncio.sleep(0.1)
    gc.collect()  # or its complaints about that would turn up in a later test's log


async def test_a_burst_is_read_in_order_and_in_runs_between_which_other_tasks_get_a_turn(broker):
    received, seen = [], {0}

    async def burst(client):
        for number in range(300):
            await client.publish("habibot/test", str(number))
            await asyncio.sleep(0)

    async def watch(client):
        # The whole burst is sent from another thread while this loop stands still, so it waits in the socket.
        with ThreadPoolExecutor() as pool:
            pool.submit(asyncio.run, MqttConnection(MqttFeed(url=broker.url), print).keep(["none"], burst)).result()
        while len(received) < 300:
            seen.add(len(received))
            await asyncio.sleep(0)

    connection = MqttConnection(MqttFeed(url=broker.url), lambda message: received.append(int(message.payload)))
    await connection.keep(["habibot/test"], watch)
    assert received == list(range(300))
    assert 1 < np.diff(sorted(seen)).max() <= 64
