"""A ResourceClaim, cut down to the devices that it holds."""

import msgspec

from gangyard.kube.client import api_path
from gangyard.model.topology import device_id
from gangyard_placement.core.allocations import Allocation

RESOURCE_CLAIMS = api_path("resource.k8s.io/v1", "resourceclaims")


class _Named(msgspec.Struct):
    uid: str


class _Result(msgspec.Struct, rename="camel"):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Devices(msgspec.Struct):
    results: list[_Result] = []


class _Allocation(msgspec.Struct):
    devices: _Devices = msgspec.field(default_factory=_Devices)


class _Status(msgspec.Struct, rename="camel"):
    allocation: _Allocation = msgspec.field(default_factory=_Allocation)
    reserved_for: list[_Named] = []


class ResourceClaim(msgspec.Struct):
    metadata: _Named
    status: _Status = msgspec.field(default_factory=_Status)


def read_allocation(claim: ResourceClaim) -> Allocation:
    results = claim.status.allocation.devices.results
    return Allocation(
        claim.metadata.uid,
        frozenset(device_id(r.driver, r.pool, r.device) for r in results if not r.admin_access),
        tuple(consumer.uid for consumer in claim.status.reserved_for),
    )
