"""What the topology service wrote: HyperNodes and their problems, tier labels and cordons."""

from functools import partial

import msgspec

from gangyard.kube.client import Kube
from gangyard.kube.conditions import Conditions
from gangyard.kube.crds.hypernodes import PROBLEM_CONDITION
from gangyard.kube.objects import UNFINISHED, Json, title_of
from gangyard.manifests.hypernodes import SOURCE_TREE_LABEL
from gangyard.manifests.kinds import KINDS
from gangyard.model.wording import counted, some
from gangyard_cli.migration.bodies import annotations_of, labels_of
from gangyard_cli.migration.sweep import Sweep, listed
from gangyard_cli.migration.uninstall.plan import Plan
from gangyard_topology.shell.outputs.names import LABEL_PREFIX
from gangyard_topology.shell.projections import CLOSED_WITH_ANNOTATION

_HYPERNODE, _NODE = KINDS["HyperNode"], KINDS["Node"]


async def plan_hypernodes(plan: Plan) -> None:
    ours = Sweep(plan.kube, _HYPERNODE, metadata_only=True, labelSelector=SOURCE_TREE_LABEL)
    names = await ours.titles()
    if not plan.volcano_returns:
        plan.add(names, "HyperNode", "delete {} that Gangyard wrote", ours.delete)
    elif names:
        plan.notes.append(
            f"Volcano keeps {counted(len(names), 'HyperNode')} that Gangyard wrote, and nothing "
            f"updates them. To remove them: kubectl delete hypernodes -l {SOURCE_TREE_LABEL}"
        )

    def without_problem(body: Json) -> Json:
        others = [each for name, each in Conditions.of(body).items() if name != PROBLEM_CONDITION]
        return {"status": {"conditions": others or None}}

    judged = Sweep(plan.kube, _HYPERNODE, lambda body: PROBLEM_CONDITION in Conditions.of(body))
    order = f"remove the condition {PROBLEM_CONDITION} from {{}}"
    clear = partial(judged.patch, without_problem, "status")
    plan.add(await judged.titles(), "HyperNode", order, clear)


async def plan_tier_labels(plan: Plan) -> None:
    def keys(node: Json) -> list[str]:
        return [key for key in labels_of(node) if key.startswith(LABEL_PREFIX)]

    def changes(node: Json) -> Json:
        return {"metadata": {"labels": dict.fromkeys(keys(node))}}

    nodes = Sweep(plan.kube, _NODE, keys, metadata_only=True)
    if not (names := await nodes.titles()):
        return
    if user := await _a_user_of_tier_labels(plan.kube):
        plan.notes.append(
            f"The labels {LABEL_PREFIX}* stay on {counted(len(names), 'node')}, since {user} "
            "uses them. Nothing updates them."
        )
    else:
        order = f"remove the labels {LABEL_PREFIX}* from {{}}"
        plan.add(names, "node", order, partial(nodes.patch, changes))


async def note_closures(plan: Plan) -> None:
    """Lifting these cordons would send jobs to nodes that are being repaired."""

    def is_closed(node: Json) -> bool:
        return CLOSED_WITH_ANNOTATION in annotations_of(node)

    if names := await Sweep(plan.kube, _NODE, is_closed, metadata_only=True).titles():
        plan.notes.append(
            f"The cordons of `gangyard close` stay on {counted(len(names), 'node')}: "
            f"{some(names)}. To open one: kubectl uncordon NODE; "
            f"kubectl annotate node NODE {CLOSED_WITH_ANNOTATION}-"
        )


async def _a_user_of_tier_labels(kube: Kube) -> str:
    for kind, selectors in (
        (KINDS["Topology"], {}),
        (KINDS["ResourceFlavor"], {}),
        (KINDS["Pod"], {"fieldSelector": UNFINISHED}),
        (KINDS["Workload"], {}),
    ):
        async for body in listed(kube, kind, metadata_only=False, **selectors):
            if LABEL_PREFIX.encode() in msgspec.json.encode(body.get("spec")):
                return f"the {kind.kind} {title_of(body)}"
    return ""
