"""The leader's part of the webhook: its reviewers, and its registration."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import structlog

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import Kube
from gangyard.kube.crds import WebhookAddress
from gangyard.kube.placeholder import lift_placeholder
from gangyard.model.settings import Settings
from gangyard.runtime.tls import TlsFolder
from gangyard_admission.shell.kubernetes.ancestry import Ancestry
from gangyard_admission.shell.kubernetes.jobs import job_controls
from gangyard_admission.shell.webhook.configurations import (
    CRON_JOBS,
    DEFAULT_QUEUE_JOBS,
    JOBS,
    PODS,
    QUEUES,
    UNLABELLED_JOBS,
)
from gangyard_admission.shell.webhook.cron_jobs import review_cron_job
from gangyard_admission.shell.webhook.default_queues import follow_default_queues
from gangyard_admission.shell.webhook.holding import JobReviewer
from gangyard_admission.shell.webhook.keeper import Keeper
from gangyard_admission.shell.webhook.listener import WebhookOptions
from gangyard_admission.shell.webhook.pods import review_pod
from gangyard_admission.shell.webhook.port import Answer, WebhookPort
from gangyard_admission.shell.webhook.queues import review_queue_object
from gangyard_admission.shell.webhook.registration import readdress, register
from gangyard_admission.shell.webhook.reviews import Foreseer, Reviewer, answer_admission

log = structlog.get_logger()

_RETRY_SECONDS = 1.0


@asynccontextmanager
async def run_webhook(
    kube: Kube,
    port: WebhookPort | WebhookOptions,
    settings: Settings,
    install: bool,
    has_default_queue: Callable[[str], bool],
    ancestry: Ancestry | None = None,
    more: Mapping[str, Reviewer] | None = None,
    foresee: Foreseer | None = None,
) -> AsyncIterator[WebhookAddress]:
    """Serves from the moment when the API server calls us.

    With `install`, it adds or upgrades the CRDs and the webhook configurations. Without, they must
    exist, and only get our address. They stay after the exit, so that queued Jobs can't slip by.
    `more` has the reviewers that belong to controllers, by their routes. Given options, it opens
    a port of its own.
    """
    async with AsyncExitStack() as stack:
        if isinstance(port, WebhookOptions):
            port = WebhookPort(port)
            await stack.enter_async_context(port.opened())
        address, tls, is_shared = port.address, port.options.tls, port.options.is_shared
        if tls:
            address = address._replace(ca_certificate=tls.current().ca)
        jobs = JobReviewer(job_controls(settings), settings, has_default_queue, ancestry)
        port.reviewers = _answers(jobs, more or {}, foresee)
        stack.callback(setattr, port, "reviewers", {})
        await register(kube, address, settings, install, port.called, is_shared)
        keeper = Keeper(kube, address, install)
        await keeper.remember()
        await stack.enter_async_context(follow_default_queues(kube, settings, keeper))
        await lift_placeholder(kube)
        stack.callback(asyncio.create_task(keeper.run()).cancel)
        if tls:
            stack.callback(asyncio.create_task(_follow_ca(kube, keeper, tls)).cancel)
        log.info("webhook serving", url=address.url)
        yield address


async def _follow_ca(kube: Kube, keeper: Keeper, tls: TlsFolder) -> None:
    address = keeper.address
    async for _ in tls.ca_changes():
        while (ca := tls.current().ca) != address.ca_certificate:
            keeper.address = renewed = address._replace(ca_certificate=ca)
            try:
                await readdress(kube, renewed)
                address = renewed
                log.info("the API server trusts the new CAs")
            except (PreconditionError, UnavailableError) as error:
                log.warning("can't give the API server the new CAs", error=str(error))
                await asyncio.sleep(_RETRY_SECONDS)


def _answers(
    jobs: JobReviewer, more: Mapping[str, Reviewer], foresee: Foreseer | None
) -> dict[str, Answer]:
    reviewers: dict[str, Reviewer] = {
        JOBS: jobs.labelled,
        UNLABELLED_JOBS: jobs.unlabelled,
        DEFAULT_QUEUE_JOBS: jobs.unlabelled,
        PODS: review_pod,
        QUEUES: review_queue_object,
        CRON_JOBS: review_cron_job,
        **more,
    }
    return {route: partial(answer_admission, each, foresee) for route, each in reviewers.items()}
