"""What one look of shadow mode's report costs, and the longest that it holds the event loop.

It has 12,500 nodes, 2,000 queues, 10,000 running and 100,000 waiting workloads.
"""

import gc
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node, TopologyUpdate
from tests.admission.core.world import pods
from tests.shadow.played_peer import Peer

NODES, QUEUES, RUNNING, WAITING, UNPLACEABLE = 12_500, 2000, 10_000, 100_000, 200
LONGEST_STEP_SECONDS = 0.1


def measure(peer: Peer, title: str) -> float:
    if change := peer.placement.take_capacity_change():
        peer.core.capacity_changed(change)
    peer.core.cluster_queue_report("q0")  # Applies the policy, as the mirror would have.
    gc.collect()
    gc.freeze()
    inquiry, answer, steps = peer.critic.look(peer.now, peer.unbound), None, []
    while True:
        began = time.process_time()
        try:
            call = inquiry.send(answer)
            answer = peer.placement.what_if(call) if call else None
        except StopIteration:
            break
        finally:
            steps.append(time.process_time() - began)
    complete = "incomplete" if peer.critic.incomplete else "complete"
    print(f"{title}: {sum(steps):.2f} s, longest step {1000 * max(steps):.0f} ms, {complete}")
    return max(steps)


def set_quotas(peer: Peer, gpus: int) -> None:
    for index in range(QUEUES):
        peer.queue(f"q{index}", gpus, parent=f"cohort{index // 20}")


def main() -> int:
    peer = Peer(0, 0)
    nodes = tuple(Node(f"n{index}", {GPU: 8, PODS: 110}) for index in range(NODES))
    peer.placement.update_topology(TopologyUpdate(1, 1, nodes=nodes))
    set_quotas(peer, 8 * RUNNING // QUEUES)
    for index in range(RUNNING):
        peer.start(f"r{index}", pods(1, 8), f"n{index}", queue=f"q{index % QUEUES}")
    for index in range(WAITING):
        peer.submit(f"w{index}", pods(1 + index // QUEUES % 2, 8), f"q{index % QUEUES}")
    steps = [measure(peer, "All wait for quota")]
    set_quotas(peer, 100)
    steps.append(measure(peer, "Thousands could run"))
    for index in range(UNPLACEABLE):
        peer.start(f"u{index}", pods(2, 16), queue=f"q{index}")
    peer.now += 60_000
    steps.append(measure(peer, f"And {UNPLACEABLE} are unplaceable"))
    return max(steps) > LONGEST_STEP_SECONDS


if __name__ == "__main__":
    sys.exit(main())
