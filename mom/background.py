"""Work that nobody waits for, and work that must stay off the event loop."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


async def wait_until(event: asyncio.Event, seconds: float) -> bool:
    """Whether the event was set in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class OneThread(ThreadPoolExecutor):
    """Blocking work, in the order in which it was asked for. Cancelling does not call it off."""

    def __init__(self, name: str) -> None:
        super().__init__(1, name)

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.shield(asyncio.wrap_future(self.submit(work)))


class Turnstile:
    """Lets one task by in each round of the event loop. A crowd that all went on in the same round
    would keep everything else, such as acknowledgements, waiting for seconds."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def wait(self) -> None:
        async with self._lock:
            await asyncio.sleep(0)


class Background:
    """Unlike a TaskGroup, it logs a failure and leaves the other tasks alone."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self, grace: float | None = 0) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=grace)
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("Background work failed", exc_info=error)
