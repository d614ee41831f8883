"""Docker and Podman: a container for each channel, which is kept so that its installs last.

The container has no network of its own. It joins that of a second one, the gate, whose firewall
is set before anything that the agent could have changed gets to run.
"""

import asyncio
import contextlib
import logging
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from . import network
from .backend import CAPABILITIES, GUEST_ARGUMENTS, Launch, Options, Places, SandboxError
from .engine import Client, digest, name_of

log = logging.getLogger(__name__)

_HERE = Path(__file__).parent
_CONTAINERFILES = (_HERE / "Containerfile", _HERE.parents[1] / "ops/Containerfile")  # wheel, clone
_KEPT = ("workspace", "skills")
_RECIPE = "mom.recipe"
_SLOW = 1800  # seconds to build, pull or save an image
# The guest's output holds files and secrets, so the engine must not log it.
_CONFINED = (
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--log-driver=none",
    "--stop-timeout=0",
    "--user=0:0",
)
_GATE = (*_CONFINED, "--cap-add=NET_ADMIN", "--hostname=sandbox", "--entrypoint=sleep")
# Only the gate knows which resolvers the engine gave it.
_SET_FIREWALL = r"""
resolvers=$(sed -n 's/^nameserver\s*\([0-9.]*\)\s*$/\1,/p' /etc/resolv.conf | sort -u)
{ echo define resolvers = { $resolvers 127.0.0.0 }; cat; } | nft -f -
"""


class Containers:
    def __init__(
        self, name: str, image: str, client_env: Mapping[str, str], mirror_env: Mapping[str, str]
    ) -> None:
        self.name = name
        self._engine = Client(name, client_env)
        self._own_image, self._mirror_env = image, mirror_env
        self._preparing = asyncio.Lock()
        self._limits: list[str] | None = None
        self._look_outside = network.Lookout(mirror_env)

    async def check(self) -> None:
        try:
            info = await self._engine("info", "--format={{json .}}", patience=30)
            self._limits = _limits_in(msgspec.json.decode(info))
        except (SandboxError, msgspec.DecodeError) as error:
            raise SandboxError(
                f"Cannot use {self.name} ({error}). Install and start it, so that "
                f"`{self.name} info` works for this user."
            ) from None

    async def prepare(self) -> None:
        await self._image()

    def places(self, folder: Path) -> Places:
        return Places()

    async def launch(self, folder: Path, options: Options) -> Launch:
        name, outside = name_of(folder), await self._look_outside()
        for kept in _KEPT:
            (folder / kept).mkdir(parents=True, exist_ok=True)
        recipe = await self._recipe(folder, options)
        # Engines cannot cap a folder, so this caps each file. `--ulimit` would drop their defaults.
        command = (f"--fsize={options.disk_mb << 20}", "python3", *GUEST_ARGUMENTS)
        stamp = digest(repr((recipe, command, _GATE)).encode())
        found = await self._inspect(name)
        if any(each["State"]["Running"] for each in found.values()):  # mom was killed
            await self._engine("stop", "-t", "0", *found)
        stamps = [(each["Config"]["Labels"] or {}).get(_RECIPE) for each in found.values()]
        if stamps != [stamp] * (2 if options.network else 1):
            if name in found:  # the settings have changed, and the installs must outlast that
                await self._engine("commit", name, _saved(name), patience=_SLOW)
            await self._create(name, recipe, command, stamp, gate=options.network)
        if options.network:
            await self._open_gate(folder, (*options.open_ranges, *outside.mirrors))
        # The guest is the container's command, so all that it started ends with it.
        # Podman would take two bytes of a frame for its keys to detach.
        argv = self._engine.argv("start", "--attach", "--interactive", "--detach-keys=", name)
        run = Places.run
        return Launch(argv, self._engine.env, outside.variables(run), outside.files(run))

    async def stopped(self, folder: Path) -> None:
        name = name_of(folder)
        with contextlib.suppress(SandboxError):  # the next launch tries again
            if found := await self._inspect(name):
                await self._engine("stop", "-t", "0", *found)

    async def limits(self) -> list[str]:
        if self._limits is None:
            await self.check()
        return self._limits or []

    async def reset(self, folder: Path) -> None:
        await self._discard(name := name_of(folder))
        if await self._has(_saved(name)):
            await self._engine("rmi", _saved(name))

    async def remove(self, folder: Path) -> None:
        await self.reset(folder)
        if any((folder / kept).exists() for kept in _KEPT):
            image = await self._image()
            # From inside: the files belong to the container's users, and may be links.
            await self._engine(
                *("run", "--rm", "--network=none", *_CONFINED, *_mounts(folder)),
                *("--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER", "--entrypoint=find", image),
                *(Places.workspace, Places.skills, "-mindepth", "1", "-delete"),
                patience=_SLOW,
            )
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def _recipe(self, folder: Path, options: Options) -> list[str]:
        memory = f"{options.memory_mb}m"
        limits = {
            "memory": (f"--memory={memory}", f"--memory-swap={memory}"),
            "processes": (f"--pids-limit={options.processes}",),
        }
        joined = f"container:{_gate(name_of(folder))}" if options.network else "none"
        return [
            *("--interactive", "--init", "--entrypoint=prlimit", f"--network={joined}"),
            *_CONFINED,
            *(f"--cap-add={capability}" for capability in CAPABILITIES),
            *_mounts(folder),
            *("--tmpfs=/run:exec,mode=755,size=64m", "--tmpfs=/tmp:exec,mode=1777,size=1g"),
            *(flag for limit in await self.limits() for flag in limits[limit]),
        ]

    async def _create(
        self, name: str, recipe: list[str], command: tuple[str, ...], stamp: str, *, gate: bool
    ) -> None:
        image = await self._image()
        await self._discard(name)
        create = ("create", f"--label={_RECIPE}={stamp}")
        if gate:
            await self._engine(*create, f"--name={_gate(name)}", *_GATE, image, "infinity")
        image = _saved(name) if await self._has(_saved(name)) else image
        await self._engine(*create, f"--name={name}", *recipe, image, *command)

    async def _open_gate(self, folder: Path, opened: tuple[str, ...]) -> None:
        gate = _gate(name_of(folder))
        await self._engine("start", gate)
        try:
            rules = await network.firewall(opened)  # only now has the host an address on the bridge
            await self._engine("exec", "-i", gate, "sh", "-c", _SET_FIREWALL, stdin=rules.encode())
        except SandboxError as error:
            await self.stopped(folder)
            raise SandboxError(
                f"Could not set the sandbox's firewall ({error}). The image needs nft, and the "
                "kernel nftables; `network: false` needs neither."
            ) from None

    async def _inspect(self, name: str) -> dict[str, Any]:
        """Those of a sandbox's containers that exist, the gate last."""
        listing = await self._engine("container", "inspect", name, _gate(name), check=False)
        found = {each["Name"].lstrip("/"): each for each in msgspec.json.decode(listing or "[]")}
        if not found:  # a missing container and a failing engine exit alike
            await self._engine("ps", "--quiet", f"--filter=name={name}")
        return found

    async def _discard(self, name: str) -> None:
        for container in await self._inspect(name):
            await self._engine("rm", "--force", "--volumes", container)

    async def _has(self, image: str) -> bool:
        found = await self._engine("image", "inspect", "--format={{.Id}}", image, check=False)
        return bool(found.strip())

    async def _image(self) -> str:
        """Looked for each time, since people prune their images."""
        file = next(filter(Path.exists, _CONTAINERFILES))
        image = self._own_image or f"localhost/mom-sandbox:{digest(file.read_bytes())}"
        async with self._preparing:
            if await self._has(image):
                return image
            log.info("Getting the sandbox's image. This happens once, and takes a few minutes.")
            try:
                if self._own_image:
                    await self._engine("pull", image, patience=_SLOW)
                else:
                    await self._build(file, image)
            except SandboxError as error:
                raise SandboxError(
                    f"Could not get the image {image} ({error}). Check the network and the disk, "
                    "then run: mom sandbox build"
                ) from None
        return image

    async def _build(self, file: Path, image: str) -> None:
        apt = " ".join((await self._look_outside()).apt_settings)
        proxies = [name for name in self._mirror_env if name.lower().endswith("_proxy")]
        arguments = [f"--build-arg={argument}" for argument in (f"APT_SETTINGS={apt}", *proxies)]
        with tempfile.TemporaryDirectory() as nothing:
            build = ("build", "--force-rm", f"--tag={image}", f"--file={file}", *arguments, nothing)
            await self._engine(*build, patience=_SLOW)


def _gate(name: str) -> str:
    return f"{name}-gate"


def _saved(name: str) -> str:
    return f"localhost/{name}:installs"


def _mounts(folder: Path) -> list[str]:
    return [f"--volume={folder.resolve() / kept}:/{kept}:z" for kept in _KEPT]  # z is for SELinux


def _limits_in(info: dict[str, Any]) -> list[str]:
    if errors := info.get("ServerErrors"):  # some Docker clients still exit with 0
        raise SandboxError(errors[0])
    controllers = info.get("host", {}).get("cgroupControllers") or ()  # Podman's way to say it
    able = {
        "memory": info.get("MemoryLimit") or "memory" in controllers,
        "processes": info.get("PidsLimit") or "pids" in controllers,
    }
    return [limit for limit in able if able[limit]]
