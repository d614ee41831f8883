"""Skills that act by themselves: hooks, chat commands and MCP servers. All run in the sandbox."""

import contextlib
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from ..agent.tool import ToolError
from ..files import replace_file
from ..sandbox import Sandbox
from .copies import Copies
from .format import Skill, SkillError
from .library import Library

HOOK_SECONDS, SETUP_SECONDS = 20, 600
_MAX_REPLACEMENT = 2**24


def invocation(skill: Skill, program: str, *arguments: str) -> str:
    """A shell command that runs one of a skill's programs, after its setup."""
    line = shlex.join([skill.name, *arguments])
    return f'MOM_PROGRAM={shlex.quote(program)} "$MOM_RUN/skill" {line}'


def _acts(skill: Skill | None) -> bool:
    return skill is not None and skill.acts_unasked


class Extensions:
    def __init__(self, folder: Path, sandbox: Sandbox, copies: Copies, library: Library) -> None:
        self._path, self._sandbox = folder / "switches.json", sandbox
        self._copies, self._library = copies, library
        self._switches: dict[str, bool] = {}
        self._set_up: dict[str, tuple[int, str]] = {}  # for which sandbox start and version
        with contextlib.suppress(FileNotFoundError):
            self._switches = msgspec.json.decode(self._path.read_bytes(), type=dict[str, bool])

    async def notice_changes(self) -> None:
        """What this channel wrote is on here. The switch goes when the skill's hooks do, or it
        would let in whichever hooks come under that name later."""
        main, copies, switches = self._library.main, self._copies, dict(self._switches)
        for name in {*copies.unrecorded, *copies.draft_trees}:
            if _acts(copies.current(name)) and not _acts(main.skills.get(name)):
                switches.setdefault(name, True)

        def still_acts(name: str) -> bool:
            unsettled = name in copies.unrecorded or name in copies.draft_trees
            return unsettled or name in main.broken or _acts(main.skills.get(name))

        await self._keep({name: on for name, on in switches.items() if still_acts(name)})

    async def switch(self, name: str, on: bool) -> None:
        if not _acts(self._copies.current(name)):
            raise SkillError(f"There is no skill `{name}` with hooks or MCP servers.")
        await self._keep(self._switches | {name: on})

    def declared(self, key: str) -> Iterator[tuple[Skill, str, str]]:
        """The `hooks` or `mcp` entries of the skills that are on."""
        for name, on in sorted(self._switches.items()):
            if on and (skill := self._copies.current(name)):
                yield from ((skill, *entry) for entry in skill.table(key).items())

    def version(self, skill: Skill) -> str:
        """Changes when the skill's files do, committed or not."""
        return str(self._copies.changes[skill.name])

    def command(self, word: str) -> tuple[Skill, str] | None:
        """A command is asked for, so it needs no switch."""
        for skill in self._with_commands():
            if program := skill.table("commands").get(word):
                return skill, program
        return None

    def command_words(self) -> list[str]:
        return sorted({word for skill in self._with_commands() for word in skill.table("commands")})

    def has_hook(self, event: str) -> bool:
        return any(name == event for _, name, _ in self.declared("hooks"))

    async def through_hooks(
        self, event: str, value: dict[str, Any], env: Mapping[str, str]
    ) -> dict[str, Any]:
        """The value as the hooks leave it. Raises ToolError when one blocks it."""
        for skill, name, program in list(self.declared("hooks")):
            if name == event:
                value = value | await self._run_hook(skill, event, program, value, env)
        return value

    async def _run_hook(
        self, skill: Skill, event: str, program: str, value: dict[str, Any], env: Mapping[str, str]
    ) -> dict[str, Any]:
        script = f"""e=$(mktemp); trap 'rm "$e"' EXIT
            {invocation(skill, program)} 2>"$e" || {{ cat "$e"; exit 1; }}"""
        if skill.name in self._copies.unrecorded:  # its README may have been written first
            script = (
                f'[ -x "$MOM_SKILLS"/{shlex.quote(f"{skill.name}/{program}")} ] || exit 0; {script}'
            )
        if self._set_up.get(skill.name) != (state := (self._sandbox.starts, self.version(skill))):
            # Setup is not on the hook's clock. If it fails, the hook's own run says why.
            await self._sandbox.run(invocation(skill, "-", "true"), timeout=SETUP_SECONDS, env=env)
            self._set_up[skill.name] = state
        stdin = msgspec.json.encode(value)
        done = await self._sandbox.run(
            script, timeout=HOOK_SECONDS, env=env, stdin=stdin, keep=_MAX_REPLACEMENT
        )
        who = f"The {event} hook of the skill {skill.name}"
        way_out = f"A person can say `!skills off {skill.name}`."
        if done.timed_out:
            raise ToolError(f"{who} took over {HOOK_SECONDS} seconds. {way_out}")
        if done.code:
            raise ToolError(
                f"{who} blocked this: {done.tail[-4000:].decode(errors='replace').strip()}"
            )
        try:
            changes = msgspec.json.decode(done.tail.strip() or b"{}", type=dict[str, Any])
            if any(
                key in value and type(new) is not type(value[key]) for key, new in changes.items()
            ):
                raise ValueError
        except ValueError:
            raise ToolError(
                f"{who} printed something other than its input, changed. {way_out}"
            ) from None
        return changes

    def _with_commands(self) -> list[Skill]:
        skills = {**self._copies.offered(), **self._copies.unrecorded}.values()
        return [skill for skill in skills if skill and "commands" in skill.front_matter]

    async def _keep(self, switches: dict[str, bool]) -> None:
        if switches != self._switches:
            self._switches = switches
            await replace_file(self._path, msgspec.json.encode(switches))
