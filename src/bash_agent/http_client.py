"""Every HTTP client is made here, so all treat proxies, certificates and redirects alike.

A client serves one server. It follows no redirect, since its headers may hold a key.
"""

import ipaddress
import os
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx2

from bash_agent.config.choice import is_loopback
from bash_agent.errors import AgentError

# A batch has a request in flight for each job, however many those are.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=5)


class BadNetworkVariable(AgentError):
    """The proxy or the certificate file that the environment names is unusable."""


class Route:
    """The way to the server at `url`. The `options` of its clients are httpx's own."""

    def __init__(self, url: str) -> None:
        """Raises `BadNetworkVariable`."""
        self.proxy = _proxy_for(url)
        secure_proxy = self.proxy is not None and self.proxy.url.scheme == "https"
        if secure_proxy or urlsplit(url).scheme == "https":
            context = _certificates()
        else:
            # Loading certificates is slow, and plain HTTP needs none. This context trusts nobody.
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._settings: dict[str, Any] = {"verify": context, "limits": _LIMITS}
        if self.proxy:
            self._settings["proxy"] = httpx2.Proxy(
                self.proxy.url, ssl_context=context if secure_proxy else None
            )

    def client(self, **options: Any) -> httpx2.Client:
        transport = httpx2.HTTPTransport(**self._settings)
        return httpx2.Client(transport=transport, trust_env=False, follow_redirects=False, **options)

    def async_client(self, **options: Any) -> httpx2.AsyncClient:
        transport = self.async_transport()
        return httpx2.AsyncClient(transport=transport, trust_env=False, follow_redirects=False, **options)

    def async_transport(self) -> httpx2.AsyncHTTPTransport:
        return httpx2.AsyncHTTPTransport(**self._settings)


class NamedProxy(NamedTuple):
    variable: str
    url: httpx2.URL
    """It may hold a password."""


def _certificates() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        path = os.environ.get("SSL_CERT_FILE")
        raise BadNetworkVariable(
            f"Cannot use SSL_CERT_FILE={path}: {reason}. Correct it, or unset it."
        ) from None


def _proxy_for(url: str) -> NamedProxy | None:
    """Only the variable that applies to `url` is read, so a bad value in another does no harm."""
    proxies = getproxies()
    kind = next((kind for kind in (urlsplit(url).scheme, "all") if proxies.get(kind)), None)
    # A proxy would reach its own loopback, not this machine's.
    if not kind or is_loopback(url) or any(_covers(each, url) for each in proxies.get("no", "").split(",")):
        return None
    variable = f"{kind}_proxy" if os.environ.get(f"{kind}_proxy") else f"{kind.upper()}_PROXY"
    scheme, _, rest = proxies[kind].strip().rpartition("://")
    # Desktop settings write SOCKS 5 as plain socks://.
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme)
    try:
        proxy = httpx2.URL(f"{scheme}://{rest}")
        if (
            proxy.scheme in ("http", "https", "socks5", "socks5h")
            and proxy.host
            and (proxy.port or 0) < 2**16
        ):
            return NamedProxy(variable, proxy)
    except (ValueError, httpx2.InvalidURL):
        pass
    # The value may hold a password, so it is not shown.
    raise BadNetworkVariable(
        f"{variable} is not an http://, https:// or socks5:// URL. Correct it, or add the host to NO_PROXY."
    )


def _covers(exemption: str, url: str) -> bool:
    """Whether one entry of NO_PROXY, such as `*`, `.corp`, `box:8000` or `10.0.0.0/8`, applies."""
    exemption, target = exemption.strip().lower().rpartition("://")[2], urlsplit(url)
    host = target.hostname or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(exemption.strip("[]"), strict=False)
    except ValueError:
        domain = exemption.lstrip("*.").rstrip("/")
    port = target.port or (443 if target.scheme == "https" else 80)
    names = (host, f"{host}:{port}", target.netloc.lower())
    return exemption == "*" or bool(domain and any(f".{name}".endswith(f".{domain}") for name in names))
