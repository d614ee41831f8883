"""Review in Slack: keep each draft's cards true, and act on their buttons."""

import asyncio
import logging
import time

from ..background import Background
from ..config import Config
from ..database import Database
from ..skills.drafts import Draft, State
from ..skills.format import SkillError
from ..skills.report import Report, report
from ..skills.review import Review
from ..threads.masking import mask_tokens
from ..threads.messages import TERMINAL
from . import blocks, cards, files
from .api import Json, SlackError
from .directory import Directory
from .display import Stage
from .posting import post, post_once

log = logging.getLogger(__name__)

_DAY = 86400


class Reviews:
    def __init__(self, stage: Stage, config: Config, directory: Directory, review: Review) -> None:
        self._api, self._me, self._config = stage.api, stage.me, config
        self._directory, self._review = directory, review
        self._behind: dict[int, bool] = {}  # drafts being shown, and whether they changed since
        self._work = Background()

    async def open(self) -> None:
        self._review.drafts.watchers.append(self._changed)
        for draft in await self._review.drafts.not_shown():
            self._changed(draft, doubt=True)

    async def close(self) -> None:
        self._review.drafts.watchers.remove(self._changed)
        await self._work.close(grace=1)

    async def click(self, body: Json) -> None:
        action, user = body["actions"][0], body["user"]["id"]
        verb, number = action["action_id"].removeprefix("review-"), int(action["value"])
        try:
            if verb == "submit":
                await self._submit(number, user)
            elif not (reviewer := await self._directory.reviewer(user)):
                named = self._config.settings.reviewer_ids()
                who = "named in MOM_REVIEWERS or mom.yaml" if named else "the workspace's admins"
                raise SkillError(f"Only reviewers can {verb} a skill. They are {who}.")
            elif verb == "approve":
                await self._review.approve(number, reviewer)
            elif verb == "revert":
                await self._review.revert(number, reviewer)
            else:
                form = cards.reason_form(await self._review.reject(number, reviewer))
                await self._api.call("views.open", trigger_id=body["trigger_id"], view=form)
        except SkillError as error:
            where = {
                "channel": body["channel"]["id"],
                "thread_ts": body["container"].get("thread_ts"),
            }
            await self._api.call(
                "chat.postEphemeral", user=user, text=blocks.escape(str(error)), **where
            )

    async def reason_given(self, body: Json) -> None:
        reason = (body["view"]["state"]["values"]["reason"]["reason"]["value"] or "").strip()
        if reason and (reviewer := await self._directory.reviewer(body["user"]["id"])):
            number = int(body["view"]["private_metadata"])
            await self._review.give_reason(number, reviewer, mask_tokens(reason))

    async def keep_reminding(self, database: Database) -> None:
        while True:
            waiting = [d for d in self._review.drafts.all_open() if d.state is State.WAITING]
            last = max(
                await database.mark("reminded") or 0, waiting[0].at if waiting else time.time()
            )
            if time.time() - last > _DAY and not self._config.settings.review_channel:
                await database.set_mark("reminded", time.time())
                self._work.start(self._remind(waiting))
            await asyncio.sleep(600)

    async def _remind(self, waiting: list[Draft]) -> None:
        title = f"Skill changes that wait for review: {len(waiting)}"
        shown = [blocks.section(title), *map(cards.line, waiting[:40])]
        for reviewer in await self._directory.reviewers():
            await post(self._api, reviewer, None, "reminder", text=title, blocks=shown)

    async def _submit(self, number: int, user: str) -> None:
        draft = await self._review.drafts.get(number)
        if not draft or user not in (origin.asker.id for origin in draft.origins):
            raise SkillError("Only the person who asked for a skill can submit it.")
        await self._review.submit(number)

    def _changed(self, draft: Draft, doubt: bool = False) -> None:
        if draft.id not in self._behind:
            self._work.start(self._keep_showing(draft.id, doubt))
        self._behind[draft.id] = True

    async def _keep_showing(self, number: int, doubt: bool) -> None:
        try:
            while self._behind[number]:
                self._behind[number] = False
                if draft := await self._review.drafts.get(number):
                    shown = await self._show(draft, doubt)
                    await self._review.drafts.note_cards(
                        draft, shown=shown and not self._behind[number]
                    )
        finally:
            del self._behind[number]

    async def _show(self, draft: Draft, doubt: bool) -> bool:
        facts, everywhere = await report(self._review.library, draft), True
        for channel in dict.fromkeys([*draft.cards, *await self._places(draft)]):
            try:
                await self._show_in(channel, draft, facts, doubt)
            except SlackError as error:
                log.warning("Could not show the review of %s in %s: %s", draft.name, channel, error)
                everywhere = everywhere and not error.passing
        return everywhere

    async def _show_in(self, channel: str, draft: Draft, facts: Report, doubt: bool) -> None:
        thread = draft.origin.reply_to if channel == draft.origin.channel else None
        content = cards.card(draft, facts, in_its_thread=bool(thread))
        if ts := draft.cards.get(channel):
            await self._api.insist("chat.update", tries=10, channel=channel, ts=ts, **content)
            return
        if len(facts.diff) > cards.INLINE_DIFF:  # first, so that no card can be approved without it
            diff = facts.diff.encode()
            await files.upload(self._api, channel, thread, cards.diff_name(draft), len(diff), diff)
        key = f"draft {draft.id}"
        since = draft.at - 300  # Slack's clock is not ours
        draft.cards[channel] = await post_once(
            self._api, self._me, channel, thread, key, since, doubt, **content
        )

    async def _places(self, draft: Draft) -> list[str]:
        if draft.state in (State.REPLACED, State.WITHDRAWN):
            return []
        own = [] if draft.origin.channel == TERMINAL else [draft.origin.channel]
        if draft.state is not State.WAITING:
            return own
        if channel := self._config.settings.review_channel:
            return [*own, channel]
        for reviewer in await self._directory.reviewers() if draft.private or not own else ():
            try:
                opened = await self._api.insist("conversations.open", users=reviewer)
                own.append(opened["channel"]["id"])
            except SlackError as error:
                log.warning("Could not reach the reviewer %s: %s", reviewer, error)
        return own
