"""The shared skills: what is on `main`, kept in memory and in step with the repository."""

import asyncio
import logging
import shutil
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from watchfiles import watch

from ..background import OneThread, wait_until
from ..config import STARTER, SetupError
from ..sandbox import SkillFile
from .format import Skill, SkillError, check_files, describe
from .search import Index

if not shutil.which("git"):  # GitPython would refuse to be imported, at length
    raise SetupError("git is not installed. Run: sudo apt install git")

from . import checkout
from .remote import Remote
from .repository import MAIN, Repository

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Snapshot:
    commit: str = ""
    trees: Mapping[str, str] = field(default_factory=dict)
    skills: Mapping[str, Skill] = field(default_factory=dict)
    broken: Mapping[str, str] = field(default_factory=dict)  # why each cannot be offered

    @cached_property
    def index(self) -> Index:
        return Index(self.skills.values())


class Library:
    def __init__(self, folder: Path, remote: str) -> None:
        self.main = Snapshot()
        self._folder = folder
        self._thread = OneThread("git")
        self._remote = Remote(folder, remote) if remote else None
        self._moved = asyncio.Event()

    async def open(self) -> None:
        self._repository = await asyncio.to_thread(Repository, self._folder)
        if self._remote and not await self.run(lambda r: r.resolve("HEAD")):
            await self._pull(self._remote)
        await self.change(lambda repository: checkout.begin(repository, STARTER / "skills"))

    async def close(self) -> None:
        if self._remote and self._moved.is_set():
            await asyncio.to_thread(self._remote.push)
        await self.run(Repository.close)
        self._thread.shutdown()

    async def run(self, work: Callable[[Repository], T]) -> T:
        return await self._thread.run(lambda: work(self._repository))

    async def change(self, work: Callable[[Repository], T]) -> T:
        """Run `work`, which may move `main`, and take in the result."""

        def and_look(repository: Repository) -> T:
            if self.main.commit:
                checkout.reconcile(repository)
            result = work(repository)
            checkout.reconcile(repository)
            self.main = self._look(repository)
            return result

        before = self.main.commit
        result = await self.run(and_look)
        if before and self.main.commit != before:
            self._moved.set()
        return result

    async def refresh(self) -> None:
        await self.change(lambda _: None)

    async def files(self, tree: str) -> list[SkillFile]:
        return await self.run(lambda repository: repository.files(tree))

    async def trees_at(self, commit: str) -> dict[str, str]:
        """Empty for a commit that rewriting the history has removed."""
        return await self.run(
            lambda r: r.skills_at(commit) if r.resolve(f"{commit}^{{tree}}") else {}
        )

    async def search(
        self, text: str, limit: int, among: Mapping[str, Skill] | None = None
    ) -> list[Skill]:
        """`among` is a channel's view of the skills, where drafts make it differ from main's."""
        main = self.main
        skills = main.skills if among is None else among

        def best(_: Repository) -> list[str]:
            return (main.index if skills is main.skills else Index(skills.values())).best(
                text, limit
            )

        return [skills[name] for name in await self.run(best)]

    async def follow_folder(self) -> None:
        def matters(_: object, path: str) -> bool:
            return "/.git/" not in path or path.endswith(("/.git/HEAD", f"/.git/{MAIN}"))

        # Looking once a minute anyway outlasts a stale lock, and a change that came too early.
        stop = threading.Event()
        changes = watch(
            self._folder,
            watch_filter=matters,
            stop_event=stop,
            rust_timeout=60_000,
            yield_on_timeout=True,
        )
        try:
            while await asyncio.to_thread(next, changes, None) is not None:
                await self.refresh()
        finally:
            stop.set()

    async def follow_remote(self) -> None:
        while self._remote:
            self._moved.clear()
            await self._pull(self._remote)
            await asyncio.to_thread(self._remote.push)
            await wait_until(self._moved, 60)

    async def _pull(self, remote: Remote) -> None:
        if fetched := await asyncio.to_thread(remote.fetch):
            await self.change(lambda repository: remote.fast_forward(repository, fetched))

    def _look(self, repository: Repository) -> Snapshot:
        old = self.main
        if (commit := repository.resolve(MAIN)) == old.commit:
            return old
        trees, skills, broken = repository.skills_at(commit), {}, {}
        doubtful = repository.doubtful(commit)
        for name, tree in trees.items():
            if old.trees.get(name) == tree and name in old.skills:
                skills[name] = old.skills[name]
                continue
            try:
                check_files(files := repository.files(tree, deep=name in doubtful))
                skills[name] = describe(name, files)
            except SkillError as error:
                broken[name] = str(error)
                if old.broken.get(name) != broken[name]:
                    log.warning("The skill %s is not offered: %s.", self._folder / name, error)
        return Snapshot(commit, trees, skills, broken)
