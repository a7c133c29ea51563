"""Whether a new pod may come to need kube-scheduler, which has to be settled as it is created."""

from gangyard.errors import UnavailableError
from gangyard.manifests import ObjectRef
from gangyard.manifests.paths import read
from gangyard.manifests.policies import PROVISIONING_CONTROLLER
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog

_KINDS = ("LocalQueue", "ClusterQueue", "ResourceFlavor", "AdmissionCheck")


def leads_to_deferred(catalog: Catalog, namespace: str, queue: str) -> bool:
    """A queue that does not exist yet may get any flavor and check of the cluster."""
    if not all(catalog.collections[kind].synced.is_set() for kind in _KINDS):
        raise UnavailableError("Gangyard is starting")
    name = read(catalog.body(ObjectRef("LocalQueue", namespace, queue)), ("spec", "clusterQueue"))
    if body := catalog.body(ObjectRef("ClusterQueue", "", name or "")):
        groups = read(body, ("spec", "resourceGroups")) or ()
        rules = read(body, ("spec", "admissionChecksStrategy", "admissionChecks")) or ()
        flavors = [each.get("name") for group in groups for each in group.get("flavors", ())]
        checks = [catalog.body(ObjectRef("AdmissionCheck", "", e.get("name", ""))) for e in rules]
    else:
        flavors = [each["metadata"]["name"] for each in catalog.collections["ResourceFlavor"]]
        checks = list(catalog.collections["AdmissionCheck"])
    return any((flavor := catalog.flavor(name)) and flavor.deferred for name in flavors) or any(
        read(check, ("spec", "controllerName")) == PROVISIONING_CONTROLLER for check in checks
    )
