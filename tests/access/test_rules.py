"""Every method of every service, called by users of a token file."""

import asyncio
from importlib import import_module
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from gangyard.access import guard, token_file
from gangyard.access.rules import RULES
from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.manifests import validate_object
from tests.access.support import (
    MINE,
    THEIRS,
    USERS,
    guarded,
    manifests,
    outcome,
    token_of,
    write_tokens,
)
from tests.admission.embedded.support import (
    ADMITTED,
    WAITING,
    basics,
    cluster_queue,
    job,
    kueue,
    local_queue,
    node,
    obstacles,
    priority_class,
    refused,
    request,
    workload,
)
from tests.support.volcano_queues import queue
from tests.support.waiting import eventually

DENIED = "PERMISSION_DENIED"
CLUSTER = [*basics(), local_queue(namespace=MINE), local_queue(namespace=THEIRS)]
PROTOS = Path(__file__).parents[2] / "protos"


def every_method():
    for file in sorted(PROTOS.glob("gangyard/*/v*/*.proto")):
        module = import_module(".".join(file.relative_to(PROTOS).with_suffix("").parts) + "_pb2")
        for service in module.DESCRIPTOR.services_by_name.values():
            yield from service.methods


@pytest.fixture
async def user(tmp_path):
    async with guarded(tmp_path, CLUSTER) as user:
        yield user


def test_every_method_has_a_rule_and_every_rule_a_method():
    paths = {f"/{each.containing_service.full_name}/{each.name}" for each in every_method()}
    assert paths == {path for path, rule in RULES.items() if not rule.public}


async def test_no_method_answers_a_stranger_and_few_a_tenant_of_another_namespace(user):
    answered = set()
    for method in every_method():
        name, is_placement = method.full_name, "Placement" in method.full_name
        for stranger in (None, "nobody"):
            expected = DENIED if is_placement else "UNAUTHENTICATED"
            assert await outcome(user(stranger)(name)) == expected, name
        assert (await outcome(user("root")(name)) == DENIED) == is_placement, name
        # An empty request is about the namespace `default`, about all, or about nothing.
        if await outcome(user("ada")(name)) not in (DENIED, "INVALID_ARGUMENT"):
            answered.add(method.name)
    about_nothing = {"BatchSubmitWorkloads", "BatchFinishWorkloads", "RenewLeases", "Apply"}
    shared = {"ListClusterQueues", "ListVolcanoQueues", "GetSnapshot", "Watch"}
    assert answered == about_nothing | shared | {"PreviewWorkloads"}


async def test_a_method_without_a_rule_is_refused_to_an_admin(user, monkeypatch):
    monkeypatch.delitem(RULES, "/gangyard.admission.v1.AdmissionService/ListWorkloads")
    assert await outcome(user("root")("ListWorkloads")) == DENIED


async def test_a_tenant_runs_its_own_work_and_cannot_touch_or_find_anothers(user):
    ada, eve = user("ada"), user("eve")
    await eve("SubmitWorkload", request("w", namespace=THEIRS))
    await ada("SubmitWorkload", request("w", namespace=MINE))

    def calls(namespace, name):
        named = {"namespace": namespace, "name": name}
        yield "GetWorkload", named
        yield "ExplainWorkload", named
        yield "ListWorkloads", {"filter": named}
        yield "WatchWorkloads", {"filter": named}
        yield "RenewLeases", {"workloads": [{"namespace": MINE, "name": "w"}, named]}
        yield "ReportCheckpoint", named | {"attempt": 1}
        for view in ("overview.GetOverview", "overview.GetOccupancy", "usage.GetUsage"):
            yield view, {"namespace": namespace}
        yield "ListLocalQueues", {"namespace": namespace}
        yield "ListVolcanoQueues", {"namespace": namespace}
        yield "ListObjects", {"kind": "lq", "namespace": namespace}
        yield "PreviewWorkloads", {"requests": [request("x", namespace=namespace)]}
        yield "PreviewWorkloads", {"files": manifests(job(name="x", namespace=namespace))}
        yield "BatchFinishWorkloads", {"requests": [{"namespace": MINE, "name": "w"}, named]}
        yield "FinishWorkload", named
        yield "CancelWorkload", named
        yield "DeleteObject", {"object": named | {"kind": "Workload"}}

    for name in ("w", "missing"):
        for method, fields in calls(THEIRS, name):
            assert await outcome(ada(method, **fields)) == DENIED, method
    assert await outcome(ada("ReleaseWorkload", namespace=THEIRS, name="w", attempt=1)) == DENIED
    for namespace, expected in (THEIRS, DENIED), ("", DENIED), (MINE, "FAILED_PRECONDITION"):
        assert await outcome(ada("differences.GetDifferences", namespace=namespace)) == expected
    listed = await user("vic")("ListWorkloads")
    assert [each.state for each in listed.workloads] == [ADMITTED, ADMITTED]
    for method, fields in calls(MINE, "w"):
        assert await outcome(ada(method, **fields)) == "OK", method


async def test_a_batch_or_file_with_one_forbidden_object_changes_nothing(user):
    ada, own = user("ada"), job(name="own", namespace=MINE)
    with refused(DENIED, "'ada' may not create workloads.kueue.x-k8s.io", THEIRS):
        batch = [request("a", namespace=MINE), request("b", namespace=THEIRS)]
        await ada("BatchSubmitWorkloads", requests=batch)
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": MINE}}
    wrapper = {
        "apiVersion": "workload.codeflare.dev/v1beta2",
        "kind": "AppWrapper",
        "metadata": {"name": "wrapper", "namespace": MINE},
        "spec": {"components": [{"template": local_queue(namespace=MINE)}]},
    }
    for body in (
        *(job(name="j", namespace=THEIRS), job(name="j"), workload("w"), wrapper, namespace),
        *(cluster_queue(gpus=99), local_queue("second", MINE), priority_class("top", 9), node("c")),
        *(queue("mine"), queue(f"{MINE}/mine"), kueue("ResourceFlavor", "gpu")),
        {"apiVersion": "v1", "kind": "List", "items": [job(name="j", namespace=THEIRS)]},
    ):
        for method in ("Apply", "topology.Apply"):
            assert await outcome(ada(method, files=manifests(own, body))) == DENIED, body
    assert not (await user("root")("ListWorkloads")).workloads
    assert len((await ada("Apply", files=manifests(own))).objects) == 1


async def test_queues_nodes_and_checks_are_not_a_tenants(user):
    own_queue = {"kind": "LocalQueue", "namespace": MINE, "name": "default"}
    check = {"namespace": MINE, "name": "w", "attempt": 1, "check": "c", "state": 2}
    for name in ("ada", "vic"):
        for method, fields in (
            ("maintenance.HoldQueue", {"queue": own_queue}),
            ("maintenance.ResumeQueue", {"queue": {"namespace": MINE, "name": "main"}}),
            ("maintenance.DrainQueue", {"queue": {"kind": "cq", "name": "main"}, "dry_run": True}),
            ("DeleteObject", {"object": own_queue}),
            ("topology.DeleteObject", {"object": {"kind": "Node", "name": "a"}}),
            ("topology.DeleteObject", {"object": own_queue | {"kind": "ConfigMap"}}),
            ("ListObjects", {"kind": "Namespace"}),
            ("SetAdmissionCheck", check),
        ):
            assert await outcome(user(name)(method, **fields)) == DENIED, method
    assert await outcome(user("bot")("SetAdmissionCheck", **check)) == "NOT_FOUND"
    assert await outcome(user("vic")("SubmitWorkload", request("w", namespace=MINE))) == DENIED


async def test_a_denial_is_logged_with_user_and_verb(user):
    with capture_logs() as logs:
        await outcome(user("ada")("CancelWorkload", namespace=THEIRS, name="w"))
    (line,) = (each for each in logs if each["event"] == "denied")
    assert (line["user"], line["verb"], line["namespace"]) == ("ada", "delete", THEIRS)
    assert token_of("ada") not in str(logs)


@pytest.mark.parametrize(
    ("users", "code"), [({}, "UNAUTHENTICATED"), ({"ada": USERS["eve"]}, DENIED)]
)
async def test_a_silent_watch_ends_with_its_token_or_right(
    user, tmp_path, monkeypatch, users, code
):
    monkeypatch.setattr(guard, "RECHECK_SECONDS", 0.01)
    monkeypatch.setattr(token_file, "CHECK_SECONDS", 0)
    watch = user("ada")("WatchWorkloads", filter={"namespace": MINE})
    assert (await watch.read()).type == pb.EVENT_TYPE_SYNCED
    await user("eve")("SubmitWorkload", request("theirs", namespace=THEIRS))
    await user("ada")("SubmitWorkload", request("own", gpus=99, namespace=MINE))
    assert (await watch.read()).workload.name == "own"
    write_tokens(tmp_path / "tokens.yaml", users)
    with refused(code):
        async with asyncio.timeout(10):
            while True:
                assert (await watch.read()).workload.name == "own"


async def test_a_volcano_queue_can_be_kept_for_some_namespaces(tmp_path):
    only_theirs = {"gangyard.dev/namespaces": f"other, {THEIRS}"}
    queues = [queue("lab", only_theirs), queue("leaf", parent="lab")]
    async with guarded(tmp_path, CLUSTER + queues) as user:
        ada, eve = user("ada"), user("eve")
        theirs = await eve("SubmitWorkload", request("w", 1, 1, THEIRS, volcano_queue="leaf"))
        assert theirs.workload.state == ADMITTED
        for name, second in (("alone", ""), ("beside", "default")):
            asked = request(name, 1, 1, MINE, volcano_queue="leaf", queue=second)
            own = (await ada("SubmitWorkload", asked)).workload
            assert (own.state, obstacles(own)) == (WAITING, [pb.OBSTACLE_NAMESPACE_NOT_ALLOWED])
        await user("root")("Apply", files=manifests(queue("lab")))

        async def started():
            listed = await ada("ListWorkloads", filter={"namespace": MINE})
            return [each.state for each in listed.workloads] == [ADMITTED, ADMITTED]

        await eventually(started)


@pytest.mark.parametrize("text", ["", "Red", "*"])
def test_a_queues_namespaces_must_be_names(text):
    with pytest.raises(InvalidInputError, match=r"gangyard\.dev/namespaces"):
        validate_object(queue("lab", {"gangyard.dev/namespaces": text}))
