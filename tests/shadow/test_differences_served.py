"""The report from a real API server to the command, the metrics and the dashboard."""

import sys

import pytest

from gangyard.access.veil import Veil
from gangyard.admission.v1 import differences_pb2 as pb
from gangyard.client import AsyncClient, Client
from gangyard.errors import PreconditionError
from tests.admission.embedded.support import running
from tests.metrics.support import metrics_address, scrape
from tests.migration.installations import add_kueue_crds
from tests.shadow.kueue_team import Team
from tests.shadow.support import ANY_PORTS
from tests.support.browser import Browser
from tests.support.dashboards import dashboard_url
from tests.support.processes import up
from tests.support.waiting import wait_until

_IMPATIENT = """
from gangyard_admission.shell.shadow.differences import watcher
watcher.PATIENCE, watcher.PAUSE_SECONDS = watcher.Patience(1000, 1000), 0.2
from gangyard_cli.main import main
main()
"""


def full_team(cluster, name, nodes):
    team = Team(cluster, name, nodes, quota=8 * nodes)
    for index, node in enumerate(team.nodes):
        team.submit(f"low{index}", 1)
        team.admit(f"low{index}", node)
    team.submit("high", 2, priority=10)
    return team


@pytest.fixture(scope="module")
def server(cluster, reader):
    """Kueue is wrong in one way in each of three namespaces, and right in a fourth."""
    add_kueue_crds(cluster)
    short = Team(cluster, "short", nodes=1, quota=16)
    short.submit("gang", 2)
    short.admit("gang", short.nodes[0], None)
    Team(cluster, "idle", nodes=1, quota=8).submit("waits", 1)
    preempting = full_team(cluster, "wasteful", 3), full_team(cluster, "right", 2)
    flags = "--kubeconfig", reader.kubeconfig, "--shadow", *ANY_PORTS
    with up(*flags, command=(sys.executable, "-c", _IMPATIENT)) as shadow:
        with Client(shadow.address) as client:
            for team in preempting:
                for index in range(len(team.nodes)):
                    team.preempt(f"low{index}", by="high")
            # These pods are on the nodes before the shadow has judged the evictions.
            for team in preempting:
                team.admit("high", *team.nodes[:2])
            wait_until(lambda: all(each.findings for each in client.differences().totals))
        yield shadow
        assert "Traceback" not in shadow.log


def test_the_command_lists_each_kind_and_nothing_where_the_peer_was_right(server, cli):
    report = cli("differences", "--server", server.address, "-o", "json").data
    assert (report["peer"], report["incomplete"]) == ("Kueue", False)
    (stuck, waits), (evicted,) = report["current"], report["past"]
    assert (stuck["namespace"], stuck["kind"]) == ("short", "DIFFERENCE_KIND_UNPLACEABLE")
    assert (stuck["gpus"], stuck["boundGpus"], stuck["room"]["fittingPods"]) == ("16", "8", 1)
    assert stuck["gpuHours"] == pytest.approx(2 * stuck["boundGpuHours"])
    assert (waits["namespace"], waits["kind"]) == ("idle", "DIFFERENCE_KIND_COULD_RUN")
    assert evicted["evictionFault"] == "EVICTION_FAULT_EXCESSIVE"
    assert (evicted["namespace"], evicted["preemptor"]["name"]) == ("wasteful", "job-high-1a2b3")

    table = cli("differences", "--server", server.address, "-n", "short").out
    rows = [line.split()[:4] for line in table.splitlines() if "/job-" in line]
    assert rows == [["Unplaceable", "short/job-gang-1a2b3", "short", "16"]]
    assert "Nothing is changed" in table


def test_the_metrics_have_the_totals(server):
    samples = scrape(metrics_address(server))
    kinds = ("unplaceable", "needless_eviction", "could_run")
    assert samples.by("kind", "gangyard_shadow_findings") == dict.fromkeys(kinds, 1)
    assert samples.by("kind", "gangyard_shadow_gpus") == {"unplaceable": 16, "could_run": 8}
    assert samples("gangyard_shadow_gpu_seconds", kind="could_run") >= 8


def test_the_veil_hides_a_preemptor_of_another_namespace(server):
    with Client(server.address) as client:
        report = client.differences(namespace="wasteful")
    assert Veil(["wasteful"]).over(report) == report
    (evicted,) = Veil(["another"]).over(report).past
    assert "job-high" not in str(evicted)
    assert evicted.eviction_fault == pb.EVICTION_FAULT_EXCESSIVE


def test_the_dashboard_says_that_nothing_is_changed_and_shows_the_findings(server):
    with Browser() as browser:
        browser.open(dashboard_url(server))
        browser.find("#differences li")
        assert browser.find("#shadow").text.startswith("Shadow mode: nothing is changed. Kueue")
        kinds = ["Unplaceable", "Could run", "Needless eviction"]
        assert browser.texts("#differences .badge") == kinds
        browser.open(f"{dashboard_url(server)}#namespace=right")
        assert browser.find("#differences .empty").text == "No differences so far."
        assert not browser.errors


async def test_outside_shadow_mode_there_is_no_report(tmp_path):
    async with running(tmp_path) as yard, AsyncClient(yard.address) as client:
        with pytest.raises(PreconditionError, match=r"not in shadow mode.*--shadow"):
            await client.differences()
