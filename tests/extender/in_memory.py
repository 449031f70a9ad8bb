"""The webhook, the agent and the extender on the lab's simulated nodes, with no API server and no waiting."""

import time
from collections import Counter
from dataclasses import replace

from agent.observer import Observer
from agent.pods import NodePod, PodCache
from agent.report import moment
from agent.sources import Xid
from cluster import names
from cluster.gpunode import GpuNode, GpuNodeStatus
from cluster.matching import Constraints, unselected, untolerated
from cluster.objects import Node, Pod, timestamp
from cluster.quantity import to_milli
from cluster.settings import Settings
from extender.ledger.host import Host
from extender.ledger.pod import PodInfo, refused_by_plugin
from lab import admission, manifests, readings
from lab.hardware import GPU
from lab.node import SimulatedNode
from tests.extender.builders import PREDICTED, SimCluster
from webhook.context import Context
from webhook.inventory import Inventory, NodeOffers, measured_offers
from webhook.pod import admit_pod

UNPINNED = Settings(pinning="none", placement=PREDICTED)
_NEW_KEYS = {
    "plugin": True,
    "system_uuid": True,
    "devices": {"__all__": {"pods": {"__all__": {"outdated_replicas", "whole_card"}}}},
}


class Machine:
    """A simulated node with its Node object and its agent."""

    def __init__(self, spec, settings, seed):
        self.manifest = spec.manifest()
        self.node = SimulatedNode(self, spec, seed)
        self.cache = PodCache(settings)
        self.observer = Observer(self.cache, settings)
        self.has_agent = True
        self.status = None
        self.node.set_agent_plugin(settings.pinning == "plugin")

    def patch(self, kind, name, change, subresource=""):
        """Stand in for the API server, to which the node writes its status."""
        labels = self.manifest["metadata"]["labels"] | change.get("metadata", {}).get("labels", {})
        self.manifest["metadata"]["labels"] = {
            key: value for key, value in labels.items() if value is not None
        }
        self.manifest["status"] |= change.get("status", {})

    def report(self, now):
        seen, node = readings.snapshot(self.node), Node.model_validate(self.manifest)
        sample = replace(seen.sample, xids=tuple(Xid(*each) for each in self.node.xids))
        self.node.xids.clear()
        report = self.observer.observe(sample, seen.resources, seen.owners, node, now)
        self.status = GpuNodeStatus(
            observed_at=moment(now),
            devices=[device.published() for device in report.devices],
            plugin=report.plugin,
            system_uuid=node.status.node_info.system_uuid,
        )

    def has_free(self, pod):
        """Return whether kube-scheduler's own filters pass the node."""
        node, spec = Node.model_validate(self.manifest), Constraints.model_validate(pod["spec"])
        taken = sum((each.requests for each in self.node.pods()), Counter())
        allocatable = {name: to_milli(amount) for name, amount in node.status.allocatable.items()}
        if self.node.spec.plugin == "dra":
            allocatable[GPU] = 1000 * self.node.spec.cards
        wanted = admission.effective_requests(pod)
        fits = all(taken[name] + milli <= allocatable.get(name, 0) for name, milli in wanted.items())
        return fits and not untolerated(node, spec.tolerations) and not unselected(node, spec)


class InMemoryCluster:
    """With `released`, the extender gets the agents' reports without the keys that 0.1.0 lacked."""

    def __init__(self, *specs, settings=None, seed=0, released=False):
        self.settings, self.released = settings or UNPINNED, released
        self.sim = SimCluster(self.settings)
        self.sim.now = time.time()
        self.machines = {spec.name: Machine(spec, self.settings, seed) for spec in specs}
        self.sync()

    def __getitem__(self, name):
        return self.machines[name].node

    def sync(self, seconds=1):
        """Let time pass, and tell the extender of every Node and report."""
        self.sim.now += seconds
        for name, machine in self.machines.items():
            self.sim.ledger.put_host(Host.of(Node.model_validate(machine.manifest), self.settings))
            if machine.has_agent:
                machine.report(self.sim.now)
                if self.released:
                    machine.status = GpuNodeStatus.model_validate(
                        machine.status.model_dump(exclude=_NEW_KEYS)
                    )
                self.sim.ledger.put_report(name, machine.status)

    def forget_agent(self, name):
        """Make a node as if it had never had an agent."""
        ledger, machine = self.sim.ledger, self.machines[name]
        machine.has_agent, machine.status = False, None
        for section in ("capacity", "allocatable"):
            machine.manifest["status"][section].pop(names.PLUGIN_GPU, None)
        ledger.drop_host(name)
        ledger.drop_report(name)
        self.sync()

    def inventory(self):
        return Inventory(
            (
                (
                    NodeOffers.of(Node.model_validate(each.manifest), self.settings.resource_names),
                    measured_offers(GpuNode(status=each.status or GpuNodeStatus())),
                )
                for each in self.machines.values()
            ),
            complete=True,
        )

    def create(self, name, gpus=1, memory=None, **keywords):
        """Admit and place a pod. Return its node's name, "failed", or the set of the extender's refusals."""
        policy = keywords.pop("policy", {}) | ({"memory": memory} if memory else {})
        return self.submit(manifests.pod(name, gpus, policy=policy, **keywords))

    def submit(self, pod):
        context = Context(self.settings, "default", inventory=self.inventory())
        pod = self._stored(admit_pod(pod, context).result)
        info = PodInfo.of(Pod.model_validate(pod), self.settings)
        passed, refused = self.sim.filter(
            info, [n for n, each in self.machines.items() if each.has_free(pod)]
        )
        if not passed:
            return set(refused.values())
        node = next(self.sim.engine.ranker.rank(self.sim.ledger.request_of(info), passed), passed[0])
        assignment = self.sim.engine.assign(info, node, passed=True)
        self.sim.engine.reserve(assignment)
        for holder in assignment.new_holders:
            made = manifests.pod(holder.name, namespace=holder.namespace, labels={names.HOLDER_LABEL: "true"})
            self.bind(made, node)
        placed = self.sim.engine.confirm(assignment.pod) if assignment.pod.awaited_holders else assignment.pod
        if placed.cards:
            pod["metadata"]["annotations"][names.CARDS] = ",".join(placed.cards)
        return node if self.bind(pod, node) else "failed"

    def bind(self, pod, node):
        """Have a node's kubelet admit a pod, with no check. Return whether it runs."""
        pod, machine, ledger = self._stored(pod), self.machines[node], self.sim.ledger
        pod["spec"]["nodeName"] = node
        machine.node.observe(pod)
        simulated = machine.node.advance(time.time())[-1]
        pod["status"] = simulated.status() | {"startTime": timestamp(self.sim.now)}
        stored = Pod.model_validate(pod)
        info = PodInfo.of(stored, self.settings)
        machine.cache.put(NodePod.model_validate(pod))
        ledger.drop_pod(info.key) if stored.finished else ledger.put_pod(info)
        if refused_by_plugin(stored):
            ledger.note_refusal(info)
        self.sync()
        return not stored.finished

    def end(self, name):
        for machine in self.machines.values():
            for pod in (each for each in machine.node.pods() if each.name == name):
                machine.node.forget(name)
                machine.cache.put(NodePod.model_validate(pod.manifest | {"status": {"phase": "Succeeded"}}))
        self.sim.ledger.drop_pod(name)
        self.sync()

    def cards(self, node):
        return list(self.sim.state(node).cards)

    def overbooked(self):
        """Return the devices whose pods' sizes exceed their memory, by the simulation's own account."""
        return [
            device.uuid
            for machine in self.machines.values()
            for device in machine.node.devices
            if sum(size_of(pod, device) for pod in machine.node.pods_on(device.uuid)) > device.memory_mib
        ]

    def _stored(self, pod):
        meta = {"uid": pod["metadata"]["name"], "creationTimestamp": timestamp(self.sim.now)}
        return pod | {"metadata": pod["metadata"] | meta, "status": {"phase": "Pending"}}


def size_of(pod, device):
    return (
        PodInfo.of(Pod.model_validate(pod.manifest), Settings()).request.policy.size_on(device.memory_mib)
        or 0
    )
