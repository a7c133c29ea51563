"""`simulate` on real traces, with the synthetic time limits of the benchmarks."""

import pytest

from benchmarks.backfill import TOLERANCE
from benchmarks.support.traces import write_with_limits
from tests.cli.test_simulate import read_rows, recount, runs
from tests.support.processes import node_list

pytestmark = pytest.mark.shared


# The targets, in hours, are BestEffortFIFO's mean wait, and StrictFIFO's p95 and worst wait of
# multi-node jobs.
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("name", "node_count", "job_count", "targets"),
    [
        ("cluster04", 72, 15_802, (2.12, 20.76, 30.43)),
        ("cluster02", 20, 5_778, (1.92, 25.16, 54.64)),
    ],
    ids=["cluster04", "cluster02"],
)
def test_every_job_runs_within_capacity_and_the_waits_meet_their_targets(
    cli, shared, tmp_path, name, node_count, job_count, targets
):
    trace, out = tmp_path / "trace.csv", tmp_path / "runs.csv"
    write_with_limits(shared / f"traces/{name}.csv", trace)
    (nodes := tmp_path / "nodes.json").write_text(node_list(node_count))
    summary = cli("simulate", "-f", nodes, "--trace", trace, "--jobs-out", out, "-o", "json").data
    listed = runs(out)
    assert summary["total"]["finished"] == len(listed) == job_count
    used = {node for run in listed for node in run[3].split()}
    assert used == {f"n{n:02}" for n in range(node_count)}
    mean = recount(trace, listed)
    assert summary["total"]["waitSeconds"]["mean"] / 3600 == pytest.approx(mean)

    starts = {run[0]: float(run[1]) for run in listed}
    gang_waits = sorted(
        (starts[job["job_id"]] - float(job["submission_time"])) / 3600
        for job in read_rows(trace)
        if int(job["num_gpu"]) > 8
    )
    waits = (mean, gang_waits[int(len(gang_waits) * 0.95)], gang_waits[-1])
    for hours, target in zip(waits, targets, strict=True):
        assert hours <= TOLERANCE * target, waits
