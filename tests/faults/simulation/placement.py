"""The placement service, around the real core, fence and book of offers."""

from msgspec.structs import replace

from gangyard.errors import GangyardError, UnavailableError
from gangyard.model.placement import Commit, Sync, WhatIf
from gangyard_placement.core.fence import FenceKeeper
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.shell.offers import Offers
from tests.faults.simulation.events import Process, Stream
from tests.faults.simulation.starter import claim_in

TICK_MS, RETRY_MS, BIND_RETRY_MS = 15_000, 500, 2000


class Placement(Process):
    def __init__(self, world):
        super().__init__(world)
        self.core = PlacementCore(binds_pods=world.has_pods)
        self.ready = False
        self._fences = FenceKeeper(self.epoch)
        self._connections, self._watches = [], []
        self._stirred = False
        self._newest_call = 0
        self._offers = Offers(self.core)
        self._unstarted = {uid: (e.pod, e.version) for uid, e in world.cluster.unstarted.items()}
        for pod in world.cluster.pods.values():
            self.core.update_pod(pod)
        world.cluster.pod_watch = Stream("pod event", self, self._on_pod)
        self._follow_topology()
        if world.has_pods:
            self.after(TICK_MS, self._tick)

    def die(self):
        self.alive = False
        for stream in self._connections:
            stream.end()

    def connect(self, stream):
        """Its death breaks the connection, even if it was paused and never read the request."""
        self._connections.append(stream)
        self.receive(self._watch_capacity, stream)

    def _watch_capacity(self, stream):
        self._publish()
        self._watches = [*(watch for watch in self._watches if watch.open), stream]
        stream.send(self.core.overview())

    def serve(self, number, fence, call, reply):
        """`number` counts all calls that were sent, only to tell that one was overtaken."""
        if number < self._newest_call:
            self.clock.note("call reordered")
        self._newest_call = max(number, self._newest_call)
        try:
            answer = self._answer(fence, call)
        except GangyardError as error:
            deposed = fence.admission_epoch < self.world.store.epoch
            self.clock.note("deposed leader's call refused" if deposed else "call refused", call)
            answer = error
        else:
            self.clock.log("placement", call, "->", answer)
            self.world.reach("after", type(call).__name__)
        if self.alive:
            self.clock.send("answer", *reply, answer)

    def _answer(self, fence, call):
        if not self.ready:
            raise UnavailableError("no topology yet")
        if isinstance(call, WhatIf):
            return self.core.what_if(call)
        self._stir()
        if isinstance(call, Sync):
            placement_epoch = self._fences.sync(fence.admission_epoch, call.number)
            self.world.checker.obeyed(fence.admission_epoch)
            return placement_epoch, self.core.sync(call)
        self._fences.admit(fence)
        self.world.checker.obeyed(fence.admission_epoch)
        if isinstance(call, Commit):
            self.world.checker.committed(call.ids)
        return self.core.handle(call)

    def offer_pod(self, offer, reply):
        pod, version = self._unstarted.get(offer.uid, (None, None))
        if self.ready and version == offer.resource_version and self._offers.accept(offer):
            self.core.update_pod(replace(pod, claim=claim_in(offer), offer=offer))
            self._stir()
        is_taken = self._offers.is_taken(offer)
        self.clock.note("offer taken" if is_taken else "offer not taken", offer)
        self.clock.send("offer's answer", *reply, is_taken)

    def _follow_topology(self):
        replica = self.clock.random.choice(self.world.topologies)
        stream = Stream("topology delta", self, self._on_topology, self._topology_lost)
        if replica.alive:
            self.world.followed = replica
            replica.watch(stream)
        else:
            stream.end()

    def _topology_lost(self):
        self.after(RETRY_MS, self._follow_topology)

    def _on_topology(self, update):
        self.clock.log("placement sees", update)
        self.core.update_topology(update)
        self.ready = True
        self._stir()

    def _on_pod(self, pod, how, version=None):
        """Only a pod that has not been started comes with its `version`."""
        still_waits = how == "live" and not pod.node
        was_binding = self.core.is_binding(pod.uid)
        if self._offers.end(pod.uid, still_waits) and still_waits and was_binding:
            self.clock.note("offer lapsed under its bind", pod.uid)
        self._unstarted[pod.uid] = pod, version
        if how == "live":
            self.core.update_pod(pod)
        elif how == "refused":
            self.core.kubelet_refused(pod.uid, "OutOfnvidia.com/gpu")
        else:
            self.core.remove_pod(pod.uid, succeeded=how == "succeeded")
        self._stir()

    def _tick(self):
        self.core.tick()
        self._stir()
        self.after(TICK_MS, self._tick)

    def _stir(self):
        if not self._stirred:
            self._stirred = True
            self.after(0, self._carry_out)

    def _carry_out(self):
        self._stirred = False
        self._publish()
        for bind in self.core.take_binds():
            self.world.checker.binding(bind)
            self.world.reach("before", "bind")
            self.receive(self._bind, bind)
        for removal in self.core.take_removals():
            self.receive(self._remove, removal.uid)

    def _publish(self):
        if change := self.core.take_capacity_change():
            for watch in self._watches:
                watch.send(change)

    def _bind(self, bind):
        if self.core.is_binding(bind.uid) and not self._offers.has_lapsed(bind):
            self.clock.send("bind", self._land, bind)
            self.after(BIND_RETRY_MS, self._bind, bind)

    def _land(self, bind):
        self.world.cluster.bind(bind.uid, bind.node, bind.offer)
        self.world.reach("after", "bind")

    def _remove(self, uid):
        if self.core.is_live(uid):
            self.clock.send("pod deletion", self.world.cluster.terminate, uid)
            self.after(BIND_RETRY_MS, self._remove, uid)
