"""Writes a gRPC submission's rules into the pod template of its Workload."""

from gangyard.manifests.exclusive import exclusive_annotation
from gangyard.manifests.kinds import Json
from gangyard.manifests.pod_rules import PACKING_ANNOTATION
from gangyard.manifests.selectors import write_requirements
from gangyard.manifests.templates import PREFERRED, REQUIRED
from gangyard.model.pod_rules import PodRules, PodTerm, SpreadRule, Volume
from gangyard.model.selectors import Selector


def write_pod_rules(rules: PodRules | None, template: Json) -> None:
    """Adds to a template with one container what `read_pod_rules` reads back as the rules."""
    if rules is None:
        return
    spec = template["spec"]
    if rules.spread:
        metadata = template.setdefault("metadata", {})
        metadata.setdefault("annotations", {})[PACKING_ANNOTATION] = "spread"
    if rules.exclusive:
        metadata = template.setdefault("metadata", {})
        metadata.setdefault("annotations", {}).update(exclusive_annotation(rules.exclusive))

    def add(kind: str, mode: str, body: Json) -> None:
        spec.setdefault("affinity", {}).setdefault(kind, {}).setdefault(mode, []).append(body)

    for each in rules.preferred_nodes:
        preference = {
            "matchExpressions": write_requirements(each.term.labels),
            "matchFields": write_requirements(each.term.fields),
        }
        add("nodeAffinity", PREFERRED, {"weight": each.weight, "preference": preference})
    for kind, terms in ("podAffinity", rules.affinity), ("podAntiAffinity", rules.anti_affinity):
        for term in terms:
            if term.weight:
                add(kind, PREFERRED, {"weight": term.weight, "podAffinityTerm": _term_body(term)})
            else:
                add(kind, REQUIRED, _term_body(term))
    if rules.host_ports:
        # The schema wants each container port once, even for ports on different addresses.
        spec["containers"][0]["ports"] = [
            {"containerPort": number, "hostPort": port.port, "protocol": port.protocol}
            | ({"hostIP": port.ip} if port.ip else {})
            for number, port in enumerate(rules.host_ports, 1)
        ]
    if rules.spread_rules:
        spec["topologySpreadConstraints"] = list(map(_spread_body, rules.spread_rules))
    if rules.volumes:
        spec["volumes"] = [
            {"name": f"volume-{index}"} | _volume_source(volume)
            for index, volume in enumerate(rules.volumes)
        ]


def _selector_body(name: str, selector: Selector | None) -> Json:
    return {} if selector is None else {name: {"matchExpressions": write_requirements(selector)}}


def _term_body(term: PodTerm) -> Json:
    return (
        {"topologyKey": term.topology_key}
        | _selector_body("labelSelector", term.selector)
        | ({"namespaces": list(term.namespaces)} if term.namespaces else {})
        | _selector_body("namespaceSelector", term.namespace_selector)
    )


def _spread_body(rule: SpreadRule) -> Json:
    body: Json = {
        "maxSkew": rule.max_skew,
        "topologyKey": rule.topology_key,
        "whenUnsatisfiable": "DoNotSchedule" if rule.required else "ScheduleAnyway",
        "nodeAffinityPolicy": "Ignore" if rule.ignores_node_affinity else "Honor",
        "nodeTaintsPolicy": "Honor" if rule.honours_taints else "Ignore",
    }
    if rule.min_domains > 1:
        body["minDomains"] = rule.min_domains
    return body | _selector_body("labelSelector", rule.selector)


def _volume_source(volume: Volume) -> Json:
    if volume.claim:
        return {"persistentVolumeClaim": {"claimName": volume.claim}}
    spec: Json = {
        "accessModes": list(volume.access_modes),
        "resources": {"requests": {"storage": str(volume.size)}},
        "volumeMode": "Block" if volume.block else "Filesystem",
    }
    if volume.storage_class is not None:
        spec["storageClassName"] = volume.storage_class
    if volume.attributes_class:
        spec["volumeAttributesClassName"] = volume.attributes_class
    spec |= _selector_body("selector", volume.selector or None)
    return {"ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
