"""The gRPC face of overviews, which sets the pace at which they are built."""

import asyncio
from collections.abc import Iterator
from typing import Any

from gangyard.admission.v1 import overview_pb2 as pb
from gangyard.admission.v1.overview_pb2_grpc import OverviewServiceServicer
from gangyard.errors import InvalidInputError, UnavailableError
from gangyard.model.resources import GPU, MAX_AMOUNT
from gangyard.runtime.clock import now_ms
from gangyard.runtime.pacing import Rhythm, in_stretches
from gangyard.runtime.shared_answers import SharedAnswers
from gangyard_admission.core.onlooker import Census
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.overview.evictions import RecentEvictions
from gangyard_admission.shell.overview.occupancy import list_gangs
from gangyard_admission.shell.overview.view import View
from gangyard_admission.shell.published import Published

# Scheduling waits for a stretch at most, and then has as long again to itself.
_RHYTHM = Rhythm(stretch=0.003, pause=0.003)
_FRESH_SECONDS = 0.5
# With the pauses, building then takes about a tenth of the time while somebody looks.
_REST_FACTOR = 4
_PATIENCE_SECONDS = 2
_MAX_FIELD_LENGTH = 1024


class OverviewServicer(OverviewServiceServicer):
    def __init__(self, engine: Engine, published: Published) -> None:
        self._engine, self._published = engine, published
        self._building = asyncio.Lock()
        self._evictions: RecentEvictions | None = None
        self._censuses = SharedAnswers[Census](_FRESH_SECONDS, _REST_FACTOR)
        self._overviews = SharedAnswers[pb.GetOverviewResponse](_FRESH_SECONDS)
        self._occupancies = SharedAnswers[pb.GetOccupancyResponse](_FRESH_SECONDS, _REST_FACTOR)

    async def GetOverview(
        self, request: pb.GetOverviewRequest, context: Any
    ) -> pb.GetOverviewResponse:
        return await self._overviews.get(_question(request), lambda _: self._overview(request))

    async def GetOccupancy(
        self, request: pb.GetOccupancyRequest, context: Any
    ) -> pb.GetOccupancyResponse:
        return await self._occupancies.get(_question(request), lambda _: self._occupancy(request))

    async def _overview(self, request: pb.GetOverviewRequest) -> pb.GetOverviewResponse:
        resource = request.resource or GPU
        # Estimates also find out who can never start, so they come before the count.
        await self._engine.estimator.refresh(_FRESH_SECONDS / 2)
        census = await self._censuses.get(resource, lambda _: self._census(resource))
        assert self._evictions
        view = View(self._engine, census, request)
        await self._build(view.steps(self._evictions.newest_first()))
        view.response.view_time.FromMilliseconds(now_ms())
        return view.response

    async def _census(self, resource: str) -> Census:
        census = Census(resource)
        await self._build(self._census_steps(census))
        return census

    def _census_steps(self, census: Census) -> Iterator[None]:
        onlooker = self._engine.core.onlooker
        if self._evictions is None:  # Until somebody looks, nothing is kept.
            self._evictions = RecentEvictions()
            self._published.listeners.append(self._evictions.hear)
            yield from self._evictions.load(onlooker.records())
        yield from onlooker.count(census)

    async def _occupancy(self, request: pb.GetOccupancyRequest) -> pb.GetOccupancyResponse:
        response, resource = pb.GetOccupancyResponse(), request.resource or GPU
        async with self._engine.glance() as core:
            holders = core.onlooker.node_holders()
        await self._build(list_gangs(response, holders, request.namespace, resource))
        if self._engine.has_pods:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    others = await self._engine.unreserved_use(resource)
                response.other_pods.update({n: min(a, MAX_AMOUNT) for n, a in others.items()})
            except (UnavailableError, TimeoutError):
                response.other_pods_unknown = True
        return response

    async def _build(self, steps: Iterator[None]) -> None:
        async with self._building:
            await in_stretches(steps, _RHYTHM, self._engine.glance)


def _question(request: pb.GetOverviewRequest | pb.GetOccupancyRequest) -> bytes:
    for field, value in request.ListFields():
        if len(value) > _MAX_FIELD_LENGTH:
            raise InvalidInputError(f"{field.name}: is longer than {_MAX_FIELD_LENGTH} characters")
    return request.SerializeToString(deterministic=True)
