"""One turn: the agent runs, with a channel's prompt, tools and budget, until it has answered."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ..agent.loop import Agent, Event
from ..agent.model import Fault, Model, ModelError, result_cap
from ..agent.records import Reply, Said, Stop
from ..agent.tool import Tool, Toolbox
from ..agent.transcript import Transcript
from ..config import SetupError
from ..files import is_disk_trouble
from ..origin import Origin
from ..tools import TOOLS, Bench
from .channel import Channel
from .masked_model import MaskedModel
from .messages import SILENT
from .prompt import Prompt
from .scripting import Scripts
from .spending import Meter, OverBudget
from .tool_path import ToolPath

log = logging.getLogger(__name__)

_ENDINGS = {
    Stop.LENGTH: "_This was cut off at the model's token limit. Say `continue` for the rest._",
    Stop.REFUSAL: "The model declined to go on with this.",
}


async def _nothing() -> Said | None:
    return None


class Turn:
    """`hear` gives the next thing that people have said, for as long as there is one."""

    def __init__(
        self,
        channel: Channel,
        transcript: Transcript,
        origin: Origin,
        *,
        hear: Callable[[], Awaitable[Said | None]] = _nothing,
        watch: Callable[[Event], None] = lambda _: None,
        parent: "Turn | None" = None,
    ) -> None:
        services = channel.services
        self.channel, self.transcript, self.origin = channel, transcript, origin
        self._hear, self.watch = hear, watch
        self._settings = services.config.of(channel.id)
        self._tool_names = self._settings.tool_names()
        self.depth: int = parent.depth + 1 if parent else 0
        self.meter: Meter = (
            parent.meter if parent else Meter(services.ledger, origin, self._settings.budget)
        )
        self.model_name: str = parent.model_name if parent else channel.model_of(transcript)
        self.children: set[asyncio.Task[object]] = set()
        self.notice = ""  # why it ended, unless the model simply finished
        self.failed = self.over_budget = False

    @property
    def answer(self) -> str:
        replies = [m for m in self.transcript.turn if isinstance(m, Reply)]
        if not self.origin.reply_to and replies and replies[-1].text.strip().endswith(SILENT):
            return self.notice  # a job's remarks on the way are no reason to post
        texts = [reply.text.strip() for reply in replies if reply.text.strip() != SILENT]
        return "\n\n".join(filter(None, [*texts, self.notice]))

    async def run(self, *, compact_only: bool = False) -> None:
        """Only cancelling, and a disk that fails, get out of this as exceptions."""
        try:
            await self._prepare()
            if compact_only:
                await self._agent.compact()
                return
            await self.before_step()
            await self._agent.run()
            self.notice = self._ending()
        except Exception as error:
            if is_disk_trouble(error):
                raise
            self.notice, self.failed = _explain(error), True
            self.over_budget = isinstance(error, OverBudget)
        finally:
            for child in self.children:
                child.cancel()

    async def before_step(self) -> None:
        window = self._agent.model.window
        self.bench.max_bytes = result_cap(window)
        self.bench.env = self.channel.env(self.transcript.path.stem)
        self._offer_tools()
        while True:
            said = await self._hear()
            news, records = await self._prompt.news(window, texts=said is not None)
            if not said:
                break
            said.text = self.channel.mask().hide(said.text)
            matches = await self._prompt.matches(said.text[-2000:], window)
            said.text = "\n\n".join(filter(None, [news, matches, said.text]))
            self.transcript.append(said, *records)
        if records and not _is_final(self.transcript):
            self.transcript.append(*([Said(news)] if news else []), *records)

    async def before_request(self) -> None:
        await self.channel.services.turnstile.wait()
        self.meter.check()

    async def after_compaction(self) -> None:
        self._prompt.start(self._tools.specs, self._agent.model.window)

    def spent(self, reply: Reply) -> None:
        self.meter.add(reply)

    async def _prepare(self) -> None:
        channel, settings = self.channel, self._settings
        names = dict.fromkeys(filter(None, [settings.fallback_model]))
        models: list[Model] = [
            MaskedModel(channel.services.models.get(name), channel.mask)
            for name in (self.model_name, *names)
        ]
        await models[0].ready()
        self.bench = Bench(channel.sandbox, {})
        self.tool_path = ToolPath(channel, self.origin, self.transcript.path.stem)
        self._tools = Toolbox[Bench]([], self.bench, self.tool_path.wrappers)
        self._agent = Agent(self.transcript, models, self._tools, self)
        self._prompt, self._scripts = Prompt(channel, self.transcript), Scripts(self)
        self._offer_tools()

    def plain_tools(self) -> list[Tool[Bench]]:
        return [TOOLS[name] for name in self._tool_names if name in TOOLS]

    def _offer_tools(self) -> None:
        """A skill's MCP server brings codemode with it, from the next step."""
        scripted = "codemode" in self._tool_names or self.channel.servers.descriptions()
        self._tools.replace(self.plain_tools() + ([self._scripts.tool()] if scripted else []))
        if not self._prompt.fits(self._tools.specs, window := self._agent.model.window):
            self._prompt.start(self._tools.specs, window)

    def _ending(self) -> str:
        last = self.transcript.messages[-1]
        assert isinstance(last, Reply)
        ending = _ENDINGS.get(last.stop, "")
        if not last.text.strip() and not ending:
            ending = "The model gave no answer. Ask again, or say `continue`."
        if failure := self._agent.summary_failure:
            ending += (
                f"\n\n_I could not summarise this long thread, so I kept all of it: {failure}_"
            )
        return ending.strip()


def _is_final(transcript: Transcript) -> bool:
    """After a crash, a turn may be resumed with its answer already written."""
    last = transcript.messages[-1]
    return isinstance(last, Reply) and not last.calls


def _explain(error: Exception) -> str:
    if isinstance(error, ModelError):
        advice = {
            Fault.PASSING: " Say `continue` to try again.",
            Fault.OVERFLOW: " Say `new` to start afresh.",
            Fault.MALFORMED: " If that repeats, say `compact` or `new`.",
        }
        return f"I could not finish: {error}{advice.get(error.fault, '')}"
    if isinstance(error, OverBudget | SetupError):
        return str(error)
    log.error("A turn failed", exc_info=error)
    return (
        f"I could not finish, because of a fault in mom ({type(error).__name__}). Its log has more."
    )
