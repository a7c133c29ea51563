"""The files in deploy/, with a real Prometheus that scrapes a real `gangyard up`."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product
from types import SimpleNamespace
from wsgiref.simple_server import make_server

import pytest
import yaml

from gangyard.client import Client, pod_set, submission
from gangyard.runtime import tls
from gangyard.runtime.series import Series
from gangyard_admission.shell.metrics import kueue, own
from gangyard_cli.launch import replica
from gangyard_placement.shell import metrics as placement
from gangyard_topology.shell import metrics as topology
from tests.metrics.alert_cases import CASES, Rising
from tests.metrics.support import ALERTS, ROOT, families_at, metrics_address, prometheus, scrape
from tests.support.processes import ANY_PORT, EXAMPLES, up
from tests.support.waiting import wait_until

DASHBOARD = json.loads((ROOT / "deploy" / "grafana" / "gangyard.json").read_text())
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
SERIES = {
    each.name: each
    for module in (kueue, own, placement, topology, replica, tls)
    for each in vars(module).values()
    if isinstance(each, Series)
}
VARIABLES = {
    "$queue": ".*",
    "$resource": "nvidia.com/gpu",
    "$__rate_interval": "1m",
    "$__range": "1h",
}
# These need pods or admission checks; test_admission.py has them.
NOT_IN_THIS_RUN = {each.name for each in (kueue.CHECKS_WAIT, kueue.READY_WAIT, kueue.START_WAIT)}
# And these a cluster or TLS.
NOT_IN_THIS_RUN |= {replica.LEADER.name, tls.EXPIRY.name}
# And these shadow mode; tests/shadow has them.
NOT_IN_THIS_RUN |= {name for name in SERIES if name.startswith("gangyard_shadow_")}

# When each case ends. They are too far apart for any rule to see two, or one and the present.
HOUR, NOW = 3600, int(time.time())
KEYS = [(alert, index) for alert, cases in CASES.items() for index in range(len(cases))]
ENDS = {key: NOW - 8 * HOUR * (len(KEYS) - place) for place, key in enumerate(KEYS)}


def history():
    for (alert, index), end in ENDS.items():
        for (series, value), minute in product(CASES[alert][index].items(), range(61)):
            amount = value.step * minute if isinstance(value, Rising) else value
            yield f"{series} {amount} {1000 * (end - HOUR + 60 * minute)}\n"


def serve_history_once():
    bodies = ["".join(history()).encode()]

    def answer(_, start):
        start("200 OK", [("Content-Type", "text/plain")])
        return [bodies.pop() if bodies else b""]

    server = make_server("127.0.0.1", 0, answer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def work(client):
    def submit(name, pods, gpus=8, team="research", **options):
        gang = pod_set(pods, gpus=gpus)
        client.submit(submission(name, gang, namespace=team, queue="gpus", **options))

    submit("borrows", 7)
    client.wait_until_admitted("borrows", namespace="research", timeout=60)
    submit("reclaims", 3, team="product")
    wait_until(lambda: client.get("borrows", namespace="research").HasField("eviction"))
    client.release("borrows", namespace="research", attempt=1)
    client.wait_until_admitted("reclaims", namespace="product", timeout=60)
    for name in "ends", "strands":
        submit(name, 1, gpus=3, priority_class="urgent")
        client.wait_until_admitted(name, namespace="research", timeout=60)
    client.finish("ends", namespace="research")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, past = tmp_path_factory.mktemp("metrics"), serve_history_once()
    flags = "--metrics-listen", ANY_PORT, "--fair-sharing", "--data-dir", folder / "data"
    with past, up(*flags, "-f", EXAMPLES / "cluster", "-f", EXAMPLES / "volcano") as server:
        address = metrics_address(server)
        with prometheus(folder, live=address, past=f"127.0.0.1:{past.server_port}") as ask:
            with Client(server.address) as client:
                work(client)
                gang = pod_set(1, gpus=1)
                client.submit(submission("shared", gang, volcano_queue="default"))
                client.wait_until_admitted("shared", timeout=60)
            wait_until(lambda: ask("query", query='up{job="past"} == 1')["result"], seconds=60)
            yield SimpleNamespace(ask=ask, address=address, server=server.address)
        past.shutdown()


def has_data(run, query):
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    return run.ask("query", query=query)["result"]


def test_every_query_of_the_dashboard_and_every_series_of_the_rules_has_data(run):
    queries = {each["expr"] for panel in DASHBOARD["panels"] for each in panel.get("targets", ())}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        queries.add(f'{series}{{{label}!=""}}')
    for rule in RULES:
        queries.update(re.findall(r"\b(?:gangyard|kueue)_\w+", rule["expr"]))
    queries.remove(tls.EXPIRY.name)
    assert len(queries) > 40
    for query in sorted(queries):
        wait_until(lambda query=query: has_data(run, query) or print(query), seconds=20)


@pytest.mark.parametrize("name", [rule["alert"] for rule in RULES])
def test_an_alert_fires_and_stays_quiet(run, name):
    loaded = [rule for group in run.ask("rules")["groups"] for rule in group["rules"]]
    [rule] = [each for each in loaded if each["name"] == name]

    def over_its_duration(index):
        end = ENDS[name, index]
        span = {"start": end - rule["duration"], "end": end, "step": 60}
        return run.ask("query_range", query=rule["query"], **span)["result"]

    [fired] = over_its_duration(0)
    assert len(fired["values"]) == 1 + rule["duration"] // 60
    assert set(re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) <= fired["metric"].keys()
    assert rule["labels"]["severity"] in ("critical", "warning", "info")
    assert rule["annotations"].keys() == {"summary", "description"}
    assert len(CASES[name]) > 1
    for index in range(1, len(CASES[name])):
        assert over_its_duration(index) == [], index


def test_what_is_served_has_the_declared_types_labels_and_buckets(run):
    served = {}
    for family in families_at(run.address):
        served[family.name + "_total" * (family.type == "counter")] = family
    assert {name for name in served if not name.startswith("process_")} == (
        SERIES.keys() - NOT_IN_THIS_RUN
    )
    for name in SERIES.keys() - NOT_IN_THIS_RUN:
        assert served[name].type == SERIES[name].kind.lower()
        assert served[name].samples[0].labels.keys() - {"le"} == set(SERIES[name].labels)
    bounds = [each.labels.get("le") for each in served[kueue.ADMISSION_WAIT.name].samples]
    assert bounds[:4] + bounds[15:17] == ["1", "2.5", "5", "10", "40960", "+Inf"]


def test_scrapes_at_the_same_time_each_get_everything_once(run):
    with ThreadPoolExecutor(4) as pool:
        scrapes = list(pool.map(scrape, [run.address] * 4))
    assert [each("gangyard_nodes") for each in scrapes] == [8] * 4


def test_the_first_drain_of_a_queue_shows_in_the_dashboard(run):
    def value(query):
        return sum(float(each["value"][1]) for each in has_data(run, query))

    counters = "gangyard_lost_gpu_seconds_total", "gangyard_evictions_total"
    queries = [each["expr"] for panel in DASHBOARD["panels"] for each in panel.get("targets", ())]
    cause = '{job="live",reason="ClusterQueueStopped"}'
    wait_until(lambda: has_data(run, counters[0] + cause))
    with Client(run.server) as client:
        held = client.get("reclaims", namespace="product")
        client.drain_queue(held.admission.cluster_queue)
    for counter in counters:
        [query] = [each for each in queries if counter in each]
        query = re.sub(r"\{.*?\}", cause, query)
        wait_until(lambda query=query: value(query) > 0, seconds=20)


def test_the_docs_list_every_series_with_its_type_and_labels():
    text = (ROOT / "docs" / "metrics.md").read_text()
    rows = re.findall(r"^\| `((?:kueue|gangyard)_\w+)` \| (\w+) \|(.*?)\|", text, re.MULTILINE)
    listed = {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}
    assert listed == {
        name: (each.kind, set(each.labels) - {"replica_role"}) for name, each in SERIES.items()
    }
    assert set(re.findall(r"`(Gangyard[A-Z]\w+)`", text)) == {rule["alert"] for rule in RULES}


def test_the_dashboard_keeps_to_grafanas_model():
    source, *others = DASHBOARD["templating"]["list"]
    assert (source["name"], source["type"], source["query"]) == (*["datasource"] * 2, "prometheus")
    assert 8 <= len(DASHBOARD["uid"]) <= 40
    panels = DASHBOARD["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    for each in *others, *(panel for panel in panels if panel["type"] != "row"):
        assert each["datasource"] == {"type": "prometheus", "uid": "${datasource}"}
    cells = []
    for panel in panels:
        x, y, w, h = map(panel["gridPos"].get, "xywh")
        assert 0 <= x < x + w <= 24
        cells.append(set(product(range(x, x + w), range(y, y + h))))
        names = [target["refId"] for target in panel.get("targets", ())]
        assert len(set(names)) == len(names)
    assert all(one.isdisjoint(other) for one, other in combinations(cells, 2))
