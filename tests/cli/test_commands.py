"""The client commands, against a `gangyard up` process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gangyard.client import Client
from gangyard.model.devices import Seat, Share
from gangyard.model.estimates import Basis, StartEstimate
from gangyard.model.wording import moment
from gangyard.model.workloads import (
    Booking,
    Grant,
    PodSet,
    PodSetGrant,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from gangyard.runtime.clock import now_ms
from gangyard.wire.admission import encode_estimate, encode_workload
from gangyard_cli.reaching import connection
from gangyard_cli.views import workloads as views
from tests.support.processes import EXAMPLES, free_addresses, gangyard, up
from tests.support.waiting import wait_until

RESEARCH = ("-n", "research")
QUEUE = (*RESEARCH, "--queue", "gpus")
GOOD_FLAVOR = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: new}}"
PRETRAIN = (EXAMPLES / "jobs/pretrain.yaml").read_text()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with up("-f", EXAMPLES / "cluster", "--data-dir", tmp_path_factory.mktemp("data")) as server:
        yield server.address


@pytest.fixture(autouse=True)
def client(address, monkeypatch):
    monkeypatch.setenv("GANGYARD_SERVER", address)
    with Client(address) as client:
        yield client
        for workload in client.list():
            client.delete("Workload", workload.name, namespace=workload.namespace)


def cells(outcome):
    assert outcome.code == 0, outcome.err
    return [line.split() for line in outcome.out.splitlines()]


def test_a_workload_from_submit_to_delete(cli):
    gang = (
        "--pods",
        2,
        "--gpus",
        8,
        "--required-tier",
        1,
        "--node-selector",
        "example.com/block=b",
    )
    submitted = cli("submit", "train", *QUEUE, *gang, "--priority", 5, "--label", "a=b", "--wait")
    assert submitted.out == (
        "Workload research/train: Admitted in ClusterQueue research\n"
        "  main: 2 pods of flavor h100 on gpu-b1-1 gpu-b1-2\n"
    )
    header, row = cells(cli("get", "workloads", "-A"))
    assert dict(zip(header, row, strict=True)) | {"AGE": ""} == {
        "NAMESPACE": "research",
        "NAME": "train",
        "QUEUE": "gpus",
        "STATE": "Admitted",
        "PRIORITY": "5",
        "PODS": "2",
        "GPUS": "16",
        "AGE": "",
        "NODES": "gpu-b1-1,gpu-b1-2",
        "REASON": "-",
        "START": "-",
    }
    assert "nvidia.com/gpu=16/40" in cli("get", "cq", "research").out
    assert cli("get", "workloads") == (0, "", "No workloads in namespace default.\n")
    assert cli("get", "workload", "train", *RESEARCH, "-o", "json").data["labels"] == {"a": "b"}
    assert ": Failed" in cli("finish", "train", *RESEARCH, "--failed").out
    assert cli("delete", "workload", "train", *RESEARCH).out == "Workload research/train deleted\n"
    assert cli("get", "workloads", "-A", "-o", "json").data["items"] == []


def test_a_job_that_can_never_start_has_no_time_and_delays_nobody(cli):
    cli("submit", "runs", *QUEUE, "--pods", 7, "--gpus", 8, "--max-run-seconds", 9000, "--wait")
    in_a_rack = ("--pods", 3, "--gpus", 8, "--required-tier", "example.com/rack")
    for name, flags in (("rack", in_a_rack), ("wide", ("--gpus", 16))):
        assert "would never start" in cli("submit", name, *QUEUE, *flags, "--dry-run").out
        assert cli("submit", name, *QUEUE, *flags).code == 0
    last = ("submit", "last", *QUEUE, "--pods", 7, "--gpus", 8)
    assert "Quota and nodes would be booked for it" in cli(*last, "--dry-run").out
    assert cli(*last).code == 0
    # This also waits for a forecast, so the list has one that no `explain` of theirs has helped.
    assert "After research/runs," in cli("explain", "last", *RESEARCH).out
    _, *rows = cells(cli("get", "workloads", *RESEARCH))
    assert [row[-1][:3] for row in rows] == ["~2h", "unk", "-", "unk"]
    for name in ("rack", "wide"):
        said = cli("explain", name, *RESEARCH).out
        assert "Even idle, they hold" in said
        assert "Can never start" in said


def test_explain_and_get_say_when_a_workload_starts(cli):
    for name, limit in (("first", ("--max-run-seconds", 9000)), ("second", ()), ("third", ())):
        assert cli("submit", name, *QUEUE, "--pods", 5, "--gpus", 8, *limit).code == 0
    assert "  Start: in about 2h" in cli("explain", "second", *RESEARCH).out
    unknown = "Start: unknown. Work without a time limit, such as research/second (still waiting),"
    assert unknown in cli("explain", "third", *RESEARCH).out
    _, *rows = cells(cli("get", "workloads", *RESEARCH))
    assert [row[-1][:3] for row in rows] == ["-", "~2h", "unk"]


def test_explain_gives_the_numbers_of_a_quota_shortage(cli):
    cli("submit", "first", *QUEUE, "--pods", 5, "--gpus", 8, "--wait")
    waited = cli("submit", "second", *QUEUE, "--pods", 3, "--gpus", 8, "--wait", "--timeout", 0.2)
    assert (waited.code, "was not admitted within 0.2 s" in waited.err) == (1, True)
    text = cli("explain", "second", *RESEARCH).out
    assert "Waiting in ClusterQueue research, number 1 in line" in text
    assert "  Quota: Needs 24 nvidia.com/gpu" in text
    (reason,) = cli("explain", "second", *RESEARCH, "-o", "json").data["workload"]["reasons"]
    assert (reason["obstacle"], reason["quota"]["available"]) == ("OBSTACLE_QUOTA", "16")
    assert ": Cancelled" in cli("cancel", "second", *RESEARCH).out


def test_apply_reads_stdin_and_says_what_changed(cli, address):
    done = gangyard("apply", "-f", "-", "--server", address, input=PRETRAIN)
    assert (done.returncode, done.stdout) == (0, "Job research/pretrain created\n")
    again = cli("apply", "-f", EXAMPLES / "jobs/pretrain.yaml", "-o", "json").data
    assert [each["action"] for each in again["objects"]] == ["APPLY_ACTION_UNCHANGED"]


@pytest.mark.parametrize("kind", ["cq", "localqueues", "nodes", "rf", "topologies", "wpc"])
def test_what_get_prints_can_be_applied_again(cli, tmp_path, kind):
    printed = cli("get", kind, "-A", "-o", "yaml").out
    count = len(yaml.safe_load(printed)["items"])
    assert count == len(cells(cli("get", kind, "-A"))) - 1 > 0
    (tmp_path / "saved.yaml").write_text(printed)
    assert len(cells(cli("apply", "-f", tmp_path))) == count


def test_topology_is_an_outline(cli):
    lines = cli("topology", "--nodes").out.splitlines()
    assert lines[0] == "Cluster: 8/8 nodes, 64/64 nvidia.com/gpu healthy"
    assert "(tier 2, example.com/block): 4/4 nodes" in lines[3]
    assert "(tier 1, example.com/rack): 2/2 nodes" in lines[4]
    assert lines[5] == "      gpu-a1-1: 96 cpu, 1Ti memory, 8 nvidia.com/gpu"
    assert len(cli("topology", "-o", "json").data["supernodes"]) == 6


def test_users_text_stays_text(cli):
    cli("submit", "odd", *QUEUE, "--gpus", 1)
    shown = cli("cancel", "odd", *RESEARCH, "--message", "[red]x[/] :smile: \x1b[2J\nforged").out
    assert "  [red]x[/] :smile: \\x1b[2J\\nforged\n" in shown
    assert "'[/bold]'" in cli("get", "cq", "[/bold]").err
    assert "[/bold]" in cli("get", "cq", "-o", "[/bold]").err


BAD_FILES = {
    "broken YAML": (PRETRAIN.replace("parallelism: 4", "parallelism: [4"), ["YAML"]),
    "a bad quantity": (
        PRETRAIN.replace("512Gi", "512GB"),
        ["Job research/pretrain", "resources.limits[memory]", "'512GB' is not a quantity"],
    ),
    "an unknown queue": (
        PRETRAIN.replace("queue-name: gpus", "queue-name: nowhere"),
        ["Job research/pretrain", "queue-name", "nowhere", "does not exist"],
    ),
    "a negative count": (
        PRETRAIN.replace("parallelism: 4", "parallelism: -4"),
        ["Job research/pretrain", "spec.parallelism", "-4"],
    ),
}


@pytest.mark.parametrize("command", [("apply",), ("simulate", "-f", EXAMPLES / "cluster")], ids=str)
@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_and_changes_nothing(cli, client, tmp_path, command, fault):
    text, words = BAD_FILES[fault]
    (tmp_path / "a-good.yaml").write_text(GOOD_FLAVOR)
    (tmp_path / "bad.yaml").write_text(text)
    code, out, err = cli(*command, "-f", tmp_path)
    assert (code, out) == (1, "")
    for word in [f"error: {tmp_path}/bad.yaml:", *words]:
        assert word in err
    assert client.list() == []
    assert [body["metadata"]["name"] for body in client.objects("rf")] == ["h100"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("submit", "a", *QUEUE, "--pods", -1), "count"),
        (("submit", "a", *QUEUE, "--pods", 2**40), "count: 1099511627776 does not fit"),
        (("submit", "a", *QUEUE, "--memory", "lots"), "'lots' is not a quantity"),
        (("submit", "a", *RESEARCH, "--queue", "nowhere"), "nowhere"),
        (("submit", "a", *QUEUE, "--request", "tpu"), "--request: 'tpu' is not KEY=VALUE"),
        (("submit", "a", *QUEUE, "--timeout", 3), "--timeout needs --wait"),
        (("submit", "caf\udce9", *QUEUE), "can't be written as utf-8"),
        (("explain", "nobody"), "there is no workload 'nobody'"),
        (("get", "cq", "nobody"), "there is no ClusterQueue 'nobody'"),
        (("get", "gadgets"), "not a kind that Gangyard reads"),
        (("delete", "lq", "nobody"), "nobody"),
        (("apply", "-f", "missing.yaml"), "missing.yaml: No such file"),
        (("get", "cq", "--server", "http://127.0.0.1:1"), "is not HOST:PORT"),
    ],
)
def test_a_mistake_gets_a_message(cli, client, arguments, message):
    code, out, err = cli(*arguments)
    assert (code, out) == (1, "")
    assert err.startswith("error: ")
    assert message in err
    assert client.list() == []


def test_a_missing_server_is_one_line(cli, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.2)
    (nowhere,) = free_addresses(1)
    code, _, err = cli("get", "workloads", "--server", nowhere)
    (line,) = err.splitlines()
    assert code == 1
    assert line.startswith(f"error: Gangyard at {nowhere} is unavailable")


def run_as_written(block, tmp_path):
    """As written, but for the port and for what stops the server."""
    (address,) = free_addresses(1)
    script = block.replace(" &", f" --listen {address} & trap 'kill $!; wait' EXIT", 1)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = {"GANGYARD_SERVER": address, "PATH": path}
    done = gangyard(script, command=("bash", "-ec"), env=env, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    return done


def test_the_what_if_page_prints_what_it_shows(tmp_path):
    page = (EXAMPLES.parent / "docs/what-if.md").read_text()
    blocks = re.findall(r"^```(sh|console)\n(.*?)^```", page, re.M | re.S)
    script = "".join(
        text if kind == "sh" else text.partition("\n")[0].removeprefix("$ ") + "\n"
        for kind, text in blocks
    )
    printed = run_as_written(script, tmp_path).stdout
    shown = [text.partition("\n")[2] for kind, text in blocks if kind == "console"]
    assert len(shown) == 2
    for text in shown:
        # The victim's lost work grows by the second.
        assert re.sub(r"(?<=all pods   ).*\n", "", text) in printed


def test_the_readmes_commands_run_without_a_pause(tmp_path):
    readme = (EXAMPLES.parent / "README.md").read_text()
    block = re.search(r"^gangyard up -f examples/cluster &.*?\n\n", readme, re.M | re.S)[0]
    done = run_as_written(block, tmp_path)
    assert "Workload research/reinforce: Waiting" in done.stdout
    assert "  Start: in about " in done.stdout
    assert "Workload research/train would start after evictions" in done.stdout


def test_submit_takes_slices_spare_pods_and_workloads_to_avoid(cli, client):
    apart = ("--gpus", 1, "--label", "app=chat", "--avoid", "app=chat", "--avoid-tier", 2)
    names = ("one", "two")
    for name in names:
        assert cli("submit", name, *QUEUE, *apart, "--wait").code == 0
    first, second = (client.get(n, namespace="research").admission.pod_sets[0] for n in names)
    assert {first.nodes[0][:5], second.nodes[0][:5]} == {"gpu-a", "gpu-b"}

    sliced = ("--gpus", 8, "--slice", "example.com/rack=2")
    assert "5 can't be divided" in cli("submit", "odd", *QUEUE, *sliced, "--pods", 5).err
    out = cli("submit", "even", *QUEUE, *sliced, "--pods", 4, "--wait", "-o", "json").data
    racks = [node[:6] for node in out["admission"]["podSets"][0]["nodes"]]
    assert racks[0] == racks[1] != racks[2] == racks[3]

    cli("submit", "elastic", *QUEUE, "--gpus", 1, "--max-pods", 3, "--wait")
    wait_until(lambda: "3 pods (from 1 to 3)" in cli("explain", "elastic", *RESEARCH).out)
    assert "3/3" in cells(cli("get", "workload", "elastic", *RESEARCH))[1]
    assert "TIER=SIZE" in cli("submit", "bad", *QUEUE, "--slice", "4").err
    assert "need each other" in cli("submit", "bad", *QUEUE, "--avoid", "a=b").err


def test_lost_shed_and_seated_ranks_are_shown():
    seats = (Seat(("node-1",), shares=(Share("GPU-7", 2048),)), *[Seat()] * 4)
    part = PodSetGrant("main", 5, nodes=("a", "", "", "b", "b"), seats=seats, shedding=(4,))
    grant = Grant("cq", (part,), 0, 0, revision=2, damaged_at=now_ms(), shed_by=0)
    spec = WorkloadSpec("q", (PodSet("main", 3, spare=4),))
    message = encode_workload(
        Workload("u", "ns", "w", spec, status=WorkloadStatus(State.ADMITTED, 1, grant))
    )
    assert views.row(message)[4:7:2] == ("5/7", "a,b*2")
    assert views.row(message)[7] == "Repairing,Shedding"
    _, pods, repairing, shedding, seat = views.describe(message)
    assert pods == "  main: 5 pods (from 3 to 7) on a b*2"
    assert repairing.endswith(": ranks 1-2 await new nodes")
    assert shedding == "    Shedding: rank 4 must stop within 0s"
    assert seat == "    rank 0 on a: NUMA node-1, card GPU-7 (memory 2048)"


def test_a_booking_is_shown():
    def shown(nodes, start_by):
        booking = Booking("cq", (PodSetGrant("main", 3, nodes=nodes),), 0, start_by)
        spec, status = WorkloadSpec("q", (PodSet("main", 3),)), WorkloadStatus(booking=booking)
        return [*views.describe(encode_workload(Workload("u", "ns", "w", spec, status=status)))][1]

    promised = moment(59_001)
    assert shown(("a", "b", "b"), 59_001) == f"  Its booking: its quota and a b*2, by {promised}"
    estimate = encode_estimate(StartEstimate(Basis.BOOKING, "", 59_001, 59_001))
    assert f"at {promised}; by {promised} " in views.estimates.sentence(estimate)
    assert (
        shown((), None) == "  Its booking: its quota, for when work without a time limit has ended"
    )


def test_a_gang_that_lacks_pods_says_since_when_or_how_it_grows():
    def last_line(nodes, spare=2, **fields):
        grant = Grant("cq", (PodSetGrant("main", 3, nodes=nodes),), 0, 0, **fields)
        spec = WorkloadSpec("q", (PodSet("main", 3, spare=spare),))
        status = WorkloadStatus(State.ADMITTED, 1, grant)
        return [*views.describe(encode_workload(Workload("u", "ns", "w", spec, status=status)))][-1]

    repairing = last_line(("", "a", "a"), damaged_at=86_400_000)
    assert repairing.startswith("    Repairing since 1970-01-02 00:00:00 UTC (")
    assert repairing.endswith(" ago): rank 0 awaits a new node")
    assert last_line(("a",) * 3) == (
        "    Elastic: it has 3 of up to 5 pods, and grows into quota and room that no waiting "
        "gang can use"
    )
    assert "Elastic" not in last_line(("a",) * 3, spare=0) + last_line(())


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, gangyard_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"grpc", "numpy", "aiohttp", "kubernetes", "yaml", "rich"} & set(loaded)


def test_embedded_mode_starts_without_the_libraries_of_a_cluster(tmp_path):
    with up("--data-dir", tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        assert server.address
        loaded = {line.split("|")[-1].strip() for line in server.log.splitlines()}
    assert "grpc" in loaded
    assert not {"aiohttp", "aiokafka", "cryptography", "kubernetes"} & loaded


def test_a_dry_run_says_what_would_happen(cli, client):
    gang = ("submit", "try", *QUEUE, "--pods", 4, "--gpus", 8)
    said = cli(*gang, "--dry-run").out.splitlines()
    assert said[0] == "Workload research/try would start now in ClusterQueue research"
    assert cli(*gang, "--wait").out.splitlines()[1] == said[1]

    big = ("submit", "big", *QUEUE, "--gpus", 8, "--dry-run", "--pods")
    assert "would never start" in cli(*big, 99).out
    waits = cli(*big, 5).out
    assert "would wait in ClusterQueue research, number 1 in line" in waits
    assert "Start: unknown" in waits
    assert cells(cli(*big, 5, "--priority", 9))[-1][:6] == [
        *("research/try", "ClusterQueue", "research", "0", "InClusterQueue", "all")
    ]
    data = cli("submit", "--dry-run", "-f", EXAMPLES / "jobs", "-o", "json").data
    assert "pretrain" in [each["workload"]["name"] for each in data["previews"]]
    assert [each.name for each in client.list()] == ["try"]


def test_a_dry_run_of_files_takes_credentials(cli, tmp_path):
    (token := tmp_path / "token").write_text("a" * 32)
    preview = ("submit", "--dry-run", "-f", EXAMPLES / "jobs")
    assert "research/pretrain would start" in cli(*preview, "--token-file", token).out
    assert "missing.crt" in cli(*preview, "--ca-file", tmp_path / "missing.crt").err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "NAME"),
        (("x", "--dry-run", "--wait"), "nothing to --wait for"),
        (("-f", EXAMPLES / "jobs"), "-f needs --dry-run"),
        (("--dry-run", "-f", EXAMPLES / "jobs", "--gpus", 1), "--gpus can't be used"),
        (("--dry-run", "-f", EXAMPLES / "cluster"), "no job to preview"),
    ],
)
def test_a_dry_run_ignores_no_flag(cli, arguments, words):
    outcome = cli("submit", *arguments)
    assert outcome.code
    assert words in outcome.err
