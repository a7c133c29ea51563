"""Deletes a pod whose slot is taken away, so that its job doesn't hold it against the pod."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from gangyard.errors import UnavailableError
from gangyard.kube.client import Kube, api_path
from gangyard_placement.core.pods import Removal
from gangyard_placement.shell.pods import FINISHED
from gangyard_placement.shell.writes import Wanted, fetch_pod, patch_pod, persist

# The Job controller counts a deleted pod as failed, unless this finalizer is gone. It takes it off
# itself when it deletes a pod that a Job has too many.
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"
_PAUSE_SECONDS = 15.0


async def remove_pod(kube: Kube, removal: Removal, is_live: Wanted) -> None:
    """Tries for as long as it `is_live`, even after a refusal: nothing else would free the slot."""
    pod, write = f"{removal.namespace}/{removal.name}", partial(_remove, kube, removal)
    while True:
        with suppress(UnavailableError):
            if await persist("delete", pod, write, is_live) is None:
                return
        await asyncio.sleep(_PAUSE_SECONDS)


async def _remove(kube: Kube, removal: Removal) -> None:
    pod = await fetch_pod(kube, removal.namespace, removal.name, removal.uid)
    if pod["status"].get("phase") in FINISHED or "deletionTimestamp" in pod["metadata"]:
        return
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": removal.message,
        "lastTransitionTime": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    pod = await patch_pod(kube, pod, {"status": {"conditions": [condition]}}, "status")
    if _JOB_TRACKING in pod["metadata"].get("finalizers", ()):
        untracked = {"$deleteFromPrimitiveList/finalizers": [_JOB_TRACKING]}
        await patch_pod(kube, pod, {"metadata": untracked})
    path = api_path("v1", "pods", removal.namespace, removal.name)
    await kube.call("DELETE", path, {"preconditions": {"uid": removal.uid}})
