"""Runs the commands of the README's Install section on the stack's node."""

import re
import shlex
import sys
from pathlib import Path

from lab import tools
from lab.errors import LabError
from tests.rigs.stack.dockerfile import CHECKOUT, DOCKERFILE
from tests.rigs.stack.images import BUILT
from tests.rigs.stack.plane import NodePlane, NodeSandbox

# The node has no network, so what these two commands would make is there already.
_STAND_INS = f"""
pipx() {{ test "$*" = "install ."; }}
docker() {{
  case "$*" in
    "build -f {DOCKERFILE} -t $5 .") ctr --namespace=k8s.io images tag --force {BUILT} "$5" ;;
    "push $2") test -n "$(ctr --namespace=k8s.io images list --quiet "name==$2")" ;;
    *) echo "The lab has no stand-in for: docker $*" >&2; exit 1 ;;
  esac
}}
"""


def commands() -> tuple[str, str]:
    """Return the README's script in two parts: the install, and the paragraphs after its `helm install`."""
    text = (CHECKOUT / "README.md").read_text()
    block = re.search(r"^## Install$.*?^```sh\n(.*?^helm install .*?\n\n)(.*?)^```$", text, re.M | re.S)
    if not block:
        raise LabError("README.md's Install section has no sh block with `helm install` and then an example.")
    return block[1], block[2]


def shell(sandbox: NodeSandbox, plane: NodePlane, script: str) -> str:
    """Run a script in the checkout as the cluster's administrator, and return its standard output."""
    folders = [Path(sys.executable).parent, tools.binary("helm").parent]
    prelude = f"""
        cd {shlex.quote(str(CHECKOUT))}
        export PATH={shlex.quote(":".join(map(str, folders)))}:$PATH
        export KUBECONFIG={plane.kubeconfig} HOME={sandbox.folder} COLUMNS=200
    """
    return sandbox.run("bash", "-ec", f"{prelude}{_STAND_INS}set -x\n{script}", what="The script")
