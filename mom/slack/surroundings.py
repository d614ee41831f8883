"""What schedules and webhooks need to know of Slack."""

from ..origin import Origin, Person
from ..threads.messages import ActionError
from . import blocks
from .api import Api, Json, SlackError
from .directory import Directory


class SlackSurroundings:
    def __init__(self, api: Api, directory: Directory) -> None:
        self._api, self._directory = api, directory

    async def time_zone(self, person: Person) -> str:
        return (await self._directory.user(person.id)).zone

    async def obstacle(self, origin: Origin) -> tuple[str, str] | None:
        """When Slack cannot say, there is none."""
        who, channel = origin.asker, origin.channel
        try:
            info = await self._api.insist("conversations.info", tries=2, channel=channel)
            if info["channel"].get("is_archived"):
                return "its channel was archived", who.id
            user = await self._directory.user(who.id, fresh=True)
            refused = user.known and self._directory.refusal(user)
            if refused or not (channel[0] == "D" or channel in await self._api.channels(who.id)):
                return f"{who.name} has left, or may no longer ask", channel
        except SlackError as error:
            if error.code in ("channel_not_found", "not_in_channel"):
                return "mom is no longer in its channel", who.id
        return None if self._directory.serves(channel) else ("mom.yaml shuts its channel", who.id)

    async def whisper(self, origin: Origin, text: str) -> None:
        where: Json = {
            "channel": origin.channel,
            "thread_ts": origin.reply_to,
            "user": origin.asker.id,
        }
        try:
            await self._api.call(
                "chat.postEphemeral", text="For you only", blocks=[blocks.section(text)], **where
            )
        except SlackError as error:
            raise ActionError(f"Slack would not show the secret ({error}).") from None
