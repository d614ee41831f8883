"""Run a skill's setup and check in a sandbox that has nothing of any channel's."""

import asyncio
import re
import shlex
import uuid
from collections.abc import Sequence

from ..config import Config
from ..sandbox import Backend, Sandbox, SandboxError, SkillFile
from ..sandboxes import options_for
from ..tools.bash import readable
from .drafts import Check, Verdict
from .library import Library

SECONDS = 600
AT_ONCE = 2
_CANNOT_TELL = 77


class Checker:
    def __init__(self, config: Config, backend: Backend, library: Library) -> None:
        self._config, self._backend, self._library = config, backend, library
        self._folder = config.home / "checks"
        self._turns = asyncio.Semaphore(AT_ONCE)

    @staticmethod
    def applies(files: Sequence[SkillFile]) -> bool:
        return any(file.path in ("setup", "check") for file in files)

    async def clear_leftovers(self) -> None:
        for folder in list(self._folder.glob("*")):
            await self._backend.remove(folder)

    async def check(self, channel: str, name: str, files: Sequence[SkillFile]) -> Check:
        """The channel decides only what the network may reach."""
        if not self.applies(files):
            return Check(Verdict.ABSENT)
        options = options_for(self._config, channel)
        sandbox = Sandbox(self._backend, self._folder / uuid.uuid4().hex, lambda: options)
        async with self._turns:
            try:
                return await self._run(sandbox, name, files)
            except SandboxError as error:
                return Check(Verdict.FAILED, f"It could not be run: {error}")
            finally:
                await sandbox.remove()

    async def _run(self, sandbox: Sandbox, name: str, files: Sequence[SkillFile]) -> Check:
        trees, given, unread = self._library.main.trees, {name}, [files]
        while unread:  # the shared skills that it may call: any that it, or one of those, names
            text = b"\0".join(file.data for file in unread.pop())
            for other in await asyncio.to_thread(_named_in, text) & trees.keys() - given:
                given.add(other)
                unread.append(await self._library.files(trees[other]))
                await sandbox.put_skills([(other, "", unread[-1])])
        if not (has_check := any(file.path == "check" for file in files)):
            files = [*files, SkillFile("check", 0o100755, b"#!/bin/sh\n")]  # so that setup runs
        await sandbox.put_skills([(name, "", files)])
        folder = shlex.quote(f"{sandbox.places.skills}/{name}")
        command = f'cd {folder} && MOM_PROGRAM=check "$MOM_RUN/skill" {shlex.quote(name)}'
        done = await sandbox.run(command, timeout=SECONDS, keep=2000)
        done.spill = None
        output = readable(done, max_lines=30)
        if done.timed_out:
            return Check(Verdict.FAILED, f"{output}\n[Killed after {SECONDS} s]")
        if done.code == _CANNOT_TELL:
            return Check(Verdict.UNSURE, output)
        if done.code:
            return Check(Verdict.FAILED, f"{output}\n[Exit code {done.code}]".strip())
        return Check(Verdict.PASSED if has_check else Verdict.ABSENT)


def _named_in(text: bytes) -> set[str]:
    return {word.decode().rstrip(".") for word in set(re.findall(rb"[\w.-]+", text))}
