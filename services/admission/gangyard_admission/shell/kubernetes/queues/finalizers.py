"""Keeps a deleted ClusterQueue or flavor until no workload holds quota in it."""

from gangyard.kube.labels import IN_USE_FINALIZER
from gangyard.manifests import ObjectRef
from gangyard.model.workloads import Workload
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import key_of
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.work_queue import WorkQueue

GUARDED_KINDS = ("ClusterQueue", "ResourceFlavor")

_RECHECK_SECONDS = 1.0
_WRITERS = 4


async def holders_of(engine: Engine, ref: ObjectRef) -> list[Workload]:
    async with engine.turn() as core:
        if ref.kind == "ClusterQueue":
            return core.holders(cluster_queue=ref.name)
        return core.holders(flavor=ref.name)


class Finalizers:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._engine = engine
        self._catalog = catalog
        self._work = WorkQueue(self._tend, _WRITERS)
        catalog.listen(GUARDED_KINDS, self._work.add)

    async def run(self) -> None:
        await self._work.run()

    async def _tend(self, ref: ObjectRef) -> None:
        body = self._catalog.body(ref)
        if body is None:
            return
        metadata = body["metadata"]
        finalizers, deleted = metadata.get("finalizers", []), "deletionTimestamp" in metadata
        if deleted != (IN_USE_FINALIZER in finalizers):
            return
        if deleted and await holders_of(self._engine, ref):
            self._work.add_later(ref, _RECHECK_SECONDS)
            return
        others = [each for each in finalizers if each != IN_USE_FINALIZER]
        await self._catalog.collections[ref.kind].patch(
            key_of(body),
            {"metadata": {"finalizers": others if deleted else [*others, IN_USE_FINALIZER]}},
            version=metadata["resourceVersion"],
        )
