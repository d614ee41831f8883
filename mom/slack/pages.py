"""Cut Markdown into messages as it arrives. A page only grows, so all of it can be streamed."""

import re

# Bytes. Slack fails near 11,000; past each mark, a worse place will do for a cut.
_AT_A_PARAGRAPH, _AT_A_LINE, _AT_A_SPACE, _ANYWHERE = 6000, 7500, 8200, 8500
_MAX_BLOCKS = 40  # of 50: each heading, table, rule, fence and stretch of prose is one
_MAX_REPEATED = 500

_PIECES = re.compile(r"[^\n ]{1,50}|[\n ]")
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})(.*)")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-:| ]+")
_BLOCK = re.compile(r"#{1,6} .*|[-*_ ]{3,}")
_BROADCAST = re.compile(r"<(?=!(?:channel|here|everyone|group|subteam))", re.I)
_OPEN_BROADCAST = re.compile(r"<(?:![a-z]{0,8})?\Z", re.I)


def defuse(text: str) -> str:
    """A word joiner keeps <!channel> and its kin from pinging. A person's <@U…> stays live."""
    return _BROADCAST.sub("<\u2060", text)


class Pages:
    def __init__(self) -> None:
        self._full: list[str] = []
        self._page: list[str] = []
        self._size = self._blocks = 0
        self._line = self._previous_line = self._held = ""
        self._opening = self._closing = ""  # of the fence that is open
        self._table_head = ""

    @classmethod
    def of(cls, text: str) -> list[str]:
        pages = cls()
        pages.feed(text, last=True)
        return pages.texts()

    def texts(self) -> list[str]:
        return [page for page in (*self._full, "".join(self._page)) if page.strip()]

    def feed(self, text: str, *, last: bool = False) -> None:
        text = self._held + text
        unfinished = None if last else _OPEN_BROADCAST.search(text, max(0, len(text) - 12))
        ready = unfinished.start() if unfinished else len(text)
        self._held = text[ready:]
        for piece in _PIECES.findall(defuse(text[:ready])):
            if self._size + len(piece.encode()) <= _ANYWHERE:
                self._add(piece)
                continue
            for character in piece:  # so that the cut does not depend on how the text arrived
                self._add(character)

    def _add(self, piece: str) -> None:
        if self._is_time_to_cut(piece):
            self._cut()
        self._page.append(piece)
        self._size += len(piece.encode())
        if piece == "\n":
            self._end_line()
        elif len(self._line) < _MAX_REPEATED:
            self._line += piece

    def _is_time_to_cut(self, piece: str) -> bool:
        if self._size + len(piece.encode()) > _ANYWHERE:
            return True
        if self._line or not self._page:
            return self._size >= _AT_A_SPACE and self._page[-1] == " "
        between_paragraphs = not self._previous_line and not self._closing
        crowded = self._blocks >= _MAX_BLOCKS and not (self._closing or self._table_head)
        return crowded or self._size >= (_AT_A_PARAGRAPH if between_paragraphs else _AT_A_LINE)

    def _cut(self) -> None:
        page = "".join(self._page)
        if self._closing:
            page += ("\n" if self._line else "") + self._closing
        self._full.append(page)
        repeated = self._opening or ("" if self._line else self._table_head)
        self._page, self._size, self._blocks = [repeated], len(repeated.encode()), 2

    def _end_line(self) -> None:
        line, self._line = self._line[:_MAX_REPEATED].rstrip(), ""
        fence = _FENCE.fullmatch(line)
        if self._closing:
            if fence and fence[2].startswith(self._closing.strip()) and not fence[3]:
                self._opening = self._closing = ""
        elif fence:
            self._opening, self._closing = f"{line}\n", fence[1] + fence[2]
            self._blocks += 2
        elif "|" in self._previous_line and _TABLE_RULE.fullmatch(line) and not self._table_head:
            self._table_head = f"{self._previous_line}\n{line}\n"
            self._blocks += 2
        elif _BLOCK.fullmatch(line):
            self._blocks += 2
        if "|" not in line:
            self._table_head = ""
        self._previous_line = line
