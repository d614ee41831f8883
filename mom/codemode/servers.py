"""MCP servers: connected on first use, and again after they fail."""

import asyncio
import contextlib
import importlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from ..agent.tool import ToolError
from ..background import wait_until
from ..sandbox import Sandbox

if TYPE_CHECKING:
    from mcp import Client

CONNECT_SECONDS, CALL_SECONDS, IDLE_SECONDS = 120, 120, 600

_CLOSED = -32000  # the client's code for a lost connection

T = TypeVar("T")


@dataclass(frozen=True)
class Address:
    """A command in the sandbox, with its environment; or a URL, with its headers."""

    command: str = ""
    url: str = ""
    settings: tuple[tuple[str, str], ...] = ()
    version: str = ""  # when it changes, so has the server's code


class Server:
    def __init__(self, name: str, address: Address, sandbox: Sandbox) -> None:
        self.name, self.address, self._sandbox = name, address, sandbox
        self._owner: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client] | None = None
        self._tools: list[dict[str, Any]] | None = None
        self._used = asyncio.Event()

    async def tools(self) -> list[dict[str, Any]]:
        async def every_page(client: "Client") -> list[dict[str, Any]]:
            pages = [await client.list_tools()]
            while pages[-1].next_cursor and len(pages) < 100:
                pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
            return [_plain(tool) for page in pages for tool in page.tools]

        if self._tools is None:
            self._tools = await self._use(every_page)
        return self._tools

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Never repeated, since it may have taken effect."""
        return _plain(await self._use(lambda client: client.call_tool(tool, dict(arguments))))

    async def close(self) -> None:
        owner, self._owner, self._tools = self._owner, None, None
        if owner and owner.cancel():
            await asyncio.wait([owner], timeout=5)

    async def _use(self, work: Callable[["Client"], Awaitable[T]]) -> T:
        if not self._owner or self._owner.done():
            self._client = asyncio.get_running_loop().create_future()
            self._owner = asyncio.create_task(self._own(self._client))
        owner = self._owner
        assert self._client
        self._used.set()
        try:
            client = await asyncio.wait_for(asyncio.shield(self._client), CONNECT_SECONDS)
            async with asyncio.timeout(CALL_SECONDS):
                return await work(client)
        except Exception as error:
            # An error that the server sent shows that it lives, and others may be using it.
            answered = getattr(error, "code", _CLOSED) != _CLOSED
            slow = isinstance(error, TimeoutError) and self._client.done()
            if owner is self._owner and not answered and not (slow and await self._is_alive()):
                await self.close()
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            problem = str(error) or "it did not answer in time"
            if self.address.url:  # an address can hold a credential
                problem = problem.replace(self.address.url, "its address")
            raise ToolError(f"The MCP server {self.name} failed: {problem}") from None

    async def _is_alive(self) -> bool:
        assert self._client
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._client.result().list_tools(cache_mode="bypass"), 10)
            return True
        return False

    async def _own(self, ready: "asyncio.Future[Client]") -> None:
        """The client must be opened and closed by one task."""
        try:
            transports = await asyncio.to_thread(
                importlib.import_module, ".transports", __package__
            )
            async with transports.connect(self.address, self._sandbox) as client:
                ready.set_result(client)
                while await wait_until(self._used, IDLE_SECONDS):
                    self._used.clear()
        except Exception as error:
            with contextlib.suppress(asyncio.InvalidStateError):
                ready.set_exception(error)
        finally:
            with contextlib.suppress(asyncio.InvalidStateError):
                ready.set_exception(ConnectionError("it was closed"))
            ready.exception()  # whoever waited may have been stopped


def _plain(model: Any) -> dict[str, Any]:
    plain: dict[str, Any] = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return plain
