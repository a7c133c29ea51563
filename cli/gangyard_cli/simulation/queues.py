"""Finds each simulated job's queue, and makes one where the manifests have none."""

from collections.abc import Iterable, Sequence

from gangyard.manifests.findings import closest, quoted
from gangyard.manifests.kinds import DEFAULT_NAMESPACE
from gangyard.model.queues import (
    ClusterQueue,
    Flavor,
    FlavorQuotas,
    LocalQueue,
    Policy,
    Quota,
    ResourceGroup,
)
from gangyard.model.resources import GPU, Resources
from gangyard.model.selectors import Toleration

_DEFAULT_QUEUE = "default"
_WHOLE_CLUSTER = "whole-cluster"


class QueueFinder:
    """Its methods raise ValueError with the cause."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._local = {(q.namespace, q.name): q for q in policies if isinstance(q, LocalQueue)}
        self._cluster = [q.name for q in policies if isinstance(q, ClusterQueue)]
        self._none_given = not self._local and not self._cluster
        self._made: dict[tuple[str, str], LocalQueue] = {}

    def for_manifest(self, namespace: str, name: str) -> LocalQueue:
        if found := self._local.get((namespace, name)):
            return found
        if self._none_given and name == _DEFAULT_QUEUE:
            return self._make(namespace, name, _WHOLE_CLUSTER)
        raise ValueError(f"LocalQueue {quoted(name)} does not exist in namespace {namespace}")

    def for_trace(self, text: str) -> LocalQueue:
        """`text` is empty, NAMESPACE/NAME, or the name of a LocalQueue or else a ClusterQueue."""
        queues = list(self._local.values())
        if not text:
            if self._none_given:
                return self._make(DEFAULT_NAMESPACE, _DEFAULT_QUEUE, _WHOLE_CLUSTER)
            if len(queues) == 1:
                return queues[0]
            if len(self._cluster) == 1:
                return self._way_into(self._cluster[0])
            raise ValueError(f"the job needs a queue, as there are several: {self._choices()}")
        matches = [queue for queue in queues if text in (queue.name, _key(queue))]
        if len(matches) > 1:
            raise ValueError(f"{quoted(text)} may be {' or '.join(map(_key, matches[:5]))}")
        if matches:
            return matches[0]
        if text in self._cluster:
            return self._way_into(text)
        if self._none_given:
            raise ValueError(f"there is no queue {quoted(text)}: the manifests have no queues")
        guess = closest(text, [*map(_key, queues), *(q.name for q in queues), *self._cluster])
        hint = f"did you mean {guess}?" if guess else f"there are {self._choices()}"
        raise ValueError(f"there is no queue {quoted(text)}; {hint}")

    def made(self, capacity: Resources, requested: Iterable[str]) -> list[Policy]:
        """What the answers so far rely on, beyond the manifests."""
        policies: list[Policy] = list(self._made.values())
        if self._none_given and policies:
            quotas = {name: Quota(capacity.get(name, 0)) for name in sorted(requested)}
            group = ResourceGroup(tuple(quotas), (FlavorQuotas(_WHOLE_CLUSTER, quotas),))
            # Clouds taint their GPU nodes, and add this toleration to the pods that ask for GPUs.
            flavor = Flavor(_WHOLE_CLUSTER, tolerations=(Toleration(GPU, exists=True),))
            policies += [flavor, ClusterQueue(_WHOLE_CLUSTER, (group,), namespaces=())]
        return policies

    def _way_into(self, cluster_queue: str) -> LocalQueue:
        ways = (queue for queue in self._local.values() if queue.cluster_queue == cluster_queue)
        # No LocalQueue of the manifests can have a name with this mark.
        return next(ways, None) or self._make(DEFAULT_NAMESPACE, f"~{cluster_queue}", cluster_queue)

    def _make(self, namespace: str, name: str, cluster_queue: str) -> LocalQueue:
        return self._made.setdefault((namespace, name), LocalQueue(namespace, name, cluster_queue))

    def _choices(self) -> str:
        names = sorted(map(_key, self._local.values())) or self._cluster
        return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _key(queue: LocalQueue) -> str:
    return f"{queue.namespace}/{queue.name}"
