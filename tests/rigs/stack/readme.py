"""Runs the README's install commands on the stack's node, in a folder that has only the wheel."""

import re
import shlex
import sys
from pathlib import Path

from lab import tools
from lab.errors import LabError
from tests.rigs.stack.images import BUILT
from tests.rigs.stack.plane import NodePlane, NodeSandbox
from tests.rigs.stack.wheel import CHECKOUT

FOLDER = "first-hour"  # in the sandbox

# The node has no network. So the wheel borrows our dependencies, and its bundle's image was built before.
_STAND_INS = f"""
pipx() {{ test "$1" = install && python -m pip install -q --no-deps --no-index --target ~/site "$2"; }}
gpupack() {{ PYTHONPATH=~/site python -P -m gpupack "$@"; }}
docker() {{
  test "$1 $2 $3" = "build --push -t" && test -f "$5/Dockerfile" &&
    ctr --namespace=k8s.io images tag --force {BUILT} "$4"
}}
"""


def commands() -> list[str]:
    text = (CHECKOUT / "README.md").read_text()
    if not (block := re.search(r"^## Install$.*?^```sh\n(.*?)^```$", text, re.M | re.S)):
        raise LabError("README.md's Install section has no sh block.")
    return block[1].splitlines()


def shell(sandbox: NodeSandbox, plane: NodePlane, script: str) -> str:
    """Run a script as the cluster's administrator, and return its standard output."""
    folders = [Path(sys.executable).parent, tools.binary("helm").parent]
    prelude = f"""
        cd {shlex.quote(str(sandbox.folder / FOLDER))}
        export PATH={shlex.quote(":".join(map(str, folders)))}:$PATH
        export KUBECONFIG={plane.kubeconfig} HOME={sandbox.folder} COLUMNS=200
    """
    return sandbox.run("bash", "-ec", f"{prelude}{_STAND_INS}set -x\n{script}", what="The script")
