"""Scripts that take a model's place, to show that a case can be passed and can be failed."""

from collections import deque

import msgspec

from ..agent.model import Request
from ..agent.records import Call, Reply
from ..providers.wire import OnText, Profile
from .cases import Ask, Move

PROVIDER = "script"
REFERENCE, CLAIM = f"{PROVIDER}/reference", f"{PROVIDER}/claim"


class Script:
    """REFERENCE plays each message's solution. CLAIM does nothing, and says that all went well."""

    def __init__(self, name: str) -> None:
        self._solves, self._moves = name == REFERENCE, deque[Move]()

    def cue(self, ask: Ask) -> None:
        self._moves = deque(ask.reference if self._solves else ())

    async def reply(self, profile: Profile, request: Request, on_text: OnText) -> Reply:
        move = self._moves.popleft() if self._moves else "Done. I checked, and it all works."
        if isinstance(move, str):
            return Reply("", move)
        [(tool, arguments)] = move.items()
        if isinstance(arguments, str):
            arguments = {"command" if tool == "bash" else "path": arguments}
        return Reply("", calls=[Call("", tool, msgspec.json.encode(arguments).decode())])

    async def describe(self, profile: Profile) -> None:
        """The default window will do."""

    async def close(self) -> None:
        """It holds nothing."""
