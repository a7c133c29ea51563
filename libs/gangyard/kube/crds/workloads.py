"""The Workload schema. `old` asks for v1beta1's spelling.

The API server walks this on every write, so pod templates are opaque and there are no CEL rules.
"""

from gangyard.kube.crds.schema import (
    BOOLEAN,
    CONDITIONS,
    COUNT,
    INT32,
    LABELS,
    MESSAGE,
    NAME,
    OPAQUE,
    QUANTITIES,
    SHORT_NAME,
    TEXT,
    TIME,
    TOLERATIONS,
    Schema,
    array,
    at_least,
    atomic,
    choice,
    default,
    keyed,
    policy,
    record,
)

_MAX_POD_SETS = 18
_POSITIVE = at_least(1)
_POD_SET_NAME = default(SHORT_NAME, "main")

_CHECK_STATE = record(
    *("name", "state", "message", "lastTransitionTime"),
    name=TEXT,
    state=choice("Pending", "Ready", "Retry", "Rejected"),
    message=MESSAGE,
    lastTransitionTime=TIME,
    requeueAfterSeconds=COUNT,
    retryCount=COUNT,
    podSetUpdates=array(
        record(
            "name",
            name=TEXT,
            labels=LABELS,
            annotations=LABELS,
            nodeSelector=LABELS,
            tolerations=TOLERATIONS,
        )
    ),
)


def workload(old: bool) -> Schema:
    return record(spec=_spec(old), status=_status(old))


def _spec(old: bool) -> Schema:
    pod_set = record(
        "template",
        name=_POD_SET_NAME,
        count=default(COUNT, 1),
        minCount=_POSITIVE,
        template=OPAQUE,
        topologyRequest=_topology_request(old),
    )
    by_version = (
        {
            "priorityClassName": NAME,
            "priorityClassSource": policy(
                "", "kueue.x-k8s.io/workloadpriorityclass", "scheduling.k8s.io/priorityclass"
            ),
        }
        if old
        else {
            "priorityClassRef": record(
                *("group", "kind", "name"),
                group=choice("kueue.x-k8s.io", "scheduling.k8s.io"),
                kind=choice("WorkloadPriorityClass", "PriorityClass"),
                name=NAME,
            ),
            "preemptionGates": keyed("name", record("name", name=TEXT)),
        }
    )
    return record(
        "podSets",
        podSets=keyed("name", pod_set, 1, _MAX_POD_SETS),
        queueName=NAME,
        priority=INT32,
        active=default(BOOLEAN, True),
        maximumExecutionTimeSeconds=_POSITIVE,
        **by_version,
    )


def _topology_request(old: bool) -> Schema:
    layers = array(record("topology", "size", topology=TEXT, size=_POSITIVE), most=3)
    return record(
        required=TEXT,
        preferred=TEXT,
        unconstrained=BOOLEAN,
        podIndexLabel=TEXT,
        subGroupIndexLabel=TEXT,
        subGroupCount=COUNT,
        podSetGroupName=TEXT,
        podSetSliceRequiredTopology=TEXT,
        podSetSliceSize=_POSITIVE,
        **({} if old else {"podsetSliceRequiredTopologyConstraints": layers}),
    )


def _status(old: bool) -> Schema:
    assignment = record(
        name=_POD_SET_NAME,
        count=COUNT,
        flavors=LABELS,
        resourceUsage=QUANTITIES,
        topologyAssignment=_topology_assignment(old),
        delayedTopologyRequest=choice("Pending", "Ready"),
    )
    gate = record("name", name=TEXT, position=choice("Closed", "Open"), lastTransitionTime=TIME)
    by_version = (
        {"accumulatedPastExexcutionTimeSeconds": COUNT}  # Misspelt in the API.
        if old
        else {"accumulatedPastExecutionTimeSeconds": COUNT, "preemptionGates": keyed("name", gate)}
    )
    return record(
        conditions=CONDITIONS,
        admission=atomic(record(clusterQueue=TEXT, podSetAssignments=array(assignment))),
        admissionChecks=keyed("name", _CHECK_STATE),
        reclaimablePods=keyed("name", record("name", "count", name=TEXT, count=COUNT)),
        requeueState=record(count=COUNT, requeueAt=TIME),
        resourceRequests=array(record(name=TEXT, resources=QUANTITIES)),
        schedulingStats=record(
            evictions=array(record(reason=TEXT, underlyingCause=TEXT, count=COUNT))
        ),
        unhealthyNodes=keyed("name", record("name", name=TEXT)),
        clusterName=TEXT,
        nominatedClusterNames=array(TEXT),
        **by_version,
    )


def _topology_assignment(old: bool) -> Schema:
    levels = array(TEXT, 1, 16)
    if old:
        domain = record("values", "count", values=array(TEXT), count=_POSITIVE)
        return record("levels", "domains", levels=levels, domains=array(domain))
    values = record(
        universal=TEXT, individual=record("roots", prefix=TEXT, roots=array(TEXT), suffix=TEXT)
    )
    packed_domains = record(
        *("domainCount", "valuesPerLevel", "podCounts"),
        domainCount=_POSITIVE,
        valuesPerLevel=array(values),
        podCounts=record(universal=_POSITIVE, individual=array(_POSITIVE)),
    )
    return record("levels", "slices", levels=levels, slices=array(packed_domains))
