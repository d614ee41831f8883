"""The Slack front end."""

from .front import SlackFront

__all__ = ["SlackFront"]
