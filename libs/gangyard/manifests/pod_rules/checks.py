"""What makes a pod's rules invalid, whether they come from a template or over gRPC."""

from gangyard.manifests.exclusive import check_exclusive
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.names import KEY, LABEL_VALUE, NAME, SHORT_NAME
from gangyard.manifests.relations import MAX_WEIGHT
from gangyard.manifests.selectors import check_requirement, check_selector
from gangyard.model.pod_rules import HostPort, PodRules, SpreadRule, Volume
from gangyard.model.selectors import NODE_NAME_FIELD, NodeTerm, Selector

# Each rule costs a pass over the nodes.
MAX_RULES = 64
# Some servers take a range of ports.
MAX_HOST_PORTS = 1024

_PROTOCOLS = ("TCP", "UDP", "SCTP")
_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
_MAX_PORT = 65535


def check_pod_rules(rules: PodRules | None, field: str, findings: Findings) -> None:
    """For rules that arrived over gRPC, with that API's field names."""
    if rules is None or not check_sizes(rules, field, findings):
        return
    if rules.exclusive:
        check_exclusive(rules.exclusive, f"{field}.exclusive", findings)
    for index, each in enumerate(rules.preferred_nodes):
        path = f"{field}.preferred_nodes[{index}]"
        check_weight(each.weight, 1, f"{path}.weight", findings)
        check_node_term(each.term, f"{path}.term.labels", f"{path}.term.fields", findings)
    for index, port in enumerate(rules.host_ports):
        check_port(port, f"{field}.host_ports[{index}]", findings)
    for name, terms in ("affinity", rules.affinity), ("anti_affinity", rules.anti_affinity):
        for index, term in enumerate(terms):
            path = f"{field}.{name}[{index}]"
            KEY.check(term.topology_key, f"{path}.topology_key", findings)
            check_weight(term.weight, 0, f"{path}.weight", findings)
            _check_selector(term.selector, f"{path}.selector", findings)
            _check_selector(term.namespace_selector, f"{path}.namespace_selector", findings)
            for position, namespace in enumerate(term.namespaces):
                SHORT_NAME.check(namespace, f"{path}.namespaces[{position}]", findings)
    seen: set[tuple[str, bool]] = set()
    for index, rule in enumerate(rules.spread_rules):
        path = f"{field}.topology_spread[{index}]"
        check_spread(rule, seen, f"{path}.topology_key", f"{path}.min_domains", findings)
        _check_selector(rule.selector, f"{path}.selector", findings)
        if rule.max_skew < 1:
            findings.broken_rule(f"{path}.max_skew", "must be at least 1")
    for index, volume in enumerate(rules.volumes):
        path = f"{field}.volumes[{index}]"
        if not volume.claim:
            check_new_claim(volume, f"{path}.access_modes", f"{path}.size_bytes", findings)
            _check_selector(volume.selector, f"{path}.selector", findings)
            continue
        NAME.check(volume.claim, f"{path}.claim", findings)
        if volume != Volume(volume.claim):
            findings.broken_rule(path, "names a claim, so it can't describe a new one too")


def check_sizes(rules: PodRules, field: str, findings: Findings) -> bool:
    lists = (rules.preferred_nodes, rules.affinity, rules.anti_affinity, rules.spread_rules)
    count = sum(map(len, lists)) + len(rules.volumes)
    findings.at_most(MAX_RULES, count, field, "affinity terms, spread constraints and claims")
    findings.at_most(MAX_HOST_PORTS, len(rules.host_ports), field, "host ports")
    return count <= MAX_RULES and len(rules.host_ports) <= MAX_HOST_PORTS


def check_weight(weight: int, lowest: int, field: str, findings: Findings) -> None:
    if not lowest <= weight <= MAX_WEIGHT:
        findings.broken_rule(field, f"must be from {lowest} to {MAX_WEIGHT}, not {weight}")


def check_node_term(term: NodeTerm, labels: str, fields: str, findings: Findings) -> None:
    for index, requirement in enumerate(term.labels):
        check_requirement(requirement, f"{labels}[{index}]", findings)
    for index, requirement in enumerate(term.fields):
        check_requirement(requirement, f"{fields}[{index}]", findings)
        if requirement.key != NODE_NAME_FIELD:
            findings.broken_rule(f"{fields}[{index}].key", f"must be {NODE_NAME_FIELD}")


def _check_selector(selector: Selector | None, field: str, findings: Findings) -> None:
    check_selector(selector or (), field, findings)
    for index, requirement in enumerate(selector or ()):
        for value in requirement.values:
            LABEL_VALUE.check(value, f"{field}[{index}].values", findings)


def check_port(port: HostPort, field: str, findings: Findings) -> None:
    if not 1 <= port.port <= _MAX_PORT:
        findings.error(field, f"the port must be from 1 to {_MAX_PORT}, not {port.port}")
    if port.protocol not in _PROTOCOLS:
        cause = f"must be one of {', '.join(_PROTOCOLS)}, not {quoted(port.protocol)}"
        findings.broken_rule(f"{field}.protocol", cause)


def check_spread(
    rule: SpreadRule, seen: set[tuple[str, bool]], key: str, min_domains: str, findings: Findings
) -> None:
    KEY.check(rule.topology_key, key, findings)
    if (rule.topology_key, rule.required) in seen:
        findings.broken_rule(key, "another constraint of the same strictness has this key")
    seen.add((rule.topology_key, rule.required))
    if rule.min_domains < 1:
        findings.broken_rule(min_domains, "must be at least 1")
    elif rule.min_domains > 1 and not rule.required:
        findings.broken_rule(min_domains, "is only for a required (DoNotSchedule) constraint")


def check_new_claim(volume: Volume, modes: str, size: str, findings: Findings) -> None:
    if not volume.access_modes or not set(volume.access_modes) <= set(_ACCESS_MODES):
        findings.broken_rule(modes, f"must list one or more of {', '.join(_ACCESS_MODES)}")
    if volume.size < 1:
        findings.broken_rule(size, "is required, and must be above zero")
