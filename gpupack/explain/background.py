"""What is worth knowing of a GPU pod whether or not it has a node. Pure."""

from collections.abc import Iterator

from cluster import names
from cluster.history import DAYS, suggested_mib
from cluster.unpinned import Unpinned
from extender.ledger.pod import PodInfo
from gpupack.survey.objects import Pod
from gpupack.survey.survey import Survey
from gpupack.survey.words import count


def background(pod: Pod, survey: Survey) -> Iterator[str]:
    """Yield sentences on its pinning, its size's origin, its workload's history, and a job that is half
    started.
    """
    annotations, info = pod.metadata.annotations, PodInfo.of(pod, survey.settings)
    if (unpinned := Unpinned.of(annotations)) and unpinned.remedy:
        yield f"The device plugin chooses its card, as {unpinned.why}. {unpinned.remedy}."
    if raised := annotations.get(names.RAISED_SIZE):
        yield f"{raised} is reserved for it, as the pod before it was evicted for going over its size."
    if peaks := survey.peaks.get((info.namespace, pod.workload)):
        origin = "Its size is auto. " if names.LEARNED in annotations else ""
        yield (
            f"{origin}In the last {DAYS} days its workload's peak was {max(each.mib for each in peaks)}Mi, "
            f"which suggests a size of {suggested_mib(peaks)}Mi."
        )
    if info.request.borrows:
        yield (
            "It is a borrower: it takes free or lent memory, gives way to any other pod, and "
            "brings no new node."
        )
    if info.traits.finite and info.traits.needs_peers:
        yield from _half_started(pod, survey)


def _half_started(pod: Pod, survey: Survey) -> Iterator[str]:
    fellows = survey.pods_by_workload.get((pod.metadata.namespace, pod.workload), ())
    workers = [each for each in fellows if each.metadata.controller == pod.metadata.controller]
    running = [info for each in workers if (info := survey.ledger.bound(each.metadata.uid))]
    if running and (waiting := sum(each.waiting for each in workers)):
        cards = count(sum(each.request.gpus.count for each in running), "GPU")
        yield (
            f"{len(running)} of its job's {len(running) + waiting} workers hold {cards} while the "
            f"rest wait. If "
            "they must run together, have Kueue admit the job whole."
        )
