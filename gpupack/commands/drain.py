"""`gpupack drain`."""

import asyncio
import time
from typing import Annotated

from typer import Option

from cluster.errors import GpupackError
from cluster.objects import Pod
from cluster.serve import together
from cluster.text import plain
from extender.ledger.pod import PodInfo
from extender.queue.room.plan import Scene
from gpupack.commands.options import CardName, CordonReason, GpuNodeName, Kubeconfig, Timeout, say
from gpupack.fleet.cards import find_card, mark, pods_on
from gpupack.fleet.evict import evict
from gpupack.fleet.read import read_fleet
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey
from gpupack.survey.survey import PODS, REPORTS, key_of
from gpupack.survey.words import some

_SETTLE_SECONDS = 2  # for binds that were under way, and their report


def drain(
    node: GpuNodeName,
    card: CardName,
    reason: CordonReason = "drained",
    force: Annotated[bool, Option("--force", help="Also evict pods that nothing would replace.")] = False,
    timeout: Timeout = 600,
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Cordon one card and evict its pods, within their PodDisruptionBudgets."""

    async def run(client: Client) -> None:
        survey = await take_survey(client, config, client.credentials.namespace)
        found = find_card(survey, node, card)
        survey.gaps.require(PODS)
        await mark(client, found, reason)
        say(f"Cordoned {found}.")
        await asyncio.sleep(_SETTLE_SECONDS)
        fleet = await read_fleet(client, config)
        fleet.survey.gaps.require(REPORTS)
        pods, scene = (
            pods_on(fleet.survey, found),
            Scene(fleet.survey.engine, retried_jobs=fleet.retried_jobs),
        )
        if not force and (
            bare := [key_of(pod) for pod in pods if not (scene.comes_back(pod) or pod.leaving)]
        ):
            raise GpupackError(
                f"nothing would replace {some(bare)}, so no pod was evicted. To go on, add --force"
            )
        await together(*(_remove(client, pod, timeout) for pod in pods))
        pools = fleet.survey.ledger.states[node].pools.values()
        if unseen := {key_of(pod) for pool in pools for pod in pool.unreported if not pod.is_holder} - set(
            map(key_of, pods)
        ):
            raise GpupackError(
                f"the agent hasn't reported the card of {some(sorted(unseen))}. Once it has, run this again"
            )
        print(plain(f"Drained {found}."))

    session.run(run, kubeconfig, context)


async def _remove(client: Client, pod: PodInfo, timeout: float) -> None:
    await evict(client, pod, timeout)
    say(f"Evicted {key_of(pod)}.")
    deadline = time.monotonic() + timeout
    while (now := await client.get(Pod, pod.name, namespace=pod.namespace)) and now.metadata.uid == pod.uid:
        if now.finished:
            return
        if time.monotonic() > deadline:
            raise GpupackError(f"{key_of(pod)} is still terminating after {timeout:g} s")
        await asyncio.sleep(0.5)
