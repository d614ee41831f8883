"""Who asked, and where. It travels with a request all the way to its commit."""

from msgspec import Struct


class Person(Struct, frozen=True):
    id: str
    name: str


class Origin(Struct, frozen=True):
    channel: str
    thread: str  # the conversation, which has one transcript
    reply_to: str  # where in it the answer goes (a DM has many places); empty to start a thread
    asker: Person
    link: str = ""
