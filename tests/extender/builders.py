"""Short ways to fill a ledger, for the tests that need no cluster."""

from datetime import UTC, datetime

from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.names import GPU, PLUGIN_GPU
from cluster.objects import Node
from cluster.policy import MEMORY
from cluster.scheduling import SchedulingPod
from cluster.settings import Settings
from extender.ledger.host import Host
from extender.ledger.ledger import Ledger
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from extender.placement.answers import Assignment, Refusal
from extender.placement.engine import Engine
from extender.queue.queue import Queue
from lab import manifests

NOW = 1_800_000_000.0
PREDICTED = {"allocation_policy": "distributed"}  # the admin has said how the device plugin chooses
SETTINGS = Settings(placement=PREDICTED)


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def gpu_pod(
    name, gpus=1, *, node="", resource=GPU, owner="", card="", leaving=False, spec=None, status=None, **policy
):
    """Its UID is its name. Policy keys are written with underscores."""
    pod = manifests.pod(
        name,
        gpus,
        resource=resource,
        policy={key.replace("_", "-"): value for key, value in policy.items()}
        | ({"cards": card} if card else {}),
        nodeName=node,
        **(spec or {}),
    )
    pod["metadata"] |= {
        "uid": name,
        "creationTimestamp": at(NOW),
        "deletionTimestamp": at(NOW) if leaving else None,
    }
    pod["status"] = status or {}
    if owner:
        pod["metadata"]["ownerReferences"] = [{"uid": owner, "controller": True}]
    return PodInfo.of(SchedulingPod.model_validate(pod), SETTINGS)


def pinned(name, fraction, **more):
    return gpu_pod(name, resource=PLUGIN_GPU, fraction=str(fraction), **more)


def use(name, used=0, *, replicas=1, peak=None, age=0, **more):
    """A line of a report, for a pod that first used the card `age` seconds ago."""
    first = at(NOW - age) if used or peak else None
    peak = used if peak is None else peak
    return PodUse(
        namespace="default",
        name=name,
        uid=name,
        replicas=replicas,
        used_mib=used,
        peak_mib=peak,
        first_used_at=first,
        **more,
    )


def device(uuid="A", *pods, memory=20000, replicas=4, stray=0, **more):
    fields = {"model": "NVIDIA L4", "resource": GPU, "utilization": 0}
    fields["used_mib"] = stray + sum(pod.used_mib or 0 for pod in pods)
    return Device(uuid=uuid, replicas=replicas, memory_mib=memory, pods=list(pods), **(fields | more))


class SimCluster:
    """A ledger, with a clock that stands still until it is moved."""

    def __init__(self, settings=SETTINGS):
        self.now, self.reports = NOW, {}
        self.ledger = Ledger(settings, lambda: self.now)
        self.engine = Engine(self.ledger)
        self.queue = Queue(self.engine)
        self.waiters = self.queue.waiters

    def node(self, *devices, name="n", labels=None, offers=None, allocatable=None, cordoned=False):
        """A node that offers its devices, with a report of them if there are any."""
        capacity = dict(offers or {})
        for each in () if offers else devices:
            capacity[each.resource] = capacity.get(each.resource, 0) + each.replicas
        node = {
            "metadata": {"name": name, "labels": {f"nvidia.com/{k}": v for k, v in (labels or {}).items()}},
            "spec": {"unschedulable": cordoned},
            "status": {
                "capacity": capacity,
                "allocatable": capacity | {PLUGIN_GPU: 512} | (allocatable or {}),
            },
        }
        self.ledger.put_host(Host.of(Node.model_validate(node), self.ledger.settings))
        if devices:
            self.report(*devices, name=name)
        return self

    def report(self, *devices, name="n"):
        self.reports[name] = GpuNodeStatus(observed_at=at(self.now), devices=list(devices))
        self.ledger.put_report(name, self.reports[name])

    def run(self, name, gpus=1, *, node="n", **more):
        self.ledger.put_pod(gpu_pod(name, gpus, node=node, **more))

    def state(self, node="n"):
        return self.ledger.states[node]

    def free(self, node="n"):
        return [card.free for card in self.state(node).cards]

    def reserved_by(self, namespace, what_if=NO_CHANGE):
        tally = self.ledger.quota_tally(namespace, what_if)
        return sum(amount for counted, amount in tally.items() if counted.resource == MEMORY)

    def assign(self, pod, node="n", what_if=NO_CHANGE):
        """The engine's answer for a node that kube-scheduler has passed."""
        return self.engine.assign(
            pod, node, what_if, passed=bool(self.ledger.states.get(node) and self.state(node).pools)
        )

    def refusal(self, pod, node="n", what_if=NO_CHANGE):
        """Why the pod doesn't fit, or None if it does."""
        return answer.reason if isinstance(answer := self.assign(pod, node, what_if), Refusal) else None

    def filter(self, pod, nodes=("n",)):
        return self.queue.filter(pod, nodes)

    def retried(self):
        """Run one round of retries, and return the names of the pods chosen."""
        return [waiter.pod.name for _, chosen in self.waiters.round() for waiter in chosen]

    def book(self, pod, node="n"):
        """Reserve the pod's place as bind does. Return the assignment, or the reason against it."""
        if isinstance(answer := self.assign(pod, node), Refusal):
            return answer.reason
        self.engine.reserve(answer)
        return answer

    def count_booked(self, pods, node="n"):
        return sum(isinstance(self.book(pod, node), Assignment) for pod in pods)
