"""What the host's commands do, inside the process that owns the home."""

import asyncio
import contextlib
import getpass
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from ..config import SetupError
from ..origin import Origin, Person
from ..sandbox import Sandbox, SandboxError
from ..skills import packs
from ..skills.drafts import Draft, State, Verdict
from ..skills.format import Skill, SkillError
from ..skills.report import report
from ..skills.repository import MAIN, Repository
from ..threads.messages import TERMINAL, ActionError, Message
from ..threads.router import Router
from ..threads.settings import check_settings
from ..threads.spending import Grouping
from . import shell
from .backup import back_up
from .control import Caller, Emit, Failure, Json
from .front import TerminalFront


class Console:
    """Each `do_NAME` method is the call NAME."""

    def __init__(self, router: Router, front: TerminalFront) -> None:
        self._router, self._front, self._services = router, front, router.services
        self._review = router.services.review
        self._library = self._review.library
        self._user = Person(f"host-{getpass.getuser()}", getpass.getuser())
        self._checked = False

    async def handle(self, name: str, arguments: Json, caller: Caller) -> Any:
        try:
            if name == "ask":
                return await self._ask(caller.emit, **arguments)
            if name == "shell":
                async with self._using_sandbox(arguments.pop("channel")) as sandbox:
                    return await shell.serve(sandbox, caller, **arguments)
            if name.startswith("skills"):
                await self._library.refresh()
            return await getattr(self, f"do_{name}")(**arguments)
        except (ActionError, SetupError, SandboxError, SkillError) as error:
            raise Failure(str(error)) from None

    async def _ask(self, emit: Emit, thread: str, text: str, id: str) -> None:
        origin = Origin(TERMINAL, thread, thread, self._user)
        with self._front.listening(thread, emit):
            try:
                await self._router.submit(Message(id, origin, text))
                await self._router.until_idle(TERMINAL, thread)
            except asyncio.CancelledError:  # the terminal has gone
                await self.do_stop(thread)
                raise

    async def do_stop(self, thread: str) -> None:
        await self._router.stop(TERMINAL, thread, self._user.name)

    async def do_check(self) -> str:
        """Fail unless a turn could run. Returns the model's name."""
        services, name = self._services, self._services.config.of(TERMINAL).model
        if not self._checked:
            check_settings(services.config)
            await asyncio.gather(services.backend.check(), services.models.get(name).check())
            await services.backend.prepare()
            self._checked = True
        return name

    async def do_thread_of(self, message: str) -> str | None:
        return await self._services.inbox.thread_of(message)

    async def do_secret(self, channel: str, name: str, value: str) -> None:
        await self._require_sandbox(channel)
        await self._services.vault.set(channel, name, value)

    async def do_backup(self, file: str) -> None:
        try:
            left_out = await back_up(self._router, Path(file))
        except OSError as error:
            raise Failure(f"Cannot write {file}: {error.strerror}.") from None
        if left_out:
            raise Failure(f"Wrote {file}, but without the workspace of {', '.join(left_out)}.")

    async def do_usage(self, by: Grouping, days: int) -> list[Json]:
        return [row._asdict() for row in await self._services.ledger.totals(by, days)]

    async def do_sandbox_list(self) -> list[tuple[str, bool]]:
        awake = {name for name, channel in self._router.channels.items() if channel.sandbox.running}
        folders = (self._services.config.home / "channels").glob("*")
        return sorted((folder.name, folder.name in awake) for folder in folders)

    async def do_sandbox_reset(self, channel: str) -> None:
        await self._require_sandbox(channel)
        await self._router.channel(channel).sandbox.reset()

    async def do_sandbox_run(self, channel: str, command: str) -> tuple[int, str]:
        async with self._using_sandbox(channel, command) as sandbox:
            done = await sandbox.run(command, timeout=86_400, keep=2**24)
        return done.code, done.tail.decode(errors="replace")

    async def do_skills_list(self) -> Json:
        entries = await self._services.uses.entries()
        rows = [(e.skill.name, e.author, e.uses, e.failures, e.skill.description) for e in entries]
        return {"skills": sorted(rows), "broken": dict(self._library.main.broken)}

    async def do_skills_show(self, name: str) -> str:
        skill = self._shared(name)
        files = await self._library.files(self._library.main.trees[name])
        manual = next(file.data for file in files if file.path == skill.manual)
        return f"{manual.decode(errors='replace')}\nFiles: {', '.join(f.path for f in files)}"

    async def do_skills_log(self, name: str | None, count: int) -> str:
        trailers = "%(trailers:key=Approved-by,key=Reverted-by,key=Thread,separator=%x20)"
        options = [f"-{count}", "--date=short", f"--format=%h %ad %an: %s  {trailers}", MAIN, "--"]
        return str(await self._library.run(lambda r: r.git.log(*options, *filter(None, [name]))))

    async def do_skills_pending(self) -> list[tuple[int, str, str, str, str]]:
        return [
            (d.id, f"{d.verb} {d.name}", d.origin.asker.name, d.origin.channel, d.check.summary)
            for d in self._waiting()
        ]

    async def do_skills_diff(self, which: str) -> str:
        draft = self._draft(which)
        facts = await report(self._library, draft)
        remarks = [draft.check.summary, draft.check.output, *(f"Look: {w}" for w in facts.warnings)]
        return "\n".join([facts.diff, "", *filter(None, remarks)])

    async def do_skills_approve(self, which: str) -> str:
        draft = await self._review.approve(self._draft(which).id, self._user)
        if draft.state is State.CONFLICT:
            raise Failure(
                f"{draft.name} conflicts with main. Its thread's agent will resolve that."
            )
        return f"Approved {draft.name}."

    async def do_skills_reject(self, which: str, reason: str) -> str:
        draft = await self._review.reject(self._draft(which).id, self._user)
        if reason:
            await self._review.give_reason(draft.id, self._user, reason)
        return f"Rejected {draft.name}."

    async def do_skills_revert(self, name: str) -> str:
        if not (draft := await self._review.drafts.last_approved(name)):
            folder = self._services.config.home / "skills"
            raise Failure(
                f"No approved change to {name} is left. For others, use git revert in {folder}."
            )
        await self._review.revert(draft.id, self._user)
        return f"Reverted the last approved change to {name}."

    async def do_skills_check(self, name: str) -> tuple[bool, str]:
        if name in self._library.main.trees:
            tree = self._library.main.trees[name]
        else:
            draft = self._draft(name)
            name, tree = draft.name, draft.tree
        check = await self._review.checker.check(TERMINAL, name, await self._library.files(tree))
        return check.verdict is not Verdict.FAILED, f"{check.summary}\n{check.output}".strip()

    async def do_skills_import(self, source: str, replace: bool) -> list[str]:
        pack = await asyncio.to_thread(packs.from_host, source)
        taken = (
            [] if replace else [name for name in pack.skills if name in self._library.main.trees]
        )
        fresh = {name: files for name, files in pack.skills.items() if name not in taken}

        def commit(repository: Repository) -> None:
            main = tip = repository.resolve(MAIN)
            for name, files in fresh.items():
                if (tree := repository.store(files)) != self._library.main.trees.get(name):
                    message = f"Import {name}\n\nFrom {packs.pack_name(source)}\n"
                    tip = repository.commit([tip], {name: tree}, message, self._user)
            repository.move(MAIN, tip, main)

        await self._library.change(commit)
        skipped = [
            *(f"{name}: it is already there. Use --replace" for name in taken),
            *pack.skipped,
        ]
        return [*(f"Imported {name}" for name in fresh), *(f"Skipped {why}" for why in skipped)]

    async def do_skills_export(self, folder: str, names: list[str]) -> int:
        main = self._library.main
        skills = [self._shared(name) for name in names or main.skills]
        for skill in skills:
            files = await self._library.files(main.trees[skill.name])
            try:
                await asyncio.to_thread(packs.export, skill, files, Path(folder))
            except OSError as error:
                raise Failure(f"Cannot write to {folder}: {error.strerror}.") from None
        return len(skills)

    def _shared(self, name: str) -> Skill:
        main = self._library.main
        if name in main.broken:
            raise Failure(f"{name} is broken: {main.broken[name]}.")
        if name not in main.skills:
            raise Failure(f"There is no shared skill {name}. See `mom skills list`.")
        return main.skills[name]

    def _waiting(self) -> list[Draft]:
        return [d for d in self._review.drafts.all_open() if d.state is not State.PRIVATE]

    def _draft(self, which: str) -> Draft:
        found = [draft for draft in self._waiting() if which in (draft.name, str(draft.id))]
        if len(found) != 1:
            problem = "Several drafts have the name" if found else "No draft waits under"
            raise Failure(f"{problem} {which}. Use a number from `mom skills pending`.")
        return found[0]

    @contextlib.asynccontextmanager
    async def _using_sandbox(self, channel: str, command: str = "") -> AsyncIterator[Sandbox]:
        await self._require_sandbox(channel)
        owner = self._router.channel(channel)
        origin = Origin(channel, uuid.uuid4().hex, "", self._user)
        try:
            async with owner.using_sandbox(origin, command) as sandbox:
                yield sandbox
        finally:
            await self._router.record_skills(owner)

    async def _require_sandbox(self, channel: str) -> None:
        if channel != TERMINAL and channel not in dict(await self.do_sandbox_list()):
            raise Failure(f"{channel} has no sandbox. See `mom sandbox list`.")
