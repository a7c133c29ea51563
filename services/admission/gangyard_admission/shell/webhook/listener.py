"""Where the webhook server listens, and the address by which the API server reaches it."""

import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, urlsplit

from gangyard.errors import InvalidInputError
from gangyard.kube.crds import ServiceReference
from gangyard.runtime.sockets import Address, joined, listen
from gangyard.runtime.tls import TlsFolder

DEFAULT_PORT = 9443

_LOOPBACK = "127.0.0.1"
_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_SERVICE = re.compile(rf"({_LABEL})/({_LABEL})(?::([0-9]{{1,5}}))?")


@dataclass(frozen=True)
class WebhookOptions:
    """`url` is how the API server reaches us, and `listen` is HOST:PORT. Each follows the other.

    Given only a `url`, we listen there if that is an address of this machine, and otherwise on the
    default port of loopback, for a tunnel to forward to. `service` takes the place of `url` in a
    cluster. Without `tls`, each run makes its own CA.
    """

    url: str | None = None
    listen: str | None = None
    service: str | None = None
    tls: TlsFolder | None = None

    @property
    def is_shared(self) -> bool:
        """Whether the API server's calls may arrive at any replica."""
        return bool(self.tls and (self.service or (self.url and self.listen)))

    @property
    def service_reference(self) -> ServiceReference | None:
        if self.service is None:
            return None
        match = _SERVICE.fullmatch(self.service)
        if not match or not 0 < (port := int(match[3] or 443)) < 2**16:
            raise InvalidInputError(
                f"--webhook-service: {self.service!r} is not NAMESPACE/NAME[:PORT]"
            )
        return ServiceReference(match[1], match[2], port)


def open_listener(options: WebhookOptions) -> tuple[socket.socket, str]:
    """The listening socket, and the URL to register."""
    url = None if options.url is None else _parse_url(options.url)
    service = options.service_reference
    if options.listen is not None:
        choices = [_parse_listen(options.listen)]
    elif service:
        choices = [("0.0.0.0", DEFAULT_PORT)]
    elif url:
        choices = [(url.hostname or "", url.port or 443), (_LOOPBACK, DEFAULT_PORT)]
    else:
        choices = [(_LOOPBACK, DEFAULT_PORT), (_LOOPBACK, 0)]
    listener = listen(choices, "serve the webhook")
    if service:
        return listener, service.url
    return listener, url.geturl().rstrip("/") if url else _url_of(listener)


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if listener.family == socket.AF_INET6 else _LOOPBACK
    return f"https://{joined(host, port)}"


def _parse_url(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        plain = text.isascii() and not (url.username or url.query or url.fragment)
        if plain and url.scheme == "https" and url.hostname and url.port != 0:
            return url
    raise InvalidInputError(f"the webhook's URL must be https://HOST[:PORT], not {text!r}")


def _parse_listen(text: str) -> Address:
    with suppress(ValueError):
        address = urlsplit(f"//{text}")
        if address.netloc == text and address.port is not None:
            return address.hostname or "", address.port
    raise InvalidInputError(f"the webhook's listening address must be HOST:PORT, not {text!r}")
