"""Checks of the settings that need to know which tools and providers there are."""

from ..config import ChannelSettings, Config, SetupError
from ..providers import Models
from ..tools import TOOLS


def check_settings(config: Config) -> None:
    for name, server in config.settings.mcp.items():
        if server.key_env:
            config.require(server.key_env, f"the token of the MCP server {name}")
    for name in filter(None, [config.settings.classifier, config.settings.image_model]):
        Models(config).get(name)
    for settings in (config.settings, *config.settings.channels.values()):
        check_tools(settings)
        for name in (settings.model, *filter(None, [settings.fallback_model])):
            Models(config).get(name)


def check_tools(settings: ChannelSettings) -> None:
    known = [*TOOLS, "codemode"]
    if unknown := [name for name in settings.tool_names() if name not in known]:
        raise SetupError(
            f"There is no tool {unknown[0]}. In MOM_TOOLS or `tools`, use: {', '.join(known)}."
        )
