"""One turn, as a terminal sees it."""

import asyncio
import re
import signal
import time
import uuid
from pathlib import Path

from .control import Emit, Json, call

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    """Without the codes by which a model's or a command's text could drive the terminal."""
    return _CONTROL.sub("", text)


def new_thread() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"


def one_line(text: str, size: int = 100) -> str:
    line = harmless(" ".join(text[: 4 * size].split()))
    return line if len(line) <= size else line[: size - 1] + "…"


async def ask(home: Path, thread: str, text: str, on_event: Emit) -> Json:
    """Run one turn, which Ctrl-C stops, and return its answer."""
    loop, message_id = asyncio.get_running_loop(), uuid.uuid4().hex
    answer: Json = {"text": "", "failed": True, "stopped": False}
    stops = []

    def stop() -> None:
        answer["stopped"] = True
        stops.append(asyncio.create_task(call(home, "stop", {"thread": thread})))

    def watch(event: Json) -> None:
        if event["type"] == "answer" and event["id"] == message_id:
            answer.update(text=event["text"], failed=event["failed"])
        elif event["type"] == "answer":
            event["type"] = "remark"
        on_event(event)

    previous = signal.getsignal(signal.SIGINT)
    loop.add_signal_handler(signal.SIGINT, stop)
    try:
        await call(home, "ask", {"thread": thread, "text": text, "id": message_id}, watch)
        await asyncio.gather(*stops)
    finally:
        loop.remove_signal_handler(signal.SIGINT)
        signal.signal(signal.SIGINT, previous)
    return answer
