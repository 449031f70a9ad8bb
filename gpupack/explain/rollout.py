"""Finding a rolling update that can't go on: its new pod needs the room of its own old pods. Pure."""

import json
import re

from cluster.names import OBJECT_NAME
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from gpupack.explain.result import Answer, Cause
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from gpupack.survey.words import kubectl, some

_NO_SURGE = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
_RECREATE = {"type": "Recreate", "rollingUpdate": None}


def stuck_rollout(pod: Pod, survey: Survey, cause: Cause) -> Answer | None:
    """Return the answer for a pod that waits for room, if its workload's old pods would make enough."""
    if not (old := _old_pods(pod, survey)):
        return None
    info = PodInfo.of(pod, survey.settings)
    for node in sorted({each.spec.node_name for each in old} & survey.nodes.keys()):
        here = [each for each in old if each.spec.node_name == node]
        for blocking in (here[:1], here):
            if survey.engine.fits(info, node, NO_CHANGE.without(each.metadata.uid for each in blocking)):
                # Replacing one pod at a time may get stuck again if the new ones are larger.
                is_like_old = PodInfo.of(here[0], survey.settings).request == info.request
                strategy = _NO_SURGE if len(old) == 1 or (is_like_old and len(blocking) == 1) else _RECREATE
                return _answer(pod, cause, blocking, json.dumps({"spec": {"strategy": strategy}}))
    return None


def _old_pods(pod: Pod, survey: Survey) -> list[Pod]:
    """Return the bound pods of the workload's earlier ReplicaSets, or none if the update is still moving."""
    owner = pod.metadata.controller
    if owner is None or owner.kind != "ReplicaSet":
        return []
    old = []
    for other in survey.pods_by_workload.get((pod.metadata.namespace, pod.workload), ()):
        if other.finished or not other.spec.node_name:
            continue
        is_sibling, ready = other.metadata.controller == owner, other.status.condition("Ready")
        is_starting = is_sibling and (ready is None or ready.status != "True")
        if is_starting or other.metadata.deletion_timestamp:
            return []  # an old pod is going, or will go once that one is ready
        if not is_sibling and survey.age_of(other) >= survey.age_of(pod):
            old.append(other)
    return old


def _answer(pod: Pod, cause: Cause, blocking: list[Pod], patch: str) -> Answer:
    kind, _, name = pod.workload.partition("/")
    held = "GPU memory" if cause == "no-memory" else "room"
    old = f"old pod {blocking[0].metadata.name}" if len(blocking) == 1 else "old pods"
    command = kubectl("patch", "deployment", "-n", pod.metadata.namespace, name, "-p", patch)
    names = some(each.metadata.name for each in blocking)
    return Answer(
        cause=cause,
        summary=f"Its rolling update is stuck: the {held} that it needs is held by the same {kind}'s {old}, "
        "which won't go until this one is ready.",
        details=[f"The old pods are {names}."] if len(blocking) > 1 else [],
        next_step="Let old pods go first, with maxSurge: 0 and maxUnavailable: 1, or the strategy Recreate. "
        "They serve nothing until the new ones are ready. To avoid that, make room for one more pod.",
        command=command if kind == "Deployment" and re.fullmatch(OBJECT_NAME, name) else "",
        blocked_by=[each.metadata.key for each in blocking],
    )
