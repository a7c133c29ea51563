"""The dashboard's port. The web server is loaded only when somebody connects."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from ssl import SSLContext

from gangyard.runtime.credentials import ANONYMOUS, Credentials
from gangyard.runtime.sockets import Address, joined, listen
from gangyard_cli.dashboard.viewers import Upstream


def bind(choices: Sequence[Address]) -> socket.socket:
    return listen(choices, "serve the dashboard")


@asynccontextmanager
async def serving_dashboard(
    listener: socket.socket,
    server: str,
    credentials: Credentials = ANONYMOUS,
    tls: SSLContext | None = None,
    *,
    must_authenticate: bool = False,
) -> AsyncIterator[str]:
    """Yields its URL. `server` is admission's address; the rest is as in `Upstream`."""
    upstream = Upstream(server, credentials, must_authenticate)
    task = asyncio.create_task(_serve_once_wanted(listener, upstream, tls))
    try:
        yield f"{'https' if tls else 'http'}://{joined(*listener.getsockname()[:2])}/"
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def _serve_once_wanted(
    listener: socket.socket, upstream: Upstream, tls: SSLContext | None
) -> None:
    loop, wanted = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(listener, wanted.set)
    try:
        await wanted.wait()
    finally:
        loop.remove_reader(listener)
    # In a thread, since this event loop may be the scheduler's.
    site = await asyncio.to_thread(import_module, "gangyard_cli.dashboard.site")
    await site.serve(listener, upstream, tls)
