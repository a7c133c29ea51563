"""Reads a Kueue Configuration."""

from fractions import Fraction
from typing import Any, Literal

import msgspec

from gangyard.manifests.durations import Duration, read_milliseconds
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.names import KEY, LABEL_VALUE, NAME
from gangyard.manifests.quantities import Quantity, read_fraction
from gangyard.manifests.selectors import SelectorShape, read_selector
from gangyard.manifests.shapes import Count, Shape
from gangyard.model.inventory import class_resource
from gangyard.model.selectors import NAMESPACE_NAME_LABEL, Requirement, Selector
from gangyard.model.settings import ReadinessPolicy, ShareRule, Transformation, UsageDecay

NO_EFFECT = "has no effect in Gangyard"
_READINESS_GATE = "DisableWaitForPodsReady"


class _FairSharing(Shape):
    preemption_strategies: list[Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]] = []


class _FairSharingV1beta1(_FairSharing):
    enable: bool = False


class _UsageDecay(Shape):
    usage_half_life_time: Duration = "0"
    usage_sampling_interval: Duration = "0"
    resource_weights: dict[str, float] = {}


class _Requeuing(Shape):
    timestamp: Literal["Eviction", "Creation"] = "Eviction"
    backoff_limit_count: Count | None = None
    backoff_base_seconds: Count = 60
    backoff_max_seconds: Count = 3600


class _Readiness(Shape):
    timeout: Duration = "0"
    recovery_timeout: Duration = None
    block_admission: bool = False
    requeuing_strategy: _Requeuing = msgspec.field(default_factory=_Requeuing)


class _ReadinessV1beta1(_Readiness):
    enable: bool = False
    timeout: Duration = "5m"
    block_admission: bool = True


class _Transformation(Shape):
    input: str
    strategy: Literal["Retain", "Replace"] = "Retain"
    multiply_by: str = ""
    outputs: dict[str, Quantity] = {}


class _ClassMapping(Shape):
    name: str
    device_class_names: list[str]
    sources: list[Any] = []


class _Resources(Shape):
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"
    exclude_resource_prefixes: list[str] = []
    transformations: list[_Transformation] = []
    device_class_mappings: list[_ClassMapping] = []


class _Integrations(Shape):
    unread = "frameworks externalFrameworks podOptions"

    label_keys_to_copy: list[str] = []


class _WorkloadRetention(Shape):
    after_finished: Duration = None
    after_deactivated_by_kueue: Duration = None


class _Retention(Shape):
    workloads: _WorkloadRetention = msgspec.field(default_factory=_WorkloadRetention)


class ConfigurationShape(Shape):
    api_version: str = ""
    kind: str = ""
    metadata: Any = None


class KueueShape(ConfigurationShape):
    unread = """webhook leaderElection metrics health pprofBindAddress controller tls
        internalCertManagement clientConnection multiKueue visibilityServer queueVisibility"""

    namespace: str = ""
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: SelectorShape | None = None
    fair_sharing: _FairSharing | None = None
    admission_fair_sharing: _UsageDecay | None = None
    wait_for_pods_ready: _Readiness | None = None
    resources: _Resources = msgspec.field(default_factory=_Resources)
    integrations: _Integrations = msgspec.field(default_factory=_Integrations)
    object_retention_policies: _Retention = msgspec.field(default_factory=_Retention)
    feature_gates: dict[str, bool] = {}


class KueueV1beta1Shape(KueueShape):
    fair_sharing: _FairSharingV1beta1 | None = None
    wait_for_pods_ready: _ReadinessV1beta1 | None = None


def read_kueue(shape: KueueShape, findings: Findings) -> dict[str, Any]:
    for gate in shape.feature_gates:
        if gate != _READINESS_GATE:
            findings.warn(f"featureGates[{gate}]", NO_EFFECT)
    for index, key in enumerate(shape.integrations.label_keys_to_copy):
        KEY.check(key, f"integrations.labelKeysToCopy[{index}]", findings)
    resources = shape.resources
    return {
        "share_rules": _read_share_rules(shape.fair_sharing, findings),
        "usage_decay": _read_usage_decay(shape.admission_fair_sharing, findings),
        "readiness": _read_readiness(shape, findings),
        "excluded_prefixes": tuple(resources.exclude_resource_prefixes),
        "transformations": _read_transformations(resources, findings),
        "ignore_uncovered_resources": resources.quota_check_strategy == "IgnoreUndeclared",
        "manage_unlabelled_jobs": shape.manage_jobs_without_queue_name,
        "managed_namespaces": _read_managed_namespaces(shape, findings),
        "copied_label_keys": tuple(shape.integrations.label_keys_to_copy),
        **_read_retention(shape.object_retention_policies.workloads, findings),
    }


def _read_retention(shape: _WorkloadRetention, findings: Findings) -> dict[str, int]:
    given = {
        "finished_retention_ms": ("afterFinished", shape.after_finished),
        "deactivated_retention_ms": ("afterDeactivatedByKueue", shape.after_deactivated_by_kueue),
    }
    return {
        setting: read_milliseconds(text, f"objectRetentionPolicies.workloads.{field}", findings)
        for setting, (field, text) in given.items()
        if text is not None
    }


def _read_share_rules(shape: _FairSharing | None, findings: Findings) -> tuple[ShareRule, ...]:
    if shape is None:
        return ()
    both = (ShareRule.FINAL, ShareRule.INITIAL)
    rules = tuple(map(ShareRule, shape.preemption_strategies))
    if isinstance(shape, _FairSharingV1beta1):
        if not shape.enable:
            if rules:
                findings.warn("fairSharing", "has no effect without `enable: true`")
            return ()
        rules = rules or both
    if len(rules) != 1 and rules != both:
        findings.error(
            "fairSharing.preemptionStrategies",
            f"must list {both[0]}, {both[1]}, or both in that order",
        )
    return rules


def _read_usage_decay(shape: _UsageDecay | None, findings: Findings) -> UsageDecay | None:
    if shape is None:
        return None
    field = "admissionFairSharing"
    for name, weight in shape.resource_weights.items():
        if weight < 0:
            findings.error(f"{field}.resourceWeights[{name}]", "must not be negative")
    half_life = read_milliseconds(
        shape.usage_half_life_time, f"{field}.usageHalfLifeTime", findings
    )
    sampling = read_milliseconds(
        shape.usage_sampling_interval, f"{field}.usageSamplingInterval", findings
    )
    return UsageDecay(half_life, sampling or UsageDecay(0).sampling_ms, shape.resource_weights)


def _read_readiness(kueue: KueueShape, findings: Findings) -> ReadinessPolicy | None:
    field, shape = "waitForPodsReady", kueue.wait_for_pods_ready
    if kueue.feature_gates.get(_READINESS_GATE):
        if shape is not None:
            findings.warn(field, f"has no effect with the feature gate {_READINESS_GATE}")
        return None
    if shape is None:
        return ReadinessPolicy()
    if isinstance(shape, _ReadinessV1beta1) and not shape.enable:
        if shape != _ReadinessV1beta1():
            findings.warn(field, "has no effect without `enable: true`")
        return None
    timeout = (
        read_milliseconds(shape.timeout, f"{field}.timeout", findings)
        or ReadinessPolicy().timeout_ms
    )
    recovery = timeout
    if shape.recovery_timeout is not None:
        recovery = read_milliseconds(shape.recovery_timeout, f"{field}.recoveryTimeout", findings)
    requeuing = shape.requeuing_strategy
    return ReadinessPolicy(
        timeout_ms=timeout,
        recovery_timeout_ms=recovery,
        block_admission=shape.block_admission,
        requeue_at_back=requeuing.timestamp == "Eviction",
        backoff_base_ms=requeuing.backoff_base_seconds * 1000,
        backoff_max_ms=requeuing.backoff_max_seconds * 1000,
        backoff_limit=requeuing.backoff_limit_count,
    )


def _read_transformations(resources: _Resources, findings: Findings) -> tuple[Transformation, ...]:
    transformations = _read_class_mappings(resources.device_class_mappings, findings)
    for index, shape in enumerate(resources.transformations):
        field = f"resources.transformations[{index}]"
        if shape.input in transformations:
            findings.error(f"{field}.input", f"{quoted(shape.input)} is transformed twice")
        outputs = {
            name: read_fraction(factor, f"{field}.outputs[{name}]", findings)
            for name, factor in shape.outputs.items()
        }
        transformations[shape.input] = Transformation(
            shape.input, outputs, shape.strategy == "Replace", shape.multiply_by
        )
    return tuple(transformations.values())


def _read_class_mappings(
    mappings: list[_ClassMapping], findings: Findings
) -> dict[str, Transformation]:
    """Each device of a mapped class is charged as one of the mapping's resource."""
    transformations = {}
    for index, mapping in enumerate(mappings):
        field = f"resources.deviceClassMappings[{index}]"
        KEY.check(mapping.name, f"{field}.name", findings)
        if not mapping.device_class_names:
            findings.error(f"{field}.deviceClassNames", "needs at least one name")
        if mapping.sources:
            # Its quota is in another unit than devices, so counting them would let too many in.
            cause = f"{NO_EFFECT}, so these classes are not charged to {mapping.name}"
            findings.warn(f"{field}.sources", cause)
            continue
        for position, name in enumerate(mapping.device_class_names):
            path, source = f"{field}.deviceClassNames[{position}]", class_resource(name)
            NAME.check(name, path, findings)
            if source in transformations:
                findings.error(path, f"{quoted(name)} is mapped twice")
            transformations[source] = Transformation(source, {mapping.name: Fraction(1)}, True)
    return transformations


def _read_managed_namespaces(shape: KueueShape, findings: Findings) -> Selector | None:
    selector = shape.managed_jobs_namespace_selector
    if selector is None and shape.manage_jobs_without_queue_name:
        spared = ("kube-system", shape.namespace or "kueue-system")
        return (Requirement(NAMESPACE_NAME_LABEL, "NotIn", spared),)
    if shape.namespace:
        findings.warn("namespace", NO_EFFECT)
    if selector is None:
        return None
    field = "managedJobsNamespaceSelector"
    # It goes into the webhooks, where the API server takes only what a label could hold.
    for index, expression in enumerate(selector.match_expressions):
        for place, value in enumerate(expression.values):
            LABEL_VALUE.check(value, f"{field}.matchExpressions[{index}].values[{place}]", findings)
    return read_selector(selector, field, findings)
