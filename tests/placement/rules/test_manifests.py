"""Reading rules. test_agreement.py shows that what is read means what Kubernetes means."""

from random import Random

import pytest

from gangyard.common.v1.pod_rules_pb2 import PodRules as RulesMessage
from gangyard.manifests import validate_object
from gangyard.manifests.findings import Findings, Rigour
from gangyard.manifests.pod_rules.checks import check_pod_rules
from gangyard.manifests.pod_rules.writing import write_pod_rules
from gangyard.model.pod_rules import HostPort, PodRules, PodTerm, SpreadRule, Volume
from gangyard.wire.pod_rules import decode_pod_rules, encode_pod_rules
from tests.manifests.samples import (
    PREFERRED,
    REQUIRED,
    bundle_of,
    container,
    errors_of,
    template,
    value_of,
    workload,
)
from tests.placement.rules.live import pod_set_of
from tests.placement.rules.random_objects import Dice

SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def term(**fields):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [{"topologyKey": "zone"} | fields]}}}


def ephemeral(spec):
    return {"volumes": [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}]}


def test_rules_survive_the_wire_and_a_template():
    dice = Dice(Random(0), "s")
    for _ in range(40):
        read = dice.pod(0.5, 0.5, 0.5)
        read["metadata"]["annotations"] = {"gangyard.dev/packing": dice.pick("pack", "spread")}
        rules, written, findings = pod_set_of(read).rules, template(), Findings(Rigour.FILE)
        check_pod_rules(rules, "rules", findings)
        assert not findings.errors
        assert decode_pod_rules(encode_pod_rules(rules) or RulesMessage()) == rules
        write_pod_rules(rules, written)
        assert pod_set_of(written).rules == rules
        for each in read, written:
            validate_object(workload({"template": each}))


@pytest.mark.parametrize(
    ("spec", "error"),
    [
        (term(labelselector={}), "labelselector: unknown field; did you mean labelSelector?"),
        (term(topologyKey=""), "[0].topologyKey: is required"),
        (term(matchLabelKeys=["app"]), "matchLabelKeys: needs a labelSelector"),
        (term(labelSelector={"matchLabels": {"v": 1}}), "must be text, not 1; put it in quotes"),
        (
            {"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 101, "preference": {}}]}}},
            "weight: must be from 1 to 100, not 101",
        ),
        ({"topologySpreadConstraints": [SPREAD | {"maxSkew": 0}]}, "maxSkew: must be at least 1"),
        ({"topologySpreadConstraints": [SPREAD, SPREAD]}, "[1].topologyKey: another constraint"),
        ({"topologySpreadConstraints": [SPREAD | {"minDomains": 2}]}, "is only for a required"),
        ({"containers": [container(ports=[{"hostPort": 70000}])]}, "from 1 to 65535, not 70000"),
        ({"volumes": [{"name": "v", "persistentVolumeClaim": {}}]}, "claimName: is required"),
        (ephemeral({"accessModes": ["ReadWriteOnce"]}), "requests[storage]: is required"),
        (ephemeral(CLAIM | {"accessModes": ["RWO"]}), "accessModes: must list one or more of"),
        ({"annotations": {"gangyard.dev/packing": "yes"}}, "must be 'pack' or 'spread'"),
        (
            {"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "zone"}] * 65}}},
            "has 65 affinity terms, spread constraints and claims; the limit is 64",
        ),
    ],
)
def test_a_faulty_rule_is_named(spec, error):
    (line,) = errors_of(workload({"template": template(**spec)}))
    assert error in line


@pytest.mark.parametrize(
    ("rules", "field"),
    [
        (PodRules(host_ports=(HostPort(80, "HTTP"),)), "rules.host_ports[0].protocol"),
        (PodRules(affinity=(PodTerm("zone", weight=-1),)), "rules.affinity[0].weight"),
        (PodRules(anti_affinity=(PodTerm(""),)), "rules.anti_affinity[0].topology_key"),
        (PodRules(spread_rules=(SpreadRule("z", None, -1),)), "rules.topology_spread[0].max_skew"),
        (PodRules(volumes=(Volume("data", size=1),)), "rules.volumes[0]"),
        (PodRules(volumes=(Volume(size=1),)), "rules.volumes[0].access_modes"),
    ],
)
def test_a_faulty_rule_over_grpc_is_named(rules, field):
    findings = Findings(Rigour.WEBHOOK)
    check_pod_rules(rules, "rules", findings)
    assert [error.field for error in findings.errors] == [field]


def test_a_label_key_that_only_the_pods_will_have_is_a_warning():
    pod = template(**term(labelSelector={}, matchLabelKeys=["pod-template-hash"]))
    (warning,) = bundle_of(workload({"template": pod})).warnings
    assert "the template has no label 'pod-template-hash'" in warning


def test_an_ephemeral_claim_to_a_fixed_volume_is_unsupported():
    pod = template(**ephemeral(CLAIM | {"volumeName": "disk"}))
    (gap,) = value_of(workload({"template": pod})).spec.unsupported
    assert "an ephemeral claim to a fixed volume" in gap
