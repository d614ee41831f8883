"""What a reviewer needs to know of a draft."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from ..sandbox import SkillFile
from .drafts import Draft
from .format import Skill, SkillError, describe
from .library import Library
from .repository import Repository
from .search import words_of

_PIPED_TO_SHELL = re.compile(
    r"\b(curl|wget|base64|xxd|openssl)\b[^\n]{0,500}\|\s*(sudo\s+(-\S+\s+)*)?(\S*/)?"
    r"((ba|z|da)?sh\b|(python3?|perl|node|ruby)\s*(-\s|$|[;&)]))"
    r"|\b((ba|z)?sh|eval|source)\b[^\n]{0,40}(<\(|\$\(|`)\s*(curl|wget|[^\n]{0,500}base64)\b",
    re.M,
)
_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_DECLARED = {
    "secrets": "asks for secrets",
    "hooks": "has hooks",
    "mcp": "starts MCP servers",
    "commands": "adds chat commands",
}


@dataclass(frozen=True)
class Report:
    files: list[str]
    diff: str
    warnings: list[str]


async def report(library: Library, draft: Draft) -> Report:
    alike = await library.search(draft.description, 3) if not draft.base else []

    def build(repository: Repository) -> Report:
        old, new = repository.files(draft.base), repository.files(draft.tree)
        counts = repository.diff(draft.base, draft.tree, "--numstat", "-z")
        files = [
            path if added == "-" else f"{path} (+{added} -{removed})"
            for added, removed, path in re.findall(r"(\S+)\t(\S+)\t([^\0]*)\0", counts)
        ]
        warnings = [*_about_the_manual(draft.name, old, new), *_twins(draft, alike)]
        for file in sorted(set(new) - set(old)):
            warnings += (f"{file.path} {problem}" for problem in _about_the_file(file))
        return Report(files, reveal(repository.diff(draft.base, draft.tree, "--patch")), warnings)

    return await library.run(build)


def reveal(text: str) -> str:
    """Spell out the characters that a reader would not see."""
    text = text.replace("\r\n", "\n")
    return _NOT_PLAIN.sub(lambda c: f"<U+{ord(c[0]):04X}>" if _is_hidden(c[0]) else c[0], text)


def _is_hidden(character: str) -> bool:
    selector = "\U000e0100" <= character <= "\U000e01ef"
    return selector or unicodedata.category(character) in ("Cc", "Cf", "Co", "Zl", "Zp")


def _about_the_file(file: SkillFile) -> Iterator[str]:
    if b"\0" in file.data[:8000]:  # git's own rule
        yield "is binary, so the diff cannot show it"
        return
    text = file.data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    if reveal(text) != text:
        yield "has hidden characters, shown in the diff as <U+…>"
    if _PIPED_TO_SHELL.search(text.replace("\\\n", " ")):
        yield "pipes downloaded or decoded text into a shell"
    if re.search(r"^<{7} ", text, re.M):
        yield "has unresolved conflict markers"


def _about_the_manual(name: str, old: list[SkillFile], new: list[SkillFile]) -> Iterator[str]:
    try:
        skill = describe(name, new)
    except SkillError as error:
        if new:
            yield f"It will not be offered: {error}"
        return
    try:
        before = describe(name, old)
    except SkillError:
        before = Skill(name, "", "")
    for key, phrase in _DECLARED.items():
        if names := skill.listed(key):
            new_names = [name for name in names if name not in before.listed(key)]
            if new_names or key in ("hooks", "mcp"):  # changed code behind these runs unasked
                yield f"It {phrase}: {', '.join(new_names or names)}"


def _twins(draft: Draft, candidates: list[Skill]) -> Iterator[str]:
    own = set(words_of(f"{draft.name} {draft.description}"))
    for other in candidates:
        theirs = set(words_of(f"{other.name} {other.description}"))
        if other.name != draft.name and len(own & theirs) * 2 >= len(own | theirs):
            yield f"It seems to do the same job as the shared skill {other.name}"
