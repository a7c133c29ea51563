import csv
import random
from collections import Counter

import pytest

from gangyard.manifests import read_files
from gangyard_cli.inputs import load_settings
from gangyard_cli.simulation.replay import Replay
from gangyard_cli.simulation.scenario import ARRIVAL_ANNOTATION, DURATION_ANNOTATION, build_scenario
from gangyard_cli.simulation.trace import read_trace
from tests.admission.embedded.support import basics, content, job, zones
from tests.support.processes import EXAMPLES, node_list

HEADER = "job_id,submission_time,duration,num_gpu"
CLUSTER = ("-f", EXAMPLES / "cluster")
ONE_QUEUE = """
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: any}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: AdmissionCheck, metadata: {name: budget},
 spec: {controllerName: example.com/budget}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: only}, spec: {
 namespaceSelector: {}, queueingStrategy: StrictFIFO,
 admissionChecksStrategy: {admissionChecks: [{name: budget}]},
 resourceGroups: [{coveredResources: [nvidia.com/gpu],
                   flavors: [{name: any, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}]}]}}
"""
LOCAL_QUEUE = """---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: way, namespace: team},
 spec: {clusterQueue: only}}
"""


@pytest.fixture
def simulate(cli, tmp_path, monkeypatch):
    """Replays rows on two nodes of 8 GPUs, or on what the flags name."""
    monkeypatch.chdir(tmp_path)
    taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
    (tmp_path / "nodes.json").write_text(node_list(2))
    (tmp_path / "tainted.json").write_text(node_list(2, taints=[taint]))

    def run(rows, *flags, columns=""):
        (tmp_path / "trace.csv").write_text("\n".join([HEADER + columns, *rows]))
        files = () if "-f" in flags else ("-f", "nodes.json")
        return cli("simulate", *files, "--trace", "trace.csv", "--jobs-out", "runs.csv", *flags)

    return run


def read_rows(path):
    with open(path, newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


def runs(path="runs.csv"):
    return [tuple(row.values()) for row in read_rows(path)]


def recount(trace, rows, gpus_per_node=8):
    """Checks the runs against the trace alone, and returns the mean wait in hours."""
    jobs = {job["job_id"]: job for job in read_rows(trace)}
    events, first_starts, last_runs = [], {}, {}
    for name, start, end, nodes in rows:
        gpus, start, end = int(jobs[name]["num_gpu"]), float(start), float(end)
        assert start >= float(jobs[name]["submission_time"])
        assert len(nodes.split()) == -(-gpus // 8)
        first_starts.setdefault(name, start)
        last_runs[name] = end - start
        for node in nodes.split():
            events += [(start, min(gpus, 8), node), (end, -min(gpus, 8), node)]
    assert last_runs == {name: float(job["duration"]) for name, job in jobs.items()}
    used = Counter()
    for _, gpus, node in sorted(events):
        used[node] += gpus
        assert used[node] <= gpus_per_node
    waits = [first_starts[name] - float(job["submission_time"]) for name, job in jobs.items()]
    return sum(waits) / len(waits) / 3600


@pytest.mark.parametrize("nodes", ["nodes.json", "tainted.json"])
def test_a_small_trace_gives_the_figures_worked_out_on_paper(simulate, nodes):
    rows = ["gang,10,100,16", "first,0,60,4,3600", "small,20,30.5,4,40"]
    outcome = simulate(rows, "-f", nodes, "-o", "json", columns=",time_limit")
    assert runs() == [
        ("first", "0", "60", "n00"),
        ("small", "20", "50.5", "n00"),
        ("gang", "60", "160", "n00 n01"),
    ]
    summary = outcome.data
    assert summary["total"]["waitSeconds"] == {"mean": 16.667, "p50": 0, "p95": 50, "max": 50}
    assert summary["makespanSeconds"] == 160
    assert summary["utilization"] == {"nvidia.com/gpu": round((240 + 122 + 1600) / 2560, 6)}
    assert "3/3" in outcome.err


@pytest.mark.parametrize(("marks", "start"), [("7200,", "160"), (",", "160"), ("7200,true", "20")])
def test_the_made_queue_keeps_long_jobs_out_of_booked_room(simulate, marks, start):
    rows = ["first,0,60,4,3600", "gang,10,100,16", f"long,20,30,4,{marks}"]
    simulate(rows, columns=",time_limit,interruptible")
    assert {run[0]: run[1] for run in runs()} == {"first": "0", "gang": "60", "long": start}


def test_pods_are_ready_at_once_where_admission_waits_for_them(simulate, tmp_path):
    (tmp_path / "config.yaml").write_text(
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n"
        "waitForPodsReady: {timeout: 10s, blockAdmission: true}\n"
    )
    simulate(["first,0,60,8", "second,0,60,8"], "--config", "config.yaml")
    assert runs() == [("first", "0", "60", "n00"), ("second", "0", "60", "n01")]


def test_an_evicted_job_runs_again_from_the_start(cli, tmp_path):
    flags = ("simulate", *CLUSTER, "-f", EXAMPLES / "jobs", "--jobs-out", tmp_path / "runs.csv")
    summary = cli(*flags, "-o", "json").data
    assert [run[:3] for run in runs(tmp_path / "runs.csv")] == [
        ("research/pretrain", "0", "14400"),
        ("research/reinforce", "600", "1800"),
        ("product/finetune", "1800", "5400"),
        ("research/reinforce", "5400", "12600"),
    ]
    assert (summary["evictionsByCause"], summary["lostRunSeconds"]) == ({"Preempted": 1}, 1200)
    assert "Evictions: 1 Preempted; 20m of running lost (" in cli(*flags).out


def test_the_tpu_example_packs_its_slices(cli, tmp_path):
    cli("simulate", "-f", EXAMPLES / "tpu", "--jobs-out", tmp_path / "runs.csv")
    listed = runs(tmp_path / "runs.csv")
    assert [run[:3] for run in listed] == [
        ("default/sweep", "0", "3600"),
        ("default/finetune", "60", "1860"),
        ("default/pretrain", "3600", "10800"),
    ]
    sweep = [int(node[-2:]) for node in listed[0][3].split()]
    assert [len({node // 4 for node in replica}) for replica in (sweep[:4], sweep[4:])] == [1, 1]


def test_jobs_that_never_run_or_finish_are_reported_with_the_reason(simulate):
    rows = ["[red]huge,0,60,24,", "late,0,100,1,50", "punctual,0,50,1,50", "instant,9,0,1,"]
    outcome = simulate(rows, columns=",time_limit")
    assert outcome.code == 0
    assert "Jobs: 4, of which 2 finished" in outcome.out
    assert "Never ran: 1\n  [red]huge\n    Quota: Needs 24 nvidia.com/gpu" in outcome.out
    assert "Ran but never finished: 1\n  late\n    Deactivated: " in outcome.out
    assert [run[:3] for run in runs()] == [
        ("late", "0", "50"),
        ("punctual", "0", "50"),
        ("instant", "9", "9"),
    ]


@pytest.mark.parametrize("queues", [ONE_QUEUE, ONE_QUEUE + LOCAL_QUEUE], ids=["cluster", "local"])
def test_jobs_without_a_queue_go_to_the_only_one(simulate, tmp_path, queues):
    (tmp_path / "queues.yaml").write_text(queues)
    rows = ["a,0,10,4", "b,1,10,8", "c,2,10,4"]
    outcome = simulate(rows, "-f", "nodes.json", "-f", "queues.yaml", "-o", "json")
    assert list(outcome.data["clusterQueues"]) == ["only"]
    assert [run[:2] for run in runs()] == [("a", "0"), ("b", "10"), ("c", "20")]
    assert "AdmissionCheck budget is taken to pass at once" in outcome.err


@pytest.mark.parametrize(
    ("queue", "message"),
    [
        ("", "the job needs a queue, as there are several: product/gpus, research/gpus"),
        ("gpus", "'gpus' may be research/gpus or product/gpus"),
        ("reserch", "there is no queue 'reserch'; did you mean research?"),
    ],
)
def test_a_bad_row_ends_the_command_and_keeps_the_last_result(simulate, tmp_path, queue, message):
    (tmp_path / "runs.csv").write_text("earlier")
    outcome = simulate(["a,0,1,1,product/gpus", f"b,0,1,1,{queue}"], *CLUSTER, columns=",queue")
    assert outcome == (1, "", f"error: trace.csv:3: column 5 (queue): {message}\n")
    assert (tmp_path / "runs.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("path", "message"), [("trace.csv", "is an input"), ("no/runs.csv", "No such file")]
)
def test_a_bad_jobs_out_is_refused(simulate, tmp_path, path, message):
    code, _, err = simulate(["a,0,1,1"], "--jobs-out", path)
    assert (code, message in err) == (1, True)
    assert (tmp_path / "trace.csv").read_text().endswith("a,0,1,1")


def test_a_bad_annotation_is_named(cli, tmp_path):
    job = (EXAMPLES / "jobs/pretrain.yaml").read_text()
    (tmp_path / "job.yaml").write_text(job.replace('"14400"', "4h"))
    code, _, err = cli("simulate", *CLUSTER, "-f", tmp_path)
    assert code == 1
    assert "job.yaml:11: Job research/pretrain: metadata.annotations[gangyard.dev/sim" in err
    assert "'4h' is not a plain number" in err


def test_job_ids_cannot_become_formulas(simulate):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "a;=1", "a\t=1", "plain-1"]
    assert simulate([f"{name},0,1,1" for name in names]).code == 0
    written = ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "a;'=1", "a\t'=1", "plain-1"]
    assert [run[0] for run in runs()] == written


@pytest.mark.parametrize("fair_sharing", [False, True])
def test_a_busy_cluster_keeps_the_cores_invariants(simulate, tmp_path, fair_sharing):
    chance = random.Random(1)
    rows = [
        f"j{number},{chance.randrange(20_000)},{chance.randrange(1, 3000)},"
        f"{chance.choice([1, 1, 2, 4, 5, 8, 16, 32])},{chance.choice(['research', 'product'])},"
        f"{chance.randrange(3)}"
        for number in range(150)
    ]
    flags = ["--fair-sharing"] * fair_sharing
    total = simulate(rows, *CLUSTER, *flags, "-o", "json", columns=",queue,priority").data["total"]
    assert total["evictions"] == len(runs()) - 150 > 0
    assert total["waitSeconds"]["mean"] / 3600 == pytest.approx(recount("trace.csv", runs()), 1e-4)

    trace = read_trace(tmp_path / "trace.csv")
    scenario = build_scenario(read_files([EXAMPLES / "cluster"]), trace)
    audited = Replay(scenario, load_settings(None, fair_sharing), audit=True).run()
    assert [(run.job.id, str(run.start // 1000)) for run in audited.runs] == [r[:2] for r in runs()]


def test_spare_pods_come_and_go_without_a_restart(cli, tmp_path):
    def timed(name, arrival, duration, pods, **more):
        times = {ARRIVAL_ANNOTATION: str(arrival), DURATION_ANNOTATION: str(duration)}
        return job(8, pods, name=name, annotations=times | more)

    elastic = timed("elastic", 0, 100, 2, **{"gangyard.dev/min-parallelism": "1"})
    (tmp_path / "all.yaml").write_bytes(content([*basics(), elastic, timed("rigid", 20, 30, 1)]))
    out = tmp_path / "runs.csv"
    figures = cli("simulate", "-f", tmp_path / "all.yaml", "--jobs-out", out, "-o", "json").data
    assert runs(out) == [
        ("default/elastic", "0", "20", "a b"),
        ("default/elastic", "20", "50", "a"),
        ("default/rigid", "20", "50", "b"),
        ("default/elastic", "50", "100", "a b"),
    ]
    assert (figures["total"]["evictions"], figures["utilization"]) == (0, {"nvidia.com/gpu": 1})


def test_zone_reports_count(cli, tmp_path):
    bodies = [*basics(), zones("a"), zones("b"), job(4, name="aligned"), job(5, name="split")]
    (tmp_path / "all.yaml").write_bytes(content(bodies))
    figures = cli("simulate", "-f", tmp_path / "all.yaml", "-o", "json").data
    assert [each["jobId"] for each in figures["unfinished"]] == ["default/split"]
