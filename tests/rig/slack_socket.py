"""Socket Mode: connections, envelopes, acknowledgements and redelivery."""

import asyncio
import contextlib
import json
import uuid
from dataclasses import dataclass, field

from aiohttp import WSMsgType, web

from .common import Json, now
from .slack_state import APP


@dataclass(eq=False)
class Envelope:
    type: str
    payload: Json
    attempts: int = 0
    sent_at: float | None = None
    acked_at: float | None = None
    response: Json | None = None  # the payload that came back with the acknowledgement
    acked: asyncio.Event = field(default_factory=asyncio.Event)


class SocketMode:
    def __init__(self) -> None:
        self.ack_timeout = 3.0
        self.retry_delays: tuple[float, ...] = (0, 60, 300)  # Slack's own schedule
        self.envelopes: list[Envelope] = []
        self.connections: list[web.WebSocketResponse] = []
        self.connects = 0
        self._deaf: list[web.WebSocketResponse] = []
        self._by_id: dict[str, Envelope] = {}
        self._retries: set[asyncio.Task[None]] = set()

    @property
    def unacked(self) -> list[Envelope]:
        return [e for e in self.envelopes if e.acked_at is None]

    async def handle(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(compress=False, autoping=False)
        await socket.prepare(request)
        hello = {"type": "hello", "num_connections": len(self.connections) + 1}
        await socket.send_json(hello | {"connection_info": {"app_id": APP}, "debug_info": {}})
        self.connections.append(socket)
        self.connects += 1
        try:
            async for frame in socket:
                if frame.type is WSMsgType.TEXT:
                    self._acknowledge(json.loads(frame.data))
                elif frame.type is WSMsgType.PING and socket not in self._deaf:
                    with contextlib.suppress(ConnectionError):
                        await socket.pong(frame.data)
        finally:
            (self._deaf if socket in self._deaf else self.connections).remove(socket)
        return socket

    def deafen(self) -> None:
        """The open connections stay open, but get no events and no answers to their pings."""
        self._deaf += self.connections
        self.connections.clear()

    def _acknowledge(self, ack: Json) -> None:
        envelope = self._by_id.get(ack.get("envelope_id", ""))
        if envelope and envelope.acked_at is None:
            envelope.acked_at, envelope.response = now(), ack.get("payload")
            envelope.acked.set()

    async def send(self, kind: str, payload: Json) -> Envelope:
        """Send a new envelope. Events are retried until acknowledged; interactions are not."""
        envelope = Envelope(kind, payload)
        self.envelopes.append(envelope)
        await self.deliver(envelope)
        if kind == "events_api":
            task = asyncio.create_task(self._retry(envelope))
            self._retries.add(task)
            task.add_done_callback(self._retries.discard)
        return envelope

    async def deliver(self, envelope: Envelope) -> None:
        """Make one attempt, acknowledged before or not. With no connection it is spent."""
        envelope_id = str(uuid.uuid4())
        self._by_id[envelope_id] = envelope
        frame: Json = {"envelope_id": envelope_id, "type": envelope.type}
        frame["payload"] = envelope.payload
        frame["accepts_response_payload"] = envelope.type != "events_api"
        if envelope.type == "events_api":
            frame["retry_attempt"] = envelope.attempts
            frame["retry_reason"] = "timeout" if envelope.attempts else ""
        envelope.attempts += 1
        if self.connections:
            envelope.sent_at = envelope.sent_at or now()
            with contextlib.suppress(ConnectionError):
                await self.connections[-1].send_json(frame)

    async def _retry(self, envelope: Envelope) -> None:
        for delay in self.retry_delays:
            try:
                await asyncio.wait_for(envelope.acked.wait(), self.ack_timeout + delay)
            except TimeoutError:
                await self.deliver(envelope)
            else:
                return

    async def redeliver(self) -> None:
        """Retry every unacknowledged event now instead of on schedule."""
        for envelope in self.unacked:
            if envelope.type == "events_api":
                await self.deliver(envelope)

    async def disconnect(self, reason: str | None = "refresh_requested") -> None:
        """Close every connection, after a `disconnect` frame unless `reason` is None."""
        for socket in list(self.connections):
            with contextlib.suppress(ConnectionError, TimeoutError):
                if reason:
                    await socket.send_json({"type": "disconnect", "reason": reason})
                await asyncio.wait_for(socket.close(), 1)

    async def close(self) -> None:
        for task in list(self._retries):
            task.cancel()
        await self.disconnect(None)
