"""From a name such as `anthropic/claude-sonnet-5-6` to a model."""

from collections.abc import Mapping

from ..config import Config, ModelFacts, Provider, SetupError
from .llama import LlamaServer
from .remote import RemoteModel
from .wire import Endpoint, Wire

KNOWN = {
    "ollama": Provider("http://127.0.0.1:11434/v1"),
    "llama.cpp": Provider("http://127.0.0.1:8080/v1"),
    "vllm": Provider("http://127.0.0.1:8000/v1"),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
}
_ACCOUNT = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_NO_KEY = "no-key-needed"


class Models:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._models: dict[tuple[Endpoint, str, ModelFacts], RemoteModel] = {}
        self._servers: dict[str, LlamaServer] = {}
        self._stand_ins: dict[str, RemoteModel] = {}

    def stand_in(self, name: str, wire: Wire) -> None:
        """Have `wire` answer to a model's name."""
        provider, _, model_id = name.partition("/")
        endpoint = Endpoint(provider, "chat", None, _NO_KEY, "")
        self._stand_ins[name] = RemoteModel(endpoint, model_id, ModelFacts(), wire=wire)

    def get(self, name: str) -> RemoteModel:
        """Raises SetupError for a name that no provider has, or a missing key."""
        if name in self._stand_ins:
            return self._stand_ins[name]
        provider, _, model_id = name.partition("/")
        if not name:
            raise SetupError(
                "No model is set. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or name one in "
                f"MOM_MODEL, in the environment or in {self._config.home}/.env."
            )
        if not model_id:
            raise SetupError(f"The model {name} lacks its provider. Write it as anthropic/{name}.")
        facts = self._config.settings.models.get(name, ModelFacts())
        server = self._server(model_id) if provider == "llama" else None
        endpoint = server.endpoint if server else self._endpoint(provider)
        if (key := (endpoint, model_id, facts)) not in self._models:
            self._models[key] = RemoteModel(endpoint, model_id, facts, server)
        return self._models[key]

    async def aclose(self) -> None:
        for model in self._models.values():
            await model.close()

    def _server(self, source: str) -> LlamaServer:
        if source not in self._servers:
            config, own = self._config, ("LLAMA_", "HF_", "MODEL_ENDPOINT")
            tuning = {name: value for name, value in config.env.items() if name.startswith(own)}
            self._servers[source] = LlamaServer(source, config.cache, config.plain_env | tuning)
        return self._servers[source]

    def _endpoint(self, name: str) -> Endpoint:
        config, providers = self._config, KNOWN | self._config.settings.providers
        if provider := providers.get(name):
            key = config.require(provider.key_env, "its key") if provider.key_env else _NO_KEY
            variable = provider.key_env or f"`providers.{name}.key_env` in mom.yaml"
            return Endpoint(name, provider.api, provider.base_url, key, variable)
        if name not in ("anthropic", "openai"):
            raise SetupError(
                f"There is no provider {name}. Use anthropic, openai, llama, "
                f"{', '.join(providers)}, or add it under `providers` in mom.yaml."
            )
        variable, url = f"{name.upper()}_API_KEY", config.env.get(f"{name.upper()}_BASE_URL")
        key = (
            _NO_KEY if url and variable not in config.env else config.require(variable, "your key")
        )
        headers = _own_headers(name, config.env)
        if name == "anthropic":
            return Endpoint(name, "messages", url, key, variable, headers)
        return Endpoint(name, "chat" if url else "responses", url, key, variable, headers)


def _own_headers(provider: str, env: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """Those that the provider's SDK would take from the environment."""
    lines = env.get(f"{provider.upper()}_CUSTOM_HEADERS", "").splitlines()
    if provider == "openai":
        lines += [f"{header}: {env[name]}" for name, header in _ACCOUNT.items() if name in env]
    pairs = (line.split(":", 1) for line in lines if ":" in line)
    return tuple((name.strip(), value.strip()) for name, value in pairs)
