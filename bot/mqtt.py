"""Keeps a connection to the MQTT broker, and reconnects when it is lost."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial

import aiomqtt
import structlog
from paho.mqtt.enums import MQTTErrorCode

from bot.config.connections import MqttSettings
from bot.config.secrets import secret
from bot.errors import UserError
from bot.logs import Throttle
from bot.retry import Result, retry

log = structlog.get_logger()
logging.getLogger("mqtt").disabled = True  # it repeats each failure that we report ourselves, on every attempt

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 3.0
_LONGEST_RUN = 64  # messages that are read before other tasks get a turn


class _DisconnectedError(Exception):
    pass


class MqttConnection:
    """Calls `on_message` for each message, before the broker is told that it has arrived."""

    def __init__(
        self, feed: MqttSettings, on_message: Callable[[aiomqtt.Message], None], client_id: str | None = None
    ) -> None:
        self._feed, self._on_message, self._client_id = feed, on_message, client_id
        self._tls = tls_context(feed) if feed.tls else None
        self.connected = False
        self.error: Exception | None = None  # of the last try

    def client(self) -> aiomqtt.Client:
        on_message, received = self._on_message, 0

        # aiomqtt acknowledges what it queues, and a queue dies with its connection. So nothing is queued.
        class Direct(asyncio.Queue[aiomqtt.Message]):
            def put_nowait(self, message: aiomqtt.Message) -> None:
                nonlocal received
                received += 1
                on_message(message)

        client = aiomqtt.Client(
            *self._feed.address,
            identifier=self._client_id,
            clean_session=self._client_id is None,  # with an id, the broker keeps our bars while we are away
            username=self._feed.username,
            password=secret(self._feed.password_name),
            tls_context=self._tls,
            queue_type=Direct,
            keepalive=30,
            timeout=5,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        read_one = client._client.loop_read

        # paho reads one message for each turn of the event loop, and in a basket's burst the turns cost half the time.
        def read_run(max_packets: int = 1) -> MQTTErrorCode:
            for expected in range(received + 1, received + 1 + _LONGEST_RUN):
                if (code := read_one(max_packets)) or received < expected:
                    break
            return code

        client._client.loop_read = read_run  # type: ignore[method-assign]
        return client

    async def keep(self, topics: list[str], work: Callable[[aiomqtt.Client], Awaitable[Result]]) -> Result:
        """Subscribe and run `work`, again after each loss of the connection, until it returns."""
        throttle = Throttle()

        def report(error: Exception) -> None:
            _heed_cancellation()  # saying goodbye may fail too
            self.error = UserError(f"{self._feed.url}: {error}")
            if attempts := throttle.allows("down"):
                log.warning("no MQTT broker; still trying", url=self._feed.url, cause=str(error), attempts=attempts)
                throttle.reset("up")

        async def session() -> Result:
            try:
                async with self.client() as client:
                    await subscribe(client, topics)
                    _heed_cancellation()
                    if throttle.allows("up"):
                        log.info("connected to the MQTT broker", url=self._feed.url)
                    self.connected, self.error = True, None
                    return await _while_connected(client, work)
            except aiomqtt.MqttError as error:
                raise _DisconnectedError(error) if self.connected else error from None
            finally:
                self.connected = False

        # The waits grow while connecting fails, and start again after each connection.
        connect = partial(retry, session, (aiomqtt.MqttError,), report, waits=(_FIRST_WAIT, _LONGEST_WAIT))
        return await retry(connect, (_DisconnectedError,), report, waits=(_FIRST_WAIT, _FIRST_WAIT))


def run_with_mqtt(main: Coroutine[object, object, Result]) -> Result:
    """Run a coroutine as `asyncio.run` does, but on a kind of loop that aiomqtt can use on Windows too."""
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        return runner.run(main)


async def subscribe(client: aiomqtt.Client, topics: list[str]) -> None:
    for topic, answer in zip(topics, await client.subscribe([(topic, 1) for topic in topics]), strict=True):
        if getattr(answer, "is_failure", False):
            raise aiomqtt.MqttError(f"the broker refuses a subscription to {topic}; check its access list")


async def publish_all(client: aiomqtt.Client, messages: Sequence[tuple[str, str]], retain: bool = False) -> None:
    """Publish topics and payloads in order, at QoS 0. Only the last is waited for: each wait costs more than a send."""
    for topic, payload in messages[:-1]:
        client._client.publish(topic, payload, retain=retain)
    for topic, payload in messages[-1:]:
        await client.publish(topic, payload, retain=retain)


async def _while_connected(client: aiomqtt.Client, work: Callable[[aiomqtt.Client], Awaitable[Result]]) -> Result:
    working, lost = asyncio.ensure_future(work(client)), asyncio.ensure_future(anext(client.messages))
    try:
        await asyncio.wait((working, lost), return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            lost.result()  # no message is ever queued, so this raises the disconnection
        return working.result()
    finally:
        ended = asyncio.gather(working, lost, return_exceptions=True)
        while not ended.done():  # a publication may swallow the first cancellation
            working.cancel()
            lost.cancel()
            await asyncio.wait([ended], timeout=0.01)


def _heed_cancellation() -> None:
    """Raise a cancellation that was swallowed, as aiomqtt's `wait_for` does in Python 3.11."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


def tls_context(feed: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=feed.ca_file)
        if feed.cert_file:
            context.load_cert_chain(feed.cert_file, feed.key_file, password=lambda: "")  # never prompt
    except OSError as error:
        raise UserError(f"cannot load ca_file, cert_file or key_file as unencrypted PEM: {error}") from None
    return context
