import asyncio

import msgspec
from msgspec import Struct

from ..agent.tool import Arguments, ToolError, tool
from .bench import Bench, attempt
from .replace import Edit, apply_edits

MAX_BYTES = 64 * 2**20


class EditArgs(Struct):
    path: str
    edits: list[Edit]


def _mend(arguments: Arguments) -> Arguments:
    """Models also send the list as a string, as one object, or spread over the top level."""
    edits = arguments.get("edits", [])
    if isinstance(edits, str):
        edits = msgspec.json.decode(edits)
    if not isinstance(edits, list):
        edits = [edits]
    loose = {key: arguments[key] for key in ("oldText", "newText") if key in arguments}
    return {**arguments, "edits": [*edits, loose] if loose else edits}


@tool(mend=_mend)
async def edit(args: EditArgs, bench: Bench) -> str:
    """Replace exact text in a file. Each oldText must occur once in the file as it is now, and
    not overlap another."""
    with attempt(f"edit {args.path}"):
        async with bench.sandbox.editing:
            found = await bench.sandbox.read(args.path, size=MAX_BYTES)
            if found.size > MAX_BYTES:
                raise ToolError(f"{args.path} is over {MAX_BYTES >> 20} MB. Use sed in bash.")
            edited = await asyncio.to_thread(apply_edits, found.data, args.edits)
            await bench.sandbox.write(found.path, edited)
    return f"Edited {args.path}"
