"""Which skills may have changed, without reading them all."""

import ctypes
import os
import struct

_EVENT = struct.Struct("iIII")
_CHANGES = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200  # modify, attrib, move, create, delete
_DROPPED = 0x8000  # the folder is gone, and so is its watch
_OVERFLOW = 0x4000


class Watch:
    """inotify over a folder of skills. Without it, or past its limits, all are suspects."""

    def __init__(self, root: str) -> None:
        self._libc = ctypes.CDLL(None)
        self._skill_of: dict[int, str] = {}
        self._fd = -1
        if hasattr(self._libc, "inotify_init1"):
            self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.add(root, "")

    def add(self, folder: str, skill: str) -> None:
        if self._fd < 0:
            return
        watch = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), _CHANGES)
        if watch >= 0:
            self._skill_of[watch] = skill
        elif os.path.isdir(folder):
            os.close(self._fd)
            self._fd = -1

    def suspects(self) -> set[str] | None:
        """The skills touched since the last call, or None when that is not known."""
        if self._fd < 0:
            return None
        names, complete = set(), True
        while events := self._read():
            at = 0
            while at < len(events):
                watch, mask, _, size = _EVENT.unpack_from(events, at)
                at += _EVENT.size + size
                entry = os.fsdecode(events[at - size : at].rstrip(b"\0"))
                names.add(self._skill_of.get(watch) or entry)
                complete = complete and not mask & _OVERFLOW
                if mask & _DROPPED:
                    self._skill_of.pop(watch, None)
        return names - {""} if complete else None

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, 2**16)
        except BlockingIOError:
            return b""
