"""Exports from running services, and simulations that start from them."""

import csv
import json
import os
import random
import shutil
import sys
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.client import Client, pod_set, submission
from gangyard.model.kafka import KafkaSettings
from gangyard.model.settings import Settings, ShareRule, Transformation
from gangyard.model.topology_settings import TopologySettings, UfmSource
from gangyard.model.workloads import Check, CheckState, Outcome, Result, State
from gangyard.wire.state import EXPORTED_SETTINGS
from gangyard_admission.core.dialogue import conduct
from gangyard_admission.shell.exporting import _essentials
from gangyard_cli.simulation.state import load_state
from tests.admission.embedded.support import (
    ADMITTED,
    PATIENT,
    basics,
    cluster_queue,
    kueue,
    local_queue,
    node,
    nodes_of,
    request,
    running,
    workload,
    zones,
)
from tests.support.processes import EXAMPLES, Server, free_addresses, gangyard
from tests.support.volcano_queues import queue as volcano_queue
from tests.support.waiting import eventually

SEEDS = range(int(os.environ.get("GANGYARD_SEEDS", 8)))
RECLAIMING = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}


async def export(yard, path):
    replies = yard.stub.ExportState(pb.ExportStateRequest())
    path.write_bytes(b"".join([reply.lines async for reply in replies]))
    return load_state(path)


def simulated_runs(cli, state, *flags):
    """Each run's name, start, end and nodes."""
    done = cli("simulate", "--state", state, "--jobs-out", out := state.with_name("runs"), *flags)
    assert done.code == 0, done.err
    _, *rows = csv.reader(out.read_text().splitlines())
    return [(job.split("/")[-1], float(a), float(b), nodes.split()) for job, a, b, nodes in rows]


def two_teams(queueing):
    """Six nodes in three racks. One team has a check to pass."""
    nodes = [node(f"n{index}") for index in range(6)]
    for index, each in enumerate(nodes):
        each["metadata"]["labels"] = {"rack": f"r{index // 2}"}
    levels = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
    checks = {"admissionChecks": [{"name": "budget"}]}
    shared = {"cohortName": "lab", "preemption": RECLAIMING}
    queues = [
        cluster_queue("one", 24, **shared),
        cluster_queue("two", 24, admissionChecksStrategy=checks, **shared),
    ]
    for each in queues if queueing == "Backfill" else ():
        each["metadata"]["annotations"] = {"gangyard.dev/queueing": queueing}
    return [
        *nodes,
        zones("n5"),
        kueue("Topology", "racks", levels=levels),
        kueue("ResourceFlavor", "gpu"),
        kueue("AdmissionCheck", "budget", controllerName="example.com/budget"),
        *queues,
        local_queue("one", target="one"),
        local_queue("two", target="two"),
    ]


def oblige(core, record):
    """A victim stops, and a check passes."""
    if record.status.state is State.EVICTING:
        core.released(record.uid, record.status.attempt)
    elif record.status.state is State.RESERVED:
        core.set_check(record.uid, Check("budget", CheckState.READY))


def settle(core, placement, obliging=True):
    """Runs a service's own cores to rest, with owners as prompt as the simulated ones.

    Over a socket their answers would race the next pass, and either order is right.
    """
    for record in core.cut()[1] if obliging else ():
        oblige(core, record)
    while True:
        if changes := core.take_changes():
            for record in changes:
                core.recorded(record)
            for record in changes if obliging else ():
                oblige(core, record)
        elif change := placement.take_capacity_change():
            core.capacity_changed(change)
        elif core.has_work:
            conduct(core.schedule(), placement.handle)
        else:
            started = (r for r in core.cut()[1] if r.status.state is State.ADMITTED)
            return {r.name: list(r.status.grant.pod_sets[0].nodes) for r in started}


def running_at(runs, now):
    return {name: nodes for name, start, end, nodes in runs if start <= now < end}


def random_job(chance, name, queue, priority=0):
    pods, gpus = chance.choice([(1, 2), (1, 4), (1, 8), (2, 8)])
    gang = pod_set(pods, gpus=gpus, required_tier="rack" if pods > 1 else None)
    limit = chance.randrange(1200, 3600)
    return submission(name, gang, queue=queue, priority=priority, max_run_seconds=limit)


@pytest.fixture
def clock(monkeypatch):
    """Admission's clock stands still, or its decisions would depend on how fast the test runs."""
    clock = SimpleNamespace(now=1_800_000_000_000)
    for module in ("engine", "embedded.workloads"):
        monkeypatch.setattr(f"gangyard_admission.shell.{module}.now_ms", lambda: clock.now)
    return clock


async def test_its_first_decisions_are_those_of_the_live_system(cli, tmp_path):
    chance = random.Random(1)
    async with running(tmp_path, two_teams("BestEffortFIFO")) as yard:
        await yard.submit_all([random_job(chance, f"a{n}", "one") for n in range(24)])
        await export(yard, path := tmp_path / "state.jsonl")
        runs = simulated_runs(cli, path)
        ends = sorted((end, name) for name, _, end, _ in runs)
        assert running_at(runs, ends[3][0]).keys() - running_at(runs, 0).keys()
        for now, name in [(0, ""), *ends[:4]]:
            if name:
                await yard.finish(name)

            async def same(expected=running_at(runs, now)):  # noqa: B008
                listed = await yard.list()
                return expected == {w.name: nodes_of(w) for w in listed if w.state == ADMITTED}

            await eventually(same)


async def played_twice(cli, clock, tmp_path, seed, queueing):
    """The export amid preemptions, and what then runs live and in the simulation.

    If that is the same, it must stay so as jobs end.
    """
    job = partial(random_job, chance := random.Random(seed))
    async with running(tmp_path, two_teams(queueing)) as yard:
        engine = yard.service.engine
        placement = engine._placement.core
        await yard.submit_all([job(f"a{n}", "one", chance.randrange(2)) for n in range(14)])
        await yard.in_core(partial(settle, placement=placement))
        clock.now += 600_000
        await yard.submit_all([job("b0", "two"), job("b1", "two"), job("urgent", "one", 9)])
        await yard.in_core(partial(settle, placement=placement, obliging=False))
        state = await export(yard, path := tmp_path / "state.jsonl")
        runs = simulated_runs(cli, path)
        ends = {name: end for name, _, end, _ in runs}
        assert len(ends) == 17
        uids = {each.name: each.uid for each in state.workloads}
        async with engine.turn() as core:
            live, simulated = settle(core, placement), running_at(runs, 0)
            by_end = sorted(ends.items(), key=lambda each: each[1])
            for name, end in by_end[:5] if live == simulated else ():
                clock.now = state.time + round(1000 * end)
                core.advance(clock.now - 1)
                core.finish(uids[name], Outcome(Result.SUCCEEDED, clock.now))
                core.advance(clock.now)
                assert settle(core, placement) == running_at(runs, end), end
    return {each.name: each.status.state for each in state.workloads}, live, simulated


@pytest.mark.parametrize("queueing", ["BestEffortFIFO", "Backfill"])
async def test_preemptions_under_way_end_as_they_do_live(cli, clock, tmp_path, queueing):
    amid_preemptions = alike = 0
    for seed in SEEDS:
        (folder := tmp_path / str(seed)).mkdir()
        states, live, simulated = await played_twice(cli, clock, folder, seed, queueing)
        preemptors = [name for name, state in states.items() if state is State.PREEMPTING]
        for name in preemptors:
            # It may start and be reclaimed at once, but then on both sides.
            assert live.get(name) == simulated.get(name), seed
        assert preemptors or live == simulated, seed
        amid_preemptions += bool(preemptors)
        alike += bool(preemptors) and live == simulated
    assert alike > amid_preemptions / 2


async def test_the_room_that_a_preemption_leaves_over_may_go_to_another(cli, clock, tmp_path):
    """Live, a5 is parked and wakes after the victim a10 has requeued. An export parks nobody."""
    states, live, simulated = await played_twice(cli, clock, tmp_path, 6, "BestEffortFIFO")
    assert (states["a10"], states["a5"]) == (State.EVICTING, State.WAITING)
    assert live.pop("a10") == simulated.pop("a5")
    assert live == simulated


async def test_an_export_is_one_cut_and_scheduling_goes_on_beside_it(tmp_path):
    async with running(tmp_path, basics()) as yard:
        await yard.submit_all([request(f"w{n}") for n in range(500)])
        await yard.finish("w0")
        await yard.until("w2", ADMITTED)
        replies = yard.stub.ExportState(pb.ExportStateRequest())
        parts = [(await replies.read()).lines]
        await yard.finish("w1")
        await yard.until("w3", ADMITTED)
        while reply := await replies.read():
            parts.append(reply.lines)
    assert len(parts) > 4
    (path := tmp_path / "state.jsonl").write_bytes(b"".join(parts))
    workloads = load_state(path).workloads
    assert len(workloads) == 499
    assert [each.name for each in workloads if each.status.grant] == ["w1", "w2"]


async def test_it_has_the_settings_and_the_history_and_no_secrets(cli, capsys, tmp_path):
    deciding = Settings(
        share_rules=(ShareRule.FINAL,),
        transformations=(Transformation("a.io/slice", {"a.io/credit": Fraction(1, 3)}),),
        packing_weights={"cpu": 2},
    )
    settings = msgspec.structs.replace(
        deciding,
        topology=TopologySettings(sources=(UfmSource("ib", "https://hush", username="hush"),)),
        kafka=KafkaSettings(("hush:9092",)),
    )
    talkative = workload("talkative")
    talkative["spec"]["podSets"][0]["template"]["spec"]["containers"][0] |= {
        "command": ["hush"],
        "env": [{"name": "TOKEN", "value": "hush"}],
    }
    noted = volcano_queue("team", {"example.com/note": "hush"}, weight=2)
    async with running(tmp_path, [*basics(), noted, talkative], PATIENT) as yard:
        yard.service.engine.core.settings = settings  # Only the export may see these hosts.
        await yard.start("shared", volcano_queue="team")
        state = await eventually(lambda: used(yard, tmp_path / "state.jsonl"))
    assert "hush" not in (tmp_path / "state.jsonl").read_text()
    assert state.settings == deciding
    assert [(h.namespace, h.queue, h.usage.sampled_at) for h in state.histories] == [
        ("default", "/team", state.time)
    ]
    capsys.readouterr()  # The services have logged to stdout.
    summary = cli("simulate", "--state", tmp_path / "state.jsonl", "-o", "json").data
    assert list(summary["clusterQueues"]) == ["main", "team (Volcano)"]


async def used(yard, path):
    state = await export(yard, path)
    return any(any(each.usage.consumed.values()) for each in state.histories) and state


def test_each_setting_is_exported_or_left_out_on_purpose():
    left_out = {"topology", "kafka"}
    left_out |= {"manage_unlabelled_jobs", "managed_namespaces", "copied_label_keys"}
    left_out |= {"audit_ms", "stops_uncharged", "max_waiting_per_namespace"}
    left_out |= {"finished_retention_ms", "deactivated_retention_ms"}
    assert set(Settings.__struct_fields__) - set(EXPORTED_SETTINGS) == left_out


def test_separate_services_export_whole_or_not_at_all(cli, tmp_path):
    admission, placement, topology = free_addresses(3)
    peers = ("--placement", placement, "--topology", topology)
    flags = {
        "admission": (admission, *peers, "--data-dir", tmp_path, "-f", EXAMPLES / "cluster"),
        "placement": (placement, "--topology", topology),
        "topology": (topology, "--data-dir", tmp_path),
    }
    (folder := tmp_path / "out").mkdir()
    path = folder / "state.jsonl"
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(Server("serve", name, "--listen", *given))
            for name, given in flags.items()
        }
        with Client(servers["admission"].address) as client:
            gang = pod_set(2, gpus=8)
            client.submit(submission("train", gang, namespace="research", queue="gpus"))
            nodes = nodes_of(client.wait_until_admitted("train", namespace="research", timeout=60))
        assert cli("export", path, "--server", admission) == (0, "", "")
        whole = path.read_text()
        printed = cli("export", "--server", admission).out
        assert printed.splitlines()[1:] == whole.splitlines()[1:]
        assert json.loads(printed.splitlines()[0])["version"] == 1
        (mine := tmp_path / "mine.yaml").write_text("kind: Job\n")
        assert "is not an export" in cli("export", mine, "--server", admission).err
        assert mine.read_text() == "kind: Job\n"
        mine.write_text("")
        mine.chmod(0o600)
        for _ in ("empty", "an export"):
            assert cli("export", mine, "--server", admission) == (0, "", "")
            assert mine.stat().st_mode & 0o777 == 0o600
        assert "is not admission" in cli("export", "--server", topology).err
        assert "not a regular file" in cli("export", folder, "--server", admission).err
        assert "No such file" in cli("export", folder / "no" / "x", "--server", admission).err

        servers["placement"].kill()
        for target in ((path,), ()):
            failed = cli("export", *target, "--server", admission)
            assert (failed.code, failed.out) == (1, "")
            assert f"{placement} is unavailable" in failed.err
    assert (list(folder.iterdir()), path.read_text()) == ([path], whole)
    assert [(name, on) for name, _, _, on in simulated_runs(cli, path)] == [("train", nodes)]

    manifests = shutil.copy(EXAMPLES / "cluster/nodes.yaml", tmp_path)
    for script, words in (
        (f'"$@" --state - --jobs-out {path} < {path}', "is an input"),
        (f'cat {path} | "$@" --state - --jobs-out {path}', "is an export"),
        (f'"$@" --state {path} -f - --jobs-out {manifests} < {manifests}', "is an input"),
    ):
        program = Path(sys.executable).with_name("gangyard")
        assert words in gangyard(script, "-", program, "simulate", command=("bash", "-c")).stderr
    assert path.read_text() == whole


def test_annotations_of_a_domain_that_only_ends_like_ours_stay_behind():
    kept = {"volcano.sh/hierarchy": "root/a", "scheduling.volcano.sh/queue-name": "a"}
    others = {"myvolcano.sh/token": "secret", "notgangyard.dev/token": "secret"}
    body = {"metadata": {"name": "a", "annotations": kept | others}}
    assert _essentials(body)["metadata"]["annotations"] == kept
