"""Files in and out, a piece at a time."""

import asyncio
import contextlib
import re
import shlex
from collections.abc import AsyncIterator

import aiohttp
from yarl import URL

from ..agent.records import Image
from ..agent.tool import ToolError
from ..sandbox import Sandbox, SandboxError
from ..tools import images
from .api import Api, Json, SlackError

MAX_BYTES = 2**30
_PIECE = 2**20
_SLACK_HOST = re.compile(r"(.+\.)?slack(-gov)?\.com")


class _Unavailable(Exception):
    pass


async def upload(
    api: Api,
    channel: str,
    thread: str | None,
    name: str,
    size: int,
    data: bytes | AsyncIterator[bytes],
) -> None:
    place = await api.insist("files.getUploadURLExternal", filename=name, length=size)
    try:
        headers = {"Content-Length": str(size)}
        await api.session.post(
            place["upload_url"], data=data, headers=headers, raise_for_status=True
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise SlackError("upload", type(error).__name__, passing=True) from None
    shared = [{"id": place["file_id"], "title": name}]
    await api.call(
        "files.completeUploadExternal", files=shared, channel_id=channel, thread_ts=thread
    )


def safe_name(name: str) -> str:
    name = re.sub(r"[^\w.+=@,-]+", "_", name).lstrip(".-")
    return name.encode()[-150:].decode(errors="ignore") or "file"


async def download(api: Api, file: Json, sandbox: Sandbox) -> tuple[str, list[Image]]:
    """Save a shared file in the sandbox. Returns a line for the model, and the file if an image."""
    name, path = safe_name(file.get("name") or file["id"]), ""
    try:
        if file.get("file_access") == "check_file_info":
            file = (await api.insist("files.info", file=file["id"]))["file"]
            name = safe_name(file.get("name") or name)
        async with _fetch(api, file) as response:
            path = await _reserve(sandbox, name, file["id"])
            size, start = await _copy(response, sandbox, path)
    except (_Unavailable, SlackError, SandboxError, aiohttp.ClientError, TimeoutError) as error:
        if path:
            with contextlib.suppress(SandboxError):
                await sandbox.run(f"rm -f {shlex.quote(path)}", timeout=10)
        return f"[The file {name} could not be downloaded: {str(error) or 'it timed out'}]", []
    line = f"[Attached: {path}, {size:,} bytes]"
    if images.is_image(start) and size <= images.MAX_BYTES:
        with contextlib.suppress(ToolError, SandboxError):
            return line, [(await asyncio.to_thread(images.fit, (await sandbox.read(path)).data))[0]]
    return line, []


@contextlib.asynccontextmanager
async def _fetch(api: Api, file: Json) -> AsyncIterator[aiohttp.ClientResponse]:
    address = file.get("url_private_download") or file.get("url_private")
    if not address or file.get("mode") in ("external", "tombstone", "hidden_by_limit"):
        raise _Unavailable("Slack does not hold its content")
    if file.get("size", 0) > MAX_BYTES:
        raise _Unavailable("it is over 1 GB")
    url, headers = URL(address), {"Authorization": f"Bearer {api.client.token}"}
    for _ in range(5):  # redirects, by hand, so that the token's every destination is checked
        slacks = url.scheme == "https" and _SLACK_HOST.fullmatch(url.host or "")
        if not slacks and (not url.absolute or url.origin() != URL(api.client.base_url).origin()):
            raise _Unavailable("it is not on Slack")
        async with api.session.get(url, headers=headers, allow_redirects=False) as response:
            if response.status in (301, 302, 303, 307, 308):
                url = url.join(URL(response.headers.get("Location", "")))
                continue
            if response.status != 200:
                raise _Unavailable(f"Slack answered {response.status}")
            a_page = "html" in f"{file.get('mimetype')} {file.get('filetype')}"
            if response.content_type == "text/html" and not a_page:
                raise _Unavailable(
                    "Slack sent its sign-in page. The app may lack the files:read scope"
                )
            yield response
            return
    raise _Unavailable("Slack redirected too often")


async def _reserve(sandbox: Sandbox, name: str, file_id: str) -> str:
    folder = f"{sandbox.places.workspace}/attachments"
    async with sandbox.editing:
        try:
            await sandbox.read(f"{folder}/{name}", size=0)
            path = f"{folder}/{safe_name(file_id)}-{name}"
        except SandboxError:
            path = f"{folder}/{name}"
        await sandbox.write(path, b"")
    return path


async def _copy(response: aiohttp.ClientResponse, sandbox: Sandbox, path: str) -> tuple[int, bytes]:
    size, start = 0, b""
    while not response.content.at_eof():
        try:
            piece = await response.content.readexactly(_PIECE)
        except asyncio.IncompleteReadError as end:
            piece = end.partial
        if (size := size + len(piece)) > MAX_BYTES:
            raise _Unavailable("it is over 1 GB")
        start = start or piece[:32]
        await sandbox.write(path, piece, append=True)
    return size, start
