"""What shadow mode may not read: it can't start without some kinds, and names the others."""

import asyncio
from contextlib import aclosing
from http import HTTPStatus

import msgspec
import structlog

from gangyard.errors import GangyardError, PreconditionError
from gangyard.kube.client import ApiError, Kube, api_path
from gangyard.kube.objects import find
from gangyard.manifests import KINDS
from gangyard.manifests.kinds import group_of
from gangyard.runtime.series import Readings
from gangyard_admission.shell.metrics.own import FORBIDDEN

log = structlog.get_logger()

_KUEUE = KINDS["Workload"].api_version
_ESSENTIAL = (
    *(api_path("v1", plural) for plural in ("nodes", "pods", "namespaces")),
    *(api_path(_KUEUE, each) for each in ("workloads", "clusterqueues", "localqueues")),
    api_path(_KUEUE, "resourceflavors"),
    *(api_path(KINDS["Queue"].api_version, each) for each in ("podgroups", "queues")),
)
_VOLUMES = "limits that volumes put on where pods run are not seen"
_DEVICES = "devices that are claimed through DRA are not seen"
_ZONES = "nodes' NUMA zones are not seen"
_TREES = "network trees may be missing, and gangs that ask for one then never fit"
_PRIORITIES = "a job that names one of these classes may get the wrong priority, or be refused"
_LOSSES = {
    "cohorts": "a cohort's own quota and its parent are not seen",
    "admissionchecks": "queues that have admission checks count as inactive",
    "limitranges": "pods' default requests are not seen",
    "runtimeclasses": "the overhead of waiting pods is not seen",
    "configmaps": "Volcano's settings for shared GPUs, and closed supernodes, are not seen",
    **dict.fromkeys(("priorityclasses", "workloadpriorityclasses"), _PRIORITIES),
    **dict.fromkeys(("topologies", "hypernodes"), _TREES),
    **dict.fromkeys(("noderesourcetopologies", "numatopologies"), _ZONES),
    **dict.fromkeys(("resourceclaims", "resourceclaimtemplates"), _DEVICES),
    **dict.fromkeys(("resourceslices", "deviceclasses"), _DEVICES),
    **dict.fromkeys(("persistentvolumes", "persistentvolumeclaims", "storageclasses"), _VOLUMES),
    **dict.fromkeys(("csinodes", "csidrivers", "csistoragecapacities"), _VOLUMES),
}
_ROUND_SECONDS = 5


async def require_sight(kube: Kube) -> None:
    """Tries each list and watch, as asking for an access review would be a write."""
    group = await find(kube, f"/apis/{group_of(_KUEUE)}")
    if group and all(each["groupVersion"] != _KUEUE for each in group["versions"]):
        raise PreconditionError(
            f"the cluster's Kueue does not serve {_KUEUE}: shadow mode needs Kueue 0.15 or later"
        )
    if lacking := list(filter(None, await asyncio.gather(*(_lack(kube, p) for p in _ESSENTIAL)))):
        raise PreconditionError(
            f"shadow mode can't see the cluster: its account may not {', '.join(lacking)}. "
            "Grant it get, list and watch on these in all namespaces"
        )


async def _lack(kube: Kube, path: str) -> str:
    verb = "list"
    try:
        page = msgspec.json.decode(await kube.call("GET", path, params={"limit": "1"}))
        verb, version = "watch", page["metadata"]["resourceVersion"]
        params = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "1"}
        async with aclosing(kube.stream(path, params, 30)) as lines:
            await anext(lines, None)
    except ApiError as error:
        if error.status == HTTPStatus.FORBIDDEN:
            return f"{verb} {_resource(path)}" if await _is_served(kube, path) else ""
        if error.status != HTTPStatus.NOT_FOUND:
            raise PreconditionError(f"can't {verb} {_resource(path)}: {error}") from error
    return ""


async def _is_served(kube: Kube, path: str) -> bool:
    """The API server forbids a kind before it looks whether it has it."""
    if not path.startswith("/apis/"):
        return True
    listing = await find(kube, "/".join(path.split("/")[:4])) or {"resources": ()}
    return any(each["name"] == path.rpartition("/")[2] for each in listing["resources"])


def _resource(path: str) -> str:
    steps = path.split("/")
    return f"{steps[-1]}.{steps[2]}" if steps[1] == "apis" else steps[-1]


class BlindSpots:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._served: dict[str, bool] = {}
        self._resources: set[str] = set()

    @property
    def warnings(self) -> list[str]:
        return list(map(_warning, sorted(self._resources)))

    def lost(self) -> list[str]:
        """The kinds without which nothing can be judged, and that it does not follow now."""
        broken = self._resources.union(map(_resource, self._kube.outdated.values()))
        return sorted(broken.intersection(map(_resource, _ESSENTIAL)))

    async def look(self) -> None:
        for path in self._kube.forbidden - self._served.keys():
            self._served[path] = await _is_served(self._kube, path)
        resources = {_resource(path) for path in self._kube.forbidden if self._served.get(path)}
        for resource in sorted(resources - self._resources):
            log.warning(_warning(resource))
        self._resources = resources

    async def run(self) -> None:
        while True:
            try:
                await self.look()
            except GangyardError as error:
                log.warning("can't tell which kinds the cluster has", error=str(error))
            await asyncio.sleep(_ROUND_SECONDS)

    async def read_metrics(self) -> Readings:
        readings = Readings()
        for resource in self._resources:
            readings.add(FORBIDDEN, (resource,), 1)
        return readings


def _warning(resource: str) -> str:
    loss = _LOSSES.get(resource.partition(".")[0], "these objects are not seen")
    return f"shadow mode may not list and watch {resource}: {loss}"
