"""What a caller trusts and presents, and a channel that keeps up as either is replaced."""

import os
import re
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import grpc

from gangyard.errors import InvalidInputError
from gangyard.runtime.sockets import is_loopback

Authority = str | os.PathLike[str] | bytes | Callable[[], bytes]
Token = str | os.PathLike[str] | Callable[[], str]
Header = tuple[str, str | bytes]

_TOKEN = re.compile(r"[!-~]+")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\s\w+/=]+-----END CERTIFICATE-----")


@dataclass(frozen=True)
class Credentials:
    """Without `ca` there is no TLS. Paths are read, and functions called, for every call.

    `ca` is a path, or PEM as bytes. `token` is the token itself, or a `Path`. The server's
    certificate must hold `server_name`, or else the host of the address. Only a service has
    `key_pair`, its key and certificate, or `proof`, a header that stands in for them.
    """

    ca: Authority | None = field(default=None, repr=False)
    token: Token | None = field(default=None, repr=False)
    server_name: str | None = None
    key_pair: Callable[[], tuple[bytes, bytes]] | None = field(default=None, repr=False)
    proof: Callable[[], Header] | None = field(default=None, repr=False)

    def read_ca(self) -> bytes | None:
        if self.ca is None:
            return None
        if isinstance(self.ca, str) and "-----BEGIN" in self.ca:
            raise InvalidInputError("ca: a str is a path; give PEM as bytes")
        if isinstance(self.ca, str | os.PathLike):
            return certificates_in(_read(self.ca, "CA"), f"the CA file {self.ca}")
        return certificates_in(self.ca if isinstance(self.ca, bytes) else self.ca(), "the CA")

    def read_token(self) -> str | None:
        if self.token is None:
            return None
        if isinstance(self.token, os.PathLike):
            source = f"the token file {self.token}"
            token = _read(self.token, "token").decode("utf-8-sig", "replace").strip()
        else:
            source = "the token"
            token = (self.token if isinstance(self.token, str) else self.token()).strip()
        # gRPC's own refusal of a header would quote it.
        if not _TOKEN.fullmatch(token):
            fault = "must be one word of ASCII, with nothing else" if token else "is empty"
            raise InvalidInputError(f"{source} {fault}")
        return token


ANONYMOUS = Credentials()


def _read(path: str | os.PathLike[str], what: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        # Its name is left out, as it may be the secret itself, given in place of a path.
        name = f" {path}" if what == "CA" or os.path.lexists(path) else ""
        raise InvalidInputError(f"can't read the {what} file{name}: {error.strerror}") from None


@lru_cache(16)
def certificates_in(pem: bytes, source: str) -> bytes:
    """Only the certificates, as gRPC can load them. It would take a bad file for a bad server."""
    found = b"".join(each + b"\n" for each in _CERTIFICATE.findall(pem))
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=found.decode())
    except (ssl.SSLError, ValueError):
        raise InvalidInputError(f"{source} holds no certificate in PEM, or a damaged one") from None
    return found


def stays_on_this_machine(address: str) -> bool:
    return address.startswith("unix:") or is_loopback(address.rpartition(":")[0].strip("[]"))


class RenewingChannel:
    """A channel of `api`, which is `grpc` or `grpc.aio`, for stubs of unary requests.

    gRPC fixes a channel's certificates for life, so new ones get a new channel. Calls under way
    end on the old one, which gRPC disconnects once it has been idle for a while.
    """

    def __init__(
        self, api: Any, address: str, options: Sequence[tuple[str, Any]], credentials: Credentials
    ) -> None:
        self._api, self._address, self._credentials = api, address, credentials
        self._options = [*options]
        if credentials.server_name:
            if credentials.ca is None:
                raise InvalidInputError("server_name is checked by TLS, which takes a `ca`")
            self._options.append(("grpc.ssl_target_name_override", credentials.server_name))
        self._lock = threading.Lock()
        self._channels: list[Any] = []
        self._files: tuple[bytes | None, ...] = ()
        self._closed = False
        if credentials.token is not None:
            self._check_privacy()
        self._ca, self._token = credentials.read_ca(), credentials.read_token()
        self._current()

    def unary_unary(self, *args: Any, **options: Any) -> Any:
        return partial(self._call, lambda channel: channel.unary_unary(*args, **options))

    def unary_stream(self, *args: Any, **options: Any) -> Any:
        return partial(self._call, lambda channel: channel.unary_stream(*args, **options))

    def close(self) -> Any:
        """To be awaited, if the channel is asyncio's."""
        with self._lock:
            self._closed = True
        if self._api is grpc.aio:
            return self._close_asynchronously()
        for channel in self._channels:
            channel.close()
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _close_asynchronously(self) -> None:
        for channel in self._channels:
            await channel.close()

    def _call(
        self,
        method_of: Callable[[Any], Any],
        request: Any,
        *,
        metadata: Sequence[Header] | None = None,
        **options: Any,
    ) -> Any:
        """A call that brings its own token is made in that name alone."""
        # A file that is being rewritten must not end a watch, or a lease's renewal.
        with suppress(InvalidInputError):
            self._ca = self._credentials.read_ca()
        with suppress(InvalidInputError):
            self._token = self._credentials.read_token()
        headers = [*(metadata or ())]
        if any(name == "authorization" for name, _ in headers):
            self._check_privacy()
        elif self._credentials.proof:
            headers.append(self._credentials.proof())
        elif self._token:
            headers.append(("authorization", f"Bearer {self._token}"))
        return method_of(self._current())(request, metadata=tuple(headers), **options)

    def _check_privacy(self) -> None:
        if self._credentials.ca is None and not stays_on_this_machine(self._address):
            raise InvalidInputError(
                f"a token is not sent to {self._address} without TLS: give the server's CA with "
                "--ca-file or $GANGYARD_CA_FILE (in Python, ca=)"
            )

    def _current(self) -> Any:
        key_pair = self._credentials.key_pair
        files = self._ca, *(key_pair() if key_pair else ())
        with self._lock:
            if files != self._files and not self._closed:
                self._channels.append(self._dial(files))
                self._files = files
            return self._channels[-1]

    def _dial(self, files: Sequence[bytes | None]) -> Any:
        if files[0] is None:
            return self._api.insecure_channel(self._address, self._options)
        tls = grpc.ssl_channel_credentials(*files)
        return self._api.secure_channel(self._address, tls, self._options)
