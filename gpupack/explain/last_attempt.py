"""What kube-scheduler recorded on a pod when it last tried to place it. Pure."""

from extender.placement.reasons import Reason
from gpupack.explain.result import Answer, Prospect
from gpupack.survey.objects import Pod
from gpupack.survey.words import count, some


def recorded_reasons(pod: Pod) -> set[Reason]:
    """Return the extender's reasons in the pod's PodScheduled condition.

    kube-scheduler stores nothing of them but their sentences, so those are a format: they are matched whole,
    and a released one is never reworded.
    """
    tried = pod.status.condition("PodScheduled")
    return {reason for reason in Reason if tried and reason.text in tried.message}


def refused_despite_room(pod: Pod, nodes: list[Prospect]) -> Answer | None:
    """Return the answer for a pod that passes our checks on some node, if kube-scheduler has refused it.

    kube-scheduler has filters that we don't model, so its refusal stands unless we can see that it is over.
    """
    tried = pod.status.condition("PodScheduled")
    roomy = [node.node for node in nodes if node.cause == "fits"]
    if (
        tried is None
        or tried.status != "False"
        or tried.reason == "SchedulingGated"
        or pod.status.nominated_node_name in roomy
    ):
        return None
    suspects = pod.spec.other_filters
    if not suspects and recorded_reasons(pod) - {node.verdict for node in nodes}:
        return None  # the extender refused a node for a reason that holds nowhere now
    if suspects:
        step = f"Check its {some(suspects)}: only kube-scheduler does, and its message says which failed."
    else:
        step = (
            "If room has only just come free, it is tried again within seconds. Otherwise remove the cause "
            "in kube-scheduler's message, such as another pod's anti-affinity."
        )
    return Answer(
        cause="scheduler-refused",
        summary=f"kube-scheduler refused it, though gpupack finds room on {count(len(roomy), 'node')}.",
        next_step=step,
    )
