"""Checking Slack's side of the set-up, at start and for `mom init` and `mom doctor`."""

import contextlib
import itertools
import json
import logging
from collections.abc import AsyncIterator, Iterator
from urllib.parse import quote

import aiohttp
import yaml
from slack_sdk.errors import SlackApiError

from ..config import STARTER, Config, SetupError, Unknown
from .api import Api, Json, SlackError, back_off

log = logging.getLogger(__name__)

_FIXES = {
    "SLACK_BOT_TOKEN": "Use the app's bot token (xoxb-…), from its OAuth & Permissions page.",
    "SLACK_APP_TOKEN": "Use an app-level token (xapp-…) with the scope connections:write.",
}


def refusal(variable: str, code: str) -> SetupError:
    return SetupError(f"Slack refused {variable} ({code}). {_FIXES[variable]}")


def manifest() -> Json:
    loaded: Json = yaml.safe_load((STARTER / "ops/slack-manifest.yaml").read_text())
    return loaded


def creation_link() -> str:
    compact = json.dumps(manifest(), separators=(",", ":"))
    return f"https://api.slack.com/apps?new_app=1&manifest_json={quote(compact)}"


@contextlib.asynccontextmanager
async def api_for(config: Config, variable: str = "SLACK_BOT_TOKEN") -> AsyncIterator[Api]:
    url = config.env.get("MOM_SLACK_API_URL", "https://slack.com/api").rstrip("/") + "/"
    api = Api(config.require(variable, "the Slack app's token"), url, config.proxy_for(url))
    async with api.session:
        yield api


async def identify(api: Api) -> Json:
    """Who mom is in Slack. Waits for as long as Slack cannot be reached."""
    for attempt in itertools.count():
        try:
            return _require_a_bot(await api.call("auth.test"))
        except SlackError as error:
            if not error.passing:
                raise refusal("SLACK_BOT_TOKEN", error.code) from None
            log.warning("Cannot reach Slack (%s). Trying again.", error.code)
            await back_off(attempt)
    raise AssertionError


def _require_a_bot(identity: Json) -> Json:
    if not identity.get("bot_id"):
        raise refusal("SLACK_BOT_TOKEN", "it is not a bot's")
    return identity


async def check_app_token(config: Config) -> str:
    await _try(config, "SLACK_APP_TOKEN", "apps.connections.open")
    return "accepted"


async def check_bot_token(config: Config) -> str:
    identity, _ = await _try(config, "SLACK_BOT_TOKEN", "auth.test")
    _require_a_bot(identity)
    return f"@{identity['user']} in {identity['team']}"


async def check_scopes(config: Config) -> str:
    try:
        _, granted = await _try(config, "SLACK_BOT_TOKEN", "auth.test")
    except SetupError:
        raise Unknown("they cannot be read without a valid SLACK_BOT_TOKEN") from None
    if not granted:
        raise Unknown("Slack did not list them")
    wanted = manifest()["oauth_config"]["scopes"]["bot"]
    if missing := [scope for scope in wanted if scope not in granted.replace(" ", "").split(",")]:
        fix = "Add them under OAuth & Permissions, and reinstall the app."
        raise SetupError(f"The app lacks {', '.join(missing)}. {fix}")
    return "all there"


async def members(config: Config) -> list[Json]:
    async with api_for(config) as api:
        with _as_setup_error():
            everyone = [user async for user in api.pages("users.list", "members")]
    return [
        u for u in everyone if not (u.get("is_bot") or u.get("deleted") or u["id"] == "USLACKBOT")
    ]


async def say_hello(config: Config, user: str) -> None:
    text = "Hello, I am mom. Once `mom serve` is running, ask me here, or invite me to a channel."
    async with api_for(config) as api:
        with _as_setup_error():
            await api.call("chat.postMessage", channel=user, text=text)


@contextlib.contextmanager
def _as_setup_error() -> Iterator[None]:
    try:
        yield
    except SlackError as error:
        raise SetupError(f"Slack refused {error}. Run `mom doctor`.") from None


async def _try(config: Config, variable: str, method: str) -> tuple[Json, str]:
    """Slack's answer, and the token's scopes."""
    async with api_for(config, variable) as api:
        try:
            response = await api.client.api_call(method)
        except SlackApiError as error:
            if getattr(error.response, "status_code", None) != 200:
                raise Unknown("Slack is not answering") from None
            raise refusal(variable, error.response["error"]) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unknown(f"Slack cannot be reached ({type(error).__name__})") from None
    assert isinstance(response.data, dict)
    return response.data, response.headers.get("x-oauth-scopes", "")
