"""A shell in a sandbox, on the user's terminal: both ends of the call `shell`."""

import asyncio
import contextlib
import os
import signal
import sys
import termios
import tty
from base64 import b64decode
from pathlib import Path

from ..sandbox import Sandbox
from . import control

# The base system describes only the common terminals.
_SHELL = "infocmp &>/dev/null || export TERM=xterm-256color; exec bash -i"


async def attach(home: Path, channel: str, term: str) -> int:
    """Hand this terminal over until the shell exits. Returns its exit code."""
    keyboard, loop = sys.stdin.fileno(), asyncio.get_running_loop()
    typed, mode = asyncio.Queue[control.Json](), termios.tcgetattr(keyboard)

    def size() -> list[int]:
        return list(os.get_terminal_size(keyboard))

    def read_keys() -> None:
        with contextlib.suppress(OSError):
            if keys := os.read(keyboard, 2**16):
                return typed.put_nowait({"keys": keys})
        loop.remove_reader(keyboard)
        leave()

    def leave() -> None:
        typed.put_nowait({"gone": True})

    def show(event: control.Json) -> None:
        if not event:  # until the shell is there, Ctrl-C is ours, and the log needs plain lines
            tty.setraw(keyboard, termios.TCSANOW)
            loop.add_reader(keyboard, read_keys)
            return
        with contextlib.suppress(OSError):  # the window was closed
            sys.stdout.buffer.write(b64decode(event["screen"]))
            sys.stdout.flush()

    loop.add_signal_handler(signal.SIGWINCH, lambda: typed.put_nowait({"size": size()}))
    for number in (signal.SIGHUP, signal.SIGTERM):
        loop.add_signal_handler(number, leave)
    try:
        arguments = {"channel": channel, "term": term, "size": size()}
        return int(await control.call(home, "shell", arguments, show, typed))
    finally:
        loop.remove_reader(keyboard)
        with contextlib.suppress(termios.error):
            termios.tcsetattr(keyboard, termios.TCSADRAIN, mode)


async def serve(sandbox: Sandbox, caller: control.Caller, term: str, size: list[int]) -> int:
    async with sandbox.program(_SHELL, {"TERM": term}, size) as shell:

        async def show() -> None:
            async for data in shell.output():
                await caller.send({"screen": data})

        async def listen() -> None:
            while "gone" not in (event := await caller.said.get()):
                if "size" in event:
                    await shell.resize(event["size"])
                else:
                    await shell.feed(b64decode(event["keys"]))

        caller.emit({})
        ways = [asyncio.create_task(way()) for way in (show, listen)]
        try:
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for way in ways:
                way.cancel()
            await asyncio.gather(*ways, return_exceptions=True)
            code = await shell.end()  # its answer names the last skills that changed
        return code
