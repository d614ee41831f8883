"""Find each edit's place in a file, and change nothing but those places."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, pairwise

from msgspec import Struct

from ..agent.tool import ToolError

_BREAK = re.compile(r"\r\n?|\n")
_LOOKALIKES = (
    dict.fromkeys("\u2018\u2019\u201a\u201b", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u201f", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | {"\u1680": " "}  # NFKC takes care of the other spaces
)

Span = tuple[int, int]


class Edit(Struct, rename="camel"):
    old_text: str
    new_text: str


def apply_edits(data: bytes, edits: Sequence[Edit]) -> bytes:
    if not edits:
        raise ToolError("edits is empty. Give at least one {oldText, newText}.")
    whole = data.decode(errors="surrogateescape")
    text = whole.removeprefix("\ufeff")
    finder, places = _Finder(text), []
    for index, edit in enumerate(edits):
        try:
            places.append((finder.find(edit.old_text), index))
        except ToolError as error:
            raise ToolError(f"edits[{index}].oldText {error} Nothing was changed.") from None
    places.sort()
    for ((_, end), first), ((start, _), second) in pairwise(places):
        if start < end:
            raise ToolError(f"edits[{first}] and edits[{second}] overlap. Make them one edit.")
    pieces, done = [whole[: len(whole) - len(text)]], 0
    for (start, end), index in places:
        new = _BREAK.sub(_ending_at(text, start), edits[index].new_text)
        pieces += [text[done:start], new if start else new.removeprefix(pieces[0])]
        done = end
    edited = "".join([*pieces, text[done:]]).encode(errors="surrogateescape")
    if edited == data:
        raise ToolError("The edits change nothing: the file already reads that way.")
    return edited


def _ending_at(text: str, position: int) -> str:
    """The ending of the line at `position`, or of the one before it."""
    at = text.find("\n", position)
    if at < 0 and (at := text.rfind("\n")) < 0:
        return "\r" if "\r" in text else "\n"
    return "\r\n" if text[at - 1 : at] == "\r" else "\n"


def _unify_breaks(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _loosen(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    for fancy, plain in _LOOKALIKES.items():  # on a large file, translate would hold up all threads
        text = text.replace(fancy, plain)
    return _unify_breaks(text)


def _trimmed(text: str) -> str:
    return "\n".join(line.rstrip(" \t") for line in text.split("\n"))


def _occurrences(text: str, part: str) -> Iterator[int]:
    """Overlapping ones too."""
    at = -1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


class _Finder:
    def __init__(self, text: str) -> None:
        self._text, self._exact = text, _unify_breaks(text)

    @cached_property
    def _loose(self) -> str:
        return _trimmed(_loosen(self._text))

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        return array("q", chain([0], (found.end() for found in _BREAK.finditer(self._text))))

    def find(self, old: str) -> Span:
        if not (old := _unify_breaks(old.removeprefix("\ufeff"))):
            raise ToolError("is empty. Quote some text; to start a file, use write.")
        if span := self._only(self._exact, old, _unify_breaks):
            return span
        loose = _trimmed(_loosen(old))
        if loose.strip() and (span := self._only(self._loose, loose, _loosen)):
            return self._with_its_spaces(span, old)
        raise ToolError(f"is not in the file. {self._hint(old)}")

    def _only(self, view: str, part: str, simplify: Callable[[str], str]) -> Span | None:
        found = list(islice(_occurrences(view, part), 5))
        if len(found) > 1:
            lines = ", ".join(str(view.count("\n", 0, at) + 1) for at in found)
            raise ToolError(f"occurs more than once (lines {lines}). Add text from around it.")
        if not found:
            return None
        start, end = (self._position(view, at, simplify) for at in (found[0], found[0] + len(part)))
        if start is None or end is None:
            return None  # the match begins or ends inside one character, such as a ligature
        return start, end

    def _position(self, view: str, at: int, simplify: Callable[[str], str]) -> int | None:
        """Where in the real text a position of a simplified view lies. Both have the same lines."""
        if view is self._text:
            return at
        line, column = view.count("\n", 0, at), at - view.rfind("\n", 0, at) - 1
        start = self._line_starts[line]
        following = _BREAK.search(self._text, start)
        low, high = start, following.start() if following else len(self._text)
        while low < high:  # the longest piece of the line that simplifies to `column` characters
            middle = (low + high + 1) // 2
            fits = len(simplify(self._text[start:middle])) <= column
            low, high = (middle, high) if fits else (low, middle - 1)
        return low if len(simplify(self._text[start:low])) == column else None

    def _with_its_spaces(self, span: Span, old: str) -> Span:
        """Spaces that the model quoted at the very end belong to the match, if they are there."""
        start, end = span
        quoted = len(old) - len(old.rstrip(" \t"))
        following = self._text[end : end + quoted]
        return start, end + len(following) - len(_loosen(following).lstrip(" \t"))

    def _hint(self, old: str) -> str:
        first = next((line.strip() for line in old.split("\n") if line.strip()), "")
        if not first or (at := self._exact.find(first)) < 0:
            return "Read the file again, and copy the text exactly."
        line = self._exact.count("\n", 0, at) + 1
        return f"Its first line is at line {line}: read from there, and mind the indentation."
