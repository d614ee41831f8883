"""From a back end's name to the back end."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .backend import Backend, Launch, Options, Places, SandboxError
from .bubblewrap import Bubblewrap
from .containers import Containers
from .host import Host
from .kubernetes import Kubernetes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Site:
    """What back ends need to know of where mom runs."""

    home: Path
    cache: Path
    plain_env: Mapping[str, str]  # enough to run a program on the host, and none of mom's keys
    mirror_env: Mapping[str, str]  # proxies and package indexes
    image: str  # for containers and pods; empty for the default
    engine_env: Mapping[str, str] = field(default_factory=dict)  # for docker, podman and kubectl


def choose(name: str, site: Site) -> Backend:
    client_env = {**site.plain_env, **site.engine_env}
    match name:
        case "host":
            return Host(site.plain_env)
        case "bubblewrap":
            return Bubblewrap(site.cache, site.mirror_env)
        case "docker" | "podman":
            return Containers(name, site.image, client_env, site.mirror_env)
        case "kubernetes":
            return Kubernetes(site.image, client_env, site.mirror_env)
    return FirstThatWorks(*(choose(each, site) for each in ("bubblewrap", "podman", "docker")))


class FirstThatWorks:
    """Chooses at first use, and keeps to that. A start-up's check is the only probe it needs."""

    def __init__(self, best: Backend, *others: Backend) -> None:
        self.name = best.name
        self._best, self._others = best, others
        self._chosen: Backend | None = None
        self._choosing = asyncio.Lock()

    async def check(self) -> None:
        await (self._chosen.check() if self._chosen else self._backend())

    async def prepare(self) -> None:
        await (await self._backend()).prepare()

    def places(self, folder: Path) -> Places:
        return self._best.places(folder)  # the same in all of them

    async def launch(self, folder: Path, options: Options) -> Launch:
        return await (await self._backend()).launch(folder, options)

    async def stopped(self, folder: Path) -> None:
        await (await self._backend()).stopped(folder)

    async def limits(self) -> list[str]:
        return await (await self._backend()).limits()

    async def reset(self, folder: Path) -> None:
        await (await self._backend()).reset(folder)

    async def remove(self, folder: Path) -> None:
        await (await self._backend()).remove(folder)

    async def _backend(self) -> Backend:
        async with self._choosing:
            self._chosen = self._chosen or await self._probe()
            self.name = self._chosen.name
            return self._chosen

    async def _probe(self) -> Backend:
        try:
            await self._best.check()
        except SandboxError as error:
            for other in self._others:
                with contextlib.suppress(SandboxError):
                    await other.check()
                    log.info("Using %s, since %s cannot run: %s", other.name, self.name, error)
                    return other
            names = " or ".join(other.name for other in self._others)
            raise SandboxError(f"{error} (A working {names} would do as well.)") from None
        return self._best
