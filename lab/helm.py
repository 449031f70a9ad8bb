"""Finding and rendering gpupack's Helm chart."""

import json
import subprocess
from pathlib import Path

import yaml

from lab import project, tools
from lab.errors import LabError
from lab.kube import Object

RELEASE = "gpupack"
NAMESPACE = "gpupack-system"


def chart_dir() -> Path:
    return project.ROOT / "deploy" / "chart"


def crds() -> list[Object]:
    files = sorted((chart_dir() / "crds").glob("*.yaml"))
    return [crd for file in files for crd in _documents(file.read_text())]


def render(values: Object | None = None, namespace: str = NAMESPACE) -> list[Object]:
    """Return the objects that an install with these values creates, without the CRDs and the hooks."""
    command = [str(tools.binary("helm")), "template", RELEASE, str(chart_dir()), "--values=-", "--no-hooks"]
    command += [f"--namespace={namespace}", f"--kube-version={tools.KUBERNETES_VERSION}"]
    values = dict(values or {})
    values["image"] = {"repository": "gpupack"} | values.get("image", {})  # the lab runs no image
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)
    if done.returncode:
        raise LabError(f"helm template failed: {done.stderr.strip()}")
    return _documents(done.stdout)


def _documents(text: str) -> list[Object]:
    return [document for document in yaml.safe_load_all(text) if document]
