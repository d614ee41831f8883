"""The official MCP client, over HTTP or over a program in the sandbox. Slow to import."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from ..sandbox import Sandbox
from .servers import CALL_SECONDS, Address

MAX_MESSAGE = 32 * 2**20


@contextlib.asynccontextmanager
async def connect(address: Address, sandbox: Sandbox) -> AsyncIterator[Client]:
    if address.command:
        async with Client(_in_sandbox(address, sandbox)) as client:
            yield client
        return
    async with (
        httpx2.AsyncClient(headers=dict(address.settings), timeout=CALL_SECONDS) as http,
        Client(
            streamable_http_client(address.url, http_client=http, max_sse_event_size=MAX_MESSAGE)
        ) as client,
    ):
        yield client


@contextlib.asynccontextmanager
async def _in_sandbox(address: Address, sandbox: Sandbox) -> AsyncIterator[Any]:
    arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    outgoing, leaving = anyio.create_memory_object_stream[SessionMessage](0)

    async def listen() -> None:
        pending = bytearray()
        with arrived:
            async for piece in program.output():
                first, *rest = piece.split(b"\n")
                pending += first
                for next_line in rest:
                    with contextlib.suppress(ValueError):  # some servers also log there
                        message = types.jsonrpc_message_adapter.validate_json(
                            pending, by_name=False
                        )
                        await arrived.send(SessionMessage(message))
                    pending = bytearray(next_line)
                if len(pending) > MAX_MESSAGE:
                    raise ValueError(f"it sent a message of over {MAX_MESSAGE >> 20} MB")

    async def speak() -> None:
        async for each in leaving:
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            await program.feed(f"{line}\n".encode())

    async with sandbox.program(address.command, dict(address.settings)) as program:
        listener, speaker = asyncio.create_task(listen()), asyncio.create_task(speak())
        try:
            yield incoming, outgoing
        finally:
            listener.cancel()
            speaker.cancel()
            ending, _ = await asyncio.gather(listener, speaker, return_exceptions=True)
            if isinstance(ending, Exception):  # says more than the client's "connection closed"
                raise ending
