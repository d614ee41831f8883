"""Where the model's commands run: one sandbox for each channel, reached through one protocol."""

from .backend import Backend, Options, Places, SandboxError
from .client import Ask, Finished, Printed, Sandbox, SkillFile

__all__ = [
    "Ask",
    "Backend",
    "Finished",
    "Options",
    "Places",
    "Printed",
    "Sandbox",
    "SandboxError",
    "SkillFile",
]
