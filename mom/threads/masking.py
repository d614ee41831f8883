"""Hide secrets: tokens known by their shape, and a channel's stored values."""

import asyncio
import base64
import json
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from urllib.parse import quote

MASK = "[secret hidden]"
LABEL = re.compile(r"\[secret [A-Z][A-Z0-9_]*(?: #\d+| in part)?\]")
LARGE = 2**16  # characters
_TELLING = 8  # characters; less of a secret gives nothing away
_TOKENS = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        x(?:ox[abeprs]|app)-[\w-]{16,}              # Slack
      | sk-(?:ant|proj|or|svcacct)-(?=[\w-]{0,99}\d)[\w-]{20,} | sk-[A-Za-z0-9]{32,}  # models
      | gh[opsur]_[A-Za-z0-9]{30,} | github_pat_\w{40,} | glpat-[\w-]{20,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35}  # AWS, Google
      | [rs]k_live_[A-Za-z0-9]{20,}                 # Stripe
      | npm_[A-Za-z0-9]{36} | hf_[A-Za-z0-9]{34} | pypi-AgE[\w-]{50,}
    )
    | -----BEGIN[A-Z ]{0,20}\ PRIVATE\ KEY-----[\s\S]*?(?:-----END[A-Z ]{0,40}-----|\Z)""",
    re.X,
)


def mask_tokens(text: str) -> str:
    return _TOKENS.sub(MASK, text)


class Mask:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets, self._labels = dict(secrets), dict[str, str]()
        for name, value in secrets.items():
            for number, form in enumerate(dict.fromkeys(_forms(value)), 1):
                self._labels.setdefault(form, f"[secret {name}{f' #{number}' * (number > 1)}]")
        self._values = {label: form for form, label in self._labels.items()}
        self._forms = forms = sorted(self._labels, key=len, reverse=True)
        self._longest = len(forms[0].encode()) if forms else 0
        self._text = re.compile(_any_of(forms))

    def __bool__(self) -> bool:
        return bool(self._labels)

    def found_in(self, text: str) -> bool:
        return bool(self) and bool(self._text.search(text))

    def hide(self, text: str) -> str:
        if not self:
            return text
        pattern = self._text
        if len(text) > LARGE:
            pattern = re.compile(_any_of(form for form in self._forms if form in text))
        return pattern.sub(lambda found: self._labels[found[0]], text)

    def restore(self, text: str) -> str:
        return LABEL.sub(lambda found: self._values.get(found[0], found[0]), text) if self else text

    def hide_excerpt(self, text: str) -> str:
        """A tool's output may begin inside a secret, or end inside one before its closing note."""
        if not self:
            return text
        body, bracket, note = self.hide(text).rpartition("\n[")
        if not bracket:
            return note
        for name, value in self._secrets.items():
            for size in range(len(value) - 1, _TELLING - 1, -1):
                if body.startswith(value[-size:]):
                    body = f"[secret {name} in part]{body[size:]}"
                if body.endswith(value[:size]):
                    body = f"{body[:-size]}[secret {name} in part]"
        return body + bracket + note

    def hide_start(self, text: str) -> tuple[str, str]:
        """Of text that goes on: what can be shown, and the rest, which may begin a secret."""
        cut = max(0, len(text) - self._longest + 1)
        cut = next((m.start() for m in self._text.finditer(text) if m.start() < cut < m.end()), cut)
        return self.hide(text[:cut]), text[cut:]

    async def hide_in_file(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """With stars, so that the size stays as it was announced."""
        held = b""
        async for piece in pieces:
            data = await asyncio.to_thread(self._starred, held + piece) if self else piece
            cut = max(0, len(data) - self._longest)
            yield data[:cut]
            held = data[cut:]
        yield held

    def places_in(self, data: bytes) -> Iterator[tuple[int, str]]:
        """The line and label of each secret."""
        for found in self._among(data).finditer(data) if self else ():
            line = data.count(b"\n", 0, found.start()) + 1
            yield line, self._labels[found[0].decode()].strip("[]")

    def _starred(self, data: bytes) -> bytes:
        return self._among(data).sub(lambda found: b"*" * len(found[0]), data)

    def _among(self, data: bytes) -> re.Pattern[bytes]:
        return re.compile(_any_of(form for form in self._forms if form.encode() in data).encode())


def _any_of(forms: Iterable[str]) -> str:
    """Over much text, give only the forms that occur: one long match would hold up all threads."""
    return "|".join(map(re.escape, forms)) or r"\A(?!)"


def _forms(value: str) -> Iterator[str]:
    """The ways in which programs print a value, or a telling part of it."""
    yield from (value, json.dumps(value)[1:-1], quote(value, safe=""))
    parts = [line.strip() for line in value.splitlines()]
    if value.startswith("{"):  # a key file: its long words, however they are quoted or broken
        parts += re.findall(r"[\w+/=-]{24,}", value.replace("\\n", " "))
    yield from (part for part in parts if len(part) >= 2 * _TELLING and part[0] != "-")
    data = value.encode()
    for skipped in range(3):  # base64 at each alignment, without what depends on its neighbours
        encoded = base64.b64encode(data[skipped : len(data) - (len(data) - skipped) % 3]).decode()
        # Long output is wrapped at unknown places, so it is also known by its stretches.
        stretches = (encoded[at : at + 12] for at in range(0, min(len(encoded), 1200) - 11, 12))
        yield from [encoded] * (len(encoded) > _TELLING) + [*stretches] * (len(encoded) > 24)
