"""Post exactly once. Each post carries a key, by which it is found when its fate is in doubt."""

import itertools
from typing import Any

from .api import Api, Json, SlackError, back_off

_NO_UNFURLING = {"unfurl_links": False, "unfurl_media": False}  # Slack would fetch the links


def metadata(key: str) -> Json:
    return {"event_type": "mom", "event_payload": {"key": key}}


def key_of(message: Json) -> str | None:
    key: str | None = (message.get("metadata") or {}).get("event_payload", {}).get("key")
    return key


async def own_messages(
    api: Api, me: str, channel: str, thread: str | None, since: float
) -> list[Json]:
    method = "conversations.replies" if thread else "conversations.history"
    where: Json = {"channel": channel, "ts": thread, "oldest": f"{since:.6f}"}
    found = api.pages(method, "messages", include_all_metadata=True, **where)
    return [m async for m in found if m.get("user") == me and float(m["ts"]) > since]


async def post(api: Api, channel: str, thread: str | None, key: str, **content: Any) -> str:
    """One attempt. Returns its ts."""
    where: Json = {"channel": channel, "thread_ts": thread, "metadata": metadata(key)}
    return str((await api.call("chat.postMessage", **where, **_NO_UNFURLING, **content))["ts"])


async def post_once(
    api: Api,
    me: str,
    channel: str,
    thread: str | None,
    key: str,
    since: float,
    doubt: bool,
    **content: Any,
) -> str:
    """With `doubt`, it may have been posted at some time after `since`. Returns its ts."""
    for attempt in itertools.count():
        try:
            for message in await own_messages(api, me, channel, thread, since) if doubt else ():
                if key_of(message) == key:
                    await api.insist("chat.update", channel=channel, ts=message["ts"], **content)
                    return str(message["ts"])
            return await post(api, channel, thread, key, **content)
        except SlackError as error:
            if not error.passing:
                raise
            doubt = True
            await back_off(attempt)
    raise AssertionError
