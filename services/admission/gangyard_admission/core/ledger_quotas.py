"""What each queue may hold of each accelerator before it counts as borrowing."""

from collections.abc import Callable, Mapping

from gangyard.model.queues import SHARED_FLAVOR
from gangyard.model.resources import counts_accelerators
from gangyard_admission.core.ledger import Entitle, QueuePool
from gangyard_admission.core.registry import Registry


class Entitlements:
    def __init__(self, registry: Registry, settle_policy: Callable[[], None]) -> None:
        self._registry = registry
        self._settle_policy = settle_policy
        self._revision: int | None = None

    def changes(self, known: Mapping[QueuePool, int], afresh: bool = False) -> list[Entitle]:
        """Unless `afresh`, `known` must have all earlier answers in it."""
        self._settle_policy()
        directory = self._registry.directory
        quotas: dict[QueuePool, int | None] = {}
        if afresh or directory.quota_revision != self._revision:
            self._revision = directory.quota_revision
            quotas = self._nominal(known)
        quotas.update(self._shares())
        now = self._registry.now
        return [Entitle(now, pool, n) for pool, n in quotas.items() if known.get(pool) != n]

    def _nominal(self, known: Mapping[QueuePool, int]) -> dict[QueuePool, int | None]:
        queues = self._registry.directory.queues
        quotas: dict[QueuePool, int | None] = {}
        for pool in known:
            if pool[0] not in queues:
                quotas[pool] = None
            elif pool[1] != SHARED_FLAVOR:
                quotas[pool] = 0
        for name, queue in queues.items():
            for (flavor, resource), quota in queue.quotas.items():
                if counts_accelerators(resource):
                    quotas[name, flavor, resource] = quota.nominal
        return quotas

    def _shares(self) -> dict[QueuePool, int]:
        """None until placement has told of the nodes, so that the last ones known still count."""
        tree = self._registry.directory.shared
        leaves = [leaf for leaf in tree.leaves if leaf.wanted]
        if not leaves:
            return {}
        tree.refresh()
        return {
            (leaf.name, SHARED_FLAVOR, resource): leaf.branch.share.get(resource, 0)
            for resource in filter(counts_accelerators, tree.total)
            for leaf in leaves
            if leaf.wanted.get(resource)
        }
