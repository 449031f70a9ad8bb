"""Prints a digest of `gpupack replay`'s placements for each policy and mode, on a made-up trace.

To record a release, run this file with that release's checkout as the working directory:

    python /path/to/tests/release/placements.py > tests/release/VERSION/placements.json
"""

import contextlib
import hashlib
import io
import json
import sys
import tempfile
from pathlib import Path
from random import Random

NODES = (
    "96000,393216,8,G2",
    "104000,524288,2,T4",
    "16000,122880,2,P100",
    "64000,262144,4,T4",
    "32000,8192,0,",
)
PODS = {
    "12000,49152,1,1000,": 20,
    "4000,16384,1,810,": 10,
    "6000,24576,1,470,": 12,
    "4000,16384,1,320,": 8,
    "2000,8192,1,190,": 5,
    "8000,16384,1,500,P100|T4": 6,
    "20000,65536,0,0,": 10,
    "16000,65536,2,1000,": 3,
    "64000,262144,8,1000,": 1,
}
MODES = ("--seed=1", "--seed=2 --replicas=4", "--seed=3 --churn", "--in-order --cpu-pods=kube-scheduler")
RUNS = [f"--policy={policy} {mode}" for policy in ("pack", "spread", "fgd", "best-fit") for mode in MODES]


def digest(flags, folder):
    """Return the start of the SHA-256 of the placements that the command writes with these flags."""
    from gpupack import cli

    nodes, pods, out = (folder / name for name in ("nodes.csv", "pods.csv", "placements.csv"))
    rows = [f"node-{number},{row}" for number, row in enumerate(NODES * 3)]
    nodes.write_text("\n".join(["sn,cpu_milli,memory_mib,gpu,model", *rows]))
    drawn = Random(0).choices(list(PODS), list(PODS.values()), k=90)
    rows = [f"pod-{number},{row}" for number, row in enumerate(drawn)]
    pods.write_text("\n".join(["name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec", *rows]))

    arguments = ["replay", f"--nodes={nodes}", f"--pods={pods}", f"--placements={out}", *flags.split()]
    with contextlib.redirect_stdout(io.StringIO()):
        cli._application(["replay"])(arguments, standalone_mode=False)
    return hashlib.sha256(out.read_bytes()).hexdigest()[:16]


if __name__ == "__main__":
    sys.path.insert(0, "")
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({flags: digest(flags, Path(scratch)) for flags in RUNS}, indent=1))
