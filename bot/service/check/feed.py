"""Checks the MQTT feed. Mosquitto grants any subscription and then withholds what is forbidden, so a probe is sent."""

import asyncio
import time
from contextlib import suppress

import aiomqtt
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion

from bot.config.connections import MqttSettings
from bot.config.secrets import secret
from bot.errors import UserError
from bot.feeds.messages import Stream
from bot.mqtt import MqttConnection, subscribe, tls_context
from bot.service.check.finding import UnknownError
from bot.text import listing

# No stream has these topics, since they lack a timeframe.
_BARS, _CURSOR = "habibot/bars/check", "habibot/cursor/check"
_ECHO, _PATIENCE = 0.5, 5  # seconds
_NOT_AUTHORIZED = 0x87
_LOGIN = "set feed.username to the daemon's own login, or correct the broker's access list"


async def check_feed(feed: MqttSettings, streams: set[Stream]) -> str:
    topics = sorted(stream.topic("bars") for stream in streams)
    if await _hears_bars(feed, topics):
        pattern = ", each as habibot/bars/SYMBOL/TIMEFRAME" * (len(topics) > 5)
        return f"{feed.url}; publish bars on {listing(topics, 5)}{pattern}"
    allowed = _may_publish(feed, _BARS, _CURSOR)
    if allowed.get(_BARS):
        raise UserError(f"{feed.url}: this login may publish bars, but not read them; {_LOGIN}")
    if allowed.get(_CURSOR) is False:
        raise UserError(f"{feed.url}: this login was sent no bar, and may not publish cursors; {_LOGIN}")
    raise UnknownError(
        f"{feed.url} takes the login, but nothing shows that it may read bars on {listing(topics, 5)}. "
        f"To find out, add `topic write {_BARS}` to its access list"
    )


async def _hears_bars(feed: MqttSettings, topics: list[str]) -> bool:
    """Say whether a bar or our own probe reaches this login."""
    heard, is_subscribed = asyncio.Event(), False
    try:
        async with MqttConnection(feed, lambda _: heard.set()).client() as client:
            await subscribe(client, topics)
            is_subscribed = True
            await client.subscribe(_BARS)
            await client.publish(_BARS, qos=1)
            await client.unsubscribe(topics)  # Mosquitto answers this after all that it delivers
            with suppress(TimeoutError):
                await asyncio.wait_for(heard.wait(), _ECHO)
    except aiomqtt.MqttError as error:
        if not is_subscribed:  # some brokers hang up on a forbidden message
            refused = isinstance(error, aiomqtt.MqttCodeError)
            fix = "set feed.username and HABIBOT_FEED_PASSWORD" if refused else "start the broker, or correct feed.url"
            raise UserError(
                f"{feed.url}: {error}; {'set feed.ca_file' if 'CERTIFICATE' in str(error) else fix}"
            ) from None
    return heard.is_set()


def _may_publish(feed: MqttSettings, *topics: str) -> dict[str, bool]:
    """Ask in MQTT 5, whose replies say what is forbidden; aiomqtt drops that. An older broker gives no answers."""
    client, codes = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5), dict[int, int]()
    client.on_publish = lambda _client, _data, mid, code, _properties: codes.update({mid: code.value})
    client.username_pw_set(feed.username, secret(feed.password_name))
    if feed.tls:
        client.tls_set_context(tls_context(feed))
    sent, deadline = {}, time.monotonic() + _PATIENCE
    with suppress(OSError):
        client.connect(*feed.address)
        sent = {topic: client.publish(topic, qos=1).mid for topic in topics}
        while len(codes) < len(sent) and time.monotonic() < deadline and not client.loop(0.1):
            pass
        client.disconnect()
    return {topic: codes[mid] != _NOT_AUTHORIZED for topic, mid in sent.items() if mid in codes}
