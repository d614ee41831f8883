"""Sort whatever a provider raised into what can be done about it."""

import contextlib
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from ..agent.model import Fault, ModelError
from .wire import Endpoint

_OVERFLOW = re.compile(
    r"(prompt|input) (is )?too long|request_too_large|too many tokens|token limit exceeded"
    r"|context.(window|length|size).(has been )?exceeded|maximum (context|prompt) length"
    r"|(exceeds?|greater than|longer than) (the )?.{0,20}context|reduce the length of the messages"
    r"|input token count.{0,40}exceeds",
    re.I,
)
_THROTTLED = re.compile(r"rate.?limit|throttl|per min", re.I)
_UNPAID = re.compile(r"insufficient_quota|credit balance|billing_(error|hard)|usage limits", re.I)
_INVALID = re.compile(r"invalid_(request|prompt)|_image|image_")
_BLOCKED = re.compile(r"bio_policy|misalignment_policy|data_residency")


def status_of(error: Exception) -> int:
    """An error inside a stream comes with 200, and a broken connection with no status."""
    return getattr(error, "status_code", 200)


def message_of(error: Exception) -> str:
    body: Any = getattr(error, "body", None)
    while isinstance(body, dict):
        body = body.get("error") or body.get("message")
    return " ".join(str(body or error).split())[:400] or type(error).__name__


def classify(error: Exception, endpoint: Endpoint, model: str) -> ModelError:
    status, detail = status_of(error), f"{error} {getattr(error, 'body', '')}"
    message = message_of(error).replace(endpoint.key, "[key]").rstrip(".")
    who = endpoint.provider
    if status == 402 or _UNPAID.search(detail):
        return ModelError(Fault.LASTING, f"{who} wants payment ({message}). Check its billing.")
    if status == 401:
        fix = f"Check {endpoint.key_variable}."
        return ModelError(Fault.LASTING, f"{who} refused the key ({message}). {fix}")
    if status == 404:
        fix = "Check MOM_MODEL, or `model` in mom.yaml."
        return ModelError(Fault.LASTING, f"{who} has no model {model} ({message}). {fix}")
    if status == 403 or _BLOCKED.search(detail):
        return ModelError(Fault.LASTING, f"{who} does not allow this ({message}).")
    if status == 413 or (
        status != 429 and _OVERFLOW.search(detail) and not _THROTTLED.search(detail)
    ):
        return ModelError(Fault.OVERFLOW, f"This is too long for the model ({message}).")
    if (400 <= status < 500 and status not in (408, 409, 429)) or (
        status == 200 and _INVALID.search(detail)
    ):
        return ModelError(Fault.MALFORMED, f"{who} rejected the request ({message}).")
    return ModelError(Fault.PASSING, f"{who} is not answering ({message}).", _retry_after(error))


def _retry_after(error: Exception) -> float | None:
    value = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
