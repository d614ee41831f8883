import re

from msgspec import Struct

from ..agent.tool import Looks, Output, ToolError, tool
from ..sandbox import Finished
from ..sandbox.guest.commands import MAX_SPILL
from .bench import Bench, attempt

MAX_COMMAND = 128_000  # Linux passes no longer argument
MAX_TIMEOUT = 86_400

_HARMLESS = re.compile(r"\d?>(?:&\d|\s*/dev/null)|\$\(\([\d\s*/+-]*\)\)")
_LOOKS = re.compile(
    r"(?:cat|cd|cut|date|df|diff|du|echo|grep|head|jq|ls|pgrep|printf|ps|pwd|rg|seq|sleep|stat|tail"
    r"|test|tr|true|uname|wc|web-page|which|git (?:diff|log|show)|mom (?:history|skills search))"
    r"(?:\s.*)?|curl(?:\s+(?:-[fsSL]+|[^-\s]\S*))*"
)
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]"
)


class BashArgs(Struct):
    command: str
    timeout: float = 300


def _only_looks(args: BashArgs) -> Looks:
    """Errs towards no: running in order is only slower."""
    command = _HARMLESS.sub("", args.command)
    parts = [part.strip() for part in re.split(r"[;&|\n]", command) if part.strip()]
    if re.search(r"[>`(]|--output|--pre\b", command) or not all(map(_LOOKS.fullmatch, parts)):
        return False
    return "after a wait" if any(part.startswith("sleep") for part in parts) else True


@tool(only_looks=_only_looks)
async def bash(args: BashArgs, bench: Bench) -> Output:
    """Run a command in a fresh shell. Gives the end of its output. timeout is in seconds
    (default 300). For background jobs use tmux."""
    if not 0 < args.timeout <= MAX_TIMEOUT:
        raise ToolError(f"timeout must be above 0 and at most {MAX_TIMEOUT} seconds.")
    if len(args.command.encode()) > MAX_COMMAND:
        raise ToolError(f"The command is over {MAX_COMMAND} bytes. Write it to a file, run that.")
    with attempt("run the command"):
        done = await bench.sandbox.run(
            args.command,
            timeout=args.timeout,
            env=bench.env,
            keep=bench.max_bytes,
            max_lines=bench.max_lines,
        )
    if bench.for_script and not done.timed_out:
        facts = {
            "exit_code": done.code,
            "truncated": done.size > len(done.tail),
            "full_output_path": done.spill,
        }
        return Output(done.tail.decode(errors="replace"), failed=bool(done.code), facts=dict(facts))
    parts = [readable(done, bench.max_lines)]
    if done.timed_out:
        parts.append(f"[Killed after {args.timeout:g} s. Raise timeout, or use tmux.]")
    elif done.code == 127:
        parts.append(
            "[Exit code 127: a command is missing. Check its name, use a skill, or install it.]"
        )
    elif done.code:
        parts.append(f"[Exit code {done.code}]")
    text = "\n".join(filter(None, parts)) or "(no output)"
    return Output(text, failed=bool(done.code or done.timed_out))


def readable(done: Finished, max_lines: int) -> str:
    """The last whole lines, without terminal codes, and where to find the rest."""
    lines = done.tail.removesuffix(b"\n").split(b"\n")
    cut = done.size > len(done.tail)
    if cut and len(lines) > 1:
        del lines[0]
    elif cut:
        lines[0] = lines[0].lstrip(bytes(range(0x80, 0xC0)))  # the rest of a split character
    text = _ESCAPES.sub("", b"\n".join(lines[-max_lines:]).decode(errors="replace"))
    if not cut and len(lines) <= max_lines:
        return text
    part = "All of it" if done.size <= MAX_SPILL else f"Its first {MAX_SPILL >> 20} MB"
    rest = f" {part} is in {done.spill}" if done.spill else ""
    return f"{text}\n[Truncated: this is the end of {done.size:,} bytes of output.{rest}]"
