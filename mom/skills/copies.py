"""One channel's copy of the skills: keep it in step with the library, and record its changes."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from ..files import replace_file
from ..origin import Origin
from ..sandbox import Sandbox, SandboxError, SkillFile
from .drafts import State
from .format import MAX_FRONT_MATTER, Skill, SkillError, check_files, check_name, describe
from .repository import Repository
from .review import Review
from .scanner import Scanner

_BATCH_BYTES, _BATCH_SKILLS = 8 * 2**20, 500


class Copy(Struct, array_like=True):
    """The last sight of a skill in the sandbox."""

    tree: str = ""  # what it held, in git
    digest: str = ""  # the same, in the guest's terms
    refused: str = ""  # the digest of a later state that could not be committed


class Copies:
    def __init__(
        self,
        channel: str,
        folder: Path,
        sandbox: Sandbox,
        review: Review,
        scanner: Scanner,
        own_secrets: Callable[[bytes], Iterator[tuple[int, str]]],
    ) -> None:
        self._channel, self._sandbox = channel, sandbox
        self._review, self._scanner = review, scanner
        self._library, self._own_secrets = review.library, own_secrets
        self._copies_path, self._claims_path = folder / "copies.json", folder / "claims.json"
        self._copies: dict[str, Copy] | None = None
        # Whose calls changed each skill. On disk too, so that a crash does not change the author.
        self._claims: dict[str, list[Origin]] = {}
        with contextlib.suppress(FileNotFoundError):
            stored = self._claims_path.read_bytes()
            self._claims = msgspec.json.decode(stored, type=dict[str, list[Origin]])
        self.unrecorded: dict[str, Skill | None] = {}  # as they are now, ahead of their commit
        self.changes = Counter[str]()  # how often each copy has changed, by whoever's doing
        self._turns: list[Origin] = []
        self._calls: list[tuple[Origin, str]] = []
        self._in_step_with: object = None
        self._surveyed_start = 0
        self._lock = asyncio.Lock()

    @property
    def draft_trees(self) -> dict[str, str]:
        return {name: draft.tree for name, draft in self._review.drafts.of(self._channel).items()}

    def offered(self) -> Mapping[str, Skill]:
        if not (drafts := self._review.drafts.of(self._channel)):
            return self._library.main.skills
        shared = {n: skill for n, skill in self._library.main.skills.items() if n not in drafts}
        return shared | {name: draft.skill for name, draft in drafts.items() if draft.manual}

    def current(self, name: str) -> Skill | None:
        if name in self.unrecorded:
            return self.unrecorded[name]
        if draft := self._review.drafts.of(self._channel).get(name):
            return draft.skill
        return self._library.main.skills.get(name)

    @contextlib.contextmanager
    def turn(self, origin: Origin) -> Iterator[None]:
        """What a turn changed is not recorded before it leaves this block."""
        self._turns.append(origin)
        try:
            yield
        finally:
            self._turns.remove(origin)

    @contextlib.asynccontextmanager
    async def call(self, origin: Origin, arguments: str) -> AsyncIterator[None]:
        """Stands around each use of the sandbox."""
        await self.bring_in_step()
        self._calls.append(call := (origin, arguments))
        try:
            yield
        finally:
            calls = [call, *(other for other in self._calls if other is not call)]
            self._calls = calls[1:]
            if self._sandbox.changed_skills:
                await self._claim(calls)

    async def bring_in_step(self) -> None:
        await self._sandbox.start()
        if self._in_step_with != self._wanted_state():
            # A stop must not lose sight of what was given.
            await asyncio.shield(self._bring_in_step())

    async def record(self, private: bool) -> list[tuple[Origin, str]]:
        """Commit each changed skill that no running turn has a claim on. Returns the refusals."""
        refusals = []
        for name in list(self._claims):
            async with self._lock:  # for one skill at a time, so that other threads get their turn
                origins = self._claims.get(name)
                if origins and not set(origins) & set(self._turns):
                    if notice := await self._record_or_refuse(name, origins, private):
                        refusals.append((origins[0], notice))
                    if self._claims[name] is origins:  # nobody has changed it again meanwhile
                        del self._claims[name]
                        self.unrecorded.pop(name, None)
                    self._in_step_with = None
                    await self._save()
                    await self._save_claims()
        return refusals

    def claim_conflicts(self, origin: Origin) -> None:
        """After a conflict, a thread's next turn settles the skill, even by leaving it as it is."""
        for name, draft in self._review.drafts.of(self._channel).items():
            if draft.state is State.CONFLICT and draft.origin.thread == origin.thread:
                self._claims.setdefault(name, [origin])

    @property
    def has_claims(self) -> bool:
        return bool(self._claims)

    def _wanted_state(self) -> object:
        return self._sandbox.starts, self._library.main.commit, self.draft_trees

    async def _bring_in_step(self) -> None:
        async with self._lock:
            if self._in_step_with != (state := self._wanted_state()):
                await self._survey_after_start()
                await self._give()
                self._in_step_with = state

    async def _record_or_refuse(self, name: str, origins: list[Origin], private: bool) -> str:
        await self._sandbox.start()
        await self._survey_after_start()
        try:
            await self._record(name, origins, private)
        except (SkillError, SandboxError) as error:
            if not self._sandbox.running:
                raise
            digest = (await self._sandbox.survey_skills()).get(name, "gone")
            (await self._load()).setdefault(name, Copy()).refused = digest
            return f"The skill `{name}` was not committed: {error}. Its files are still there."
        return ""

    async def _claim(self, calls: list[tuple[Origin, str]]) -> None:
        """When calls overlap, those that name the skill are taken to have changed it, or all."""
        copies, changed = await self._load(), self._sandbox.changed_skills
        if len(copies) > 1 and changed >= copies.keys() and not await self._sandbox.survey_skills():
            copies.clear()  # the folder was wiped, which nobody means as a change
            changed.clear()
            self._in_step_with = None
        while self._sandbox.changed_skills:
            name = self._sandbox.changed_skills.pop()
            naming = [origin for origin, arguments in calls if name in arguments]
            origins = [*self._claims.get(name, ()), *(naming or (origin for origin, _ in calls))]
            self._claims[name] = list(dict.fromkeys(origins))
            self.changes[name] += 1
            self.unrecorded[name] = await self._glance_at(name)
        await self._save_claims()
        await self._scanner.warm_up()

    async def _glance_at(self, name: str) -> Skill | None:
        for manual in ("SKILL.md", "README.md"):
            with contextlib.suppress(SandboxError, SkillError):
                path = f"{self._sandbox.places.skills}/{name}/{manual}"
                start = await self._sandbox.read(path, size=MAX_FRONT_MATTER)
                return describe(name, [SkillFile(manual, 0, start.data)])
        return None

    async def _survey_after_start(self) -> None:
        if self._surveyed_start == (start := self._sandbox.starts):
            return
        digests, copies = await self._sandbox.survey_skills(), await self._load()
        for name in copies.keys() - digests.keys():
            if name not in self._claims:  # lost rather than deleted, so it is given again
                del copies[name]
        for name, digest in digests.items():
            known = copies.get(name, Copy())
            if digest not in (known.digest, known.refused) and name not in self._claims:
                self._sandbox.changed_skills.add(name)
        self._surveyed_start = start

    async def _give(self) -> None:
        copies, wanted = await self._load(), {**self._library.main.trees, **self.draft_trees}
        behind = [
            name
            for name in wanted.keys() | copies.keys()
            if (copy := copies.get(name, Copy())).tree != wanted.get(name, "") and not copy.refused
        ]

        def next_batch(repository: Repository) -> list[tuple[str, str, list[SkillFile]]]:
            batch: list[tuple[str, str, list[SkillFile]]] = []
            size = 0
            while behind and size < _BATCH_BYTES and len(batch) < _BATCH_SKILLS:
                name = behind.pop()
                files = repository.files(wanted.get(name, ""))
                with contextlib.suppress(SkillError):  # dropped on the host, and unfit
                    check_files(files)
                    batch.append((name, copies.get(name, Copy()).digest, files))
                    size += sum(len(file.data) for file in files)
            return batch

        while behind:
            digests = await self._sandbox.put_skills(batch := await self._library.run(next_batch))
            for name, _, _ in batch:
                self.changes[name] += 1
                if digest := digests.get(name):
                    copies[name] = Copy(wanted.get(name, ""), digest)
                elif digest is not None:
                    copies.pop(name, None)
            await self._save()

    async def _record(self, name: str, origins: list[Origin], private: bool) -> None:
        copies = await self._load()
        known = copies.get(name, Copy())
        digest, files = await self._sandbox.take_skill(name)
        draft = self._review.drafts.of(self._channel).get(name)
        resolved = draft and draft.state is State.CONFLICT and draft.tree == known.tree
        if digest == known.digest and not (resolved and not _has_conflict_markers(files)):
            known.refused = ""
            return
        check_name(name)
        check_files(files)
        unchanged = set(await self._library.files(known.tree))
        changed = [file for file in files if file not in unchanged]
        own = [(f.path, *place) for f in changed for place in islice(self._own_secrets(f.data), 5)]
        if secrets := own or await self._scanner.find(changed):
            places = ", ".join(f"{path} line {line} ({kind})" for path, line, kind in secrets[:5])
            raise SkillError(f"it holds a secret, at {places}. Read it from a variable instead")
        tree = await self._review.propose(name, known.tree, files, origins, private)
        copies[name] = Copy(tree, digest)

    async def _load(self) -> dict[str, Copy]:
        if self._copies is None:
            stored = b"{}"
            with contextlib.suppress(FileNotFoundError):
                stored = await asyncio.to_thread(self._copies_path.read_bytes)
            self._copies = msgspec.json.decode(stored, type=dict[str, Copy])
        return self._copies

    async def _save(self) -> None:
        await replace_file(self._copies_path, msgspec.json.encode(self._copies))

    async def _save_claims(self) -> None:
        await replace_file(
            self._claims_path, msgspec.json.encode(self._claims) if self._claims else None
        )


def _has_conflict_markers(files: list[SkillFile]) -> bool:
    return any(b"\n>>>>>>> " in file.data and b"<<<<<<< " in file.data for file in files)
