"""The one place where a context is made fit to send, whatever happened to it."""

import hashlib
import re

import msgspec
from msgspec.structs import replace

from .model import Model, result_cap
from .records import Call, Message, Reply, Result, Said

INTERRUPTED = (
    "Interrupted: mom stopped while this call was waiting or running. It may have done some or "
    "all of its work. Check before you repeat it."
)
_PORTABLE = re.compile(r"[A-Za-z0-9_-]{1,40}")  # what every provider takes as a call's id
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def clip(text: str, size: int) -> str:
    """Keep both ends of a text that is over `size` bytes."""
    if len(text) * 4 <= size or len(data := text.encode()) <= size:
        return text
    head, tail = (part.decode(errors="ignore") for part in (data[: size // 2], data[-size // 2 :]))
    return f"{head}\n[… {len(data) - size:,} bytes left out …]\n{tail}"


def without_images(message: Message, why: str) -> Message:
    if isinstance(message, Reply) or not message.images:
        return message
    return replace(message, images=[], text=f"{message.text}\n[{why}]")


class Repairer:
    """Each call gets one result, right after it. The same input always gives the same output.

    A list that it has seen before may only have grown, by whole steps. Only those are worked on.
    """

    def __init__(self) -> None:
        self._source: list[Message] = []
        self._fitted_to = "", 0

    def __call__(self, messages: list[Message], model: Model) -> list[Message]:
        if messages is not self._source or self._fitted_to != (model.name, model.window):
            self._source, self._fitted_to = messages, (model.name, model.window)
            self._seen, self._repaired, self._taken = 0, list[Message](), set[str]()
        self._repaired += _repair(messages[self._seen :], model, self._taken)
        self._seen = len(messages)
        return self._repaired.copy()


def _repair(messages: list[Message], model: Model, taken: set[str]) -> list[Message]:
    repaired: list[Message] = []
    longest_result = result_cap(model.window) + 400  # tools cut their own output, and say so
    for message, results in _steps(messages):
        if isinstance(message, Said):
            repaired.append(_fit(message, model.window))
            continue
        if not message.calls and not message.text.strip():
            continue
        own = message.model == model.name
        calls = [_portable(call, taken, own) for call in message.calls]
        renamed = [(c.id, c.name) for c in calls] != [(c.id, c.name) for c in message.calls]
        native = message.native if own and not renamed else []
        same = calls == message.calls and native == message.native
        repaired.append(message if same else replace(message, calls=calls, native=native))
        for original, call in zip(message.calls, calls, strict=True):
            result = results.get(original.id) or Result(call.id, INTERRUPTED, failed=True)
            if result.call_id != call.id:
                result = replace(result, call_id=call.id)
            repaired.append(_fit(result, longest_result))
    return repaired


def _steps(messages: list[Message]) -> list[tuple[Said | Reply, dict[str, Result]]]:
    steps: list[tuple[Said | Reply, dict[str, Result]]] = []
    results: dict[str, Result] = {}
    for message in messages:
        if isinstance(message, Result):
            results[message.call_id] = message
        elif isinstance(message, Reply):
            steps.append((message, results := {}))
        else:
            steps.append((message, {}))
    return steps


def _fit(message: Said | Result, size: int) -> Said | Result:
    text = clip(message.text, size) if message.text.strip() else "(empty)"
    return message if text is message.text else replace(message, text=text)


def _portable(call: Call, taken: set[str], own: bool) -> Call:
    """A model takes back the ids that it made, however they look."""
    if call.id in taken or not ((own and call.id) or _PORTABLE.fullmatch(call.id)):
        call = replace(call, id=hashlib.sha1(f"{len(taken)} {call.id}".encode()).hexdigest())
    taken.add(call.id)
    if not _NAME.fullmatch(call.name):
        call = replace(call, name="unknown")
    try:
        _decode_object(call.arguments)
    except (msgspec.DecodeError, RecursionError):
        call = replace(call, arguments="{}")
    return call
