"""Volcano's discovery configuration, from files and from a real API server."""

import re
import textwrap
from contextlib import asynccontextmanager

import pytest

from gangyard.errors import InvalidInputError
from gangyard.kube.client import api_path, connect
from gangyard.manifests import ManifestFile, read_settings
from gangyard.manifests.tree_sources.discovery import CONFIG_KEY, read_discovery
from gangyard.model.topology import LabelTree
from gangyard.model.topology_settings import ObjectName
from gangyard.runtime.server import serving
from gangyard_topology.shell.service import TopologyService
from tests.support.waiting import eventually
from tests.topology.sources.support import StandInUfm, configuration, members, ports, running
from tests.topology.support import ANY_PORT, following, node

CONF = """\
networkTopologyDiscovery:
- source: ufm
  enabled: true
  interval: 10m
  credentials: {secretRef: {name: login, namespace: volcano-system}}
  config: {endpoint: "ENDPOINT"}
- source: roce
  enabled: false
  config: {token: anything}
- source: label
  enabled: true
  config:
    networkTopologyTypes:
      topologyA3:
      - nodeLabel: row
      - nodeLabel: rack
      - nodeLabel: kubernetes.io/hostname
"""
MANIFESTS = """\
apiVersion: v1
kind: Namespace
metadata: {name: volcano-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: volcano-controller-configmap}
data:
  volcano-controller.conf: |
""" + textwrap.indent(CONF, "    ")


def read(text):
    return read_discovery(ManifestFile("v.conf", text.encode()))


@pytest.mark.parametrize("text", [CONF, MANIFESTS, "\ufeff" + MANIFESTS.replace("\n", "\r\n")])
def test_the_bare_text_and_the_config_map_read_alike(text):
    found = read(text)
    assert [each.tree for each in found.labels] == [LabelTree("topologya3", ("row", "rack"))]
    assert (found.ufm.endpoint, found.ufm.interval_ms) == ("https://ENDPOINT", 600_000)
    assert found.ufm.secret == ObjectName("volcano-system", "login")
    assert found.problems == ()


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("false", "true", "v.conf:7: .*'roce' is not supported"),
        ("nodeLabel: rack", "nodeLabel: row", "v.conf:16: .*listed twice; the type is not used"),
        ("kubernetes.io/hostname", "slot", "the last level, slot, makes no tier"),
        ("roce\n  enabled: false", "ufm\n  enabled: true", "ufm is already enabled"),
    ],
)
def test_what_volcano_passes_over_is_named(old, new, problem):
    found = read(CONF.replace(old, new))
    assert found.ufm
    assert [bool(re.search(problem, each)) for each in found.problems] == [True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs one networkTopologyDiscovery"),
        (CONF.replace("source: ufm", "source: UFM"), "did you mean ufm"),
        ("networkTopologyDiscovery: []", "lists no source"),
    ],
)
def test_errors(text, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("10m", "soon", ":13: .*not a duration"),
        ("enabled: true", "enable: true", "did you mean enabled"),
        ("endpoint:", "endpont:", "did you mean endpoint"),
        ('endpoint: "ENDPOINT"', "", "endpoint"),
        (", namespace: volcano-system", "", "namespace"),
    ],
)
def test_a_faulty_ufm_entry_leaves_the_labels(old, new, cause):
    found = read(MANIFESTS.replace(old, new, 1))
    assert (found.labels, found.ufm) == (read(CONF).labels, None)
    assert re.search(f"{cause}.*the entry is not used", found.problems[0])


async def test_a_faulty_entry_makes_only_its_own_trees_stale(tmp_path):
    def faulty():
        return {name for name, tree in mirror.trees.items() if "has a fault" in tree.stale}

    no_endpoint = CONF.replace("endpoint", "endpont")
    (tmp_path / "v.conf").write_text(no_endpoint)
    source = {"volcano": {"file": "v.conf", "interval": "20ms"}}
    async with running(tmp_path, [source], [node("n1", row="a", rack="b")]) as (_, mirror):
        await eventually(lambda: faulty() == {"ufm"})
        assert not mirror.trees["topologya3"].stale
        conf = CONF.replace("ENDPOINT", "127.0.0.1:1")
        (tmp_path / "v.conf").write_text(conf.replace("Types", "Typs"))
        await eventually(lambda: faulty() == {"topologya3"})
        assert members(mirror, "topologya3") == {"a": "a/b", "a/b": "n1"}


async def test_a_type_that_goes_bad_keeps_its_tree(tmp_path):
    conf = CONF.replace("true", "false", 1)
    (tmp_path / "v.conf").write_text(conf)
    source = {"volcano": {"file": "v.conf", "interval": "20ms"}}
    async with running(tmp_path, [source], [node("n1", row="a", rack="b")]) as (_, mirror):
        (tmp_path / "v.conf").write_text(conf.replace("nodeLabel: rack", "nodeLabel: row"))
        await eventually(lambda: "has a fault" in mirror.trees["topologya3"].stale)
        assert members(mirror, "topologya3") == {"a": "a/b", "a/b": "n1"}
        (tmp_path / "v.conf").write_text(conf.replace("true", "false"))
        await eventually(lambda: mirror.trees.keys() == {"volcano"})
        assert mirror.trees["volcano"].stale == "no usable source is enabled"


async def test_the_config_map_is_followed(cluster, tmp_path):
    cluster.add_namespace("volcano-system")
    cluster.add_node("n1", {"cpu": "1"}, {"row": "a", "rack": "b"})
    maps, secrets = (api_path("v1", kind, "volcano-system") for kind in ("configmaps", "secrets"))
    name = "volcano-controller-configmap"
    settings, _ = read_settings(configuration(tmp_path, {"volcano": {}}))

    @asynccontextmanager
    async def followed():
        async with connect(cluster.kubeconfig, qps=0) as kube:
            service = TopologyService.kubernetes(kube, settings, tmp_path / "data")
            async with serving(ANY_PORT, [service]), following(service) as (mirror, _):
                yield mirror

    async with StandInUfm(ports([("n1", "leaf")])) as server:
        conf = CONF.replace("ENDPOINT", server.url)
        async with followed() as mirror:
            await eventually(lambda: "not found" in mirror.trees["volcano"].stale)
            cluster.create(maps, {"metadata": {"name": name}, "data": {CONFIG_KEY: conf}})
            await eventually(
                lambda: "ufm" in mirror.trees and "Secret" in mirror.trees["ufm"].stale
            )
            login = {"username": "admin", "password": "hunter2"}
            cluster.create(secrets, {"metadata": {"name": "login"}, "stringData": login})
            await eventually(lambda: members(mirror, "ufm") == {"leaf": "n1"})
            assert server.requests[0][1] == "Basic YWRtaW46aHVudGVyMg=="
            assert mirror.trees.keys() == {"ufm", "topologya3"}
            assert [tier.name for tier in mirror.trees["topologya3"].tiers[1:]] == ["rack", "row"]
            supernodes = dict(mirror.supernodes)
            misspelt = conf.replace("endpoint", "endpont")
            cluster.patch(f"{maps}/{name}", {"data": {CONFIG_KEY: misspelt}})
            await eventually(lambda: "has a fault" in mirror.trees["ufm"].stale)
            assert (mirror.supernodes, mirror.trees["topologya3"].stale) == (supernodes, "")
            cluster.patch(f"{maps}/{name}", {"data": {CONFIG_KEY: "["}})
            await eventually(lambda: all(tree.stale for tree in mirror.trees.values()))
        async with followed() as mirror:
            assert mirror.supernodes == supernodes
            without_ufm = conf.replace("true", "false", 1)
            cluster.patch(f"{maps}/{name}", {"data": {CONFIG_KEY: without_ufm}})
            await eventually(lambda: mirror.trees.keys() == {"topologya3"})
            assert not mirror.trees["topologya3"].stale
