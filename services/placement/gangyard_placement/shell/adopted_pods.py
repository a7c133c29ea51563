"""Admission marks the pods that it adopts from Volcano just before it syncs.

Until the watch shows the mark, such a pod would seem to have taken the room of its own slot.
"""

from http import HTTPStatus

from gangyard.errors import UnavailableError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.informer import Informer
from gangyard.kube.labels import OUR_SCHEDULERS, RESERVATION_ANNOTATION
from gangyard.manifests.volcano.pod_groups import COSCHEDULING_LABEL, GROUP_ANNOTATION
from gangyard.model.placement import Sync
from gangyard_placement.shell.pods import FINISHED, KubePod


async def catch_up(kube: Kube, pods: Informer[KubePod], call: Sync) -> None:
    """Reads those again that share a node with a gang of their namespace."""
    unmarked = [pod for pod in pods if _may_be_adopted(pod)]
    if not unmarked:
        return
    places = {
        (each.gang.namespace, node)
        for each in call.reservations
        for nodes in each.assignment.values()
        for node in nodes
    }
    for pod in unmarked:
        namespace, name = pod.metadata.namespace, pod.metadata.name
        if (namespace, pod.spec.node_name) in places and pods.get(namespace, name) is pod:
            try:
                pods.observe(await kube.call("GET", api_path("v1", "pods", namespace, name)))
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise UnavailableError(f"can't read pod {namespace}/{name}: {error}") from error


def _may_be_adopted(pod: KubePod) -> bool:
    metadata, spec = pod.metadata, pod.spec
    if RESERVATION_ANNOTATION in metadata.annotations or pod.status.phase in FINISHED:
        return False
    grouped = GROUP_ANNOTATION in metadata.annotations or COSCHEDULING_LABEL in metadata.labels
    return bool(spec.node_name) and (grouped or spec.scheduler_name in OUR_SCHEDULERS)
