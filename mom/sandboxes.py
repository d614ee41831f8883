"""From the settings to a sandbox. The sandbox package itself knows nothing of them."""

from msgspec.structs import asdict

from .config import Config
from .sandbox import Backend, Options
from .sandbox.choice import Site, choose


def backend_for(config: Config) -> Backend:
    settings = config.settings
    envs = (config.plain_env, config.mirror_env)
    site = Site(config.home, config.cache, *envs, settings.image, config.engine_env)
    return choose(settings.sandbox, site)


def options_for(config: Config, channel: str) -> Options:
    settings = config.of(channel)
    return Options(
        settings.network,
        tuple(settings.open_ranges),
        {"MOM_CHANNEL": channel},
        **asdict(settings.limits),
    )
