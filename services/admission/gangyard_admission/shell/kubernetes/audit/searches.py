"""Puts together the searches that the audit makes on a cluster."""

from gangyard.kube.client import Kube
from gangyard.kube.events import Events
from gangyard_admission.shell.audit.suspects import Search
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.audit.jobs import JobCharges
from gangyard_admission.shell.kubernetes.audit.pods import UnchargedPods
from gangyard_admission.shell.kubernetes.audit.records import Records
from gangyard_admission.shell.kubernetes.controllers import Controllers
from gangyard_admission.shell.kubernetes.queues.catalog import Catalog
from gangyard_admission.shell.kubernetes.workloads.tracker import Tracker


def cluster_searches(
    kube: Kube,
    engine: Engine,
    tracker: Tracker,
    catalog: Catalog,
    events: Events,
    ancestry: Ancestry,
    controllers: Controllers,
) -> list[Search]:
    of_jobs, watched = controllers.of_jobs, controllers.gangs.pods
    pods = UnchargedPods(kube, engine, tracker, of_jobs, watched, events)
    jobs = JobCharges(kube, of_jobs, engine, tracker, catalog, ancestry, events)
    records = Records(engine, tracker, controllers.owners, watched, pods)
    return [pods.search, jobs.search, records.against_the_core, records.against_the_server]
