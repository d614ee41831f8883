"""Kubernetes: a volume for each channel, and a pod for as long as the channel is busy."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from . import manifests, network
from .backend import GUEST_ARGUMENTS, Launch, Options, Places, SandboxError
from .engine import Client, name_of

START_SECONDS = 300  # a new node, a volume and an image can all be on the way
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "Failed", "Succeeded")
_WHY = (
    "--output=jsonpath={.status.phase} {.status.reason}"
    " {.status.containerStatuses[*].state.*.reason}"
    " {.status.conditions[?(@.type=='PodScheduled')].message}"
)


class Kubernetes:
    """Everything goes in the namespace of kubectl's current context."""

    name = "kubernetes"

    def __init__(
        self, image: str, client_env: Mapping[str, str], mirror_env: Mapping[str, str]
    ) -> None:
        self._kubectl = Client("kubectl", client_env)
        self._image = image
        self._look_outside = network.Lookout(mirror_env)

    async def check(self) -> None:
        self._require_image()
        try:
            kinds = "pods,persistentvolumeclaims,networkpolicies"
            await self._kubectl("get", kinds, "mom-check", "--ignore-not-found", patience=30)
        except SandboxError as error:
            raise SandboxError(
                f"Cannot use Kubernetes ({error}). Give kubectl a context with the rights in "
                "ops/kubernetes/sandboxes.yaml."
            ) from None

    async def prepare(self) -> None:
        """Nodes pull the image."""

    def places(self, folder: Path) -> Places:
        return Places()

    async def launch(self, folder: Path, options: Options) -> Launch:
        self._require_image()
        outside = await self._look_outside()
        folder.mkdir(parents=True, exist_ok=True)  # this is how mom knows that it has a sandbox
        name = name_of(folder)
        pod, claim = f"pod/{name}", f"persistentvolumeclaim/{name}"
        found = (await self._kubectl("get", pod, claim, "--ignore-not-found", "-o", "name")).split()
        if pod in found:  # mom was killed
            await self._delete(pod)
        opened = network.merged((*options.open_ranges, *outside.mirrors))
        items = [
            manifests.policy(name, options, await network.closed_ranges(), opened),
            *([] if claim in found else [manifests.claim(name, options)]),
        ]
        try:
            # Apart, so that there is no pod unless its policy was accepted.
            await self._apply(*items)
            await self._apply(manifests.pod(name, self._image, options))
            await self._until_ready(pod)
        except SandboxError:
            await self.stopped(folder)
            raise
        guest = (*manifests.HOLD, "python3", *GUEST_ARGUMENTS)
        argv = self._kubectl.argv("exec", "--stdin", "--container=sandbox", pod, "--", *guest)
        run = Places.run
        return Launch(argv, self._kubectl.env, outside.variables(run), outside.files(run))

    async def stopped(self, folder: Path) -> None:
        with contextlib.suppress(SandboxError):  # the pod ends by itself, and a launch clears it
            await self._delete(f"pod/{name_of(folder)}", "--wait=false")

    async def limits(self) -> list[str]:
        """Processes are up to each kubelet, and a volume's size to its storage class."""
        return ["memory"]

    async def reset(self, folder: Path) -> None:
        await self._delete(f"pod/{name_of(folder)}")

    async def remove(self, folder: Path) -> None:
        await self.reset(folder)
        await self._delete("networkpolicy,persistentvolumeclaim", name_of(folder))
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def _require_image(self) -> None:
        if not self._image:
            raise SandboxError(
                "Kubernetes needs an image for sandboxes. Build ops/Containerfile, push it, and "
                "name it as `image` in mom.yaml."
            )

    async def _apply(self, *items: manifests.Json) -> None:
        listing = msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items})
        apply = ("apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-")
        await self._kubectl(*apply, stdin=listing)

    async def _delete(self, *what: str) -> None:
        await self._kubectl("delete", "--ignore-not-found", *what)

    async def _until_ready(self, pod: str) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not await self._kubectl(
            "wait", "--for=condition=Ready", "--timeout=5s", pod, check=False
        ):
            why = (await self._kubectl("get", pod, _WHY)).split()
            if time.monotonic() > deadline or any(word in _HOPELESS for word in why):
                raise SandboxError(
                    f"The sandbox's pod did not start ({' '.join(why)}). Check `image` in "
                    "mom.yaml, and see: kubectl get events"
                )
