"""Writes to one pod that are repeated until their outcome is known."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import msgspec
import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path, is_overtaken
from gangyard.manifests.kinds import Json

log = structlog.get_logger()

STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
MOST_TRIES = 30
_PASSING = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT)

# Whether a write is still wanted. The core may then be read until the next `await`.
Wanted = Callable[[], Awaitable[bool]]


async def persist(
    action: str, pod: str, write: Callable[[], Awaitable[object]], is_wanted: Wanted
) -> str | None:
    """Tries while it is wanted. Returns the API server's reason if that refuses.

    Raises UnavailableError if the outcome is still unknown after about two minutes.
    """
    pause, failure = _FIRST_PAUSE_SECONDS, ""
    for _ in range(MOST_TRIES):
        if not await is_wanted():
            return None
        try:
            await write()
            return None
        except (ApiError, UnavailableError) as error:
            status, failure = error.status if isinstance(error, ApiError) else None, str(error)
            # A try of ours whose reply was lost may have overtaken it. Only its watch can tell.
            if not is_overtaken(error):
                log.warning(f"can't {action} a pod", pod=pod, error=failure)
                if status and status not in _PASSING:
                    return failure
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    raise UnavailableError(failure)


async def fetch_pod(kube: Kube, namespace: str, name: str, uid: str, lazy: bool = False) -> Json:
    reply = await kube.call("GET", api_path("v1", "pods", namespace, name), lazy=lazy)
    pod: Json = msgspec.json.decode(reply)
    if pod["metadata"]["uid"] != uid:
        raise ApiError(HTTPStatus.NOT_FOUND, "another pod has taken its name")
    return pod


async def patch_pod(
    kube: Kube, pod: Json, patch: Json, subresource: str = "", lazy: bool = False
) -> Json:
    """Fails with a conflict unless the pod is still as it was read. Returns it as it is now."""
    metadata = pod["metadata"]
    path = api_path("v1", "pods", metadata["namespace"], metadata["name"], subresource)
    version = {"resourceVersion": metadata["resourceVersion"]}
    body = patch | {"metadata": patch.get("metadata", {}) | version}
    reply = await kube.call("PATCH", path, body, content_type=STRATEGIC_PATCH, lazy=lazy)
    patched: Json = msgspec.json.decode(reply)
    return patched
