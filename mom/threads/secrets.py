"""Each channel's secrets: encrypted at rest, given to its commands, and masked everywhere else."""

import asyncio
import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..config import SetupError
from ..database import Database
from .masking import Mask
from .messages import ActionError

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

MIN_LENGTH, MAX_LENGTH, MAX_COUNT = 6, 10_000, 100
_NAME = re.compile(r"(?!MOM_|LD_|BASH|(?:PATH|HOME|ENV|IFS|LANG)$)[A-Z][A-Z0-9_]{0,63}")
_ORDINARY = re.compile(r"[A-Z]?[a-z]{,15}|\d{,9}")
_NO_MASK = Mask({})


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ActionError(
            "A secret's name is in capitals, as in GITHUB_TOKEN, and is not one of the shell's."
        )


class Vault:
    def __init__(self, database: Database, key_path: Path) -> None:
        self._database, self._key_path = database, key_path
        self._values: dict[str, dict[str, str]] = {}
        self._masks: dict[str, Mask] = {}

    async def open(self) -> None:
        if not (rows := await self._database.execute("SELECT channel, name, value FROM secrets")):
            return
        from cryptography.fernet import InvalidToken

        try:
            cipher = self._cipher(create=False)
            for channel, name, value in rows:
                self._values.setdefault(channel, {})[name] = cipher.decrypt(value).decode()
        except (OSError, ValueError, InvalidToken):
            problem = f"{self._key_path} is missing, or is not the key to the stored secrets."
            raise SetupError(f"{problem} Restore it from the same backup as state.db.") from None

    def of(self, channel: str) -> dict[str, str]:
        return self._values.get(channel, {})

    def mask(self, channel: str) -> Mask:
        if channel in self._values and channel not in self._masks:
            self._masks[channel] = Mask(self._values[channel])
        return self._masks.get(channel, _NO_MASK)

    async def set(self, channel: str, name: str, value: str) -> None:
        check_name(name)
        value = value.strip().replace("\r\n", "\n")
        if not MIN_LENGTH <= len(value) <= MAX_LENGTH or "\0" in value:
            raise ActionError(f"A secret is text of {MIN_LENGTH} to {MAX_LENGTH:,} characters.")
        if _ORDINARY.fullmatch(value):
            raise ActionError(
                "A plain word or a short number also occurs in ordinary text, so it cannot be "
                "hidden. Use a stronger secret."
            )
        if len(self.of(channel).keys() | {name}) > MAX_COUNT:
            raise ActionError(f"A channel holds at most {MAX_COUNT} secrets. Remove one first.")
        sealed = await self.seal(value)
        await self._database.execute("REPLACE INTO secrets VALUES (?, ?, ?)", channel, name, sealed)
        self._values.setdefault(channel, {})[name] = value
        self._masks.pop(channel, None)

    async def remove(self, channel: str, name: str) -> None:
        if name not in self.of(channel):
            raise ActionError(f"This channel has no secret {name}.")
        await self._database.execute(
            "DELETE FROM secrets WHERE (channel, name) = (?, ?)", channel, name
        )
        del self._values[channel][name]
        self._masks.pop(channel, None)

    async def seal(self, value: str) -> bytes:
        return (await asyncio.to_thread(self._cipher, create=True)).encrypt(value.encode())

    def unseal(self, sealed: bytes) -> str:
        return self._cipher(create=False).decrypt(sealed).decode()

    def _cipher(self, *, create: bool) -> "Fernet":
        from cryptography.fernet import Fernet

        if create and not self._key_path.exists():
            with tempfile.NamedTemporaryFile(dir=self._key_path.parent) as staged:  # mode 0600
                staged.write(Fernet.generate_key())
                staged.flush()
                os.fsync(staged.fileno())
                with contextlib.suppress(FileExistsError):  # two first secrets at once
                    os.link(staged.name, self._key_path)
        return Fernet(self._key_path.read_bytes())
