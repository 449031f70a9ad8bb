"""Measures lending on real memory curves, with the engine and reclaim: `python -m bench.lending FOLDER`.

FOLDER holds the memory archive of Alibaba's GenAI trace. Owners lend, and fill an 80 GiB card by their sizes.
An endless queue of borrowers, of 2 to 12 GiB for 10 to 60 minutes, takes what the engine gives. Memory does
work if an owner uses it, or a borrower that goes on to finish. A shortfall is a sample at which the owners'
use doesn't fit beside the borrowers that are still there.
"""

import math
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Annotated

import typer

from agent.history import Peak
from bench.live import STEP_SECONDS, read_curves
from bench.simulated import CARD_MIB, EPOCH, one_card_host, pinned_pod, report
from cluster.gpunode import PodUse
from cluster.policy import Policy
from cluster.settings import Settings
from extender.ledger.ledger import Ledger
from extender.placement.answers import Assignment
from extender.placement.engine import Engine
from extender.queue import reclaim

STEPS, HOUR = 1400, 63  # samples. Borrowers come, and are counted, after the first hour
_BORROWER_GIB = (2, 4, 4, 6, 8, 12)
_MOST_OWNERS, _MOST_MISSES = 8, 8


@cache
def day_long_curves(folder: Path) -> list[list[int]]:
    """Return the MiB at each sample, for each pod that has enough of them."""
    pods = read_curves(folder / "pod_gpu_memory_used_bytes_anon.tar.gz").values()
    return [[int(pod[at] / 2**20) for at in sorted(pod)][:STEPS] for pod in pods if len(pod) >= STEPS]


def draw_owners(curves: list[list[int]], slack: float, rng: Random) -> list[tuple[int, list[int]]]:
    """Return the size and the curve of each of a card's owners. Curves are shifted in time, and scaled."""
    owners: list[tuple[int, list[int]]] = []
    misses = 0
    while misses < _MOST_MISSES and len(owners) < _MOST_OWNERS:
        curve, shift, scale = rng.choice(curves), rng.randrange(STEPS), rng.choice((1, 0.5, 0.25))
        use = [int(mib * scale) for mib in curve[shift:] + curve[:shift]]
        size = max(math.ceil(max(use) * slack / 1024), 1) * 1024
        if size + sum(each for each, _ in owners) <= CARD_MIB:
            owners.append((size, use))
        else:
            misses += 1
    return owners


def run_card(folder: Path, slack: float, seed: str) -> Counter[str]:
    rng, now, settings = Random(seed), float(EPOCH), Settings()
    owners, totals = draw_owners(day_long_curves(folder), slack, rng), Counter[str]()
    ledger = Ledger(settings, lambda: now)
    engine, first_use = Engine(ledger), datetime.fromtimestamp(EPOCH, UTC)
    peaks = [Peak(settings.agent.peak_window_seconds) for _ in owners]
    borrowers: dict[str, tuple[int, int, int]] = {}  # by name: MiB, first step, steps

    def start(name: str, policy: Policy) -> bool:
        place = engine.assign(pinned_pod(name, policy, now), "card", passed=True)
        if isinstance(place, Assignment):
            ledger.put_pod(place.pod)
        return isinstance(place, Assignment)

    ledger.put_host(one_card_host("card"))
    ledger.put_report("card", report("card", now, []))
    assert all(start(f"owner-{n}", Policy(memory=size, lend=True)) for n, (size, _) in enumerate(owners))
    for step in range(STEPS):
        now, uses = EPOCH + step * STEP_SECONDS, []
        for number, ((_, curve), peak) in enumerate(zip(owners, peaks, strict=True)):
            peak.add(curve[step], now)
            uses.append(
                PodUse(
                    uid=f"owner-{number}",
                    used_mib=curve[step],
                    peak_mib=peak.value(now),
                    first_used_at=first_use,
                )
            )
        if step < HOUR:
            continue
        used, borrowed = sum(curve[step] for _, curve in owners), sum(mib for mib, _, _ in borrowers.values())
        totals.update(owners=used, shortfalls=used + borrowed > CARD_MIB)
        for name in [name for name, (_, first, steps) in borrowers.items() if step - first >= steps]:
            mib, _, steps = borrowers.pop(name)
            totals.update(work=mib * steps, finished=1)
            ledger.drop_pod(name)
        ledger.put_report("card", report("card", now, uses))
        for each in reclaim.on_card(next(ledger.states["card"].cards)):
            mib, first, _ = borrowers.pop(each.pod.name)
            totals.update(lost=mib * (step - first), evicted=1)
            ledger.drop_pod(each.pod.key)
        while start(
            name := f"{step}-{len(borrowers)}",
            Policy(memory=(mib := rng.choice(_BORROWER_GIB) * 1024), borrow=True),
        ):
            borrowers[name] = mib, step, rng.randrange(10, HOUR)
    return totals


def main(
    folder: Path,
    first_seed: Annotated[int, typer.Option(help="Tune on other seeds than these.")] = 100,
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    cards: Annotated[int, typer.Option(min=1, help="For each seed.")] = 40,
) -> None:
    day_long_curves(folder)
    runs = [f"{seed}/{card}" for seed in range(first_seed, first_seed + seeds) for card in range(cards)]
    samples = len(runs) * (STEPS - HOUR)
    print(
        "owners declare | memory doing work, owners alone | with borrowers | borrowers evicted | "
        "their work lost | shortfalls a card-day"
    )
    for slack in (1.5, 1.0):
        with ProcessPoolExecutor() as pool:
            totals = sum(pool.map(partial(run_card, folder, slack), runs), Counter[str]())
        shares = (
            totals["owners"] / samples / CARD_MIB,
            (totals["owners"] + totals["work"]) / samples / CARD_MIB,
            totals["evicted"] / max(totals["evicted"] + totals["finished"], 1),
            totals["lost"] / max(totals["lost"] + totals["work"], 1),
        )
        rate = totals["shortfalls"] / (samples * STEP_SECONDS / 86400)
        print(
            f"{slack:g} times their peak",
            *(f"{each:.1%}" for each in shares),
            f"{rate:.3f}",
            sep=" | ",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
