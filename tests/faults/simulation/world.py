"""One seed: the three services, the faults that strike them, and the calm that follows."""

from itertools import count, product
from random import Random
from unittest.mock import patch

from gangyard_admission.core import parking
from tests.faults.simulation import at_rest
from tests.faults.simulation.admission import Admission
from tests.faults.simulation.checker import Checker, require
from tests.faults.simulation.cluster import Cluster, Store
from tests.faults.simulation.events import DELAYS_MS, Clock
from tests.faults.simulation.owners import Owners
from tests.faults.simulation.placement import Placement
from tests.faults.simulation.scenario import Scenario, settings_for
from tests.faults.simulation.topology import Topology

STEPS = ("Sync", "Reserve", "grant", "Commit", "plan", "eviction", "bind", "Release")
CRASHES = ("admission dies", "admission is deposed", "placement dies", "topology dies")
CRASH_POINTS = tuple(product(CRASHES, ("before", "after"), STEPS))

_SERVICES = ("admission", "placement", "topology")
_TRAPS = 9
_DOWN_MS = (10, 10, 300, 3000, 15_000)
# Longer than every timeout, the watchdog's period, and the time for which a gang avoids a node.
_QUIET_MS = 330_000
_SETTLING_MS = 3_600_000


class World:
    """With `double_failover`, a leader may die before it has reverted its predecessor's records."""

    def __init__(self, seed, trace=None, double_failover=False):
        rng = Random(seed)
        self.clock = Clock(rng, 0, trace)
        self.has_pods = seed % 4 != 0
        self.has_waiting_pods = seed % 4 == 1
        # No seed parks as many lines as it takes to make a queue deep.
        self._few_lines = 0 if seed % 3 == 1 else parking._FEW_LINES
        self.settings = settings_for(rng)
        self.calls = count(1)
        self.store, self.cluster = Store(self), Cluster(self)
        self.owners, self.checker = Owners(self), Checker(self)
        self.scenario = Scenario(self, Random(f"scenario {seed}"))
        self._traps = {
            (when, step): crash for crash, when, step in rng.sample(CRASH_POINTS, _TRAPS)
        }
        self._double_failover = double_failover
        self._predecessor = None
        self.topologies = [Topology(self, replica) for replica in range(2)]
        self.followed = self.topologies[0]
        self.placement = Placement(self)
        self.admission = Admission(self)

    def run(self):
        with patch.object(parking, "_FEW_LINES", self._few_lines):
            self._run()

    def _run(self):
        clock = self.clock
        clock.rate = clock.random.choice([0.01, 0.04, 0.1])
        self.scenario.play()
        clock.run_until(clock.now + clock.random.choice([10, 3000, 20_000]))
        clock.log("faults stop")
        clock.rate, self._traps = 0, {}
        calm_from = clock.now
        while (end := max(calm_from, self.store.changed_at) + _QUIET_MS) > clock.now:
            require(end < calm_from + _SETTLING_MS, "it does not settle")
            clock.run_until(end)
        at_rest.check(self)

    def reach(self, when, step):
        """A step of the admission transaction is about to be taken, or has just been."""
        crash = self._traps.get((when, step))
        if crash and self.clock.random.random() < 0.6 and self._crash(crash):
            del self._traps[when, step]
            self.clock.note(f"{crash} {when} {step}")

    def mishap(self):
        """Between steps."""
        rng = self.clock.random
        name = rng.choice(["crash", "crash", "store", "store", *_SERVICES])
        if name == "crash":
            if self._crash(crash := rng.choice(CRASHES)):
                self.clock.log(crash)
        elif name == "store":
            until = self.clock.now + max(DELAYS_MS)
            uids = [uid for uid in self.store.stored if rng.random() < 0.5]
            self.clock.log("writes hang for", *uids)
            self.store.stalled_until |= dict.fromkeys(uids, until)
        else:
            self.clock.note(f"{name} pauses")
            self._process(name).pause(rng.choice(DELAYS_MS))

    def _process(self, name):
        return self.followed if name == "topology" else getattr(self, name)

    def _crash(self, crash):
        """Says whether it could happen now."""
        clock, name = self.clock, crash.split()[0]
        process = self._process(name)
        if not process.alive or (name == "admission" and not self._may_fail_over()):
            return False
        down_ms = clock.random.choice(_DOWN_MS)
        if crash == "admission is deposed":
            # SQLite's lock is held for as long as its process lives.
            if not self.has_pods:
                return False
            paused_ms = down_ms + clock.random.choice([1, 8, 400])
            process.deposed = True
            process.pause(paused_ms)
            clock.after(paused_ms + 1000, process.die)
        else:
            process.die()
        clock.after(down_ms, self._restart, name, process)
        return True

    def _may_fail_over(self):
        if self.admission.deposed:
            return False
        if self._double_failover or not (self.has_pods and self._predecessor):
            return True
        former = self._predecessor
        return not (former.alive or former.writer.in_flight or self.store.late)

    def _restart(self, name, former):
        self.clock.log(name, "starts")
        if name == "admission":
            self._predecessor = former
            self.admission = Admission(self)
        elif name == "placement":
            self.placement = Placement(self)
        else:
            replica = self.topologies.index(former)
            self.topologies[replica] = Topology(self, replica)
