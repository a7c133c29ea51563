"""The inside of a node: NUMA zones and shared GPUs, and a pod's place among them."""

from gangyard.model.resources import Resources
from gangyard.model.value import Value


class Container(Value, frozen=True):
    requests: Resources
    ends_before_start: bool = False


class Anatomy(Value, frozen=True):
    """What the kubelet and device plugins see of a pod beyond its total.

    Without `containers`, one container has all the requests. `numa_policy` is a policy that the
    node's kubelet must have.
    """

    containers: tuple[Container, ...] = ()
    guaranteed: bool = False
    numa_policy: str = ""


class Seat(Value, frozen=True):
    """Where one pod goes inside its node."""

    zones: tuple[str, ...] = ()
