"""Compares `capacity`'s cards needed with first-fit decreasing, after churn: `python -m bench.capacity
FOLDER`.

FOLDER holds the openb trace. Its pods fill its nodes at random, and then a random half ends. The baseline
packs the rest by their GPU shares alone, on cards of the model that each is on.
"""

from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import numpy as np
import typer

from bench.packing.traces import Traces
from bench.simulated import EPOCH, REPLICAS
from cluster import names
from cluster.gpunode import GpuNodeStatus
from cluster.settings import Settings
from gpupack.fleet.capacity import capacity_of
from gpupack.fleet.read import Fleet
from gpupack.replay.cluster import Choice, Placement, SimulatedCluster
from gpupack.replay.trace import CARD, Shape, TraceNode
from gpupack.survey.install import Install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.survey import Survey
from lab import manifests
from lab.hardware import CardModel, NodeSpec
from tests.rigs.static import idle_status

_MIB = 16_000  # of every card, so that a share is a whole number of MiB


def churned(traces: Traces, rng: Random) -> list[tuple[Shape, Placement]]:
    cluster, placed = SimulatedCluster(traces.nodes, REPLICAS, rng, pinning=True), []
    for shape in (pod.shape for pod in traces.pods("default") if pod.shape.cards):
        if (nodes := np.flatnonzero(cluster.fits(shape))).size:
            node = int(rng.choice(nodes))
            cards = np.flatnonzero(cluster.usable[node] >= shape.share).tolist()
            placement = Placement(node, tuple(rng.sample(cards, shape.cards)))
            for card in placement.cards:  # card by card, since the plugin would choose for a pod of several
                cluster.place(
                    shape._replace(
                        cards=1, cpu=shape.cpu // shape.cards, ram_mib=shape.ram_mib // shape.cards
                    ),
                    Choice(node, card),
                )
            placed.append((shape, placement))
    return rng.sample(placed, len(placed) // 2)


def as_survey(nodes: list[TraceNode], placed: list[tuple[Shape, Placement]]) -> Survey:
    specs = [
        NodeSpec(
            each.name,
            CardModel(each.model, _MIB),
            each.cards,
            REPLICAS,
            cpu=f"{each.cpu}m",
            memory=f"{each.ram_mib}Mi",
        )
        for each in nodes
    ]
    pods = []
    for number, (shape, (node, cards)) in enumerate(placed):
        policy = {
            "memory": f"{shape.share * _MIB // CARD}Mi",
            "cards": ",".join(map(specs[node].card_uuid, cards)),
        }
        pod = manifests.pod(
            f"pod-{number}", shape.cards, resource=names.PLUGIN_GPU, policy=policy, nodeName=specs[node].name
        )
        pod["spec"]["containers"][0]["resources"]["requests"] = {
            "cpu": f"{shape.cpu}m",
            "memory": f"{shape.ram_mib}Mi",
        }
        pod["metadata"] |= {"uid": f"pod-{number}", "ownerReferences": [{"uid": "owner", "controller": True}]}
        pods.append(Pod.model_validate(pod))
    objects = {spec.name: Node.model_validate(spec.manifest()) for spec in specs}
    for each in objects.values():
        each.status.allocatable[names.PLUGIN_GPU] = "512"
    now = datetime.fromtimestamp(EPOCH, UTC)
    reports = {spec.name: GpuNodeStatus.model_validate(idle_status(spec, now)) for spec in specs}
    return Survey(Install(Settings()), EPOCH, objects, pods, reports)


def first_fit_decreasing(shares: list[int]) -> int:
    free: list[int] = []
    for share in sorted(shares, reverse=True):
        if (card := next((n for n, left in enumerate(free) if left >= share), None)) is None:
            free.append(CARD - share)
        else:
            free[card] -= share
    return len(free)


def main(folder: Path, seeds: int = 3) -> None:
    traces = Traces(folder)
    for seed in range(seeds):
        placed, shares = churned(traces, Random(seed)), defaultdict[str, list[int]](list)
        for shape, placement in placed:
            shares[traces.nodes[placement.node].model] += [shape.share] * shape.cards
        found = capacity_of(Fleet(as_survey(traces.nodes, placed)), [], {})
        in_use, needed = (
            sum(each) for each in zip(*((m.in_use, m.needed) for m in found.models), strict=True)
        )
        baseline = sum(map(first_fit_decreasing, shares.values()))
        print(
            f"seed {seed}: {in_use} cards in use, {needed} needed, {baseline} by first-fit decreasing; "
            f"{len(found.spare_nodes)} of {len(traces.nodes)} nodes could go",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
