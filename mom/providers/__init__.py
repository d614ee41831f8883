"""Models behind HTTP APIs. An SDK is imported only when a model of its provider is first used."""

from .catalogue import Models
from .remote import RemoteModel

__all__ = ["Models", "RemoteModel"]
