"""Propose, approve, reject and revert. Who may do which is for the caller to decide."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from ..background import Background
from ..config import Config
from ..origin import Origin, Person
from ..sandbox import SkillFile
from .checks import Checker
from .drafts import Check, Draft, Drafts, State, Verdict, verb_for
from .format import SkillError, describe
from .library import Library
from .repository import MAIN, Repository, signature

Tell = Callable[[Origin, str, bool], Awaitable[None]]
"""Gives a thread's agent some news, and wakes it if the flag is set."""


class Review:
    tell: Tell  # set once there are threads to tell

    def __init__(self, config: Config, library: Library, drafts: Drafts, checker: Checker) -> None:
        self.library, self.drafts, self.checker = library, drafts, checker
        self._config = config
        self._deciding = asyncio.Lock()
        self._checks = Background()

    def resume_checks(self) -> None:
        for draft in self.drafts.all_open():
            if draft.check.verdict is Verdict.RUNNING:
                self._checks.start(self._check(draft))

    async def until_checked(self) -> None:
        await self._checks.close(grace=None)

    async def close(self) -> None:
        await self._checks.close()

    async def propose(
        self, name: str, was: str, files: Sequence[SkillFile], origins: list[Origin], private: bool
    ) -> str:
        """Record that a channel's copy went from the tree `was` to `files`; return their tree."""
        async with self._deciding:
            tree = await self.library.run(lambda repository: repository.store(files))
            older = self.drafts.of(origins[0].channel).get(name)
            if older and older.tree == tree and older.state is not State.CONFLICT:
                return tree
            before = older or await self.drafts.rejected(origins[0].channel, name, was)
            base = before.base if before else was
            if tree in (base, self.library.main.trees.get(name, "")):
                if older:
                    await self.drafts.update(older, state=State.WITHDRAWN)
                return tree
            check = Check(Verdict.RUNNING if Checker.applies(files) else Verdict.ABSENT)
            state = State.PRIVATE if private else State.WAITING
            draft = Draft(name, origins, base, tree, "", state, check, private)
            with contextlib.suppress(SkillError):  # its card says what is wrong
                skill = describe(name, files)
                draft.description, draft.manual = skill.description, skill.manual
                draft.declarations = skill.declarations()
            others = {d.name: d.tree for d in self.drafts.of(draft.origin.channel).values()}
            draft.commit = await self.library.run(lambda r: _commit(r, draft, others | {name: was}))
            await self.drafts.add(draft)
            if older:
                await self.drafts.update(older, state=State.REPLACED)
        if check.verdict is Verdict.RUNNING:
            self._checks.start(self._check(draft))
        if not self._config.settings.review:
            await self.submit(draft.id)
            await self.approve(draft.id, None)
        return tree

    async def submit(self, number: int) -> Draft:
        async with self._deciding:
            draft = await self._in_state(number, State.PRIVATE, State.WAITING)
            return await self.drafts.update(draft, state=State.WAITING)

    async def approve(self, number: int, by: Person | None) -> Draft:
        async with self._deciding:
            draft = await self._in_state(number, State.WAITING)
            who = signature(by) if by else "nobody (review is off)"
            message = _message(draft, draft.verb, f"Draft: {draft.commit}", f"Approved-by: {who}")
            asker = draft.origin.asker
            before, after, clean = await self._land(draft, draft.base, draft.tree, message, asker)
            if clean:
                landed = before, after
                return await self.drafts.update(
                    draft, state=State.APPROVED, decided_by=by, landed=landed
                )
            draft = await self.drafts.update(draft, state=State.CONFLICT, base=before, tree=after)
        news = (
            f"Your change to the skill {draft.name} conflicts with one that was shared since. "
            "Its folder now holds both, with git's conflict markers where they clash. Resolve "
            "that, test the skill, and say what you did. It then goes to review again."
        )
        await self.tell(draft.origin, news, True)
        return draft

    async def reject(self, number: int, by: Person) -> Draft:
        async with self._deciding:
            draft = await self._in_state(number, State.WAITING, State.CONFLICT)
            draft = await self.drafts.update(draft, state=State.REJECTED, decided_by=by)
        news = f"{by.name} rejected your change to the skill {draft.name}, so it was taken back."
        await self.tell(draft.origin, news, False)
        return draft

    async def give_reason(self, number: int, by: Person, reason: str) -> None:
        draft = await self._in_state(number, State.REJECTED)
        await self.drafts.update(draft, reason=reason)
        news = f"{by.name}'s reason for rejecting {draft.name}: {reason}"
        await self.tell(draft.origin, news, False)

    async def revert(self, number: int, by: Person) -> Draft:
        async with self._deciding:
            draft = await self._in_state(number, State.APPROVED)
            assert draft.landed
            before, after = draft.landed
            message = f'Revert "{draft.verb} {draft.name}"\n\nReverted-by: {signature(by)}\n'
            *_, clean = await self._land(draft, after, before, message, by)
            if not clean:
                raise SkillError(
                    f"Later changes to {draft.name} build on this. Revert those first."
                )
            return await self.drafts.update(draft, state=State.REVERTED, decided_by=by)

    async def _in_state(self, number: int, *states: State) -> Draft:
        if not (draft := await self.drafts.get(number)):
            raise SkillError(f"There is no draft {number}.")
        if draft.state not in states:
            raise SkillError(f"Nothing was done: this change to {draft.name} is {draft.state}.")
        return draft

    async def _land(
        self, draft: Draft, base: str, tree: str, message: str, author: Person
    ) -> tuple[str, str, bool]:
        """Merge the step from `base` to `tree` into main: its tree before, after, and success."""

        def land(repository: Repository) -> tuple[str, str, bool]:
            main = repository.resolve(MAIN)
            before = repository.resolve(f"{main}:{draft.name}")
            after, clean = repository.merge(draft.name, base, before, tree)
            if clean and after == before:
                last = repository.git.log("-1", "--format=%H%n%B", main, "--", draft.name)
                landed_before_a_crash = last.partition("\n")[2].strip() == message.strip()
                if landed_before_a_crash:
                    before = repository.resolve(f"{last.split()[0]}^:{draft.name}")
            elif clean:
                commit = repository.commit([main], {draft.name: after}, message, author)
                repository.move(MAIN, commit, main)
            return before, after, clean

        return await self.library.change(land)

    async def _check(self, draft: Draft) -> None:
        files = await self.library.files(draft.tree)
        check = await self.checker.check(draft.origin.channel, draft.name, files)
        await self.drafts.update(draft, check=check)
        if check.verdict is Verdict.FAILED:
            news = f"The check of the skill {draft.name} failed in a fresh sandbox:\n{check.output}"
            await self.tell(draft.origin, news, False)


def _message(draft: Draft, verb: str, *trailers: str) -> str:
    others = dict.fromkeys(o.asker for o in draft.origins if o.asker != draft.origin.asker)
    lines = [
        *(f"Thread: {o.link or f'{o.channel}/{o.thread}'}" for o in draft.origins),
        *(f"Co-authored-by: {signature(person)}" for person in others),
        *trailers,
    ]
    about = f"It says of itself: {draft.description}\n\n" if draft.description else ""
    return f"{verb} {draft.name}\n\n{about}" + "\n".join(dict.fromkeys(lines)) + "\n"


def _commit(repository: Repository, draft: Draft, before: dict[str, str]) -> str:
    """Commit on the channel's branch, whose tip is first made main plus the channel's drafts."""
    branch = f"refs/heads/channel/{draft.origin.channel}"
    main, tip = repository.resolve(MAIN), repository.resolve(branch)
    parent = tip or main
    wanted = {name: tree for name, tree in (repository.skills_at(main) | before).items() if tree}
    if repository.skills_at(parent) != wanted:
        parents = list(dict.fromkeys([parent, main]))
        parent = repository.commit(parents, before, "Follow main\n", onto=main)
    message = _message(draft, verb_for(before[draft.name], draft.tree))
    commit = repository.commit([parent], {draft.name: draft.tree}, message, draft.origin.asker)
    if repository.git.symbolic_ref("--quiet", "HEAD", with_exceptions=False) == branch:
        # Someone is looking at it. Moved under them, the old draft would seem to be their edit.
        repository.git.update_ref("--no-deref", "HEAD", tip)
    repository.move(branch, commit, tip)
    return commit
