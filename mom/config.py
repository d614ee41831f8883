"""Settings: the environment, then `.env`, then `mom.yaml`. The only reader of the environment."""

import difflib
import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from dotenv import dotenv_values
from msgspec import Meta, Struct, field
from msgspec import inspect as types

_PACKAGE = Path(__file__).parent
STARTER = _PACKAGE / "starter" if (_PACKAGE / "starter").is_dir() else _PACKAGE.parent
"""Holds `skills/`, `workspace/` and `docs/`: in the package in a wheel, or else beside it."""

DEFAULT_TOOLS = ("read", "write", "edit", "bash")
DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-6",
    "OPENAI_API_KEY": "openai/gpt-6.2-sol",
}
_VARIABLES = {
    "MOM_MODEL": "model",
    "MOM_SANDBOX": "sandbox",
    "MOM_TOOLS": "tools",
    "MOM_REVIEWERS": "reviewers",
}
_PROXIES = re.compile(r"(https?|all|no)_proxy", re.I)
_MIRRORS = re.compile(
    rf"{_PROXIES.pattern}|(pip|uv)_((extra_)?index_url|trusted_host|default_index)"
    r"|npm_config_registry",
    re.I,
)
_withheld: dict[str, str] = {}  # taken out of the environment

Dollars = Annotated[float, Meta(ge=0)]
Words = str | list[str]


class SetupError(Exception):
    """Something that whoever runs mom must mend. One line, with the cause and the fix."""


class Unknown(Exception):
    """A check that could not find out."""


class Budget(Struct, frozen=True):
    steps: Annotated[int, Meta(ge=1)] = 200
    turn_usd: Dollars = 20
    day_usd: Dollars = 100


class Limits(Struct, frozen=True):
    memory_mb: Annotated[int, Meta(ge=64)] = 4096
    processes: Annotated[int, Meta(ge=32)] = 1024
    disk_mb: Annotated[int, Meta(ge=16)] = 20_480
    idle_seconds: Annotated[float, Meta(gt=0)] = 600


class Provider(Struct):
    base_url: str
    key_env: str = ""
    api: Literal["chat", "responses", "messages"] = "chat"


class ModelFacts(Struct, frozen=True):
    window: Annotated[int, Meta(ge=1024)] | None = None
    images: bool | None = None
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None


class McpServer(Struct):
    url: str
    channels: list[str]  # those that may use it; "*" for all
    key_env: str = ""  # holds its bearer token
    description: str = ""


class Who(Struct):
    people: list[str] = []
    channels: list[str] = []


class ChannelSettings(Struct):
    """What can differ from channel to channel."""

    model: str = ""
    fallback_model: str = ""
    tools: Words | None = None
    budget: Budget = Budget()
    limits: Limits = Limits()
    network: bool = True
    open_ranges: list[str] = []

    def tool_names(self) -> list[str]:
        """Plain names replace the default set; then +name and -name apply in order."""
        words = _words("" if self.tools is None else self.tools)
        names = [word for word in words if word[0] not in "+-"]
        if not names and self.tools != []:
            names = list(DEFAULT_TOOLS)
        for word in words:
            if word[0] == "+":
                names.append(word[1:])
            elif word[0] == "-":
                names = [name for name in names if name != word[1:]]
        return list(dict.fromkeys(names))


class Settings(ChannelSettings):
    sandbox: Literal["auto", "bubblewrap", "docker", "podman", "kubernetes", "host"] = "auto"
    image: str = ""
    providers: dict[str, Provider] = {}
    models: dict[str, ModelFacts] = {}
    mcp: dict[str, McpServer] = {}
    classifier: str = ""
    image_model: str = ""
    reviewers: Words = []
    review: bool = True
    review_channel: str = ""
    remote: str = ""
    public_url: str = ""
    allow: Who = field(default_factory=Who)
    deny: Who = field(default_factory=Who)
    channels: dict[str, ChannelSettings] = {}

    def reviewer_ids(self) -> list[str]:
        return _words(self.reviewers)


@dataclass
class Config:
    home: Path
    cache: Path
    env: Mapping[str, str]
    settings: Settings

    @classmethod
    def load(cls) -> "Config":
        home = Path(os.environ.get("MOM_HOME") or "~/.mom").expanduser().absolute()
        saved = dotenv_values(stream=io.StringIO(read_text(home / ".env")), interpolate=False)
        layers = saved, _withheld, os.environ
        env = {key: value.strip() for layer in layers for key, value in layer.items() if value}
        _show_to_libraries(env)
        cache = Path(env.get("MOM_CACHE_DIR", "~/.cache/mom")).expanduser().absolute()
        return cls(home, cache, env, _settings(home / "mom.yaml", env))

    def of(self, channel: str) -> ChannelSettings:
        return self.settings.channels.get(channel, self.settings)

    def require(self, variable: str, what: str) -> str:
        if not (value := self.env.get(variable)):
            raise SetupError(f"{variable} is not set. Put {what} in it, or in {self.home}/.env.")
        if not (value.isascii() and value.isprintable()):
            raise SetupError(f"{variable} holds a line break or an odd character. Copy it again.")
        return value

    def proxy_for(self, url: str) -> str | None:
        """As HTTPS_PROXY and NO_PROXY have it."""
        from urllib.parse import urlsplit
        from urllib.request import getproxies, proxy_bypass

        parts = urlsplit(url)
        return None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)

    @property
    def mirror_env(self) -> dict[str, str]:
        """Proxies and package indexes, which a sandbox needs too."""
        return {key: value for key, value in self.env.items() if _MIRRORS.fullmatch(key)}

    @property
    def engine_env(self) -> dict[str, str]:
        """How docker, podman and kubectl find their servers. Sandboxes get none of it."""
        starts = ("DOCKER_", "CONTAINER", "PODMAN_", "KUBE", "XDG_", "DBUS_", "AWS_PROFILE")
        return {key: value for key, value in self.env.items() if key.startswith(starts)}

    @property
    def plain_env(self) -> dict[str, str]:
        """Enough to run a program on the host, and none of mom's keys."""
        names = ("PATH", "HOME", "LANG", "TMPDIR", "SSL_CERT_FILE")
        return {name: self.env[name] for name in names if name in self.env} | self.mirror_env


def _show_to_libraries(env: Mapping[str, str]) -> None:
    """They read the environment by themselves. They should find the proxies of `.env` there, but
    nothing of a provider's, which its SDK would send to every server that speaks its API."""
    for name, value in env.items():
        if _PROXIES.fullmatch(name):
            os.environ[name] = value
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        _withheld[name] = os.environ.pop(name)


def read_text(path: Path, errors: str = "strict") -> str:
    """A file that people edit. A missing one is empty."""
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None


def _words(value: Words) -> list[str]:
    return re.findall(r"[^,\s]+", value if isinstance(value, str) else " ".join(value))


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would let a repeated key win silently, and so drop, say, a `deny` list."""
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it has `{repeated[0]}` twice. Join the two.")
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, kind: type[Struct]) -> dict[str, Any]:
    """A file that people write, in which every key is one that `kind` has."""
    try:
        raw = _without_blanks(yaml.load(read_text(path), _Loader) or {})
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{path} is not valid YAML{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:  # the second for a date such as 2031-13-01
        raise SetupError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise SetupError(f"{path} nests too deeply, or refers to itself.") from None
    if not isinstance(raw, dict):
        raise SetupError(f"{path} must hold lines of the form `key: value`.")
    if problem := next(_unknown_keys(raw, types.type_info(kind), ""), None):
        raise SetupError(f"{path}: {problem}")
    return raw


def _settings(path: Path, env: Mapping[str, str]) -> Settings:
    raw = read_yaml(path, Settings)
    overridden = {key: variable for variable, key in _VARIABLES.items() if variable in env}
    raw |= {key: env[variable] for key, variable in overridden.items()}
    raw.setdefault("model", next((m for key, m in DEFAULT_MODELS.items() if key in env), ""))
    if isinstance(channels := raw.get("channels"), dict):
        raw["channels"] = {name: _laid_over(raw, own) for name, own in channels.items()}
    try:
        settings = msgspec.convert(raw, Settings)
        for each in (settings, *settings.channels.values()):
            for network in each.open_ranges:
                IPv4Network(network, strict=False)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).removesuffix("`").partition(" - at `$.")
        raise SetupError(
            f"{overridden.get(key, f'{path}: {key}')}: {problem}.{_choices(key)}"
        ) from None
    except ValueError as error:
        raise SetupError(f"{path}: open_ranges: {error}. Write one as 10.1.0.0/16.") from None
    return settings


def _choices(key: str) -> str:
    for each in types.type_info(Settings).fields:  # type: ignore[attr-defined]
        if each.name == key and isinstance(each.type, types.LiteralType):
            return f" Use one of: {', '.join(map(str, each.type.values))}."
    return ""


def _without_blanks(raw: Any) -> Any:
    """A key with nothing after it is as good as absent."""
    if isinstance(raw, list):
        return [_without_blanks(item) for item in raw]
    if not isinstance(raw, dict):
        return raw
    return {str(key): _without_blanks(value) for key, value in raw.items() if value is not None}


def _laid_over(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _laid_over(base.get(key), value) for key, value in own.items()}


def _unknown_keys(raw: Any, kind: types.Type, where: str) -> Iterator[str]:
    if isinstance(kind, types.UnionType):
        for choice in kind.types:
            yield from _unknown_keys(raw, choice, where)
    if isinstance(kind, types.ListType) and isinstance(raw, list):
        for index, item in enumerate(raw):
            yield from _unknown_keys(item, kind.item_type, f"{where[:-1]}[{index}].")
    for key, value in raw.items() if isinstance(raw, dict) else ():
        if isinstance(kind, types.DictType):
            yield from _unknown_keys(value, kind.value_type, f"{where}{key}.")
        elif isinstance(kind, types.StructType):
            known = {each.name: each.type for each in kind.fields}
            if key in known:
                yield from _unknown_keys(value, known[key], f"{where}{key}.")
            elif close := difflib.get_close_matches(key.lower(), known, n=1):
                yield f"unknown key `{where}{key}`. Did you mean `{close[0]}`?"
            else:
                yield f"unknown key `{where}{key}`. Known here: {', '.join(known)}."
