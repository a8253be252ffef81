"""The way to one server: the proxy and certificates that the environment names, and a connection pool."""

import ipaddress
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpcore2
import httpx2

from bash_agent.config.choice import is_loopback
from bash_agent.model.failures import EndlessReply, EndpointError, Unreachable
from bash_agent.model.sockets import PollingBackend

_MAX_REPLY_BYTES = 64 * 2**20


class _NamedProxy(NamedTuple):
    variable: str
    proxy: httpx2.Proxy


class Route(httpx2.BaseTransport):
    """A failure to connect is `Unreachable`; later ones are httpcore's own exceptions."""

    def __init__(self, url: str) -> None:
        self._via = _proxy_for(url)
        proxy = self._via.proxy if self._via else None
        secure_proxy = proxy is not None and proxy.url.scheme == "https"
        # Loading certificates takes time, which plain HTTP is spared.
        context = _certificates() if secure_proxy or urlsplit(url).scheme == "https" else None
        self._pool = httpcore2.ConnectionPool(
            ssl_context=context,
            proxy=httpcore2.Proxy(
                str(proxy.url), proxy.raw_auth, ssl_context=context if secure_proxy else None
            )
            if proxy
            else None,
            # A wait for a free connection could not be cancelled.
            max_connections=None,
            keepalive_expiry=5,
            network_backend=PollingBackend(),
        )

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        may_reuse = any(each.is_idle() and not each.has_expired() for each in self._pool.connections)
        try:
            response = self._send(request)
        except (httpcore2.NetworkError, httpcore2.RemoteProtocolError):
            if not may_reuse:
                raise
            response = self._send(request)  # a server may close an idle connection at any moment
        return httpx2.Response(response.status, headers=response.headers, stream=_Body(response))

    def _send(self, request: httpx2.Request) -> httpcore2.Response:
        with self._connecting():
            return self._pool.handle_request(
                httpcore2.Request(
                    request.method,
                    str(request.url),
                    headers=request.headers.raw,
                    content=request.read(),
                    extensions=request.extensions,
                )
            )

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        try:
            yield
        except (httpcore2.ConnectError, httpcore2.ConnectTimeout, httpcore2.ProxyError) as error:
            raise self._unreachable(error.args[0] if error.args else error) from None
        except Exception as error:
            # httpcore lets the SOCKS library's errors through.
            if type(error).__module__.startswith("socksio"):
                raise self._unreachable("the proxy does not speak SOCKS 5") from None
            raise

    def _unreachable(self, cause: object) -> Unreachable:
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = getattr(cause, "verify_message", None) or str(cause)
            fix = "Set SSL_CERT_FILE to a PEM file with its certificate, or its authority's."
            if "mismatch" in reason:
                fix = "Use the name on the certificate in --base-url."
            return Unreachable(f"its certificate is refused: {reason.rstrip('.')}", fix)
        reason = str(cause).rpartition("] ")[2].rstrip(".") or "no answer"
        if isinstance(cause, ssl.SSLError):
            return Unreachable(reason, "Check http:// or https:// in --base-url.")
        if self._via:
            return Unreachable(
                reason, f"Check the proxy in {self._via.variable}, or add the host to NO_PROXY."
            )
        return Unreachable(reason)


class _Body(httpx2.SyncByteStream):
    def __init__(self, response: httpcore2.Response) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        total = 0
        for chunk in self._response.iter_stream():
            if (total := total + len(chunk)) > _MAX_REPLY_BYTES:
                raise EndlessReply(f"{_MAX_REPLY_BYTES >> 20} MB")
            yield chunk

    def close(self) -> None:
        self._response.close()


def _certificates() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        path = os.environ.get("SSL_CERT_FILE")
        raise EndpointError(f"Cannot use SSL_CERT_FILE={path}: {reason}. Correct it, or unset it.") from None


def _proxy_for(url: str) -> _NamedProxy | None:
    """Only the variable that applies to `url` is read, so a bad value in another does no harm."""
    proxies = getproxies()
    kind = next((kind for kind in (urlsplit(url).scheme, "all") if proxies.get(kind)), None)
    # A proxy has no business with this machine's own traffic.
    if not kind or is_loopback(url) or any(_covers(each, url) for each in proxies.get("no", "").split(",")):
        return None
    variable = f"{kind}_proxy" if os.environ.get(f"{kind}_proxy") else f"{kind.upper()}_PROXY"
    scheme, _, rest = proxies[kind].strip().rpartition("://")
    # Desktop settings write SOCKS 5 as plain socks://.
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme)
    try:
        proxy = httpx2.Proxy(f"{scheme}://{rest}")
        if proxy.url.host and (proxy.url.port or 0) < 2**16:
            return _NamedProxy(variable, proxy)
    except (ValueError, httpx2.InvalidURL):
        pass
    # The value may hold a password, so it is not shown.
    raise EndpointError(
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
