"""Reading and writing files, in bounded memory."""

import contextlib
import errno
import io
import os
import stat
import unicodedata

_CHUNK = 2**20


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).replace("\u2019", "'")


def _existing(path: str) -> str:
    """The path, or its only lookalike: models type plain quotes, accents and spaces."""
    path = os.path.expanduser(path)
    folder, name = os.path.split(os.path.abspath(path))
    if os.path.lexists(path) or not name:
        return path
    folder = _existing(folder)
    alike = [other for other in os.listdir(folder) if _plain(other) == _plain(name)]
    return os.path.join(folder, alike[0]) if len(alike) == 1 else path


def _found(path: str) -> str:
    """Models invent folders for files that are in the working one."""
    with contextlib.suppress(FileNotFoundError):
        path = _existing(path)
    if not os.path.lexists(path) and os.path.isfile(near := os.path.basename(path)):
        raise OSError(errno.ENOENT, f"No such file, but there is {os.path.abspath(near)}")
    return path


def _require_regular(mode: int) -> None:
    if stat.S_ISDIR(mode):
        raise OSError(errno.EISDIR, "it is a folder")
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is not a regular file")


def _open(path: str) -> io.BufferedReader:
    _require_regular(os.stat(path).st_mode)  # opening a FIFO would hang
    return open(path, "rb")


def read(path: str, start: int, size: int) -> tuple[dict[str, object], bytes]:
    path = _found(path)
    with _open(path) as file:
        total = os.fstat(file.fileno()).st_size
        file.seek(start)
        return {"path": path, "size": total}, file.read(size)


def read_from_line(path: str, line: int, size: int) -> tuple[dict[str, object], bytes]:
    """Up to `size` bytes from the start of a line."""
    path, reached = _found(path), 1
    with _open(path) as file:
        while reached < line and (chunk := file.read(_CHUNK)):
            breaks = chunk.count(b"\n")
            if reached + breaks >= line:
                breaks = line - reached
                file.seek(-len(chunk.split(b"\n", breaks)[-1]), os.SEEK_CUR)
            reached += breaks
        total = os.fstat(file.fileno()).st_size
        found: dict[str, object] = {"path": path, "size": total}
        if not (data := file.read(size)) and total:
            found["lines"] = reached - (os.pread(file.fileno(), 1, total - 1) == b"\n")
        return found, data


def write(path: str, data: bytes, append: bool) -> bool:
    """Whether the file is new. Any other is replaced in one step, keeping its mode and owner and
    any link that leads to it."""
    if path.endswith("/"):
        raise OSError(errno.EISDIR, "it names a folder")
    path = os.path.realpath(os.path.expanduser(path))
    old = os.stat(path) if os.path.exists(path) else None
    if old:
        _require_regular(old.st_mode)
    if append:
        with open(path, "ab") as file:
            file.write(data)
        return not old
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    staged = os.path.join(folder, f".mom-staged-{os.urandom(6).hex()}")
    try:
        with open(staged, "wb") as file:
            file.write(data)
        if old:
            os.chown(staged, old.st_uid, old.st_gid)
            os.chmod(staged, stat.S_IMODE(old.st_mode))
        elif data.startswith(b"#!"):
            os.chmod(staged, 0o755)
        os.replace(staged, path)
    finally:
        if os.path.exists(staged):
            os.unlink(staged)
    return not old
