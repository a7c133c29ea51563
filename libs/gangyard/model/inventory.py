"""Reports on what is inside nodes, which the topology service joins to its Nodes."""

from fractions import Fraction

from gangyard.model.devices import Geometry, Numa
from gangyard.model.value import Value

DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"


def class_resource(device_class: str) -> str:
    """The resource that counts a DeviceClass's devices."""
    return DEVICE_CLASS_PREFIX + device_class


class ZoneReport(Value, frozen=True):
    """A report that covers `only_cpus` counts where the node has no other."""

    node: str
    numa: Numa
    only_cpus: bool = False


class MigModel(Value, frozen=True):
    """The geometries of each card whose model contains one of `names`."""

    names: tuple[str, ...]
    geometries: tuple[Geometry, ...]


class CardConfig(Value, frozen=True):
    """The vGPU device plugin's settings. The first MIG model that matches a card counts."""

    mig_models: tuple[MigModel, ...] = ()
    unit_mib: int = 1


class DeviceClass(Value, frozen=True):
    """Selects the DRA devices that pass every CEL expression. `created` sorts as time does."""

    name: str
    selectors: tuple[str, ...] = ()
    created: str = ""


class Device(Value, frozen=True):
    """A DRA device. `node` is empty unless it belongs to a single one.

    Attributes and capacity are by domain, then by name. A version is None: it can't be compared.
    """

    driver: str
    name: str
    node: str = ""
    attributes: dict[str, dict[str, str | int | bool | None]] = {}
    capacity: dict[str, dict[str, Fraction]] = {}
    partitionable: bool = False
    tainted: bool = False


class DeviceSlice(Value, frozen=True):
    """One of the `slice_count` parts of a generation of a driver's pool."""

    driver: str
    pool: str
    generation: int
    slice_count: int
    devices: tuple[Device, ...] = ()


Report = ZoneReport | CardConfig | DeviceClass | DeviceSlice
