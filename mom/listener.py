"""The HTTP listener that MOM_HTTP asks for."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.registry import Collector

from .config import SetupError
from .schedules.webhooks import MAX_BODY
from .threads.router import Router


class _Metrics(Collector):
    def __init__(self, router: Router, connected: Callable[[], bool]) -> None:
        self._router, self._connected = router, connected

    def collect(self) -> Iterator[Metric]:
        router, services = self._router, self._router.services
        gauges = {
            "slack_connected": self._connected(),
            "turns_running": len(router.turns),
            "sandboxes_running": sum(
                channel.sandbox.running for channel in router.channels.values()
            ),
            "drafts_open": len(services.review.drafts.all_open()),
        }
        for name, value in gauges.items():
            metric = Metric(f"mom_{name}", name.replace("_", " "), "gauge")
            metric.add_sample(metric.name, {}, value)
            yield metric
        counters: dict[str, Metric] = {}
        for (name, *label), count in services.ledger.since_start.items():
            metric = counters.setdefault(
                name, Metric(f"mom_{name}", name.replace("_", " "), "counter")
            )
            metric.add_sample(f"{metric.name}_total", {label[0]: label[1]} if label else {}, count)
        yield from counters.values()


@contextlib.asynccontextmanager
async def listening(
    address: str, routes: list[web.RouteDef], router: Router, healthy: Callable[[], bool]
) -> AsyncIterator[None]:
    async def health(_: web.Request) -> web.Response:
        return (
            web.Response(text="ok\n")
            if healthy()
            else web.Response(status=503, text="Slack is not connected\n")
        )

    async def metrics(_: web.Request) -> web.Response:
        text = generate_latest(_Metrics(router, healthy))
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(client_max_size=MAX_BODY)
    app.add_routes([*routes, web.get("/healthz", health), web.get("/metrics", metrics)])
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
