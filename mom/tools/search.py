"""Tools that are off by default, since bash does their work."""

import shlex

from msgspec import Struct

from ..agent.tool import Output, ToolError, tool
from .bench import Bench, attempt
from .files import head

_RIPGREP = ("rg", "--hidden", "--no-require-git", "--glob=!.git", "--sort=path")


class LsArgs(Struct):
    path: str = "."
    limit: int = 500


class GrepArgs(Struct, rename="camel"):
    pattern: str
    path: str = "."
    glob: str = ""
    ignore_case: bool = False
    literal: bool = False
    context: int = 0
    limit: int = 100


class FindArgs(Struct):
    pattern: str
    path: str = "."
    limit: int = 1000


@tool(only_looks=lambda _: True)
async def ls(args: LsArgs, bench: Bench) -> Output:
    """List a folder."""
    return await _first_lines(f"ls -Ap -- {_path(args.path)}", args.limit, bench)


@tool(only_looks=lambda _: True)
async def grep(args: GrepArgs, bench: Bench) -> Output:
    """Search files for a regular expression. Honours .gitignore."""
    options = ["-Hn", "--max-columns=500", "--max-columns-preview", f"--context={args.context}"]
    options += ["-i"] * args.ignore_case + ["-F"] * args.literal
    options += [f"--glob={args.glob}"] * bool(args.glob)
    command = shlex.join([*_RIPGREP, *options, "-e", args.pattern, "--"])
    lines = args.limit * (2 * args.context + 2 if args.context else 1)
    return await _first_lines(f"{command} {_path(args.path)}", lines, bench)


@tool(only_looks=lambda _: True)
async def find(args: FindArgs, bench: Bench) -> Output:
    """Find files by glob. Honours .gitignore."""
    # A glob given to ripgrep overrides .gitignore, so the two lists are intersected.
    listing, glob = shlex.join([*_RIPGREP, "--files"]), shlex.quote(f"--glob={args.pattern}")
    command = f"cd -- {_path(args.path)} || exit 2; {listing} {glob} | grep -Fxf <({listing})"
    return await _first_lines(command, args.limit, bench)


def _path(path: str) -> str:
    home = path == "~" or path.startswith("~/")
    return f"~/{shlex.quote(path[2:])}" if home else shlex.quote(path)


async def _first_lines(command: str, limit: int, bench: Bench) -> Output:
    if limit < 1:
        raise ToolError("limit must be at least 1.")
    size = bench.max_bytes + 1
    script = f"({command}) 2>&1 | head -c {size}; exit ${{PIPESTATUS[0]}}"
    with attempt("search"):
        done = await bench.sandbox.run(script, timeout=60, env=bench.env, keep=size)
    text, _, more = head(done.tail, bench.max_bytes, limit)
    if more or done.timed_out:
        text += "[There is more. Narrow the search, or raise limit.]"
    return Output(text or "(nothing found)", failed=done.code == 2)
