"""A standby's port: it passes bytes on to the leader, so TLS stays end to end."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from gangyard.runtime.sockets import Address

_CONNECT_SECONDS = 3
_CHECK_SECONDS = 0.25
_CHUNK_BYTES = 2**16


@asynccontextmanager
async def relaying(
    listener: socket.socket, leader: Callable[[], Address | None]
) -> AsyncIterator[None]:
    """Closes `listener` on leaving. A connection is cut once its leader no longer leads."""
    connections: dict[asyncio.Task[None], Address] = {}

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if not (address := leader()):
            writer.close()
            return
        task = asyncio.create_task(_pass_on(reader, writer, address))
        connections[task] = address
        task.add_done_callback(connections.pop)
        task.add_done_callback(lambda _: writer.close())

    async def cut_stale() -> None:
        """A paused leader's sockets stay open."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            current = leader() if connections else None
            for task, address in connections.items():
                if address != current:
                    task.cancel()

    server = await asyncio.start_server(accept, sock=listener)
    cutter = asyncio.create_task(cut_stale())
    try:
        yield
    finally:
        server.close()
        for task in (tasks := [cutter, *connections]):
            task.cancel()
        await asyncio.wait(tasks)


async def _pass_on(
    from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter, leader: Address
) -> None:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            from_leader, to_leader = await asyncio.open_connection(*leader)
    except OSError:  # The client dials again.
        return
    await asyncio.gather(_copy(from_client, to_leader), _copy(from_leader, to_client))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        with suppress(OSError):
            while chunk := await source.read(_CHUNK_BYTES):
                sink.write(chunk)
                await sink.drain()
    finally:
        sink.close()
