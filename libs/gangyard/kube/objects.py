"""Whole objects for start-up and for commands, where a refusal is the operator's to put right."""

from collections.abc import AsyncIterator, Callable, Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from gangyard.errors import PreconditionError
from gangyard.kube.client import JSON, ApiError, Kube
from gangyard.kube.nesting import decode_at_any_depth

Json = dict[str, Any]

# A field selector of pods.
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

_PAGE_SIZE = 500

_decode = msgspec.json.Decoder(Json).decode


def title_of(body: Json) -> str:
    """Such as "research/train"."""
    return "/".join(filter(None, (body["metadata"].get("namespace"), body["metadata"]["name"])))


async def find(kube: Kube, path: str, params: Mapping[str, str] | None = None) -> Json | None:
    try:
        return decode_at_any_depth(_decode, await kube.call("GET", path, params=params), path)
    except ApiError as error:
        if error.status == 404:
            return None
        raise PreconditionError(f"can't read {path}: {error}") from error


async def items_of(
    kube: Kube, path: str, selectors: Mapping[str, str], accept: str = JSON
) -> AsyncIterator[Json]:
    """Each object of a collection once, read in pages. A refusal is raised as ApiError."""
    token, seen = "", set()
    while True:
        params = {**selectors, "limit": str(_PAGE_SIZE), "continue": token}
        try:
            reply = await kube.call("GET", path, params=params, accept=accept)
        except ApiError as error:
            if error.status != HTTPStatus.GONE or not token:
                raise
            token = ""  # A long reading outlasts etcd's history.
            continue
        page = decode_at_any_depth(_decode, reply, path)
        for body in page["items"] or ():
            if body["metadata"]["uid"] not in seen:
                seen.add(body["metadata"]["uid"])
                yield body
        if not (token := page["metadata"].get("continue", "")):
            return


async def create_if_absent(kube: Kube, path: str, body: Json) -> bool:
    """Says whether it did."""
    return await revise(kube, path, lambda current: None if current else body)


async def revise(
    kube: Kube, path: str, change: Callable[[Json | None], Json | None], dry_run: bool = False
) -> bool:
    """Stores `change(current)`, unless that is None, and says whether it did.

    `current` is None for an object that does not exist. If another writer comes between the read
    and the write, `change` is called again.
    """
    params = {"dryRun": "All"} if dry_run else None
    while True:
        current = await find(kube, path)
        wanted = change(current)
        if wanted is None:
            return False
        try:
            if current is None:
                await kube.call("POST", path.rpartition("/")[0], wanted, params=params)
            else:
                await kube.call("PUT", path, wanted, params=params)
            return True
        except ApiError as error:
            if error.status != 409:
                raise PreconditionError(f"can't write {path}: {error}") from error
