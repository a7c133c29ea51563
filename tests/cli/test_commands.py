"""The client commands, against a `gangyard up` process."""

import subprocess
import sys

import pytest
import yaml

from gangyard.client import Client
from tests.support.processes import EXAMPLES, free_addresses, gangyard, up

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
        "AGE": "",
        "NODES": "gpu-b1-1,gpu-b1-2",
        "REASON": "-",
    }
    assert "nvidia.com/gpu=16/40" in cli("get", "cq", "research").out
    assert cli("get", "workloads") == (0, "", "No workloads in namespace default.\n")
    assert cli("get", "workload", "train", *RESEARCH, "-o", "json").data["labels"] == {"a": "b"}
    assert ": Failed" in cli("finish", "train", *RESEARCH, "--failed").out
    assert cli("delete", "workload", "train", *RESEARCH).out == "Workload research/train deleted\n"
    assert cli("get", "workloads", "-A", "-o", "json").data["items"] == []


def test_explain_gives_the_numbers_of_a_quota_shortage(cli):
    cli("submit", "first", *QUEUE, "--pods", 5, "--gpus", 8, "--wait")
    waited = cli("submit", "second", *QUEUE, "--pods", 3, "--gpus", 8, "--wait", "--timeout", 0.2)
    assert (waited.code, "was not admitted within 0.2 s" in waited.err) == (1, True)
    text = cli("explain", "second", *RESEARCH).out
    assert "Waiting in ClusterQueue research, number 1 in line" in text
    assert "  Quota: Needs 24 nvidia.com/gpu" in text
    assert "needed=24  available=16  used=40  nominal=40  maximum=56" in text
    (reason,) = cli("explain", "second", *RESEARCH, "-o", "json").data["workload"]["reasons"]
    assert (reason["obstacle"], reason["quota"]["available"]) == ("OBSTACLE_QUOTA", "16")
    assert ": Cancelled" in cli("cancel", "second", *RESEARCH).out


def test_explain_gives_the_numbers_of_a_room_shortage(cli):
    cli("submit", "wide", *QUEUE, "--pods", 3, "--gpus", 8, "--required-tier", "example.com/rack")
    text = cli("explain", "wide", *RESEARCH).out
    assert "  Room: " in text
    assert "needed_pods=3  fitting_pods=2  fitting_pods_if_idle=2  matching_nodes=8" in text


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
    lines = cli("topology").out.splitlines()
    assert lines[:2] == ["Cluster: 8 nodes, 768 cpu, 8Ti memory, 64 nvidia.com/gpu", "Tree network"]
    assert "(tier 2, example.com/block): 4 nodes" in lines[2]
    assert "(tier 1, example.com/rack): 2 nodes" in lines[3]
    assert lines[4] == "      gpu-a1-1: 96 cpu, 1Ti memory, 8 nvidia.com/gpu"
    assert len(cli("topology", "-o", "json").data["supernodes"]) == 6


def test_users_text_stays_text(cli):
    cli("submit", "odd", *QUEUE, "--gpus", 1)
    shown = cli("cancel", "odd", *RESEARCH, "--message", "[red]x[/] :smile: \x1b[2J\nforged").out
    assert "  [red]x[/] :smile: \\x1b[2J\\nforged\n" in shown
    assert "'[/bold]'" in cli("get", "[/bold]").err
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


def test_a_missing_server_is_one_line():
    (nowhere,) = free_addresses(1)
    done = gangyard("get", "workloads", "--server", nowhere)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert line.startswith(f"error: Gangyard at {nowhere} is unavailable")


def test_the_command_starts_without_the_heavy_libraries():
    code = "import sys, gangyard_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"grpc", "numpy", "aiohttp", "kubernetes", "yaml", "rich"} & set(loaded)
