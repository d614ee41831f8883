"""Skills from and for other agents, in the Agent Skills format. None of their code is run."""

import asyncio
import io
import os
import posixpath
import shlex
import tarfile
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import yaml
from git import Git, GitCommandError

from ..sandbox import Sandbox, SkillFile
from ..sandbox.guest.shelf import EXECUTABLE, LEFT_OUT, LINK, PLAIN
from .format import Skill, SkillError, check_files, describe, manual_among, slug, split_manual

MAX_BYTES = 256 * 2**20
MAX_FILES = 50_000


@dataclass
class Pack:
    skills: dict[str, list[SkillFile]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)  # each with its reason


def _is_url(source: str) -> bool:
    return "://" in source or source.startswith("git@")


def pack_name(source: str) -> str:
    return source.rstrip("/").rpartition("/")[2].removesuffix(".git")


def from_host(source: str) -> Pack:
    if not _is_url(source):
        folder = Path(source).expanduser()
        if not folder.is_dir():
            raise SkillError(f"{source} is neither a folder nor a git URL.")
        return _find(_bounded(_walk(folder)), folder.resolve().name)
    with tempfile.TemporaryDirectory() as clone:
        try:
            options = ("--depth=1", f"--config=core.hooksPath={os.devnull}", "--", source, clone)
            Git().clone(*options, env={"GIT_TERMINAL_PROMPT": "0"}, kill_after_timeout=300)
        except GitCommandError as error:
            cause = error.stderr.strip(" '\n").rpartition("\n")[2]
            raise SkillError(f"Could not clone {source}: {cause}") from None
        return _find(_bounded(_walk(Path(clone))), pack_name(source))


async def from_sandbox(sandbox: Sandbox, source: str, folder: str) -> Pack:
    """Fetched in there, so that a source reaches only what the sandbox may."""
    archive = f"{sandbox.places.state}/output/{uuid.uuid4().hex}.tar"
    place = shlex.quote(source if _is_url(source) else posixpath.join(folder, source))
    enter = f"cd -- {place}"
    if _is_url(source):
        enter = f"""d=$(mktemp -d) && trap 'rm -rf "$d"' EXIT && cd "$d" &&
            git clone -q --depth=1 -- {place} ."""
    tar = shlex.join(
        ["tar", "--hard-dereference", *(f"--exclude={n}" for n in LEFT_OUT), "-cf", archive, "."]
    )
    try:
        done = await sandbox.run(f"{enter} && {tar}", timeout=300, env={"GIT_TERMINAL_PROMPT": "0"})
        if done.code:
            raise SkillError(f"cannot fetch {source}: {done.tail.decode(errors='replace').strip()}")
        if (size := (await sandbox.read(archive, size=0)).size) > MAX_BYTES:
            raise SkillError(f"{source} is over {MAX_BYTES >> 20} MB. Import one of its folders.")
        data = b"".join([chunk async for chunk in sandbox.read_chunks(archive, size)])
    finally:
        await sandbox.run(f"rm -f {shlex.quote(archive)}", timeout=10)
    return await asyncio.to_thread(_from_archive, data, pack_name(source))


def _from_archive(archive: bytes, name: str) -> Pack:
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
            return _find(_bounded(_members(tar)), name)
    except tarfile.TarError as error:
        raise SkillError(f"Could not read the files: {error}.") from None


def export(skill: Skill, files: list[SkillFile], folder: Path) -> Path:
    """The specification allows few keys, so the others move into `metadata`, as strings."""
    name, fields = slug(skill.name), dict(skill.front_matter)
    header: dict[str, object] = {"name": name, "description": skill.description}
    for key in ("license", "compatibility", "allowed-tools"):
        if value := fields.pop(key, None):
            text = " ".join(map(str, value)) if isinstance(value, list) else _text(value)
            header[key] = text[:500]
    metadata = fields.pop("metadata", None)
    extra = (metadata if isinstance(metadata, dict) else {}) | fields
    if extra := {key: _text(value) for key, value in extra.items() if key not in header}:
        header["metadata"] = extra
    target = folder / name
    if target.exists():
        raise SkillError(f"{target} is already there. Export into an empty folder.")
    check_files(files)
    for path, mode, data in files:
        if path == skill.manual:
            # The validator ends the front matter at the first three hyphens, wherever they are.
            top = yaml.safe_dump(header, sort_keys=False, allow_unicode=True).replace(
                "---", "\u2014"
            )
            path, data = "SKILL.md", f"---\n{top}---\n{split_manual(data)[1]}".encode()
        (file := target / path).parent.mkdir(parents=True, exist_ok=True)
        if mode == LINK:
            file.symlink_to(os.fsdecode(data))
        else:
            file.write_bytes(data)
            file.chmod(mode & 0o777)
    return target


def _text(value: object) -> str:
    return (
        value if isinstance(value, str) else yaml.safe_dump(value, default_flow_style=True).strip()
    )


def _mode(permissions: int) -> int:
    return EXECUTABLE if permissions & 0o100 else PLAIN


def _walk(top: Path) -> Iterator[SkillFile]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in LEFT_OUT]
        for path in (Path(folder, name) for name in (*names, *folders) if name not in LEFT_OUT):
            relative = str(path.relative_to(top))
            if path.is_symlink():
                yield SkillFile(relative, LINK, os.fsencode(os.readlink(path)))
            elif path.is_file():
                with path.open("rb") as file:
                    yield SkillFile(relative, _mode(path.stat().st_mode), file.read(MAX_BYTES + 1))


def _members(tar: tarfile.TarFile) -> Iterator[SkillFile]:
    for member in tar:
        path = posixpath.normpath(member.name)
        if member.issym():
            yield SkillFile(path, LINK, os.fsencode(member.linkname))
        elif member.isfile() and (file := tar.extractfile(member)):
            yield SkillFile(path, _mode(member.mode), file.read(MAX_BYTES + 1))


def _bounded(files: Iterator[SkillFile]) -> list[SkillFile]:
    found, size = [], 0
    for file in files:
        found.append(file)
        if (size := size + len(file.data)) > MAX_BYTES or len(found) > MAX_FILES:
            limit = f"{MAX_BYTES >> 20} MB or {MAX_FILES:,} files"
            raise SkillError(f"The pack is over {limit}. Import one of its folders.")
    return found


def _find(files: list[SkillFile], pack_name: str) -> Pack:
    """A skill inside another stays part of it, unless the outer one is the whole pack."""
    manuals = [
        file.path.lower() for file in files if posixpath.basename(file.path).lower() == "skill.md"
    ]
    tops = {posixpath.dirname(file.path) for file in files if _marks_a_skill(file, manuals)}
    grouped: dict[str, list[SkillFile]] = {}
    for file in files:
        parts = file.path.split("/")
        for depth in (*range(1, len(parts)), 0):
            if (top := "/".join(parts[:depth])) in tops:
                grouped.setdefault(top, []).append(file._replace(path="/".join(parts[depth:])))
                break
    pack = Pack()
    for top in sorted(grouped, key=lambda top: (top.count("/"), top)):
        try:
            name, own = _prepare(posixpath.basename(top), pack_name, grouped[top])
            if name in pack.skills:
                raise SkillError(f"another skill in the pack is also called {name}")
            pack.skills[name] = own
        except SkillError as error:
            pack.skipped.append(f"{top or pack_name}: {error}")
    if not tops:
        raise SkillError("Found no SKILL.md there, and no README.md with a description.")
    return pack


def _marks_a_skill(file: SkillFile, manuals: list[str]) -> bool:
    """A README.md above other skills is about them."""
    folder, name = posixpath.split(file.path.lower())
    if name != "readme.md" or "description" not in split_manual(file.data)[0]:
        return name == "skill.md"
    return not any(manual.startswith(f"{folder}/".lstrip("/")) for manual in manuals)


def _prepare(folder: str, pack_name: str, files: list[SkillFile]) -> tuple[str, list[SkillFile]]:
    manual = manual_among([file.path for file in files])
    declared = next(split_manual(f.data)[0].get("name") for f in files if f.path == manual)
    name = slug(folder) or slug(declared if isinstance(declared, str) else "") or slug(pack_name)
    check_files(files)
    describe(name, files)
    home = f"/skills/{name}".encode()
    return name, [
        f._replace(data=f.data.replace(b"{baseDir}", home)) if f.path.lower().endswith(".md") else f
        for f in files
    ]
