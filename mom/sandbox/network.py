"""What a sandbox may reach, and the host's mirrors and certificates that it needs for that."""

import asyncio
import contextlib
import re
import shutil
import socket
import ssl
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from ipaddress import IPv4Network, collapse_addresses
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from .backend import call

CLOSED = ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16")
_GATEWAY = "10.0.2.2"  # slirp4netns
# Routes would not do on a bridge: they leave the host and other containers on the link.
_FIREWALL = """
table inet mom {{
  chain output {{
    type filter hook output priority 0; policy drop;
    oif lo accept
    ip daddr $resolvers meta l4proto {{ tcp, udp }} th dport 53 accept
    {opened}
    ip daddr {{ {closed}, 224.0.0.0/3 }} reject with icmp type admin-prohibited
    meta nfproto ipv4 accept
    reject
  }}
  chain input {{
    type filter hook input priority 0; policy drop;
    iif lo accept
    ct state established,related accept
  }}
}}
"""
_APT_SETTING = re.compile(
    r"^Acquire::(?:https?::Proxy|Check-Valid-Until|Check-Date)\b.*", re.M | re.I
)
_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
)


@dataclass(frozen=True)
class Outside:
    """The host's way to the internet."""

    env: Mapping[str, str]
    apt_settings: list[str]
    certificates: str
    mirrors: list[str]  # addresses of proxies and package indexes

    def files(self, run: str) -> dict[str, str]:
        apt = [*self.apt_settings, f'Acquire::https::CaInfo "{run}/ca.pem";']
        return {"ca.pem": self.certificates, "apt.conf": "\n".join(apt) + "\n"}

    def variables(self, run: str) -> dict[str, str]:
        trust = dict.fromkeys(_TRUST_VARIABLES if self.certificates else (), f"{run}/ca.pem")
        return {**self.env, **trust, "APT_CONFIG": f"{run}/apt.conf"}


class Lookout:
    """Looks once, when first asked. `env` holds the host's proxy and package index variables."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._seen: Outside | None = None

    async def __call__(self) -> Outside:
        self._seen = self._seen or await _look(self._env)
        return self._seen


async def _look(env: Mapping[str, str]) -> Outside:
    apt = _APT_SETTING.findall(
        await call("apt-config", "dump") if shutil.which("apt-config") else ""
    )
    bundle = ssl.get_default_verify_paths().cafile or "/etc/ssl/certs/ca-certificates.crt"
    certificates = ""
    with contextlib.suppress(OSError):
        certificates = await asyncio.to_thread(Path(bundle).read_text, errors="replace")
    mirrors = []
    for url in re.findall(r"\w+://[^\s\";]+", " ".join([*env.values(), *apt])):
        with contextlib.suppress(OSError, ValueError):
            loop, host = asyncio.get_running_loop(), urlsplit(url).hostname
            found = await loop.getaddrinfo(host, None, family=socket.AF_INET)
            mirrors += [str(address[0]) for *_, address in found]
    return Outside(env, apt, certificates, mirrors)


async def routes(ip: str, opened: Iterable[str]) -> list[str]:
    """Close private ranges and the host's own addresses, except for what is `opened`."""
    closed = {IPv4Network(network) for network in (*CLOSED, *await _own_addresses(ip))}
    open_ = {IPv4Network(network, strict=False) for network in opened}
    closed = {network for network in closed if not any(map(network.subnet_of, open_))}
    return [
        *(f"prohibit {network}" for network in closed if not network.is_loopback),
        *(f"{network} via {_GATEWAY}" for network in open_ if not network.is_loopback),
    ]


async def firewall(opened: Iterable[str]) -> str:
    """The same for nftables, with `$resolvers` left to define."""
    accepts = "; ".join(f"ip daddr {network} accept" for network in merged(opened))
    return _FIREWALL.format(opened=accepts, closed=", ".join(await closed_ranges()))


async def closed_ranges() -> list[str]:
    ip = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")
    return merged((*CLOSED, *(await _own_addresses(ip) if ip else ())))


def merged(ranges: Iterable[str]) -> list[str]:
    """Without overlaps, and without loopback, which in a sandbox is its own."""
    networks = (IPv4Network(network, strict=False) for network in ranges)
    return [str(network) for network in collapse_addresses(networks) if not network.is_loopback]


async def _own_addresses(ip: str) -> list[str]:
    devices = msgspec.json.decode(await call(ip, "-json", "-4", "address"))
    return [address["local"] for device in devices for address in device.get("addr_info", ())]
