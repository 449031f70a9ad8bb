"""`python -m bench.shared_cards fill`, `churn` or `bind`: 4 nodes of 8 simulated L4s with 16 replicas."""

import itertools
import statistics
import time
from contextlib import ExitStack
from random import Random
from typing import Annotated

import typer

from bench.fractions import seconds_to_bind
from bench.shared_cards.churn import churn
from bench.shared_cards.fill import fill
from bench.shared_cards.scenario import MODES, installed_with
from cluster import names
from cluster.settings import Settings
from lab import manifests
from lab.helm import NAMESPACE

app = typer.Typer(help=__doc__)
Modes = Annotated[list[str] | None, typer.Option(help="A mode to run; may be repeated. Default: both.")]

Unpinned = Annotated[float, typer.Option(min=0, max=1, help="The part of the pods that can't be pinned.")]


@app.command("fill")
def _fill(seeds: int = 20, unpinned: Unpinned = 0, allocation_policy: str = "any") -> None:
    """Print how full the cards are at the first refusal and in the end: the mean, and the worst seed."""
    for mode in MODES:
        settings = Settings.model_validate(
            {"pinning": mode, "placement": {"allocationPolicy": allocation_policy}}
        )
        first, end = zip(*(fill(settings, seed, unpinned) for seed in range(seeds)), strict=True)
        print(
            f"pinning: {mode:7} first refusal at {statistics.mean(first):.1f}% (worst {min(first):.1f}%), "
            f"in the end {statistics.mean(end):.1f}% (worst {min(end):.1f}%)"
        )


@app.command("churn")
def _churn(admissions: int = 2000, pinning: Modes = None, unpinned: Unpinned = 0) -> None:
    """Print how many admissions overbook a card, through the real scheduler."""
    for mode in pinning or MODES:
        result = churn(mode, admissions, unpinned)
        print(
            f"pinning: {mode:7} {result.admitted} admitted, {result.pinned} pinned, "
            f"{result.rejected} rejected, {result.overbooking} overbooked a card "
            f"({result.overbooking / result.admitted:.2%})",
            flush=True,
        )


@app.command("bind")
def _bind(pods: int = 100) -> None:
    """Print the time from create to bound, one pod at a time. The modes take turns, to meet the same load."""
    rng, ms = Random(1), {mode: list[float]() for mode in MODES}
    with ExitStack() as stack:
        kubes = {mode: stack.enter_context(installed_with(mode))[0] for mode in MODES}
        for number, (mode, kube) in itertools.product(range(pods), kubes.items()):
            time.sleep(rng.uniform(0.1, 0.3))  # out of step with the agent's clock
            pod = manifests.pod(f"pod-{number}", policy={"memory": "2Gi"})
            ms[mode].append(1000 * seconds_to_bind(kube, pod))
        for mode, kube in kubes.items():
            pinned = sum(names.CARDS in pod["metadata"]["annotations"] for pod in kube.list("Pod", "default"))
            labels = (pod["metadata"].get("labels", {}) for pod in kube.list("Pod", NAMESPACE))
            holders = sum(names.HOLDER_LABEL in each for each in labels)
            print(
                f"pinning: {mode:7} {pinned} of {pods} pinned, {holders} holders, "
                f"median {statistics.median(ms[mode]):.0f} ms, worst {max(ms[mode]):.0f} ms"
            )


if __name__ == "__main__":
    app()
