"""All that the core keeps, and the look-ups in it. registry.py files workloads here."""

from itertools import filterfalse

from gangyard.model.queues import grant_name, shared_key
from gangyard.model.reasons import Blocked
from gangyard.model.settings import Settings
from gangyard.model.workloads import Workload
from gangyard_admission.core import books
from gangyard_admission.core.agenda import Agenda
from gangyard_admission.core.alarms import Alarms
from gangyard_admission.core.bookings import Bookings
from gangyard_admission.core.demand import Demand, build_demand, remaining_pod_sets
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.entry import Entry, LocalKey, shared_queue_of
from gangyard_admission.core.lending import Lending
from gangyard_admission.core.offers import Offers
from gangyard_admission.core.outbox import Outbox
from gangyard_admission.core.parking import Parking
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.retries import Retries
from gangyard_admission.core.shared_demand import shared_demand
from gangyard_admission.core.usage import UsageLedger
from gangyard_admission.core.vacancies import Vacancies
from gangyard_admission.core.wake_times import WakeTimes
from gangyard_admission.core.watchdog import Watchdog

_CACHED_DEMANDS = 1024


class Tables:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.now = 0
        self.entries: dict[str, Entry] = {}
        self.changes: dict[str, Workload] = {}
        self.directory = Directory(settings.sharing)
        self.routes: dict[LocalKey, Queue | Blocked] = {}
        self.usage = UsageLedger(settings, self.directory)
        self.agenda = Agenda(self.usage)
        self.wake_times = WakeTimes()
        self.lending = Lending(self.directory.shared, self.agenda)
        offers = Offers(
            settings, self.agenda, self.directory.shared, Vacancies(self.leaving_in_time)
        )
        self.parking = Parking(
            settings, self.agenda, self.wake_times, self.lending, offers, self.directory.shared
        )
        self.watchdog = Watchdog(settings.watchdog_ms, self.agenda, self.parking, self.wake_times)
        self.retries = Retries(self.agenda, self.parking, self.wake_times)
        self.bookings = Bookings(settings, self.parking)
        self.alarms = Alarms(self.entries, settings)
        self.outbox = Outbox()
        # Of the workloads that have not finished.
        self.by_local_queue: dict[LocalKey, dict[Entry, None]] = {}
        self.waiting: dict[LocalKey, int] = {}
        self.holders: dict[Entry, None] = {}
        self.claims: dict[Entry, None] = {}
        self.leaving: dict[Entry, None] = {}
        self.unready: dict[Entry, None] = {}
        self.elastic: dict[Entry, None] = {}
        self.damaged: dict[Entry, None] = {}
        # Those with both kinds of queue.
        self.visitors: dict[Entry, None] = {}
        # By the key of a SharedQueue: its visitors, and its other workloads that count as waiting.
        self.visitors_of: dict[str, dict[Entry, None]] = {}
        self.waiting_in: dict[str, dict[Entry, None]] = {}
        self.hopeless: dict[Line, None] = {}
        # What lasting.py has found. Only estimates read it.
        self.never_starts: dict[Line, bool] = {}
        # Work that is due. Any event that may help sets a flag, and only the step named clears it,
        # as it begins. One set in vain costs a step; one left unset is a lost wake-up.
        # `growth.grow`: an elastic gang may get spare pods, or shed some for a repair.
        self.may_grow = False
        # `SharedGrowth.up_to_shares`: so may one within its queue's share, ahead of those beyond.
        self.may_grow_to_share = False
        # `Claims.advance`: a preemptor may evict, start or have to give up.
        self.claims_affected = False
        self.changed_queues: set[str] = set()
        self.changed_local_queues: set[LocalKey] = set()

    @property
    def blocked_by_pods(self) -> bool:
        policy = self.settings.readiness
        return policy is not None and policy.block_admission and bool(self.unready)

    def leaving_in_time(self) -> list[Entry]:
        """Those on their way out whose room a plan may count on."""
        return [entry for entry in self.leaving if entry not in books.queue_of(entry).family.stuck]

    def route(self, key: LocalKey) -> Queue | Blocked:
        if key not in self.routes:
            self.routes[key] = self.directory.route(key)
        return self.routes[key]

    def demand_of(self, line: Line) -> Demand:
        demands = line.queue.demands
        if line.shape not in demands:
            if len(demands) >= _CACHED_DEMANDS:
                demands.clear()
            pod_sets = remaining_pod_sets(line.head.record)
            demands[line.shape] = (
                shared_demand(pod_sets)
                if line.queue.shared
                else build_demand(pod_sets, line.queue.spec, self.directory, self.settings)
            )
        return demands[line.shape]

    def take_changed_queues(self) -> tuple[set[str], set[LocalKey]]:
        queues, local_queues = self.changed_queues, self.changed_local_queues
        queues.update(filter(None, map(self.directory.target_of, local_queues)))
        if any(map(shared_key, self.parking.changed)):
            local_queues.update(
                key
                for key in self.waiting
                if shared_queue_of(key) and grant_name(shared_queue_of(key)) in self.parking.changed
            )
        for name in self.parking.changed:
            queues.add(name)
            local_queues.update(self.directory.local_queues_of(name))
        self.changed_queues, self.changed_local_queues = set(), set()
        self.parking.changed.clear()
        return set(filterfalse(shared_key, queues)), local_queues
