"""Tools, and the one path that every call of one takes."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import msgspec
from msgspec import inspect as types

from .records import Call, Image, Result, ToolSpec

log = logging.getLogger(__name__)

C = TypeVar("C")
Arguments = dict[str, Any]
Looks = bool | Literal["after a wait"]
"""Whether a call changes nothing. Neighbours that look in the same way run side by side."""


class ToolError(Exception):
    """The model reads the message, so it says what to do next."""


@dataclass(frozen=True)
class Output:
    text: str
    images: list[Image] = field(default_factory=list)
    failed: bool = False
    facts: dict[str, object] = field(default_factory=dict)  # for a script, beside the text


Proceed = Callable[[Arguments], Awaitable[Output]]
Wrapper = Callable[[str, Proceed, Arguments], Awaitable[Output]]
"""Stands around each call: it gets the tool's name, the way on, and valid arguments."""


@dataclass(frozen=True)
class Tool(Generic[C]):
    spec: ToolSpec
    parameters: type[Any]
    run: Callable[[Any, C], Awaitable[Output | str]]
    only_looks: Callable[[Any], Looks]
    mend: Callable[[Arguments], Arguments]

    def parse(self, arguments: Arguments) -> Any:
        if self.parameters is dict:
            return arguments  # whoever receives them checks them, and null may mean something
        given = {key: value for key, value in arguments.items() if value is not None}
        try:
            return msgspec.convert(self.mend(given), self.parameters, strict=False)
        except msgspec.DecodeError as error:
            raise ToolError(f"Invalid arguments: {error}. Nothing was done.") from None


def tool(
    *,
    only_looks: Callable[[Any], Looks] = lambda _: False,
    mend: Callable[[Arguments], Arguments] = dict,
) -> Callable[[Callable[[Any, C], Awaitable[Output | str]]], Tool[C]]:
    """Make a tool of `async def name(args: Struct, context)`, described by its docstring."""

    def declare(run: Callable[[Any, C], Awaitable[Output | str]]) -> Tool[C]:
        parameters = run.__annotations__["args"]
        description = " ".join((inspect.getdoc(run) or "").split())
        spec = ToolSpec(run.__name__, description, _schema(types.type_info(parameters)))
        return Tool(spec, parameters, run, only_looks, mend)

    return declare


def _schema(kind: types.Type) -> dict[str, object]:
    """JSON Schema with no titles, references or defaults: each byte is in every prompt."""
    match kind:
        case types.StructType(fields=fields):
            return {
                "type": "object",
                "properties": {f.encode_name: _schema(f.type) for f in fields},
                "required": [f.encode_name for f in fields if f.required],
            }
        case types.ListType(item_type=item):
            return {"type": "array", "items": _schema(item)}
    names = {
        types.StrType: "string",
        types.IntType: "integer",
        types.FloatType: "number",
        types.BoolType: "boolean",
    }
    return {"type": names[type(kind)]}


class Toolbox(Generic[C]):
    def __init__(
        self, tools: Sequence[Tool[C]], context: C, wrappers: Sequence[Wrapper] = ()
    ) -> None:
        self.replace(tools)
        self._context, self._wrappers = context, wrappers

    @property
    def specs(self) -> list[ToolSpec]:
        return [tool.spec for tool in self._tools.values()]

    def add(self, tool: Tool[C]) -> None:
        self._tools[tool.spec.name] = tool

    def replace(self, tools: Sequence[Tool[C]]) -> None:
        self._tools = {tool.spec.name: tool for tool in tools}

    def batches(self, calls: Sequence[Call]) -> list[list[Call]]:
        """The calls in order, in groups that can safely run side by side."""
        batches: list[list[Call]] = []
        previous: Looks = False
        for call in calls:
            looks = len(calls) > 1 and self._only_looks(call)
            if not looks or looks != previous:
                batches.append([])
            batches[-1].append(call)
            previous = looks
        return batches

    def _only_looks(self, call: Call) -> Looks:
        try:
            tool = self._tools[call.name]
            return tool.only_looks(tool.parse(msgspec.json.decode(call.arguments, type=Arguments)))
        except (KeyError, ToolError, msgspec.DecodeError, RecursionError):
            return True  # it will not run at all

    async def answer(self, call: Call) -> Result:
        began = time.monotonic()
        try:
            arguments = msgspec.json.decode(call.arguments or "{}", type=Arguments)
        except (msgspec.DecodeError, RecursionError) as error:
            output = Output(f"The arguments must be one JSON object: {error}", failed=True)
        else:
            output = await self.call(call.name, arguments)
        seconds = round(time.monotonic() - began, 3)
        return Result(call.id, output.text, output.images, output.failed, seconds)

    async def call(self, name: str, arguments: Arguments) -> Output:
        """Validate, pass through the wrappers, run. Every failure comes back as output."""
        if not (tool := self._tools.get(name)):
            return Output(f"There is no tool {name}. Use: {', '.join(self._tools)}", failed=True)

        async def run(arguments: Arguments) -> Output:
            output = await tool.run(tool.parse(arguments), self._context)
            return Output(output) if isinstance(output, str) else output

        async def checked(arguments: Arguments) -> Output:
            return await proceed(msgspec.to_builtins(tool.parse(arguments)))

        proceed: Proceed = partial(_caught, run)
        for wrapper in reversed(self._wrappers):
            proceed = partial(wrapper, name, proceed)
        return await _caught(checked, arguments)


async def _caught(proceed: Proceed, arguments: Arguments) -> Output:
    try:
        return await proceed(arguments)
    except ToolError as error:
        return Output(str(error), failed=True)
    except Exception as error:
        log.exception("A tool failed")
        return Output(f"The tool failed: {error!r}", failed=True)
