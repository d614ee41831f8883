"""Small files that must never be seen half written, and disks that fail."""

import errno
import os
import sqlite3
from pathlib import Path

from .background import OneThread

_in_order = OneThread("files")


def is_disk_trouble(error: BaseException) -> bool:
    """Whether waiting, until someone has made room, may help."""
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)
    return isinstance(error, OSError) and error.errno in codes


async def replace_file(path: Path, data: bytes | None) -> None:
    """None removes it. Calls take effect in the order in which they were made."""
    await _in_order.run(lambda: _replace(path, data))


def _replace(path: Path, data: bytes | None) -> None:
    if data is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with (staged := path.with_suffix(".new")).open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    staged.replace(path)
