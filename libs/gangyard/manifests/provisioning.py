"""ProvisioningRequestConfig: how an admission check asks the cluster autoscaler for nodes."""

from typing import Literal

import msgspec

from gangyard.manifests.findings import Findings
from gangyard.manifests.kinds import ObjectRef
from gangyard.manifests.metadata import Object
from gangyard.manifests.names import KEY, NAME
from gangyard.manifests.shapes import Count, Shape
from gangyard.model.value import Value

PROVISIONING_CONFIG = "ProvisioningRequestConfig"


class ProvisioningConfig(Value, frozen=True):
    """Without `managed_resources`, every pod set is provisioned.

    `selector_details` has, for a node selector's key, the autoscaler's detail that is its value.
    """

    ref: ObjectRef
    provisioning_class: str
    parameters: dict[str, str] = {}
    managed_resources: tuple[str, ...] = ()
    retry_limit: int = 3
    backoff_base_seconds: int = 60
    backoff_max_seconds: int = 1800
    selector_details: dict[str, str] = {}
    merge_policy: str = ""


class _Retries(Shape):
    backoff_limit_count: Count = 3
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 1800


class _SelectorUpdate(Shape):
    key: str
    value_from_provisioning_class_detail: str


class _Updates(Shape):
    node_selector: list[_SelectorUpdate] = []


class _Spec(Shape):
    provisioning_class_name: str
    parameters: dict[str, str] = {}
    managed_resources: list[str] = []
    retry_strategy: _Retries = msgspec.field(default_factory=_Retries)
    pod_set_updates: _Updates = msgspec.field(default_factory=_Updates)
    pod_set_merge_policy: Literal[
        "", "IdenticalPodTemplates", "IdenticalWorkloadSchedulingRequirements"
    ] = ""


class ProvisioningConfigShape(Object):
    spec: _Spec


def read_provisioning_config(
    shape: ProvisioningConfigShape, findings: Findings
) -> ProvisioningConfig:
    spec, updates = shape.spec, shape.spec.pod_set_updates.node_selector
    NAME.check(spec.provisioning_class_name, "spec.provisioningClassName", findings)
    findings.at_most(100, len(spec.parameters), "spec.parameters")
    findings.at_most(100, len(spec.managed_resources), "spec.managedResources")
    findings.at_most(8, len(updates), "spec.podSetUpdates.nodeSelector")
    for index, resource in enumerate(spec.managed_resources):
        KEY.check(resource, f"spec.managedResources[{index}]", findings)
    for index, update in enumerate(updates):
        KEY.check(update.key, f"spec.podSetUpdates.nodeSelector[{index}].key", findings)
    return ProvisioningConfig(
        ref=ObjectRef(PROVISIONING_CONFIG, "", shape.metadata.name),
        provisioning_class=spec.provisioning_class_name,
        parameters=spec.parameters,
        managed_resources=tuple(spec.managed_resources),
        retry_limit=spec.retry_strategy.backoff_limit_count,
        backoff_base_seconds=spec.retry_strategy.backoff_base_seconds,
        backoff_max_seconds=spec.retry_strategy.backoff_max_seconds,
        selector_details={each.key: each.value_from_provisioning_class_detail for each in updates},
        merge_policy=spec.pod_set_merge_policy,
    )
