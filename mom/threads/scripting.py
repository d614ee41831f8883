"""The codemode tool, and what a script can ask of its turn."""

import asyncio
import base64
import dataclasses
import json
import re
import uuid
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from ..agent.history import clip
from ..agent.model import Fault, ModelError
from ..agent.records import Image, State, ToolSpec
from ..agent.tool import Output, Tool, Toolbox, ToolError, tool
from ..codemode.judging import Judgement
from ..codemode.servers import Server
from ..config import SetupError
from ..sandbox import SandboxError
from ..skills.format import Skill
from ..skills.search import Index
from ..tools import Bench, images
from .spending import OverBudget

if TYPE_CHECKING:
    from .turn import Turn

RESULT_BYTES = 8 * 2**20
MAX_IMAGES = 10
MAX_STORED = 2**20
_OPTIONS = re.compile(r"\s*// *@options:(.*)")
_STORE = "store "


class CodemodeArgs(Struct):
    code: str


class _Options(Struct):
    max_output_tokens: int = 10_000
    timeout_ms: float = 1_800_000


class _Drawing(Struct):
    input: str | list[dict[str, Any]]


@tool()
async def codemode(args: CodemodeArgs, scripts: "Scripts") -> Output:
    """Run the body of an async JavaScript function, to chain many calls. You see only its
    text(v), image(v) and return value. It has no files, network or timers, only: await
    tools.NAME(args) (bash gives {output, exit_code}); await searchTools(words),
    describeTool(name); store(key, v), load(key); await models.classify(null, {state, questions:
    {ID: {type: "choice"|"score"|"bool", instructions, criteria: [labels]}}}) gives {answers: {ID:
    {label|score|probability}}}; await models.generateImages(null, {input})."""
    return await scripts.run(args.code)


class Scripts:
    def __init__(self, turn: "Turn") -> None:
        self._turn, self._channel, self._services = turn, turn.channel, turn.channel.services
        self._thinking = asyncio.Semaphore(8)

    def tool(self) -> Tool[Bench]:
        """The servers are in its description, so each costs the prompt a line."""
        lines = (
            f"\nMCP server {name}: {about[:100]}"
            for name, about in self._channel.servers.descriptions().items()
        )
        spec = ToolSpec(
            "codemode", codemode.spec.description + "".join(lines), codemode.spec.parameters
        )
        return Tool(
            spec, CodemodeArgs, lambda args, _: codemode.run(args, self), codemode.only_looks, dict
        )

    async def run(self, code: str) -> Output:
        try:
            found = _OPTIONS.match(code)
            options = msgspec.json.decode(found[1], type=_Options) if found else _Options()
        except msgspec.DecodeError as error:
            raise ToolError(
                f'The options line must be like {{"timeout_ms": 60000}}: {error}'
            ) from None
        turn, state = self._turn, self._turn.transcript.state
        bench = dataclasses.replace(
            turn.bench, max_bytes=RESULT_BYTES, max_lines=2**31, for_script=True
        )
        wrappers = dataclasses.replace(turn.tool_path, for_script=True).wrappers
        toolbox = Toolbox(turn.plain_tools(), bench, wrappers)
        saved = {
            key.removeprefix(_STORE): v for key, v in state.items() if key.startswith(_STORE) and v
        }
        host = partial(self._serve, toolbox)
        outcome = await self._services.engine.run(
            self._channel.id, code, saved, host, options.timeout_ms / 1000
        )
        if sum(map(len, (saved | outcome.stored).values())) > MAX_STORED:
            outcome.error = "it would store over 1 MB in all, so it stored nothing. Use a file"
        elif outcome.stored:
            hide = self._channel.mask().hide
            turn.transcript.append(
                *(State(_STORE + key, hide(v)) for key, v in outcome.stored.items())
            )
        text = self._channel.mask().hide("\n".join(outcome.texts))
        room = min(turn.bench.max_bytes, 4 * max(options.max_output_tokens, 10))
        if (shown := clip(text, room)) is not text:
            path = f"{self._channel.sandbox.places.state}/output/{uuid.uuid4().hex}.txt"
            await self._channel.sandbox.write(path, text.encode())
            shown += f"\n[All of it is in {path}]"
        if outcome.error:
            shown += f"\nThe script failed: {clip(outcome.error, 2000)}"
        pictures = []
        for source in outcome.images[:MAX_IMAGES]:
            try:
                pictures.append(await self._picture(source))
            except (ToolError, SandboxError, ValueError) as error:
                shown += f"\n[An image could not be shown: {error}]"
        if len(outcome.images) > MAX_IMAGES:
            shown += f"\n[Only the first {MAX_IMAGES} images are shown.]"
        return Output(shown.strip() or "(no output)", pictures, bool(outcome.error))

    async def _picture(self, source: str) -> Image:
        kind, _, value = source.partition(":")
        data = (
            (await self._channel.sandbox.read(value)).data
            if kind == "path"
            else base64.b64decode(value)
        )
        return (await asyncio.to_thread(images.fit, data))[0]

    async def _serve(self, toolbox: Toolbox[Bench], kind: str, args: list[Any]) -> object:
        try:
            match kind:
                case "tool":
                    return await self._call(toolbox, *args)
                case "search":
                    return await self._search(toolbox, *args)
                case "describe":
                    return msgspec.to_builtins(await self._spec(toolbox, *args))
                case "classify":
                    return await self._classify(msgspec.convert(args[0], Judgement))
                case _:
                    return await self._draw(msgspec.convert(args[0], _Drawing), args[1])
        except (OverBudget, SetupError) as error:
            raise ToolError(str(error)) from None

    async def _call(self, toolbox: Toolbox[Bench], name: str, arguments: dict[str, Any]) -> object:
        self._turn.meter.check(steps=False)
        name = (await self._spec(toolbox, name)).name
        output = await toolbox.call(name, msgspec.convert(arguments, dict[str, Any]))
        if output.facts:
            return {"output": output.text, **output.facts}
        if output.failed:
            raise ToolError(output.text)
        if output.images:
            return {
                "type": "image",
                "data": output.images[0].base64,
                "mimeType": output.images[0].media_type,
            }
        return json.loads(output.text) if name.startswith("mcp__") else output.text

    async def _spec(self, toolbox: Toolbox[Bench], name: str) -> ToolSpec:
        """Slips of case and punctuation are forgiven."""
        for attempt in (1, 2):
            if found := [spec for spec in toolbox.specs if _plain(spec.name) == _plain(name)]:
                return next((spec for spec in found if spec.name == name), found[0])
            for server in self._channel.servers.descriptions() if attempt == 1 else ():
                if _plain(name).startswith(f"mcp{_plain(server)}"):
                    await self._learn(toolbox, server)
        raise ToolError(f"There is no tool {name}. Find tools with searchTools(words).")

    async def _search(
        self, toolbox: Toolbox[Bench], words: str, limit: int, namespace: str
    ) -> object:
        servers = [
            name
            for name in self._channel.servers.descriptions()
            if _plain(namespace).removeprefix("mcp") in _plain(name)
        ]
        errors = await asyncio.gather(
            *(self._learn(toolbox, name) for name in servers), return_exceptions=True
        )
        specs = {
            spec.name: spec for spec in toolbox.specs if _plain(namespace) in _plain(spec.name)
        }
        index = await asyncio.to_thread(
            Index, [Skill(s.name, s.description, "") for s in specs.values()]
        )
        found = [
            {"name": name, "description": specs[name].description[:300]}
            for name in index.best(words, int(limit))
        ]
        return [*found, *({"error": str(error)} for error in errors if error)]

    async def _learn(self, toolbox: Toolbox[Bench], name: str) -> None:
        server = await self._channel.servers.get(name)
        for each in await server.tools():
            spec = ToolSpec(
                f"mcp__{name}__{each['name']}", each.get("description", ""), each["inputSchema"]
            )
            toolbox.add(
                Tool(spec, dict, partial(_call_server, server, each["name"]), lambda _: False, dict)
            )

    async def _classify(self, judgement: Judgement) -> object:
        turn, request = self._turn, judgement.request()
        model = self._services.models.get(
            self._services.config.settings.classifier or turn.model_name
        )
        async with self._thinking:
            for pause in (1, 3, None):
                turn.meter.check(steps=False)
                try:
                    turn.meter.add(reply := await model.reply(request, lambda _: None), step=False)
                    return {"answers": judgement.read(reply.text), "stopReason": "stop"}
                except (ModelError, ValueError) as error:
                    if not (
                        pause and isinstance(error, ModelError) and error.fault is Fault.PASSING
                    ):
                        return {"answers": {}, "stopReason": "error", "errorMessage": str(error)}
                    await asyncio.sleep(min(60, error.retry_after or pause))
        raise AssertionError

    async def _draw(self, drawing: _Drawing, options: dict[str, Any]) -> object:
        if not (name := self._services.config.settings.image_model):
            raise ToolError(
                "No image model is set. Whoever runs mom can name one as `image_model`."
            )
        given = drawing.input
        prompt = (
            given if isinstance(given, str) else "\n".join(part.get("text", "") for part in given)
        )
        async with self._thinking:
            self._turn.meter.check(steps=False)
            try:
                data, spent = await self._services.models.get(name).draw(
                    prompt, options.get("size")
                )
            except ModelError as error:
                return {"output": [], "stopReason": "error", "errorMessage": str(error)}
        self._turn.meter.add(spent, step=False)
        sandbox = self._channel.sandbox
        await sandbox.write(
            path := f"{sandbox.places.workspace}/images/{uuid.uuid4().hex[:8]}.png", data
        )
        return {"output": [{"type": "image", "path": path}], "stopReason": "stop"}


async def _call_server(server: Server, name: str, arguments: dict[str, Any], _: Bench) -> str:
    return msgspec.json.encode(await server.call(name, arguments)).decode()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
