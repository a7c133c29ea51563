"""DRA devices that kube-scheduler has allocated, for our pods or anybody's."""

from collections.abc import Iterable, Mapping

from gangyard.model.resources import Resources
from gangyard.model.topology import Node
from gangyard.model.value import Value
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.occupancy import Occupant, beyond
from gangyard_placement.core.roster import Roster


class Allocation(Value, frozen=True):
    """One ResourceClaim. `pods` are the UIDs that it is reserved for."""

    uid: str
    devices: frozenset[str]
    pods: tuple[str, ...] = ()


class Allocations:
    """A device counts as part of a pod that uses it, so that the pod's slot covers it.

    `unused` is what the other allocated devices cost each node: their pods are coming or going.
    """

    def __init__(self, nodes: Mapping[str, Node], ledger: Ledger, roster: Roster) -> None:
        self.unused: dict[str, Resources] = {}
        self._nodes, self._ledger, self._roster = nodes, ledger, roster
        self._claims: dict[str, Allocation] = {}
        self._claims_of: dict[str, set[str]] = {}
        self._node_of: dict[str, str] = {}
        self._devices_of: dict[str, Mapping[str, str]] = {}

    def put(self, allocation: Allocation) -> None:
        """One without devices is forgotten."""
        former = self._claims.pop(allocation.uid, Allocation(allocation.uid, frozenset()))
        for device in former.devices:
            self._claims_of[device].remove(former.uid)
            if not self._claims_of[device]:
                del self._claims_of[device]
        if allocation.devices:
            self._claims[allocation.uid] = allocation
        for device in allocation.devices:
            self._claims_of.setdefault(device, set()).add(allocation.uid)
        touched = (former.devices | allocation.devices) & self._node_of.keys()
        self._roster.stirred_nodes.update(self._node_of[device] for device in touched)

    def nodes_changed(self, names: Iterable[str]) -> None:
        for name in names:
            for device in self._devices_of.get(name, ()):
                if self._node_of.get(device) == name:
                    del self._node_of[device]
            devices = self._nodes[name].devices if name in self._nodes else {}
            if devices or name in self._devices_of:
                self._devices_of[name] = devices
                self._node_of |= dict.fromkeys(devices, name)

    def recount(self, names: set[str]) -> set[str]:
        """Returns the nodes where unused devices have come free."""
        relieved = set()
        for name in self._devices_of.keys() & names:
            taken = self._devices_by_user(name)
            node = self._nodes.get(name, Node(name, {}))
            for occupant in self._roster.occupancy.on(name):
                occupant.devices = node.claimed(taken.get(occupant, frozenset()))
                self._roster.recharge(occupant)
            before, now = self.unused.pop(name, {}), node.claimed(taken.get(None, frozenset()))
            self._ledger.charge(before, {name: 1}, -1)
            self._ledger.charge(now, {name: 1})
            if now:
                self.unused[name] = now
            if beyond(before, now):
                relieved.add(name)
        return relieved

    def _devices_by_user(self, name: str) -> dict[Occupant | None, set[str]]:
        taken: dict[Occupant | None, set[str]] = {}
        for device in self._devices_of[name].keys() & self._claims_of.keys():
            uids = sorted(pod for uid in self._claims_of[device] for pod in self._claims[uid].pods)
            users = (self._roster.occupants.get(uid) for uid in uids)
            user = next((each for each in users if each and each.node == name), None)
            taken.setdefault(user, set()).add(device)
        return taken
