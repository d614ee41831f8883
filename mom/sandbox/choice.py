"""From a back end's name to the back end."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .backend import Backend
from .bubblewrap import Bubblewrap
from .host import Host


@dataclass(frozen=True)
class Site:
    """What back ends need to know of where mom runs."""

    home: Path
    cache: Path
    plain_env: Mapping[str, str]  # enough to run a program on the host, and none of mom's keys
    mirror_env: Mapping[str, str]  # proxies and package indexes
    image: str  # for containers and pods; empty for the default


def choose(name: str, site: Site) -> Backend:
    return Host(site.plain_env) if name == "host" else Bubblewrap(site.cache, site.mirror_env)
