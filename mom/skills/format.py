"""What a skill's folder must hold, read leniently."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..sandbox import SkillFile
from ..sandbox.guest.shelf import EXECUTABLE, LINK, MAX_BYTES, MAX_FILES, PLAIN

MAX_DESCRIPTION = 1024
MAX_FRONT_MATTER = 16_000

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?\n)??---[ \t]*(?:\n|\Z)", re.S)
_GIT_FOLDER = re.compile(r"(\.git|git~1)[. ]*(:.*)?", re.I)


class SkillError(Exception):
    """The message gives the cause and the fix."""


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    manual: str  # the file with the front matter
    front_matter: dict[str, Any] = field(default_factory=dict, compare=False)

    def listed(self, key: str) -> list[str]:
        """The names under a key such as `secrets` or `hooks`."""
        value = self.front_matter.get(key) or []
        names = value if isinstance(value, list | dict) else re.findall(r"[^,\s]+", str(value))
        return [name for name in names if isinstance(name, str)]

    def table(self, key: str) -> dict[str, str]:
        """The entries under `hooks`, `commands` or `mcp`."""
        value = self.front_matter.get(key)
        entries = value.items() if isinstance(value, dict) else ()
        return {name.lower(): what for name, what in entries if isinstance(what, str)}

    @property
    def acts_unasked(self) -> bool:
        return bool(self.table("hooks") or self.table("mcp"))

    def declarations(self) -> dict[str, Any]:
        """What mom acts on in the front matter."""
        tables = {key: self.table(key) for key in ("hooks", "commands", "mcp")}
        return {
            key: value
            for key, value in {**tables, "secrets": self.listed("secrets")}.items()
            if value
        }


def manual_among(paths: Sequence[str]) -> str | None:
    wanted = ("skill.md", "readme.md")
    return next((p for name in wanted for p in sorted(paths) if p.lower() == name), None)


def split_manual(data: bytes) -> tuple[dict[str, Any], str]:
    """The front matter, which may be empty, and the text below it."""
    text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", "replace"))
    if not (found := _FRONT_MATTER.match(text[:MAX_FRONT_MATTER])):
        return {}, text
    header = found[1] or ""
    try:
        # Every value stays a string, and the nesting that would overflow the parser is not met.
        fields = yaml.load(header, yaml.CBaseLoader) if _is_shallow(header) else None
    except yaml.YAMLError:
        fields = None
    if not isinstance(fields, dict):  # most often an unquoted colon in the description
        lines = re.findall(r"^(name|description) *:(.*(?:\n[ \t].*)*)", header, re.M | re.I)
        fields = {key: " ".join(value.split()).lstrip(">|- ").strip("\"'") for key, value in lines}
    return {key.lower(): value for key, value in fields.items()}, text[found.end() :]


def _is_shallow(header: str) -> bool:
    return header.count("[") + header.count("{") + header.count("- ") < 400


def describe(name: str, files: Sequence[SkillFile]) -> Skill:
    check_name(name)
    by_path = {file.path: file.data for file in files}
    if not (manual := manual_among(list(by_path))):
        raise SkillError("it has no README.md. Add one, with a description in its front matter")
    fields, _ = split_manual(by_path[manual])
    description = fields.get("description")
    if not isinstance(description, str) or not description.strip():
        raise SkillError(
            f"{manual} has no description. Start it with the lines `---`, `name: {name}`, "
            "`description: …` and `---`, and save it as UTF-8"
        )
    return Skill(name, " ".join(description.split())[:MAX_DESCRIPTION], manual, fields)


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and name != "mom"


def check_name(name: str) -> None:
    if not is_name(name):
        raise SkillError("its name must be up to 64 letters, digits and hyphens, and not `mom`")


def slug(text: str) -> str:
    """A name that the Agent Skills specification allows."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:64].strip("-")


def check_files(files: Sequence[SkillFile]) -> None:
    """Refuse what must not reach git or the host's disk. The sandbox's word counts for nothing."""
    if len(files) > MAX_FILES or sum(len(file.data) for file in files) > MAX_BYTES:
        raise SkillError(f"it is over {MAX_BYTES >> 20} MB or {MAX_FILES} files")
    paths = {file.path for file in files}
    links = {file.path for file in files if file.mode == LINK}
    for path, mode, data in files:
        parts = path.split("/")
        if (
            mode not in (PLAIN, EXECUTABLE, LINK)
            or not path.isprintable()
            or "\\" in path
            or len(path.encode()) > 255
            or any(part in ("", ".", "..") or _GIT_FOLDER.fullmatch(part) for part in parts)
            or any("/".join(parts[:depth]) in paths for depth in range(1, len(parts)))
        ):
            raise SkillError(f"git cannot hold the name {path!r}. Rename it")
        if mode == LINK and not _stays_inside(path, data.decode(errors="replace"), links):
            raise SkillError(f"{path} is a link that leaves the skill. Copy the file instead")


def _stays_inside(link: str, target: str, links: set[str]) -> bool:
    if not target or target.startswith("/") or not target.isprintable() or len(target) > 255:
        return False
    place = posixpath.dirname(link)
    for part in target.split("/"):
        if place in links:  # beyond another link, `..` no longer means what it seems to
            return False
        place = posixpath.normpath(posixpath.join(place, part))
        if place == ".." or place.startswith("../"):
            return False
    return True
