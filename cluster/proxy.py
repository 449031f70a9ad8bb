"""The HTTP proxy that kubectl would use, from HTTPS_PROXY, HTTP_PROXY and NO_PROXY."""

import contextlib
import ipaddress
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

from cluster.errors import GpupackError

_NEVER_PROXIED = ("localhost", "127.0.0.0/8", "::1")


def http_proxy(given: str | None, server: str) -> str | None:
    """Return a kubeconfig's `proxy-url` if it has one, and else the environment's proxy for the server."""
    if given and given.startswith("socks"):
        raise GpupackError("its proxy-url is a SOCKS proxy, and only HTTP proxies are supported")
    return given or proxy_from_environment(server)


def proxy_from_environment(server: str) -> str | None:
    """Return the URL of the proxy for a server's URL, or None to connect directly.

    aiohttp's own look-up knows no CIDR in NO_PROXY, and would send loopback through the proxy.
    """
    url, proxies = urlsplit(server), getproxies_environment()
    proxy = proxies.get(url.scheme)
    exemptions = (*_NEVER_PROXIED, *proxies.get("no", "").lower().replace(",", " ").split())
    port = url.port or (443 if url.scheme == "https" else 80)
    if not proxy or any(_exempts(entry, url.hostname or "", port) for entry in exemptions):
        return None
    if proxy.startswith("socks"):
        raise GpupackError(
            f"SOCKS proxies are not supported. Use an HTTP one, or add {url.hostname} to NO_PROXY"
        )
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, host: str, port: int) -> bool:
    """Return whether one entry of NO_PROXY (`*`, an address, a CIDR or a domain) covers the host and port."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]")
    if name.startswith((".", "*.")):  # subdomains only
        return host.endswith(name.removeprefix("*"))
    return name in ("*", host) or host.endswith(f".{name}")
