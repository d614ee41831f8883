"""The sandbox's copy of the skills: notice changes, hand a skill out, take one in."""

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator

from .watch import Watch

LEFT_OUT = (
    ".git",
    ".venv",
    "venv",
    "node_modules",
    "__pycache__",
    ".cache",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".DS_Store",
)
_MADE_BY_SETUP = ".made-by-setup"  # lists files that are no change to the skill
MAX_BYTES = 20 * 2**20
MAX_FILES = 2000
PLAIN, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000  # git's modes

File = tuple[str, int, bytes]


class Shelf:
    """A digest stands for a skill's content. The empty digest means that there is no such skill."""

    def __init__(self, root: str, commands: str, launcher: str, set_up: str) -> None:
        self._root, self._commands, self._launcher, self._set_up = root, commands, launcher, set_up
        self._watch = Watch(root)
        self.digests: dict[str, str] = {}
        for name in os.listdir(root):
            self._look_at(name)

    def changes(self) -> list[str]:
        """The skills whose content differs from when this was last called."""
        suspects = self._watch.suspects()
        if suspects is None:
            suspects = {*os.listdir(self._root), *self.digests}
        return [name for name in suspects if self.digests.get(name, "") != self._look_at(name)]

    def take(self, name: str) -> tuple[str, list[File]]:
        files = self._files(name)
        return _digest(files), files

    def put(self, name: str, expected: str, files: list[File]) -> str | None:
        """Replace a skill and return its digest, unless it has changes that nobody has seen."""
        if self._current_digest(name) not in (expected, _digest(sorted(files)) if expected else ""):
            return None
        folder = os.path.join(self._root, name)
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(folder, _MADE_BY_SETUP))  # that goes too, and setup runs again
        if files:
            for _, entry in list(self._walk(name)):
                os.unlink(entry.path)  # what is left out, such as a virtual environment, stays
            for emptied, _, _ in os.walk(folder, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(emptied)
        else:
            shutil.rmtree(folder, ignore_errors=True)
        for path, mode, data in files:
            target = os.path.join(folder, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if mode == LINK:
                os.symlink(os.fsdecode(data), target)
            else:
                with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as f:
                    f.write(data)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(self._set_up, name))
        return self._look_at(name)

    def _current_digest(self, name: str) -> str:
        try:
            return _digest(self._files(name))
        except (OSError, ValueError) as error:
            return _digest([("unreadable", 0, os.fsencode(str(error)))])  # `take` will say why

    def _look_at(self, name: str) -> str:
        if digest := self._current_digest(name):
            self.digests[name] = digest
        else:
            self.digests.pop(name, None)
        command = os.path.join(self._commands, name)
        runnable = bool(digest) and os.path.isfile(os.path.join(self._root, name, "run"))
        if runnable and not os.path.lexists(command):
            os.symlink(self._launcher, command)
        elif not runnable and os.path.islink(command):
            os.unlink(command)
        return digest

    def _walk(self, name: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        top = os.path.join(self._root, name)
        if name.startswith(".") or name in LEFT_OUT or not os.path.isdir(top):
            return
        if os.path.islink(top):
            raise ValueError("it is a link. Copy the folder instead")
        folders, made = [top], {_MADE_BY_SETUP}
        if os.path.isfile(listing := os.path.join(top, _MADE_BY_SETUP)):
            with open(listing, errors="surrogateescape") as file:
                made.update(line.removeprefix("./") for line in file.read().splitlines())
        for folder in folders:
            self._watch.add(folder, name)
            for entry in os.scandir(folder):
                path = entry.path[len(top) + 1 :]
                if entry.name in LEFT_OUT or entry.name.startswith(".mom-staged-") or path in made:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    yield path, entry
                elif not os.path.exists(os.path.join(entry.path, "pyvenv.cfg")):
                    folders.append(entry.path)

    def _files(self, name: str) -> list[File]:
        files: list[File] = []
        size = 0
        for path, entry in self._walk(name):
            status = entry.stat(follow_symlinks=False)
            size += status.st_size
            if size > MAX_BYTES or len(files) == MAX_FILES:
                limit = f"{MAX_BYTES >> 20} MB or {MAX_FILES} files"
                raise ValueError(f"it is over {limit}. Have `setup` download what is large")
            if stat.S_ISLNK(status.st_mode):
                files.append((path, LINK, os.fsencode(os.readlink(entry.path))))
            elif stat.S_ISREG(status.st_mode):
                with open(entry.path, "rb") as file:
                    mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN
                    files.append((path, mode, file.read(MAX_BYTES)))
            else:
                raise ValueError(f"{path} is a pipe, socket or device. Remove it")
        return sorted(files)


def _digest(files: list[File]) -> str:
    digest = hashlib.sha1()
    for path, mode, data in files:
        digest.update(b"%s\0%o %d\0%s" % (os.fsencode(path), mode, len(data), data))
    return digest.hexdigest() if files else ""
