"""The HTTP listener that MOM_HTTP asks for."""

import contextlib
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from .config import SetupError


@contextlib.asynccontextmanager
async def listening(
    address: str, routes: list[web.RouteDef], healthy: Callable[[], bool], max_body: int
) -> AsyncIterator[None]:
    async def health(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok\n")
            if healthy()
            else web.Response(status=503, text="Slack is not connected\n")
        )

    app = web.Application(client_max_size=max_body)
    app.add_routes([*routes, web.get("/healthz", health)])
    await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=2)).setup()
    try:
        host, _, port = address.rpartition(":")
        try:
            await web.TCPSite(runner, host.strip("[]") or "127.0.0.1", int(port)).start()
        except (OSError, ValueError, OverflowError) as error:
            fix = "Give a free address, such as 127.0.0.1:8080."
            raise SetupError(f"Cannot listen on MOM_HTTP={address} ({error}). {fix}") from None
        yield
    finally:
        await runner.cleanup()
