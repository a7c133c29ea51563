"""Applies users' manifests to the cluster."""

import asyncio
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from gangyard.common.v1 import common_pb2 as pb
from gangyard.kube.client import APPLY_PATCH, ApiError, Kube
from gangyard.kube.objects import find
from gangyard.manifests import (
    KINDS,
    Defaults,
    Entry,
    Json,
    ManifestError,
    ManifestFile,
    convert,
    parse,
    translate,
)
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.model.workloads import Submission
from gangyard_admission.shell.kubernetes.collection import Collection, path_of
from gangyard_admission.shell.kubernetes.refusals import refusal
from gangyard_admission.shell.kubernetes.submissions import for_client

_WRITTEN_BY_USERS = ("name", "generateName", "namespace", "labels", "annotations")


class Applier:
    """`collections` are those, by kind, that must know of an object once it is applied."""

    def __init__(
        self, kube: Kube, defaults: Defaults, collections: Mapping[str, Collection[Any]]
    ) -> None:
        self._kube = kube
        self._defaults = defaults
        self._collections = collections

    async def apply(
        self, files: Sequence[ManifestFile]
    ) -> tuple[list[pb.AppliedObject], list[str]]:
        documents = await asyncio.to_thread(parse, files)
        bundle = await asyncio.to_thread(translate, documents, self._defaults.copy())
        entries = [entry for entry in bundle.entries if entry.ref.kind != "Node"]
        warnings = list(bundle.warnings)
        if nodes := len(bundle.entries) - len(entries):
            warnings.append(f"skipped {nodes} of kind Node: nodes come from the cluster")
        entries.sort(key=lambda entry: entry.ref.kind != "Namespace")
        present = [await self._find(entry) for entry in entries]
        await self._rehearse(entries, present, warnings)
        applied = []
        for entry, before in zip(entries, present, strict=True):
            try:
                applied.append(await self._apply(entry, before, warnings))
            except ApiError as error:
                raise refusal(error, entry.where()) from error
        return applied, warnings

    async def _find(self, entry: Entry) -> Json | None:
        ref = entry.ref
        path = path_of(KINDS[ref.kind], (ref.namespace, ref.name))
        return None if entry.generate_name else await find(self._kube, path)

    async def _rehearse(
        self, entries: list[Entry], present: list[Json | None], warnings: list[str]
    ) -> None:
        """A dry run, so that if the API server would refuse one object, none is applied."""
        pairs = list(zip(entries, present, strict=True))
        coming = {e.ref.name for e, before in pairs if e.ref.kind == "Namespace" and not before}
        errors = []
        for entry, before in pairs:
            try:
                await self._send(entry, before, {"dryRun": "All"})
            except ApiError as error:
                if not (error.status == HTTPStatus.NOT_FOUND and entry.ref.namespace in coming):
                    errors.append(str(refusal(error, entry.where())))
        if errors:
            raise ManifestError(errors, warnings)

    async def _apply(
        self, entry: Entry, before: Json | None, warnings: list[str]
    ) -> pb.AppliedObject:
        ref, after = entry.ref, before
        if reply := await self._send(entry, before, {}):
            after = msgspec.json.decode(reply)
            if collection := self._collections.get(ref.kind):
                collection.observe(reply)
        else:
            warnings.append(f"{entry.where()}: exists, and is left as it is; edit it with kubectl")
        assert after is not None
        action = pb.APPLY_ACTION_CREATED
        if before:
            same = _content(before) == _content(after)
            action = pb.APPLY_ACTION_UNCHANGED if same else pb.APPLY_ACTION_CONFIGURED
        name = after["metadata"]["name"]
        reference = pb.ObjectReference(kind=ref.kind, namespace=ref.namespace, name=name)
        return pb.AppliedObject(object=reference, action=action)

    async def _send(self, entry: Entry, before: Json | None, params: Json) -> bytes | None:
        """Work is only ever created: applying a running job again would undo its start."""
        ref, kind = entry.ref, KINDS[entry.ref.kind]
        body = _content(convert(entry.body, kind.api_version))
        if not isinstance(entry.value, Submission):
            return await self._kube.call(
                "PATCH",
                path_of(kind, (ref.namespace, ref.name)),
                body,
                params=params | {"fieldManager": "gangyard", "force": "true"},
                content_type=APPLY_PATCH,
            )
        if before:
            return None
        if ref.kind == "Workload":
            body = for_client(body)
        else:
            labels = body["metadata"].get("labels", {})
            body["metadata"]["labels"] = labels | {QUEUE_LABEL: entry.value.spec.queue}
        path = path_of(kind, (ref.namespace, ""))
        return await self._kube.call("POST", path, body, params=params)


def _content(body: Json) -> Json:
    metadata = {key: body["metadata"][key] for key in _WRITTEN_BY_USERS if key in body["metadata"]}
    return {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}
