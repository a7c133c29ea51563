"""Carries out one bind."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus

import structlog

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.runtime.telemetry import workload_span
from gangyard_placement.core.pods import Bind

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
# The pod is gone, replaced or bound already, maybe by a try of ours whose reply was lost. Only its
# watch can tell which.
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_PASSING = (HTTPStatus.UNAUTHORIZED, HTTPStatus.REQUEST_TIMEOUT)


async def bind_pod(kube: Kube, bind: Bind, is_open: Callable[[str], bool]) -> str | None:
    """Tries for as long as `is_open(uid)`. Returns the API server's reason if it refuses."""
    path = api_path("v1", "pods", bind.namespace, bind.name, "binding")
    body = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": bind.name, "uid": bind.uid},
        "target": {"kind": "Node", "name": bind.node},
    }
    pod, pause = f"{bind.namespace}/{bind.name}", _FIRST_PAUSE_SECONDS
    with workload_span(bind.trace, "placement.bind", pod=pod, node=bind.node):
        while is_open(bind.uid):
            try:
                await kube.call("POST", path, body)
                break
            except (ApiError, UnavailableError) as error:
                status = error.status if isinstance(error, ApiError) else None
                if status not in _OVERTAKEN:
                    log.warning("can't bind a pod", pod=pod, node=bind.node, error=str(error))
                    if status and status not in _PASSING:
                        return str(error)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return None
