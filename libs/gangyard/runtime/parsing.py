"""Parses a request's files beside the event loop."""

import asyncio
import threading
from collections.abc import Sequence

from gangyard.manifests import Document, ManifestFile, parse
from gangyard.runtime.threads import detached

_LARGE_BYTES = 2**20
# Large requests take turns: each may need a gigabyte, and none may use up the default threads.
_TURN = threading.Lock()


async def parse_aside(files: Sequence[ManifestFile]) -> list[Document]:
    if sum(len(file.content) for file in files) <= _LARGE_BYTES:
        return await asyncio.to_thread(parse, files)
    return await detached(lambda: parse(files), _TURN)  # It may take a minute.
