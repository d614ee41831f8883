"""When something is next due."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from ..threads.messages import ActionError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def zone_named(name: str) -> str:
    """The zone's proper name. Reads the zone files, so it blocks."""
    if found := [zone for zone in available_timezones() if zone.lower() == name.lower()]:
        return found[0]
    raise ActionError(f"{name} is not a time zone. Write one as Europe/Berlin or UTC.")


def after_delay(delay: str, now: float) -> float:
    if not re.fullmatch(r"(\d{1,5} ?[smhdw] ?){1,5}", delay := delay.strip().lower()):
        raise ActionError(f"{delay} is not a delay. Write one as 90s, 20m, 2h, 3d or 1h30m.")
    seconds = sum(int(n) * _UNITS[unit] for n, unit in re.findall(r"(\d+) ?(\w)", delay))
    if seconds > 3650 * _UNITS["d"]:
        raise ActionError(f"{delay} is over ten years. Write a delay such as 3d, or use --at.")
    return now + seconds


def at_time(text: str, zone: str, now: float) -> float:
    """A time of day alone means its next occurrence."""
    local = datetime.fromtimestamp(now, ZoneInfo(zone))
    example = f"Write 14:30 or '{local + timedelta(days=1):%Y-%m-%d} 14:30'."
    text = re.sub(r"(^|[ T])(\d:\d\d)", r"\g<1>0\2", text.strip())
    daily = re.fullmatch(r"\d\d:\d\d(:\d\d)?", text)
    try:
        if ":" not in text:
            raise ValueError("no time of day")
        moment = datetime.fromisoformat(f"{local.date()} {text}" if daily else text)
        moment = moment.replace(tzinfo=moment.tzinfo or local.tzinfo)
        if daily and moment.timestamp() <= now:
            moment += timedelta(days=1)
        words = in_words(moment.timestamp(), zone)
    except (ValueError, OverflowError):
        raise ActionError(f"{text} is not a time. {example}") from None
    if moment.timestamp() <= now:
        raise ActionError(f"{words} is past: it is now {in_words(now, zone)}. {example}")
    return moment.timestamp()


def standard_cron(expression: str, now: float) -> str:
    expression = _NICKNAMES.get(expression.strip().lower(), " ".join(expression.split()))
    try:
        if len(expression.split()) != 5:  # cronsim would read a sixth field as seconds
            raise CronSimError("It needs five fields")
        next(firings(expression, "UTC", now))
    except (CronSimError, StopIteration) as error:
        raise ActionError(
            f"{expression} is not a cron expression that ever fires. {error or 'No date fits'}. "
            "For weekdays at 08:30, write '30 8 * * 1-5'."
        ) from None
    return expression


def firings(expression: str, zone: str, after: float) -> Iterator[float]:
    for moment in CronSim(expression, datetime.fromtimestamp(after, ZoneInfo(zone))):
        at = moment.astimezone(UTC).timestamp()
        if at > after:  # in a repeated hour it can look back
            yield (after := at)


def in_words(at: float, zone: str) -> str:
    moment = datetime.fromtimestamp(at, ZoneInfo(zone))
    return f"{moment:%A} {moment.day} {moment:%B %Y, %H:%M} {zone}"
