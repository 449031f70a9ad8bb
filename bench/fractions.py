"""Measures the time from a pod's create to its binding: `python -m bench.fractions`.

One pod at a time, through the webhook, the real scheduler and the extender, with default settings. The nodes
are simulated. Most of a first pod's wait is for the agent's next look at the kubelet.
"""

import statistics
import time
from collections import defaultdict
from random import Random
from typing import Annotated

import typer

from lab import manifests
from lab.control_plane import ControlPlane
from lab.hardware import NodeSpec
from lab.install import Install
from lab.kube import Kube, Object

FIRST, LATER, REPLICA = "pinned, a card's first pod", "pinned, a later pod", "replica"


def seconds_to_bind(kube: Kube, pod: Object) -> float:
    start = time.perf_counter()
    created = kube.create(pod)["metadata"]
    for event in kube.watch("Pod", created["resourceVersion"], seconds=60):
        seen = event["object"]
        if seen["metadata"].get("uid") == created["uid"] and seen["spec"].get("nodeName"):
            return time.perf_counter() - start
    raise TimeoutError(f"{created['name']} was not bound")


def main(
    cards: Annotated[int, typer.Option(min=1, help="Cards to fill each way, four pods each.")] = 20,
) -> None:
    times, rng = defaultdict[str, list[float]](list), Random(1)
    with (
        ControlPlane() as plane,
        Install(plane, {"settings": {"pinning": "plugin"}}) as installed,
        installed.fleet() as fleet,
    ):
        nodes = range(-(-cards // 4))
        fleet.add_all([NodeSpec(f"whole-{n}", cards=4) for n in nodes])
        fleet.add_all([NodeSpec(f"shared-{n}", cards=4, replicas=4) for n in nodes])
        for number in range(4 * cards):
            pinned = manifests.pod(f"pinned-{number}", "0.25")
            replica = manifests.pod(
                f"replica-{number}", policy={"fraction": "0.25", "sharing": "time-slicing"}
            )
            for kind, pod in ((LATER if number % 4 else FIRST, pinned), (REPLICA, replica)):
                time.sleep(rng.uniform(0.1, 0.5))  # out of step with the agent's clock
                times[kind].append(seconds_to_bind(plane.kube, pod))
        held = installed.extender.metric("gpupack_extender_held_cards")

    print(f"{4 * cards} pinned pods took {held:g} cards")
    print(f"{'create to bound':28}{'pods':>6}{'median ms':>11}{'worst ms':>10}")
    for kind in (FIRST, LATER, REPLICA):
        ms = [1000 * seconds for seconds in times[kind]]
        print(f"{kind:28}{len(ms):6}{statistics.median(ms):11.0f}{max(ms):10.0f}")


if __name__ == "__main__":
    typer.run(main)
