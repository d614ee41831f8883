"""Who people are and what they may do. Cached, so that a known person waits for nothing."""

import asyncio
import time
from dataclasses import dataclass

from ..background import Background
from ..config import Config
from ..origin import Person
from .api import Api, Json, SlackError

_REFRESH_AFTER, _TRUST_FOR = 600, 4 * 86400  # a long weekend


@dataclass(frozen=True)
class User:
    person: Person
    standing: str = ""  # empty for a full member; otherwise what they are instead
    admin: bool = False
    known: bool = True
    zone: str = "UTC"


class Directory:
    def __init__(self, api: Api, config: Config, identity: Json) -> None:
        self._api, self._config, self._identity = api, config, identity
        self._users: dict[str, tuple[float, User]] = {}
        self._under_way: dict[str, asyncio.Task[User]] = {}
        self._lookups = Background()
        self._admins, self._admins_at = list[str](), 0.0

    async def close(self) -> None:
        await self._lookups.close()

    async def user(self, user_id: str, *, fresh: bool = False) -> User:
        at, cached = self._users.get(user_id, (0, None))
        age = time.time() - at
        if (fresh or age > _REFRESH_AFTER) and user_id not in self._under_way:
            self._under_way[user_id] = self._lookups.start(self._look_up(user_id))
        if cached and not fresh and age < _TRUST_FOR:
            return cached
        return await asyncio.shield(self._under_way[user_id])

    def refusal(self, user: User) -> str | None:
        """Why someone may not ask, or None if they may."""
        settings, who = self._config.settings, user.person.id
        if who in settings.deny.people or (
            settings.allow.people and who not in settings.allow.people
        ):
            return "Sorry, you are not among the people I may work for."
        if not user.known:
            return "Sorry, Slack would not tell me who you are. I may lack the users:read scope."
        if user.standing and who not in settings.allow.people:
            return "Sorry, I work only for full members of this workspace."
        return None

    def serves(self, channel: str) -> bool:
        """A list of allowed channels does not shut DMs: people are allowed or denied by name."""
        allow, deny = self._config.settings.allow.channels, self._config.settings.deny.channels
        return channel not in deny and (not allow or channel in allow or channel.startswith("D"))

    async def reviewer(self, user_id: str) -> Person | None:
        user, named = await self.user(user_id, fresh=True), self._config.settings.reviewer_ids()
        return user.person if (user_id in named if named else user.admin) else None

    async def reviewers(self) -> list[str]:
        if named := self._config.settings.reviewer_ids():
            return named
        if time.time() - self._admins_at > _REFRESH_AFTER:  # a large workspace is many slow pages
            everyone = self._api.pages("users.list", "members", limit=1000)
            self._admins = [user["id"] async for user in everyone if self._read(user).admin]
            self._admins_at = time.time()
        return self._admins

    async def is_private(self, channel: str) -> bool:
        """Asked each time, since a channel can be made private. In doubt, it is."""
        if channel.startswith("D"):
            return True
        try:
            info = (await self._api.insist("conversations.info", channel=channel))["channel"]
        except SlackError:
            return True
        return any(info.get(flag) for flag in ("is_private", "is_im", "is_mpim"))

    async def _look_up(self, user_id: str) -> User:
        try:
            answer = await self._api.insist("users.info", tries=10, user=user_id)
        except SlackError:
            return User(Person(user_id, user_id), "unknown person", known=False)
        finally:
            del self._under_way[user_id]
        self._users[user_id] = time.time(), (user := self._read(answer["user"]))
        return user

    def _read(self, info: Json) -> User:
        profile, organisation = info.get("profile") or {}, self._identity.get("enterprise_id")
        name = (
            profile.get("display_name") or info.get("real_name") or info.get("name") or info["id"]
        )
        ours = info.get("team_id") == self._identity["team_id"] or (
            organisation
            and (info.get("enterprise_user") or {}).get("enterprise_id") == organisation
        )
        standing = ""
        if info.get("is_bot") or info["id"] == "USLACKBOT":
            standing = "bot"
        elif not ours or info.get("is_stranger") or info.get("deleted"):
            standing = "from outside this workspace"
        elif info.get("is_restricted") or info.get("is_ultra_restricted"):
            standing = "guest"
        admin = not standing and bool(info.get("is_admin") or info.get("is_owner"))
        return User(
            Person(info["id"], " ".join(name.split())),
            standing,
            admin,
            zone=info.get("tz") or "UTC",
        )
