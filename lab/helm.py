"""Finding and rendering gpupack's Helm chart."""

import json
import subprocess
from pathlib import Path

import yaml

from lab import tools
from lab.errors import LabError
from lab.kube import Object

RELEASE = "gpupack"
NAMESPACE = "gpupack-system"


def chart_dir() -> Path:
    """Return the copy of the chart that a wheel carries, or else the checkout's own."""
    packaged = Path(__file__).with_name("chart")
    return packaged if packaged.is_dir() else Path(__file__).parents[1] / "deploy" / "chart"


def crds() -> list[Object]:
    files = sorted((chart_dir() / "crds").glob("*.yaml"))
    return [crd for file in files for crd in _documents(file.read_text())]


def render(values: Object | None = None, namespace: str = NAMESPACE) -> list[Object]:
    """Return the objects that `helm template` makes of these values, without the CRD."""
    command = [str(tools.binary("helm")), "template", RELEASE, str(chart_dir()), "--values=-"]
    command += [f"--namespace={namespace}", f"--kube-version={tools.KUBERNETES_VERSION}"]
    done = subprocess.run(
        command, input=json.dumps(values or {}), capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise LabError(f"helm template failed: {done.stderr.strip()}")
    return _documents(done.stdout)


def _documents(text: str) -> list[Object]:
    return [document for document in yaml.safe_load_all(text) if document]
