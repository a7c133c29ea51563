"""A verdict as a Workload's status."""

import math

from gangyard.kube.conditions import Conditions
from gangyard.manifests import Json
from gangyard.manifests.tpu.keys import TOPOLOGY_LABEL
from gangyard.model.workloads import CheckState, Workload
from gangyard_admission.shell.kubernetes.tpu.partitions import tiled_parts
from gangyard_admission.shell.kubernetes.tpu.state import Verdict
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload

_FAILURE = "TPUSliceFailure"


def answer_of(verdict: Verdict, workload: Workload, retry_delay_ms: int) -> Json:
    answer: Json = {"state": CheckState.PENDING, "message": verdict.message}
    if verdict.failure:
        seconds = math.ceil(retry_delay_ms / 1000)
        return answer | {"state": CheckState.RETRY, "requeueAfterSeconds": seconds}
    if verdict.ready:
        updates = [
            {"name": part.name, "nodeSelector": {TOPOLOGY_LABEL: tiling.kind}}
            for part, tiling in tiled_parts(workload)
        ]
        return answer | {"state": CheckState.READY, "podSetUpdates": updates}
    return answer


def conditions_of(verdict: Verdict, stored: StoredWorkload) -> Conditions | None:
    """None if they stay as they are."""
    conditions = stored.conditions()
    if verdict.failure:
        conditions.set(_FAILURE, True, verdict.failure, verdict.message)
    elif verdict.ready and conditions.holds(_FAILURE):
        past = conditions[_FAILURE]
        conditions.set(_FAILURE, False, past["reason"], f"Previously: {past['message']}")
    else:
        return None
    return conditions
