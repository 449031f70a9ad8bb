"""Runs the production traces through `gpupack replay`'s code."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean, pstdev

from gpupack.replay.report import measures
from gpupack.replay.run import RunOptions, run
from gpupack.replay.trace import TracePod, read_nodes, read_pods

# Percent allocated at 100% and 130% load, by Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
PUBLISHED_FGD = {
    "default": (95.23, 95.39),
    "cpu100": (95.21, 95.35),
    "cpu250": (93.20, 93.41),
    "gpushare60": (91.25, 91.40),
    "gpushare100": (86.64, 86.90),
    "gpuspec20": (94.66, 94.84),
    "gpuspec33": (87.84, 94.55),
    "multigpu20": (95.53, 95.65),
    "multigpu50": (97.09, 97.18),
}


class Traces:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.nodes = read_nodes(folder / "openb_node_list_gpu_node.csv")

    def pods(self, trace: str) -> list[TracePod]:
        return read_pods(self._folder / f"openb_pod_list_{trace}.csv")

    def show(self, trace: str, policies: Sequence[str], options: RunOptions, runs: int) -> None:
        """Print each figure's mean and standard deviation over the seeds."""
        pods, first = self.pods(trace), options.seed or 0
        print(f"{trace}, {runs} seeds, {options}")
        if options == RunOptions(first):
            print("  published fgd  at100 {:.2f}  at130 {:.2f}".format(*PUBLISHED_FGD[trace]))
        for policy in policies:
            outcomes = [run(self.nodes, pods, policy, replace(options, seed=first + n)) for n in range(runs)]
            figures = {
                key: [take(each) or 0 for each in outcomes] for key, (_, take) in measures(options).items()
            }
            cells = (f"{key} {fmean(values):.2f} ±{pstdev(values):.2f}" for key, values in figures.items())
            print(f"  {policy:13}", *cells, sep="  ", flush=True)
