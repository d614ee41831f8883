import asyncio

from msgspec import Struct

from ..agent.tool import Output, ToolError, tool
from . import images
from .bench import Bench, attempt


class ReadArgs(Struct, omit_defaults=True):
    path: str
    offset: int = 1
    limit: int = 2**31


class WriteArgs(Struct):
    path: str
    content: str


@tool(only_looks=lambda _: True)
async def read(args: ReadArgs, bench: Bench) -> Output | str:
    """Read a text file (from line offset, up to limit lines) or look at an image."""
    if args.offset < 0 or args.limit < 1:
        raise ToolError("offset counts lines from 1, and limit must be at least 1.")
    first = max(args.offset, 1)
    with attempt(f"read {args.path}", "To list a folder or run a command, call bash."):
        found = await bench.sandbox.read_from_line(args.path, first, bench.max_bytes + 1)
        if first == 1 and images.is_image(found.data):
            return await _look_at(found.path, found.size, bench)
    if not found.data:
        if first > 1:
            raise ToolError(
                f"offset {first} is past the end: {args.path} has {found.lines} lines. "
                "Leave out offset and limit to read all of it."
            )
        return "" if bench.for_script else "(empty file)"
    if first == 1 and b"\0" in found.data[:1024]:
        raise ToolError(f"{args.path} is not plain text. Call bash to run, convert or inspect it.")
    text, lines, more = head(found.data, bench.max_bytes, min(args.limit, bench.max_lines))
    if first == 1:
        text = text.removeprefix("\ufeff")
    if bench.for_script:
        if more and lines < args.limit:
            raise ToolError(
                f"That is over {bench.max_bytes >> 20} MB. Read it with offset and limit."
            )
        return text
    if not lines:
        return f"{text}\n[Only the start of line {first}. For more, use bash: sed, cut -b]"
    advice = f"Go on with offset={first + lines}"
    if found.size > 2 * bench.max_bytes:
        advice += f", or search its {found.size:,} bytes with rg"
    elif lines == args.limit:
        advice = f"Leave out limit to get them all, from offset={first + lines}"
    return f"{text}[More lines follow. {advice}]" if more else text


def head(data: bytes, max_bytes: int, max_lines: int) -> tuple[str, int, bool]:
    """The leading whole lines, how many, and whether more follow; or part of one long line."""
    *lines, rest = data[:max_bytes].split(b"\n", max_lines)
    if len(data) <= max_bytes and len(lines) < max_lines:
        return data.decode(errors="replace"), len(lines) + 1, False
    if not lines:
        return rest.decode(errors="replace").rstrip("\ufffd"), 0, True
    shown = b"\n".join([*lines, b""])
    return shown.decode(errors="replace"), len(lines), len(data) > len(shown)


async def _look_at(path: str, size: int, bench: Bench) -> Output:
    if size > images.MAX_BYTES:
        raise ToolError(f"{path} is over {images.MAX_BYTES >> 20} MB. Shrink it with bash first.")
    data = (await bench.sandbox.read(path)).data
    image, about = await asyncio.to_thread(images.fit, data)
    return Output(about, [image])


@tool()
async def write(args: WriteArgs, bench: Bench) -> str:
    """Create or replace a file, and its folders."""
    data = args.content.encode()
    with attempt(f"write {args.path}"):
        async with bench.sandbox.editing:
            new = await bench.sandbox.write(args.path, data)
    return f"Wrote {len(data)} bytes to {args.path}{', a new file' * new}"
