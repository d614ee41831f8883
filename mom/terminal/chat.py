"""A conversation in the terminal: line editing in, streamed Markdown out."""

import asyncio
import sys
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory
from rich.console import Console
from rich.live import Live
from rich.markdown import Markdown

from .asking import ask, harmless, one_line
from .control import Json


class _Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False)
        self._writing = self._shown = ""
        # Rendered a few times a second and only as far as the screen goes, however long the text.
        self.live = Live(console=self._console, transient=True, get_renderable=self._preview)

    def show(self, event: Json) -> None:
        text = harmless(event["text"])
        match event["type"]:
            case "text":
                self._writing += text
            case "reply":
                self._writing = ""
                self._print_markdown(text)
                self._shown = "\n\n".join(filter(None, [self._shown, text.strip()]))
            case "answer":  # what no reply held: a notice, or a command's output
                self._writing = ""
                self._print_markdown(text.removeprefix(self._shown))
                self._shown = ""
            case "call":
                self._console.print(f"● {one_line(text)}", style="cyan")
            case "result":
                self._console.print(
                    f"  {one_line(text)}", style="red" if event["failed"] else "dim"
                )
            case _:
                self._writing = ""
                self._console.print(text, style="yellow")

    def _print_markdown(self, text: str) -> None:
        if text.strip():
            self._console.print(Markdown(text))

    def _preview(self) -> Markdown:
        lines = self._writing.split("\n")
        return Markdown("\n".join(lines[-max(4, self._console.height // 2) :]) or "…")


async def chat(home: Path, thread: str) -> None:
    screen, interactive = _Screen(), sys.stdin.isatty()
    session = (
        PromptSession[str](history=FileHistory(home / "chat-history")) if interactive else None
    )
    while True:
        try:
            text = await (session.prompt_async("> ") if session else asyncio.to_thread(input))
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if text.strip():
            with screen.live:
                await ask(home, thread, text, screen.show)
