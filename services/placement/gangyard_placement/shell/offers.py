"""Pods that count as annotated while admission's offer of them stands.

A bind under an offer names the pod's version. So once the pod has changed and has no node, it is
certain that no such bind will land.
"""

from msgspec.structs import replace

from gangyard.kube.informer import Informer
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, STARTED_ANNOTATION
from gangyard.model.offers import PodOffer
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.core.pods import Bind, Pod
from gangyard_placement.shell.pods import FINISHED, KubePod, read_pod
from gangyard_placement.shell.volumes import Volumes


def offered_annotations(offer: PodOffer) -> dict[str, str]:
    return {
        RESERVATION_ANNOTATION: offer.reservation,
        POD_SET_ANNOTATION: offer.pod_set,
        STARTED_ANNOTATION: offer.started,
    }


def read_offered(offer: PodOffer, pods: Informer[KubePod], volumes: Volumes) -> Pod | None:
    """The pod as the core is to see it. None unless a Binding is all that it lacks."""
    key = offer.namespace, offer.name
    seen = pods.get(*key)
    if seen is None or pods.version_of(key) != offer.resource_version:
        return None
    if seen.metadata.uid != offer.uid or seen.status.phase in FINISHED:
        return None
    annotations = seen.metadata.annotations | offered_annotations(offer)
    pod = read_pod(replace(seen, metadata=replace(seen.metadata, annotations=annotations)))
    if pod.node or pod.pinned or not volumes.are_bound(pod.resident):
        return None
    return replace(pod, offer=offer)


class Offers:
    def __init__(self, core: PlacementCore) -> None:
        self._core = core
        self._standing: dict[str, PodOffer] = {}

    def accept(self, offer: PodOffer) -> bool:
        """For the pod's latest version. If so, the core must be given the offered pod."""
        if self._core.is_binding(offer.uid):
            return False
        self._standing[offer.uid] = offer
        return True

    def is_taken(self, offer: PodOffer) -> bool:
        return self._standing.get(offer.uid) == offer and self._core.is_binding(offer.uid)

    def has_lapsed(self, bind: Bind) -> bool:
        return bind.offer is not None and self._standing.get(bind.uid) != bind.offer

    def end(self, uid: str, still_waits: bool) -> bool:
        """Call for each change of a pod, before the core hears of it. Says if an offer stood."""
        if self._standing.pop(uid, None) is None:
            return False
        if still_waits and self._core.is_binding(uid):
            self._core.remove_pod(uid)
        return True
