"""Which nodes each partition has, and so which partitions a grant has."""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from gangyard.kube.client import Kube
from gangyard.manifests import KINDS
from gangyard.manifests.tpu.keys import (
    BLOCK_LABEL,
    SLICE_CONTROLLER,
    SUB_BLOCK,
    SUB_SLICES,
    TOPOLOGY_LABEL,
    partition_id_label,
)
from gangyard.model.tiling import Tiling
from gangyard.model.workloads import PodSetGrant, Workload
from gangyard_admission.shell.kubernetes.collection import Collection
from gangyard_admission.shell.kubernetes.tpu.state import Partition, Unit, Wiring

_LABELS = tuple(map(partition_id_label, (SUB_BLOCK, *SUB_SLICES)))


class _Metadata(msgspec.Struct, gc=False):
    name: str
    labels: dict[str, str] = {}


class _Node(msgspec.Struct, gc=False):
    metadata: _Metadata


class Partitions:
    def __init__(
        self, kube: Kube, on_change: Callable[[], None], on_outage: Callable[[str], None]
    ) -> None:
        self.members: dict[Partition, set[str]] = {}
        self.nodes = Collection(
            kube,
            KINDS["Node"],
            _Node,
            self._on_node,
            params={"labelSelector": BLOCK_LABEL},
            on_outage=on_outage,
        )
        self._on_change = on_change

    def units(self, workload: Workload) -> tuple[Unit, ...]:
        return tuple(
            self._unit(part.name, index, tiling, part.nodes[first : first + tiling.unit_pods])
            for part, tiling in tiled_parts(workload)
            for index, first in enumerate(range(0, part.count, tiling.unit_pods))
        )

    def _unit(self, pod_set: str, index: int, tiling: Tiling, nodes: Sequence[str]) -> Unit:
        ids: dict[str, None] = {}
        unlabelled, announced = [], True
        for name in filter(None, nodes):
            labels = _labels(self.nodes.get("", name))
            announced &= labels.get(TOPOLOGY_LABEL) == tiling.kind
            if value := labels.get(tiling.levels[-1]):
                ids[value] = None
            else:
                unlabelled.append(name)
        size = tiling.unit_pods // tiling.tile_pods
        wiring = Wiring(tiling.kind, tuple(ids))
        return Unit(pod_set, index, wiring, size, tuple(unlabelled), announced)

    def _on_node(self, old: _Node | None, new: _Node | None) -> None:
        node = new or old
        if node is None or _labels(old) == _labels(new):
            return
        before, after = _partitions(old), _partitions(new)
        for partition in before - after:
            self.members[partition].remove(node.metadata.name)
            if not self.members[partition]:
                del self.members[partition]
        for partition in after - before:
            self.members.setdefault(partition, set()).add(node.metadata.name)
        self._on_change()


def tiled_parts(workload: Workload) -> Iterator[tuple[PodSetGrant, Tiling]]:
    if grant := workload.status.grant:
        tilings = {
            each.name: each.tiling for each in grant.former_pod_sets or workload.spec.pod_sets
        }
        for part in grant.pod_sets:
            tiling = tilings.get(part.name)
            if part.count and tiling and tiling.formed_by == SLICE_CONTROLLER:
                yield part, tiling


def _labels(node: _Node | None) -> dict[str, str]:
    return node.metadata.labels if node else {}


def _partitions(node: _Node | None) -> set[Partition]:
    labels = _labels(node)
    return {(label, labels[label]) for label in _LABELS if labels.get(label)}
