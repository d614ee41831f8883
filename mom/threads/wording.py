"""The fixed things that mom says, and how she quotes others."""

STOPPED = "Stopped."
FAULT = "I could not handle that, because of a fault in mom. Its log has more."
SET_ASIDE = (
    "I crashed each time I worked on this, so I have set it aside. Please ask in another way, "
    "or tell whoever runs me."
)
CRASHED = "[Working on that crashed mom again and again. Do not repeat those steps.]"
ROTATE = (
    "That looked like a secret, so I hid it from the model. It is still in this chat: rotate it."
)


def quoted(text: str) -> str:
    """Each line is marked, so that none can pass for the harness's or the asker's."""
    return "> " + text.replace("\n", "\n> ")
