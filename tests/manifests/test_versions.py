import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gangyard.errors import InvalidInputError
from gangyard.manifests import convert, decode_nodes, encode_nodes
from tests.manifests.samples import V1BETA1, V1BETA2, manifest


def admitted(assignment):
    return {
        "admission": {"podSetAssignments": [{"name": "main", "topologyAssignment": assignment}]}
    }


DOMAINS = [{"values": ["b1", "rack-1.x"], "count": 2}, {"values": ["b1", "rack-2.x"], "count": 3}]
SLICE = {
    "domainCount": 2,
    "valuesPerLevel": [
        {"universal": "b1"},
        {"individual": {"prefix": "rack-", "roots": ["1", "2"], "suffix": ".x"}},
    ],
    "podCounts": {"individual": [2, 3]},
}
# A kind, and its fields in v1beta1 and in v1beta2.
EQUAL = [
    ("ResourceFlavor", {"spec": {"nodeLabels": {"a": "b"}}}, {"spec": {"nodeLabels": {"a": "b"}}}),
    ("ClusterQueue", {"spec": {"cohort": "c"}}, {"spec": {"cohortName": "c"}}),
    ("LocalQueue", {"status": {"flavorUsage": []}}, {"status": {"flavorsUsage": []}}),
    (
        "Workload",
        {
            "spec": {
                "priorityClassName": "p",
                "priorityClassSource": "scheduling.k8s.io/priorityclass",
            }
        },
        {
            "spec": {
                "priorityClassRef": {
                    "group": "scheduling.k8s.io",
                    "kind": "PriorityClass",
                    "name": "p",
                }
            }
        },
    ),
    (
        "Workload",
        {"status": {"accumulatedPastExexcutionTimeSeconds": 5}},
        {"status": {"accumulatedPastExecutionTimeSeconds": 5}},
    ),
    (
        "Workload",
        {"status": admitted({"levels": ["block", "rack"], "domains": DOMAINS})},
        {"status": admitted({"levels": ["block", "rack"], "slices": [SLICE]})},
    ),
]
ONE_WAY = [
    (
        "ClusterQueue",
        V1BETA2,
        {"spec": {"admissionChecks": ["k"], "flavorFungibility": {"whenCanBorrow": "Borrow"}}},
        {
            "spec": {
                "admissionChecksStrategy": {"admissionChecks": [{"name": "k"}]},
                "flavorFungibility": {"whenCanBorrow": "MayStopSearch"},
            }
        },
    ),
    ("ClusterQueue", V1BETA2, {"status": {"pendingWorkloadsStatus": {}}}, {"status": {}}),
    (
        "Cohort",
        V1BETA2,
        {"status": {"fairSharing": {"admissionFairSharingStatus": {}}}},
        {"status": {"fairSharing": {}}},
    ),
    ("LocalQueue", V1BETA2, {"status": {"flavors": []}}, {"status": {}}),
    ("AdmissionCheck", V1BETA2, {"spec": {"retryDelayMinutes": 15}}, {"spec": {}}),
    ("Workload", V1BETA2, {"spec": {"priorityClassName": "p"}}, {"spec": {}}),
    ("Workload", V1BETA1, {"spec": {"preemptionGates": []}}, {"spec": {}}),
]
BOTH_WAYS = [
    row
    for kind, old, new in EQUAL
    for row in ((kind, V1BETA2, old, new), (kind, V1BETA1, new, old))
]


@pytest.mark.parametrize(("kind", "target", "fields", "expected"), BOTH_WAYS + ONE_WAY)
def test_conversion(kind, target, fields, expected):
    body = manifest(kind, version=V1BETA1 if target == V1BETA2 else V1BETA2, **fields)
    before = copy.deepcopy(body)
    assert convert(body, target) == manifest(kind, version=target, **expected)
    assert body == before


@pytest.mark.parametrize(
    ("body", "target", "message"),
    [
        (manifest("Cohort"), "kueue.x-k8s.io/v1", "can't convert"),
        (manifest("ClusterQueue", spec=5), V1BETA1, "spec: is not valid"),
        (
            manifest(
                "Workload",
                status=admitted({"levels": ["a", "b"], "slices": [SLICE | {"domainCount": 3}]}),
            ),
            V1BETA1,
            "does not list 3 domains",
        ),
    ],
)
def test_refused_conversion(body, target, message):
    with pytest.raises(InvalidInputError, match=message):
        convert(body, target)


def texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)


parts = st.sampled_from(["", "a", "aa", "b", "x" * 63, "y" * 40])


@given(st.lists(st.tuples(parts, parts, parts).map("".join).filter(bool), max_size=12))
def test_nodes_keep_their_order_within_the_schema(nodes):
    encoded = encode_nodes(nodes)
    assert decode_nodes(encoded) == tuple(nodes)
    assert max(map(len, texts(encoded))) <= 63


def test_the_largest_gang_fits_in_etcd():
    nodes = [f"gke-training-pool-{n // 1000}-a1b2c3d4-{n:05x}.internal" for n in range(100_000)]
    encoded = encode_nodes(nodes)
    assert decode_nodes(encoded) == tuple(nodes)
    assert len(encoded["slices"]) <= 1000
    assert len(json.dumps(encoded, separators=(",", ":"))) < 2**20


def test_what_an_assignment_cannot_hold_or_does_not_say():
    with pytest.raises(InvalidInputError, match="holds 189 characters"):
        encode_nodes(["n" * 190])
    with pytest.raises(InvalidInputError, match="does not end in kubernetes"):
        decode_nodes({"levels": ["block", "rack"], "slices": [SLICE]})
