"""Placement and topology on a real API server, and pod sets read from real templates."""

from contextlib import asynccontextmanager

from gangyard.kube.client import connect
from gangyard.manifests import Defaults, translate_object
from gangyard.model.placement import Sync
from gangyard.runtime.server import serving
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.manifests.samples import workload
from tests.placement.caller import Caller
from tests.topology.support import ANY_PORT


@asynccontextmanager
async def running(cluster):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        topology = TopologyService.kubernetes(kube)
        placement = PlacementService(topology, kube)
        async with serving(ANY_PORT, [topology, placement]):
            admission = Caller(placement)
            await admission.send(Sync(()))
            yield admission, placement
            placement.core.check_invariants()


def pod_set_of(template, count=1):
    spec = translate_object(workload({"template": template, "count": count}), Defaults()).spec
    assert not spec.unsupported
    return spec.pod_sets[0]
