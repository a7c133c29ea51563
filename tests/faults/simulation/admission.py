"""The admission service, around the real core. It takes its turns as shell/engine.py does."""

from gangyard.errors import GangyardError, UnavailableError
from gangyard.model.placement import Fence, Sync, WhatIf
from gangyard.model.workloads import State
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.core.dialogue import PAUSE
from gangyard_admission.core.vacancies import _NOBODY
from tests.faults.simulation.events import Process, Stream
from tests.faults.simulation.starter import Starter
from tests.faults.simulation.writers import JournalWriter, ObjectWriter

CALL_TIMEOUT_MS, RETRY_MS = 5000, 200


class Admission(Process):
    """A `deposed` one has lost its Lease unawares. It goes on with what it knew."""

    def __init__(self, world):
        super().__init__(world)
        self.core = AdmissionCore(world.settings)
        self.core.advance(self.clock.now)
        self.deposed = False
        self.policies = {}
        self.writer = (ObjectWriter if world.has_pods else JournalWriter)(self)
        self.starter = Starter(self)
        self.reports = Stream("report", self, self._on_report)
        self._known = set()
        self._posted = []
        self._is_due, self._dialogue, self._alarm = False, None, None
        self._placement, self._watch, self._is_up = None, None, False
        self._fence, self._awaited = Fence(self.epoch, 0, 0), None
        self._load()
        self._follow_capacity()

    def die(self):
        self.alive = False

    def post(self, event, *arguments):
        self._posted.append((self.clock.now, event, arguments))
        self._stir()

    def recorded(self, record):
        self.post(self.core.recorded, record)
        if record.status.outcome:
            self.post(self.core.delete, record.uid)
        if not self.deposed:
            self.world.owners.hear(record)

    # The store and the owners

    def _load(self):
        store = self.world.store
        store.follow(self.epoch, Stream("record event", self, self._on_store))
        objects = [*((policy, None) for policy in store.policies.values()), *store.stored.items()]
        self.clock.random.shuffle(objects)
        for key, stored in objects:
            self._on_store(key, stored)
        for report, value in self.world.owners.reports.items():
            self._on_report(report, value)

    def _on_store(self, key, stored):
        if self.deposed:
            return
        if not isinstance(key, str):
            self.post(self._apply, key)
        elif stored is None:
            self.writer.forget(key)
            self.post(self.core.delete, key)
        elif key in self._known:
            self.writer.observe(stored)
        else:
            self._known.add(key)
            self.writer.meet(stored)
            self.world.owners.hear(stored.record)
            if stored.record.status.state is not State.FINISHED:
                self.post(self.core.add, stored.record)

    def _apply(self, policy):
        # Replaced, never changed: the checker keeps the one that each grant was made under.
        self.policies = self.policies | {
            (type(policy), getattr(policy, "key", policy.name)): policy
        }
        self.core.apply(policy)

    def _on_report(self, report, value):
        method, uid, *details = report
        if method == "set_pods_ready":
            self.post(self._set_ready, uid, *details, value)
        else:
            self.post(getattr(self.core, method), uid, *details, *([value] if value else []))

    def _set_ready(self, uid, attempt, ready):
        if (record := self.core.get(uid)) and record.status.attempt == attempt:
            self.core.set_pods_ready(uid, ready)

    # Turns

    def _stir(self):
        if not (self._is_due or self._dialogue):
            self._is_due = True
            self.after(1, self._begin_turn)

    def _begin_turn(self):
        self._is_due = False
        posted, self._posted = self._posted, []
        for at, event, arguments in posted:
            self.core.advance(at)
            event(*arguments)
        self.core.advance(self.clock.now)
        if self._is_up and self.core.has_work:
            self._dialogue = self.core.schedule()
            self._go_on(None)
        else:
            self._end_turn()

    def _end_turn(self):
        self._dialogue = None
        if changes := self.core.take_changes():
            self.world.checker.decided(self, changes)
            self.writer.persist(changes)
        if self._posted or (self._is_up and self.core.has_work):
            self._stir()
        elif (deadline := self.core.next_deadline()) != self._alarm:
            self._alarm = deadline
            self.after(max(0, deadline - self.clock.now), self._ring, deadline)

    def _ring(self, deadline):
        if deadline == self._alarm:
            self._alarm = None
            self._stir()

    # Placement

    def _go_on(self, answer):
        try:
            while (call := self._dialogue.send(answer)) is PAUSE:
                answer = None
        except StopIteration:
            self._end_turn()
            return
        self.world.reach("before", type(call).__name__)
        if not self.alive:
            return
        if isinstance(call, WhatIf) and call.gang.id == _NOBODY:
            self.clock.note("vacancies counted")
        if not isinstance(call, (Sync, WhatIf)):
            self._fence = Fence(self.epoch, self._fence.placement_epoch, self._fence.sequence + 1)
        number = self._awaited = next(self.world.calls)
        reply, placement = (self.receive, self._on_answer, number, call), self._placement
        self.clock.send(
            "call", placement.receive, placement.serve, number, self._fence, call, reply
        )
        timeout = CALL_TIMEOUT_MS if placement.alive else 1
        self.after(timeout, self._on_answer, number, call, UnavailableError("no answer"))

    def _on_answer(self, number, call, answer):
        if number != self._awaited:
            return
        self._awaited = None
        if isinstance(answer, GangyardError):
            self.clock.note("call failed", type(call).__name__, answer)
            self._is_up = False
            self._watch_lost()
            self._dialogue.close()
            self._end_turn()
            return
        if isinstance(call, Sync):
            placement_epoch, answer = answer
            self._fence = Fence(self.epoch, placement_epoch, 0)
        if self._posted and getattr(answer, "revision", None) is not None:
            events = (a[0] for _, event, a in self._posted if event == self.core.capacity_changed)
            if any(event.revision != answer.revision for event in events):
                self.clock.note("capacity event reordered")
        self._go_on(answer)

    def _follow_capacity(self):
        placement = self.world.placement
        if self.deposed and placement is not self._placement:
            return
        is_first = [True]

        def on_change(change):
            self.clock.log("admission hears", change)
            if is_first:
                is_first.clear()
                self.post(self._reconnect)
            self.post(self.core.capacity_changed, change)

        self._watch = Stream("capacity event", self, on_change, self._watch_lost)
        if placement.alive and placement.ready:
            self._placement = placement
            placement.connect(self._watch)
        else:
            self._watch.end()

    def _watch_lost(self):
        if self._watch:
            self._watch.cancel()
            self._watch = None
            self.after(RETRY_MS, self._follow_capacity)

    def _reconnect(self):
        self.core.placement_lost()
        self._is_up = True
