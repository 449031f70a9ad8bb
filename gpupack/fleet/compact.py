"""Plans and makes the moves that empty the spare nodes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from cluster.errors import GpupackError
from cluster.objects import Model, Node
from extender.ledger.pod import PodInfo
from extender.ledger.what_if import NO_CHANGE
from gpupack.fleet.admit import require_admission
from gpupack.fleet.capacity import Move, moves_of, render_moves
from gpupack.fleet.evict import evict
from gpupack.fleet.mobility import Mobility
from gpupack.fleet.read import Fleet
from gpupack.fleet.spare import repack
from gpupack.fleet.trial import Trial
from gpupack.survey.client import Client, Gap
from gpupack.survey.live import LiveSurvey
from gpupack.survey.objects import Pod
from gpupack.survey.screen import Screen
from gpupack.survey.survey import key_of
from gpupack.survey.words import count, duration, kubectl, some

_POLL_SECONDS = 0.25
_CORDON_SECONDS = 2  # for the schedulers' watches to show a cordon


class Compaction(Model):
    """What `compact` plans, which is also its JSON."""

    spare_nodes: list[str]
    moves: list[Move]  # of GPU pods. It never evicts another
    cpu_pods: list[str]  # left on the spare nodes. Each has room elsewhere
    unchecked: list[Gap]


def plan(fleet: Fleet) -> tuple[Compaction, list[PodInfo]]:
    """Return the plan, and the pods to evict in order."""
    emptied = repack(Trial(fleet)).emptied
    placed = [each for moves in emptied.values() for each in moves]
    with_gpus = [(pod, place) for pod, place in placed if pod.request.gpus]
    found = Compaction(
        spare_nodes=sorted(emptied),
        moves=moves_of(with_gpus),
        cpu_pods=[key_of(pod) for pod, _ in placed if not pod.request.gpus],
        unchecked=fleet.survey.gaps.all(),
    )
    return found, [pod for pod, _ in with_gpus]


def render(found: Compaction, screen: Screen) -> None:
    if not found.moves:
        empty = f" Without GPU pods already: {some(found.spare_nodes)}." if found.spare_nodes else ""
        screen.prose(f"No move would empty a node. gpupack capacity says what keeps them.{empty}")
    else:
        render_moves(found.moves, screen)
        screen.gap()
        nodes = count(len(found.spare_nodes), "node")
        screen.prose(
            f"With {count(len(found.moves), 'move')}, {nodes} could go: {some(found.spare_nodes, 20)}."
        )
        if found.cpu_pods:
            screen.prose(f"CPU pods stay until you drain those nodes: {some(found.cpu_pods)}.")
    screen.unchecked(found.unchecked)


async def carry_out(
    client: Client,
    fleet: Fleet,
    live: LiveSurvey,
    nodes: list[str],
    pods: list[PodInfo],
    timeout: float,
    say: Callable[[str], object],
) -> None:
    """Cordon the nodes, and move one pod at a time. After any failure the nodes are uncordoned again."""
    cordoned: list[str] = []
    try:
        for node in (node for node in nodes if not live.current().nodes[node].spec.unschedulable):
            cordoned.append(node)
            await client.patch(Node.path(node), {"spec": {"unschedulable": True}})
        await asyncio.sleep(_CORDON_SECONDS)
        for number, pod in enumerate(pods, 1):
            outcome = await _move(client, fleet, live, pod, nodes, timeout)
            say(f"[{number}/{len(pods)}] {key_of(pod)}: {outcome}")
    except BaseException:
        for node in cordoned:
            with suppress(GpupackError):
                await client.patch(Node.path(node), {"spec": {"unschedulable": None}})
                say(f"Uncordoned {node}.")
        raise
    say(
        f"Cordoned, with no GPU pods but borrowers and DaemonSets': {some(nodes, 20)}. Remove them, or run "
        f"{kubectl('uncordon', *nodes)}"
    )


async def _move(
    client: Client, fleet: Fleet, live: LiveSurvey, pod: PodInfo, spare: list[str], timeout: float
) -> str:
    """Evict a pod and wait for its replacement. Return what came of it, or raise GpupackError."""
    survey = live.current()
    if not survey.ledger.bound(pod.key):
        return "has gone already"
    running = next(each for each in survey.pods if each.metadata.uid == pod.uid)
    if why := obstacle_to_moving(replace(fleet, survey=survey), pod, running):
        raise GpupackError(f"stopped before {key_of(pod)}: {why}")
    await require_admission(client, running)
    older = {each.metadata.uid for each in survey.pods}
    await evict(client, pod, timeout)
    try:
        async with asyncio.timeout(timeout):
            return await _replacement(live, pod, older, spare)
    except TimeoutError:
        raise GpupackError(
            f"stopped, as the replacement of {key_of(pod)} is not ready after {duration(timeout)}. "
            f"gpupack explain -n {pod.namespace} says why"
        ) from None


def obstacle_to_moving(fleet: Fleet, pod: PodInfo, running: Pod) -> str:
    """Return a clause on why a planned move can't be made now, or ""."""
    survey, scheduler = fleet.survey, running.spec.scheduler_name
    if scheduler == survey.settings.scheduler_name and survey.install.scheduler == "stopped":
        return f"its scheduler, {scheduler}, is not running. gpupack doctor says more"
    if not any(survey.engine.fitting(pod.successor(survey.now), survey.nodes, NO_CHANGE.without([pod.key]))):
        return "no other node has room for it now. Run this again"
    return Mobility(fleet, survey.engine).why_it_stays(pod)


async def _replacement(live: LiveSurvey, pod: PodInfo, older: set[str], spare: list[str]) -> str:
    def replaces(other: Pod) -> bool:
        owner = other.metadata.controller
        return owner is not None and owner.uid == pod.traits.controller and other.metadata.uid not in older

    has_started = False
    while True:
        new = list(filter(replaces, live.current().pods))
        for each in new:
            if each.spec.node_name in spare:
                raise GpupackError(
                    f"stopped, as {key_of(pod)} came back on {each.spec.node_name} despite its cordon"
                )
            if (ready := each.status.condition("Ready")) and ready.status == "True":
                return f"replaced by {each.metadata.name} on {each.spec.node_name}"
        if has_started and pod.traits.finite and not new:  # the watch leaves out pods that have succeeded
            return "its replacement has finished"
        has_started = any(each.spec.node_name for each in new)
        await asyncio.sleep(_POLL_SECONDS)
