"""Run cases side by side into a results folder, and carry on where an earlier attempt stopped."""

import asyncio
import contextlib
import fcntl
import hashlib
import logging
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from ..config import Config, SetupError
from ..files import replace_file
from ..providers import Models
from ..sandbox import Backend, SandboxError
from ..skills.format import SkillError
from ..threads.router import Router
from . import index, scratch
from .cases import Case
from .front import Observer
from .index import Run
from .scripts import Script
from .trial import Errored, Trial

log = logging.getLogger(__name__)

OpenHome = Callable[[Config, Models, Observer], AbstractAsyncContextManager[Router]]


@dataclass
class Runner:
    config: Config
    backend: Backend
    open_home: OpenHome
    out: Path
    jobs: int
    turn_seconds: float

    def __post_init__(self) -> None:
        self._models = Models(self.config)
        # In the cache, since /tmp is often too small, or unfit for an overlay.
        own = hashlib.sha256(bytes(self.out.resolve())).hexdigest()[:12]
        self._homes = self.config.cache / "evals" / own

    async def run(
        self,
        cases: Sequence[Case],
        models: Sequence[str],
        repeats: int,
        report: Callable[[Run | None, int, int], None],
    ) -> list[Run]:
        """`report` gets each run as it ends, how many have ended, and how many there are."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._models.aclose)
            stack.enter_context(self._owning_the_folder())
            planned = await asyncio.to_thread(self._plan, cases, models, repeats)
            kept = self._still_good(planned)
            waiting = [(case, run) for case, run in planned if run.key not in kept]
            await self._check({run.model_name for _, run in waiting if not run.scripted})
            await replace_file(self.out / index.NAME, b"".join(r.line() for r in kept.values()))
            await self._clear(self._homes.glob("*"))  # what a killed run left
            ended, queue = len(planned) - len(waiting), iter(waiting)
            report(None, ended, len(planned))

            async def work() -> None:
                nonlocal ended
                for case, run in queue:
                    await self._attempt(case, run)
                    with (self.out / index.NAME).open("ab") as file:
                        file.write(run.line())
                    report(run, ended := ended + 1, len(planned))

            async with asyncio.TaskGroup() as group:
                for _ in range(self.jobs):
                    group.create_task(work())
        return [kept.get(run.key, run) for _, run in planned]

    @contextlib.contextmanager
    def _owning_the_folder(self) -> Iterator[None]:
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            with (self.out / ".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield
        except BlockingIOError:
            raise SetupError(f"Another `mom eval` is writing to {self.out}. Wait for it.") from None
        except OSError as error:
            raise SetupError(f"Cannot write to {self.out}: {error.strerror}.") from None

    def _plan(
        self, cases: Sequence[Case], models: Sequence[str], repeats: int
    ) -> list[tuple[Case, Run]]:
        """Every case comes once before any comes twice, so that part of a suite says the most."""
        setups = {case.name: scratch.fingerprint(self.config, case) for case in cases}
        planned = []
        for repeat in range(1, repeats + 1):
            for case in cases:
                for name in models:
                    provider, _, model = name.partition("/")
                    run = Run(case=case.name, repeat=repeat, provider=provider, model=model)
                    run.case_hash, run.setup_hash = case.digest, setups[case.name]
                    run.transcripts = f"{quote(name, '')}/{case.name}/{repeat}"
                    planned.append((case, run))
        return planned

    def _still_good(self, planned: list[tuple[Case, Run]]) -> dict[tuple[str, str, int], Run]:
        """Of the runs that are asked for again, only errored and scripted ones are done again."""
        kept = {run.key: run for run in index.read(self.out)}
        for _, run in planned:
            if (old := kept.get(run.key)) and (old.passed is None or old.scripted):
                del kept[run.key]
        made_with = {r.case: (r.case_hash, r.setup_hash) for r in kept.values() if not r.scripted}
        for _, run in planned:
            now = run.case_hash, run.setup_hash
            if not run.scripted and made_with.get(run.case, now) != now:
                raise SetupError(
                    f"{self.out} has runs of {run.case} from before a change to the case, the "
                    "settings, AGENTS.md or mom. Give a new --out, and compare the two."
                )
        return kept

    async def _check(self, models: set[str]) -> None:
        await asyncio.gather(*(self._models.get(name).check() for name in models))
        await self.backend.check()
        await self.backend.prepare()

    async def _attempt(self, case: Case, run: Run) -> None:
        home, front, models = self._homes / uuid.uuid4().hex[:8], Observer(), self._models
        if script := Script(run.model_name) if run.scripted else None:
            (models := Models(self.config)).stand_in(run.model_name, script)
        try:
            config = await asyncio.to_thread(
                scratch.furnish, self.config, home, case, run.model_name
            )
            async with self.open_home(config, models, front) as router:
                await Trial(case, run, router, front, script).play(self.turn_seconds)
        except Exception as error:
            if not isinstance(error, Errored | SandboxError | SetupError | SkillError | OSError):
                log.exception("A run of %s failed", case.name)
            run.passed, run.error = None, str(error) or repr(error)
        finally:
            await asyncio.shield(self._put_away(home, self.out / run.transcripts))

    async def _put_away(self, home: Path, kept: Path) -> None:
        await asyncio.to_thread(shutil.rmtree, kept, ignore_errors=True)
        if (home / "threads").exists():
            await asyncio.to_thread(shutil.copytree, home / "threads", kept)
        with contextlib.suppress(SandboxError, OSError):  # the next start tries again
            await self._clear([home])

    async def _clear(self, homes: Iterable[Path]) -> None:
        for home in list(homes):
            for folder in [*home.glob("channels/*"), *home.glob("checks/*")]:
                await self.backend.remove(folder)
            await asyncio.to_thread(shutil.rmtree, home, ignore_errors=True)
