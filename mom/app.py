"""Builds the parts, connects them, and takes them down in order."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .background import Background
from .codemode.engine import Engine
from .config import Config, SetupError
from .database import Database
from .providers import Models, RemoteModel
from .sandboxes import backend_for
from .skills.checks import Checker
from .skills.drafts import Drafts
from .skills.library import Library
from .skills.review import Review
from .skills.scanner import Scanner
from .skills.uses import Uses
from .terminal import control
from .terminal.console import Console
from .terminal.front import TerminalFront
from .threads.channel import Services
from .threads.inbox import Inbox
from .threads.messages import TERMINAL, Front
from .threads.router import Router
from .threads.secrets import Vault
from .threads.settings import check_settings
from .threads.spending import Ledger

if TYPE_CHECKING:  # short commands do not pay for importing these
    from .evals.front import Observer
    from .schedules.clock import Clock
    from .schedules.jobs import Jobs
    from .schedules.webhooks import Webhooks

log = logging.getLogger(__name__)


@dataclass
class _Fronts:
    terminal: TerminalFront
    slack: Front | None = None

    def of(self, channel: str) -> Front | None:
        return self.terminal if channel == TERMINAL else self.slack


@contextlib.asynccontextmanager
async def _services(config: Config, models: Models) -> AsyncIterator[tuple[Services, Database]]:
    async with contextlib.AsyncExitStack() as stack:
        database = stack.enter_context(contextlib.closing(Database(config.home / "state.db")))
        library = Library(config.home / "skills", config.settings.remote)
        drafts, ledger, scanner = Drafts(database), Ledger(database), Scanner(config.cache)
        await asyncio.gather(library.open(), drafts.open(), ledger.open())
        backend = backend_for(config)
        review = Review(config, library, drafts, Checker(config, backend, library))
        engine = Engine(config.cache)
        for part in (library, ledger, scanner, review, engine):
            stack.push_async_callback(part.close)
        inbox, uses = Inbox(database), Uses(database, library)
        await (vault := Vault(database, config.home / "secret.key")).open()
        yield (
            Services(config, backend, models, inbox, ledger, review, scanner, uses, vault, engine),
            database,
        )


def _route(services: Services) -> tuple[Router, _Fronts, Console]:
    fronts = _Fronts(TerminalFront(services.config.home, services.review.drafts))
    router = Router(services, fronts.of)
    services.review.tell = router.tell
    return router, fronts, Console(router, fronts.terminal)


@contextlib.asynccontextmanager
async def for_one_command(config: Config) -> AsyncIterator[None]:
    """Stand in for `mom serve`, without Slack, for a command that finds nothing serving."""
    models = Models(config)
    async with contextlib.aclosing(models), _services(config, models) as (services, _):
        router, _, console = _route(services)
        watching = asyncio.create_task(services.review.library.follow_folder())
        try:
            async with control.listening(config.home, console.handle, patient=True):
                yield
            await router.close(grace=None)
            await services.review.until_checked()
        finally:
            watching.cancel()
            await router.close()


@contextlib.asynccontextmanager
async def for_one_run(config: Config, models: Models, front: "Observer") -> AsyncIterator[Router]:
    """An evaluation's mom. Schedules can be added, but the clock stands still."""
    from .schedules.jobs import Jobs

    async with _services(config, models) as (services, database):
        router = Router(services, lambda _: front)
        services.review.tell = router.tell
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(router.close)
            await _start_jobs(stack, Jobs(database, router, front))
            yield router


async def serve(config: Config) -> None:
    """Run until cancelled."""
    check_settings(config)
    models = Models(config)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(models.aclose)
        upkeep = Background()
        stack.push_async_callback(upkeep.close)
        from .slack import SlackFront

        upkeep.start(_load(models.get(config.settings.model)))  # the slowest part of starting
        services, database = await stack.enter_async_context(_services(config, models))
        router, fronts, console = _route(services)
        slack = fronts.slack = await stack.enter_async_context(
            SlackFront.open(config, router, database)
        )
        stack.push_async_callback(services.inbox.forgive)
        stack.push_async_callback(router.close)
        await stack.enter_async_context(control.listening(config.home, console.handle))
        await services.review.checker.clear_leftovers()
        services.review.resume_checks()
        clock, webhooks = await _start_jobs(stack, slack.jobs)
        if address := config.env.get("MOM_HTTP"):
            from .listener import listening

            await stack.enter_async_context(
                listening(address, webhooks.routes(), router, slack.is_connected)
            )
        await router.resume()
        stack.push_async_callback(upkeep.close)
        upkeep.start(clock.run())
        upkeep.start(services.review.library.follow_folder())
        upkeep.start(services.review.library.follow_remote())
        await _all_or_first_failure(slack.run(), _check(services))


async def _start_jobs(stack: contextlib.AsyncExitStack, jobs: "Jobs") -> tuple["Clock", "Webhooks"]:
    from .schedules.clock import Clock
    from .schedules.webhooks import Webhooks

    await jobs.open()
    router = jobs.router
    clock, webhooks = Clock(jobs), Webhooks(jobs, router.services.config.env.get("MOM_HTTP", ""))
    router.actions.add_command(clock.actions())
    router.actions.add_command(webhooks.actions())
    await webhooks.open()
    stack.push_async_callback(webhooks.close)
    return clock, webhooks


async def _load(model: RemoteModel) -> None:
    with contextlib.suppress(SetupError):  # `_check` reports it
        await model.ready()


async def _check(services: Services) -> None:
    config = services.config
    names = filter(None, [config.settings.model, config.settings.fallback_model])
    await asyncio.gather(services.backend.check(), *(services.models.get(n).check() for n in names))
    log.info("mom is running with %s, in %s", config.settings.model, config.home)
    await services.backend.prepare()


async def _all_or_first_failure(*work: Awaitable[None]) -> None:
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
