"""A secret is entered in a form, so it passes through neither the chat nor the model."""

from collections.abc import Awaitable, Callable

import msgspec

from ..background import Background
from ..origin import Origin
from ..threads.messages import ActionError
from ..threads.router import Router
from . import blocks
from .api import Api, Json
from .directory import Directory
from .posting import post


class SecretForms:
    def __init__(self, api: Api, directory: Directory, router: Router, work: Background) -> None:
        self._api, self._directory, self._router, self._work = api, directory, router, work

    async def request(self, origin: Origin, name: str) -> None:
        text = f"I need the secret {name}. Commands in this channel can use it; I never see it."
        button = blocks.button(
            "Enter secret", "secret", f"{name} {origin.thread} {origin.reply_to}"
        )
        content: Json = {"text": text, "blocks": [blocks.section(text), blocks.actions(button)]}
        await post(self._api, origin.channel, origin.reply_to, f"secret {name}", **content)

    async def click(self, body: Json) -> None:
        name, thread, reply_to = body["actions"][0]["value"].split(" ")
        user = await self._directory.user(body["user"]["id"])
        if refusal := self._directory.refusal(user):
            view = blocks.modal("Enter secret", [blocks.section(refusal)])
        else:
            origin = Origin(body["channel"]["id"], thread, reply_to, user.person)
            about = msgspec.json.encode((name, origin, body["container"]["message_ts"])).decode()
            field = {"type": "plain_text_input", "action_id": "value", "multiline": True}
            shown = [
                blocks.section(
                    f"{name}. Anyone who can ask mom in this channel can make use of it."
                ),
                {
                    "type": "input",
                    "block_id": "value",
                    "label": blocks.plain("Value"),
                    "element": field,
                },
            ]
            ids = {"callback_id": "secret", "private_metadata": about}
            view = blocks.modal("Enter secret", shown, submit=blocks.plain("Save"), **ids)
        await self._api.call("views.open", trigger_id=body["trigger_id"], view=view)

    async def submit(self, ack: Callable[..., Awaitable[object]], view: Json) -> None:
        """The form closes only once the value is stored."""
        name, origin, ts = msgspec.json.decode(
            view["private_metadata"], type=tuple[str, Origin, str]
        )
        value = view["state"]["values"]["value"]["value"]["value"] or ""
        try:
            await self._router.services.vault.set(origin.channel, name, value)
        except ActionError as error:
            await ack(response_action="errors", errors={"value": str(error)})
            return
        text = f"{origin.asker.name} has entered the secret {name}."
        await self._router.tell(origin, f"{text} Commands now have it as ${name}. Go on.", True)
        await ack()
        content: Json = {"text": blocks.fallback(text), "blocks": [blocks.section(text)]}
        self._work.start(self._api.insist("chat.update", channel=origin.channel, ts=ts, **content))
