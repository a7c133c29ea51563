"""Says which provisioning AdmissionChecks can work, in their Active condition."""

from collections.abc import Callable

from gangyard.manifests import ProvisioningConfig
from gangyard.manifests.kinds import KUEUE_GROUP
from gangyard.manifests.policies import PROVISIONING_CONTROLLER
from gangyard.manifests.provisioning import PROVISIONING_CONFIG
from gangyard_admission.shell.kubernetes.admission_checks import Activity, OwnChecks
from gangyard_admission.shell.kubernetes.provisioning.requests import REQUEST
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog


class ProvisioningChecks(OwnChecks):
    """`is_served` says whether the cluster has the autoscaler's CRD; None if not known yet."""

    def __init__(self, catalog: Catalog, is_served: Callable[[], bool | None]) -> None:
        super().__init__(catalog, PROVISIONING_CONTROLLER, self._activity)
        self._catalog = catalog
        self._is_served = is_served
        catalog.listen((PROVISIONING_CONFIG,), self.review)

    def config(self, name: str) -> ProvisioningConfig | None:
        check = self.get(name)
        ref = check["spec"].get("parameters", {}) if check else {}
        if (ref.get("apiGroup"), ref.get("kind")) != (KUEUE_GROUP, PROVISIONING_CONFIG):
            return None
        return self._catalog.defaults.provisioning_config(ref["name"])

    def _activity(self, name: str) -> Activity | None:
        if (served := self._is_served()) is None:
            return None
        if not served:
            message = f"The cluster does not serve {REQUEST.kind} of {REQUEST.api_version}"
            return Activity(False, "ProvisioningRequestNotServed", message)
        if self.config(name) is None:
            message = f"spec.parameters must name a {PROVISIONING_CONFIG} that exists"
            return Activity(False, "BadParametersRef", message)
        return Activity(True, "Active", "It asks the cluster autoscaler for nodes")
