"""Short ways to write the messages that take the most typing."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from gangyard.admission.v1.admission_pb2 import SubmitWorkloadRequest, WorkloadSpec
from gangyard.common.v1.common_pb2 import ManifestFile, PodSet, Toleration, TopologyRequest
from gangyard.errors import InvalidInputError
from gangyard.model.resources import CPU, GPU


def pod_set(
    count: int = 1,
    *,
    gpus: int | None = None,
    cpu: str | float | None = None,
    memory: str | int | None = None,
    requests: Mapping[str, str | float] | None = None,
    name: str = "",
    min_count: int | None = None,
    node_selector: Mapping[str, str] | None = None,
    tolerations: Iterable[Toleration] = (),
    required_tier: str | int | None = None,
    preferred_tier: str | int | None = None,
    tree: str = "",
) -> PodSet:
    """`count` identical pods. Amounts are for one pod; `gpus` stands for nvidia.com/gpu."""
    _check_int32(count=count, min_count=min_count)
    amounts = {resource: str(amount) for resource, amount in (requests or {}).items()}
    for resource, amount in ((GPU, gpus), (CPU, cpu), ("memory", memory)):
        if amount is not None:
            if resource in amounts:
                raise InvalidInputError(f"{resource} is requested twice")
            amounts[resource] = str(amount)
    return PodSet(
        name=name,
        count=count,
        requests=amounts,
        min_count=min_count,
        node_selector=node_selector,
        tolerations=tolerations,
        topology=_topology(required_tier, preferred_tier, tree),
    )


def _check_int32(**fields: int | None) -> None:
    for field, value in fields.items():
        if value is not None and not -(2**31) <= value < 2**31:
            raise InvalidInputError(f"{field}: {value} does not fit a 32-bit integer")


def _topology(
    required: str | int | None, preferred: str | int | None, tree: str
) -> TopologyRequest | None:
    if required is not None and preferred is not None:
        raise InvalidInputError("give a required tier or a preferred tier, not both")
    tier = preferred if required is None else required
    if tier is None:
        return TopologyRequest(tree=tree) if tree else None
    if isinstance(tier, str):
        return TopologyRequest(tier_name=tier, required=required is not None, tree=tree)
    _check_int32(tier=tier)
    return TopologyRequest(tier_number=tier, required=required is not None, tree=tree)


def submission(
    name: str,
    *pod_sets: PodSet,
    queue: str = "",
    namespace: str = "",
    priority: int | None = None,
    priority_class: str = "",
    max_run_seconds: int | None = None,
    lease_seconds: int | None = None,
    labels: Mapping[str, str] | None = None,
) -> SubmitWorkloadRequest:
    """A gang of these pod sets. An empty queue or namespace is the one named "default"."""
    _check_int32(priority=priority, max_run_seconds=max_run_seconds, lease_seconds=lease_seconds)
    spec = WorkloadSpec(
        queue=queue,
        pod_sets=pod_sets,
        priority=priority,
        priority_class=priority_class,
        max_run_seconds=max_run_seconds,
        lease_seconds=lease_seconds,
    )
    return SubmitWorkloadRequest(namespace=namespace, name=name, labels=labels, spec=spec)


def manifest_files(*paths: str | PathLike[str]) -> list[ManifestFile]:
    """Reads files, and the manifests in and below folders, for `apply`."""
    # Imported late: the package brings the YAML parser, which only the server needs.
    from gangyard.manifests import read_files

    return [ManifestFile(name=f.name, content=f.content) for f in read_files(map(Path, paths))]
