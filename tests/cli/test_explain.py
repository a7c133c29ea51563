"""`explain`, against a `gangyard up` process."""

import threading
from contextlib import nullcontext

from gangyard.client import Client
from gangyard_cli import terminal
from gangyard_cli.commands import explain
from tests.support.processes import EXAMPLES, up
from tests.support.waiting import wait_until

RESEARCH, PRODUCT = ("-n", "research"), ("-n", "product")


def submit(cli, name, where, pods, *more):
    reply = cli("submit", name, *where, "-q", "gpus", "--pods", pods, "--gpus", 8, *more)
    assert reply.code == 0
    return reply.out


def test_from_waiting_to_evicted_and_through_a_restart(cli, monkeypatch, tmp_path):
    flags = ("-f", EXAMPLES / "cluster", "--data-dir", tmp_path)
    with up(*flags) as server, Client(server.address) as client:
        monkeypatch.setenv("GANGYARD_SERVER", server.address)
        said = submit(cli, "wide", RESEARCH, 3, "--required-tier", "rack")
        assert said.startswith("Workload research/wide: Can never start")
        assert "give it with -n" in cli("cancel", "product/wide", *RESEARCH).err
        assert "there is no workload" in cli("explain", "deploy/wide", *RESEARCH).err
        assert client.get("workload/wide", namespace="research").name == "wide"
        headline, binding, *rest = cli("explain", "wide", *RESEARCH).out.splitlines()
        assert headline == "Workload research/wide: Can never start in ClusterQueue research"
        assert binding.startswith("  Room: Pod set main needs room for 3")
        assert "  - Shrink pod set main from 3 to 2 pods." in rest
        assert "  - Require only one example.com/block for pod set main." in rest
        cli("cancel", "wide", *RESEARCH)

        submit(cli, "borrows", PRODUCT, 5, "--max-run-seconds", 7200, "--wait")
        assert "Its client starts it" in cli("explain", "borrows", *PRODUCT).out
        submit(cli, "wide2", PRODUCT, 9)
        said = cli("explain", "wide2", *PRODUCT).out
        assert "help, but not start it now:" in said
        assert "wait for its turn" not in said.partition("help, but not start it now:")[0]
        assert client.finish("workload/wide2", namespace="product").HasField("outcome")
        submit(cli, "large", RESEARCH, 6)
        answer = cli("explain", "large", *RESEARCH, "-o", "json").data
        assert (answer["situation"], answer["position"]) == ("SITUATION_WAITING", 1)
        assert answer["bindingReason"]["quota"]["available"] == "24"
        (holder,) = answer["holders"]
        assert (holder["name"], holder["borrows"], holder["mustEnd"]) == ("borrows", True, True)
        assert holder["shield"] == "SHIELD_WOULD_BORROW"
        remedies = {each["change"]: each for each in answer["remedies"]}
        fewer = remedies["CHANGE_FEWER_PODS"]
        assert (fewer["adjustments"][0]["proposed"], fewer["evictions"]) == ("5", 1)
        assert remedies["CHANGE_HOLDERS_END"]["workloads"] == ["product/borrows"]
        assert "product/borrows *   product (borrows)" in cli("explain", "large", *RESEARCH).out
        assert not client.explain("large", namespace="research", brief=True).remedies

        assert "did you mean 'large'?" in cli("explain", "lrage", *RESEARCH).err
        assert "there is one in namespace 'research'" in cli("explain", "large").err

        cli("cancel", "large", *RESEARCH)
        submit(cli, "owner", RESEARCH, 5)
        wait_until(lambda: ": Being evicted in" in cli("explain", "borrows", *PRODUCT).out)
        client.release("borrows", attempt=1, namespace="product")
        client.wait_until_admitted("owner", namespace="research")

        # The owner ends once the first answer has been printed.
        ending = threading.Thread(
            target=client.finish, args=["owner"], kwargs={"namespace": "research"}
        )
        monkeypatch.setattr(explain, "sleep", lambda _: ending.ident or ending.start())
        monkeypatch.setattr(terminal, "until_nobody_reads", nullcontext)  # It needs a real pipe.
        first, *_, last = cli("explain", "borrows", *PRODUCT, "--watch").out.split("---\n")
        ending.join()
        assert (": Waiting in" in first, ": Admitted in" in last) == (True, True)
        client.finish("borrows", namespace="product")

    with up(*flags) as server:
        said = cli("explain", "borrows", *PRODUCT, "--server", server.address).out
    assert "Workload product/borrows: Succeeded" in said
    assert (
        "Preempted by research/owner (ClusterQueue research, priority 0), which took back" in said
    )
