"""Measures `gpupack.io/memory: auto` on real memory curves: `python -m bench.auto_sizes FOLDER`.

FOLDER holds the memory archive of Alibaba's GenAI trace. Each pod's first half is its workload's history, and
its second half runs with the size that this suggests. The engine then packs the pods, at full, half and
quarter size, largest first, onto 80 GiB cards.
"""

import math
from pathlib import Path
from statistics import fmean

import typer

from bench.lending import STEPS, day_long_curves
from bench.live import SCALES
from bench.simulated import CARD_MIB, EPOCH, one_card_host, pinned_pod, report
from cluster.history import Peak, day_of, suggested_mib
from cluster.policy import Policy
from cluster.settings import Settings
from extender.ledger.ledger import Ledger
from extender.placement.engine import Engine


def learned(curve: list[int]) -> int:
    return min(suggested_mib([Peak(day=day_of(EPOCH), mib=max(curve[: STEPS // 2]))]) or CARD_MIB, CARD_MIB)


def cards_for(sizes: list[int]) -> int:
    ledger, nodes = Ledger(Settings(), lambda: EPOCH), [f"card-{number}" for number in range(len(sizes))]
    engine = Engine(ledger)
    for node in nodes:
        ledger.put_host(one_card_host(node))
        ledger.put_report(node, report(node, EPOCH, []))
    for number, size in enumerate(sorted(sizes, reverse=True)):
        place = engine.place(pinned_pod(f"pod-{number}", Policy(memory=min(size, CARD_MIB)), EPOCH), nodes)
        assert place
        ledger.put_pod(place.pod)
    return sum(bool(ledger.pods(node)) for node in nodes)


def main(folder: Path) -> None:
    curves = [curve for curve in day_long_curves(folder) if max(curve[: STEPS // 2])]
    ratio = sum(map(learned, curves)) / sum(map(max, curves))
    exceeded = fmean(
        fmean(mib > size for mib in curve[STEPS // 2 :]) for curve in curves for size in [learned(curve)]
    )
    print(
        f"{len(curves)} pods: sizes are {ratio:.3f} times the true peaks, and exceeded for "
        f"{exceeded:.2%} of pod-time"
    )
    scaled = [[math.ceil(mib * scale) for mib in curve] for curve in curves for scale in SCALES]
    padded, auto = (
        cards_for([math.ceil(1.5 * max(each)) for each in scaled]),
        cards_for([*map(learned, scaled)]),
    )
    print(
        f"{len(scaled)} pods take {padded} cards at 1.5 times their peak, and {auto} with auto: "
        f"{1 - auto / padded:.0%} fewer"
    )


if __name__ == "__main__":
    typer.run(main)
