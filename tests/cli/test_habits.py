"""What kubectl's users expect of a command line."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from gangyard.client import Client
from gangyard.errors import InvalidInputError
from gangyard.model.selectors import matches
from gangyard_cli import addresses, invocation
from gangyard_cli.main import app
from gangyard_cli.naming import read_selector
from tests.support.processes import (
    EXAMPLES,
    GANGYARD,
    Server,
    environment,
    free_addresses,
    gangyard,
    up,
)
from tests.support.waiting import wait_until

ROOT = typer.main.get_command(app)
RESEARCH = ("-n", "research")
QUEUE = (*RESEARCH, "-q", "gpus")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with up("-f", EXAMPLES / "cluster", "--data-dir", tmp_path_factory.mktemp("data")) as server:
        yield server.address


@pytest.fixture
def busy(cli, address, monkeypatch):
    """`big` borrows, `small` runs, and `late` waits."""
    monkeypatch.setenv("GANGYARD_SERVER", address)
    cli("submit", "small", *QUEUE, "--gpus", 2, "--label", "team=a", "--wait")
    cli("submit", "big", *QUEUE, "--pods", 5, "--gpus", 8, "--label", "team=b", "--wait")
    cli("submit", "late", *QUEUE, "--pods", 3, "--gpus", 8)
    yield cli
    with Client(address) as client:
        for workload in client.list():
            client.delete("Workload", workload.name, namespace=workload.namespace)


def table(outcome):
    assert outcome.code == 0, outcome.err
    header, *rows = (re.split(r"  +", line) for line in outcome.out.splitlines())
    return {cells["NAME"]: cells for row in rows if (cells := dict(zip(header, row, strict=True)))}


def test_who_has_the_gpus(busy):
    rows = table(busy("get", "wl", "-A", "--sort-by", "gpus"))
    assert [(name, row["GPUS"], row["STATE"]) for name, row in rows.items()] == [
        ("big", "40", "Admitted"),
        ("late", "24", "Waiting"),
        ("small", "2", "Admitted"),
    ]
    research = table(busy("get", "cq"))["research"]
    assert (research["GPUS"], research["BORROWED"]) == ("42/40", "2")
    big = table(busy("get", "workloads", *RESEARCH, "-o", "wide"))["big"]
    assert (big["CLUSTERQUEUE"], big["FLAVORS"], big["LABELS"]) == ("research", "h100", "team=b")


def test_selecting_and_ordering(busy):
    busy("cancel", "small", *RESEARCH)
    for flags, expected in {
        "--state waiting": "late",
        "--state Admitted --state cancelled": "big small",
        "--state finished": "small",
        "--state failed": "",
        "--sort-by age": "small big late",
        "-l team=a": "small",
        "-l team!=a": "big late",
        "-l 'team in (a, b),!other'": "big small",
        "small late": "small late",
        "small late --state waiting": "late",
    }.items():
        code, out, _ = busy("-nresearch", "get", "workloads", "--no-headers", *shlex.split(flags))
        assert (code, [line.split()[0] for line in out.splitlines()]) == (0, expected.split())
    nodes = busy("get", "nodes", "-l", "example.com/block=b", "-o=name").out.split()
    assert nodes == [f"node/gpu-b{rack}-{n}" for rack in (1, 2) for n in (1, 2)]


def test_several_kinds_and_names(busy):
    data = busy("--namespace=research", "get", "cq/research", "lq/gpus", "-ojson").data
    assert [each["kind"] for each in data["items"]] == ["ClusterQueue", "LocalQueue"]
    assert re.findall(r"^\w+:$", busy("get", "cq,topo").out, re.M) == [
        "ClusterQueues:",
        "Topologies:",
    ]
    code, out, err = busy(*RESEARCH, "get", "workloads", "big", "nobody", "-o", "name")
    assert (code, out) == (1, "workload.kueue.x-k8s.io/big\n")
    assert err == "error: there is no Workload 'nobody' in namespace research\n"

    code, out, err = busy("cancel", out.strip(), "nobody", "late", *RESEARCH, "-o", "json")
    assert (code, "nobody" in err) == (1, True)
    results = [(each["name"], each["outcome"]["result"]) for each in json.loads(out)["items"]]
    assert results == [("big", "RESULT_CANCELLED"), ("late", "RESULT_CANCELLED")]
    assert busy("delete", "workload/big", "wl/late", *RESEARCH).out.count("deleted") == 2
    assert list(table(busy("get", "workloads", *RESEARCH))) == ["small"]


@pytest.mark.parametrize("name", ["two.yaml", "two.json"])
def test_apply_takes_a_namespace(busy, tmp_path, name):
    job = yaml.safe_load((EXAMPLES / "jobs/pretrain.yaml").read_text())
    del job["metadata"]["namespace"]
    flavor = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor"}
    first = json.dumps(flavor | {"metadata": {"name": "spare"}}, indent=1)
    first += "\n---\n" if name.endswith("yaml") else "\n"
    (tmp_path / name).write_text(first + json.dumps(job, indent=1))
    line = first.count("\n") + 1
    assert f"{name}:{line}: Job nowhere/pretrain" in busy("apply", "-f", tmp_path, "-nnowhere").err
    assert "research/pretrain would" in busy("submit", "--dry-run", "-f", tmp_path, *RESEARCH).out
    assert "Job research/pretrain created" in busy("apply", "-f", tmp_path, *RESEARCH).out
    refused = busy("apply", "-f", EXAMPLES / "jobs/pretrain.yaml", "-n", "product")
    assert "is in namespace 'research', but -n says 'product'" in refused.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("get workloads research/big", "a namespace with -n"),
        ("get cq/research big", "'big' is not KIND/NAME"),
        ("get cq/", "is not KIND/NAME"),
        ("get cq ''", "is not a name"),
        ("get cq,", "not a kind"),
        ("get cq -l 'a in b'", "--selector: can't read"),
        ("get cq research -l a", "not both"),
        ("get cq --state waiting", "only among workloads"),
        ("get workloads,cq -w", "workloads alone"),
        ("get cq --output-watch-events", "needs --watch"),
        ("delete workloads", "give the names"),
        ("-n research", "Commands:"),
        ("-n research gte", "Did you mean 'get'"),
        ("get cq --kubeconfig ~nobody-at-all/config", "can't use the kubeconfig"),
        ("get cq --kubeconfig /", "Is a directory"),
        ("get cq --context prod", "there is no such file"),
    ],
)
def test_a_mistake_gets_a_message(cli, monkeypatch, line, message):
    monkeypatch.setenv("GANGYARD_SERVER", *free_addresses(1))
    code, out, err = cli(*shlex.split(line))
    assert (bool(code), out, message in err) == (True, "", True), err


def test_selectors_mean_what_they_do_in_kubernetes():
    labels = {"a": "1", "example.com/b": ""}
    for text in ("", "a", "a==1", " a = 1 , !c", "c!=1", "example.com/b=", "a>0", "c notin (1,2)"):
        assert matches(read_selector(text), labels), text
    for text in ("c", "!a", "a=", "a<1", "a=1,a=2", "a notin (2, 1)", "c in (1)"):
        assert not matches(read_selector(text), labels), text
    for text in ("a,", ",a", "a b", "a=1=2", "a in (1", "!a=1", "=1", "a>b"):
        with pytest.raises(InvalidInputError):
            read_selector(text)


def test_a_command_waits_past_the_head_start_for_a_local_server(cli, monkeypatch, tmp_path):
    for name, nowhere in zip(("ADMISSION", "TOPOLOGY"), free_addresses(2), strict=True):
        monkeypatch.setattr(addresses, name, nowhere)
    monkeypatch.setattr("gangyard_cli.reaching.route.HEAD_START_SECONDS", 0)
    monkeypatch.setattr("gangyard_cli.reaching.connection.PATIENCE_SECONDS", 90)
    with up("--data-dir", tmp_path, listen=addresses.ADMISSION):
        assert cli("get", "workloads") == (0, "", "No workloads in namespace default.\n")


def watching(address, *arguments):
    return Server("get", *arguments, "-w", env={"GANGYARD_SERVER": address})


def test_a_watch_prints_each_change_and_ends_quietly(busy, address):
    as_events = ("--state", "waiting", "-o", "yaml", "--output-watch-events")
    with (
        watching(address, "workloads", "late", *RESEARCH) as rows,
        watching(address, "workloads", "-A", *as_events) as events,
        watching(address, "cq", "research") as queue,
    ):
        wait_until(lambda: "Waiting" in rows.output and "late" in events.output)
        wait_until(lambda: "42/40" in queue.output)
        busy("finish", "big", *RESEARCH)
        wait_until(lambda: "26/40" in queue.output)
        busy("delete", "workload", "late", *RESEARCH)
        wait_until(lambda: "Deleted" in rows.output and "DELETED" in events.output)
        for each in (rows, events, queue):
            assert (each.stop(signal.SIGINT), each.log.strip()) == (130, "")
        states = [line.split()[2] for line in rows.output.splitlines()]
        assert list(dict.fromkeys(states)) == ["STATE", "Waiting", "Admitted", "Deleted"]
        first, *_, last = yaml.safe_load_all(events.output)
        assert (first["type"], first["object"]["name"]) == ("ADDED", "late")
        assert (last["type"], last["object"]["state"]) == ("DELETED", "WORKLOAD_STATE_ADMITTED")
        assert queue.output.count("NAME") == 1


def test_an_idle_watch_ends_when_its_pipe_closes(busy, address):
    command = [*GANGYARD, "get", "workloads", "-A", "-w", "-o", "name", "--server", address]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), **pipes) as watch:
        try:
            assert all(watch.stdout.readline() for _ in range(3))
            watch.stdout.close()
            assert (watch.wait(30), watch.stderr.read()) == (0, b"")
        finally:
            watch.kill()


def paths(command, path=()):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from paths(each, (*path, name))


@pytest.mark.parametrize("path", list(paths(ROOT)), ids=" ".join)
def test_the_help_of_every_command_has_examples_that_parse(cli, path):
    examples = cli(*path, "--help").out.partition("Example")[2].partition("\n\n")[0]
    calls = [shlex.split(each) for each in re.findall(r"gangyard ([^|>)&#\n]*)", examples)]
    parsed = [invocation.split(ROOT, call) for call in calls]
    assert any(tuple(verbs[: len(path)]) == path for verbs, _, _ in parsed)
    for _, command, arguments in parsed:
        assert not hasattr(command, "commands")
        command.make_parser(typer.Context(command)).parse_args(arguments)


def test_the_manual_lists_every_command():
    rows = re.findall(r"^\| (`.*?) \| ", (EXAMPLES.parent / "docs/cli.md").read_text(), re.M)
    assert set(ROOT.commands) <= set(re.findall(r"[\w-]+", " ".join(rows)))


def test_completion_offers_commands_flags_kinds_and_names(busy):
    for line, expected in {
        "ca": "cancel",
        "-n research ca": "cancel",
        "-n re": "research",
        "serve ad": "admission",
        "get --no": "--no-headers",
        "get clusterq": "clusterqueues",
        "get cq re": "research",
        "get cq/re": "cq/research",
        "get cq -o w": "wide",
        "get lq --namespace=re": "research",
        "-n research cancel big ": "late small",
        "explain --namespace=research s": "small",
        "explain ": "",
        "submit -nresearch ": "",
        "submit -nresearch -q ": "gpus",
        "topology --tree ": "network",
        "hold cq re": "research",
        "close a/": "a/a1 a/a2",
        "get gadgets ": "",
    }.items():
        code, out, err = busy("__complete", *line.split(" "))
        assert (code, out.split(), err) == (0, [*expected.split(), ":4"], ""), line
    assert busy("__complete", "apply", "-f", "exam").out == ":0\n"


def test_completion_is_silent_without_a_server(cli, monkeypatch):
    for name, nowhere in zip(("ADMISSION", "TOPOLOGY"), free_addresses(2), strict=True):
        monkeypatch.setattr(addresses, name, nowhere)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits"))
    assert cli("__complete", "explain", "") == (0, ":4\n", "")


def test_bash_completes_a_name(busy, address):
    script = """
        source <(gangyard completion bash)
        COMP_LINE=$1 COMP_POINT=${#1} _gangyard
        echo "${COMPREPLY[@]}"
    """
    line = f"gangyard --server {address} cancel -n research "
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = gangyard(script, "bash", line, command=("bash", "-c"), env={"PATH": path})
    assert (done.stdout, done.stderr) == ("big late small\n", "")
