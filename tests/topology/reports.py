"""Manifests that say what is inside nodes, as their exporters and drivers write them."""

from gangyard.manifests import KINDS, Defaults, Document, translate
from gangyard.manifests.cards import DEVICE_CONFIG, REGISTER_ANNOTATION
from gangyard.model.inventory import Report
from gangyard.model.topology import Node
from gangyard_topology.core.topology import TopologyCore
from tests.topology.support import node

DRIVER = "gpu.nvidia.com"
IS_GPU = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
MIG_CONFIG = """
nvidia:
  deviceSplitCount: 10
  gpuMemoryFactor: 2
  knownMigGeometries:
  - models: ["A30"]
    allowedGeometries:
    - group: group1
      geometries: [{name: 1g.6gb, memory: 6144, count: 4}]
  - models: ["A100-SXM4-40GB", "A100-PCIE-40GB"]
    allowedGeometries:
    - group: group2
      geometries:
      - {name: 2g.10gb, memory: 10240, count: 3}
      - {name: 1g.5gb, memory: 5120, count: 1}
"""


def manifest(kind, name, **fields):
    head = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": name}}
    return head | fields


def zone(name, kind="Node", /, **resources):
    """Each resource is its capacity, allocatable and available."""
    keys = ("capacity", "allocatable", "available")
    listed = [
        {"name": resource} | dict(zip(keys, map(str, amounts), strict=True))
        for resource, amounts in resources.items()
    ]
    return {"name": name, "type": kind, "resources": listed}


def resource_topology(name, zones=None, old=(), **attributes):
    return manifest(
        "NodeResourceTopology",
        name,
        zones=[zone("node-0", gpu=(4, 4, 3))] if zones is None else zones,
        topologyPolicies=list(old),
        attributes=[{"name": key, "value": value} for key, value in attributes.items()],
    )


def numatopology(name, free="0-7", reserved="0", cpu_manager="static"):
    """Two sockets of two cores. CPU n + 4 is the second thread of CPU n's core."""
    detail = {str(n): {"numa": n % 4 // 2, "socket": n % 4 // 2, "core": n % 4} for n in range(8)}
    spec = {
        "policies": {"CPUManagerPolicy": cpu_manager, "TopologyManagerPolicy": "restricted"},
        "resReserved": {"cpu": reserved},
        "numares": {"cpu": {"allocatable": free, "capacity": 8}},
        "cpuDetail": {n: {k: v for k, v in cpu.items() if v} for n, cpu in detail.items()},
    }
    return manifest("Numatopology", name, spec=spec)


def vgpu_node(name, register, number="20"):
    body = node(name)
    body["metadata"]["annotations"] = {REGISTER_ANNOTATION: register}
    body["status"] = {"allocatable": {"volcano.sh/vgpu-number": number}}
    return body


def device_config(text=MIG_CONFIG, namespace="kube-system"):
    body = manifest("ConfigMap", DEVICE_CONFIG, data={"device-config.yaml": text})
    body["metadata"]["namespace"] = namespace
    return body


def device_class(name, *expressions, created=None):
    selectors = [{"cel": {"expression": expression}} for expression in expressions]
    body = manifest("DeviceClass", name, spec={"selectors": selectors})
    if created:
        body["metadata"]["creationTimestamp"] = created
    return body


def device(name, kind="gpu", **fields):
    return {"name": name, "attributes": {"type": {"string": kind}}} | fields


def resource_slice(name, node_name, devices, generation=1, count=1, **spec):
    pool = {"name": node_name or "shared", "generation": generation, "resourceSliceCount": count}
    devices = [device(each) if isinstance(each, str) else each for each in devices]
    spec = {"driver": DRIVER, "pool": pool, "devices": devices} | spec
    return manifest(
        "ResourceSlice", name, spec=spec | ({"nodeName": node_name} if node_name else {})
    )


def read(*bodies):
    return translate([Document(body) for body in bodies], Defaults())


def put(core, *bodies):
    entries = read(*bodies).entries
    update = core.apply(
        nodes=[entry.value for entry in entries if isinstance(entry.value, Node)],
        reports={(e.ref.kind, e.ref.name): e.value for e in entries if isinstance(e.value, Report)},
    )
    core.check_invariants()
    return update


def published(*bodies):
    """The first node that these manifests give."""
    return put(TopologyCore(1), *bodies).nodes[0]
