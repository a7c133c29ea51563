"""A pod that admission starts without writing to it."""

from gangyard.model.value import Value


class PodOffer(Value, frozen=True):
    """The annotations that the pod's Binding is to carry. It lapses when the pod changes."""

    namespace: str
    name: str
    uid: str
    resource_version: int
    reservation: str
    pod_set: str
    started: str
