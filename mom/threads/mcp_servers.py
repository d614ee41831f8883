"""The MCP servers that one channel may use: its skills', and those that mom.yaml gives it."""

from collections.abc import Callable

from ..codemode.servers import Address, Server
from ..config import Config
from ..sandbox import Sandbox
from ..skills.extensions import Extensions, invocation


class McpServers:
    def __init__(
        self,
        channel: str,
        config: Config,
        sandbox: Sandbox,
        extensions: Extensions,
        secrets: Callable[[], dict[str, str]],
    ) -> None:
        self._channel, self._config, self._sandbox = channel, config, sandbox
        self._extensions, self._secrets = extensions, secrets
        self._open: dict[str, Server] = {}

    def descriptions(self) -> dict[str, str]:
        return {name: about for name, (_, about) in self._declared().items()}

    async def get(self, name: str) -> Server:
        await self.close_outdated()
        if name not in self._open:
            self._open[name] = Server(name, self._declared()[name][0], self._sandbox)
        return self._open[name]

    async def close_outdated(self) -> None:
        await self._close_but({name: address for name, (address, _) in self._declared().items()})

    async def close(self) -> None:
        await self._close_but({})

    async def _close_but(self, wanted: dict[str, Address]) -> None:
        others = [name for name, server in self._open.items() if wanted.get(name) != server.address]
        for server in [self._open.pop(name) for name in others]:
            await server.close()

    def _declared(self) -> dict[str, tuple[Address, str]]:
        """Those of mom.yaml win a clash of names."""
        servers = {}
        for skill, name, command in self._extensions.declared("mcp"):
            env, version = tuple(self._secrets().items()), self._extensions.version(skill)
            address = Address(invocation(skill, "-", command), settings=env, version=version)
            servers[name] = address, skill.description
        for name, server in self._config.settings.mcp.items():
            if {self._channel, "*"} & set(server.channels):
                key = self._config.env.get(server.key_env)
                headers = (("Authorization", f"Bearer {key}"),) if key else ()
                servers[name] = Address(url=server.url, settings=headers), server.description
        return servers
