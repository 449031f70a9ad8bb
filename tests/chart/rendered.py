"""Looking things up in what the chart renders."""

import functools
import json
import subprocess

import yaml

from lab import helm, tools

DEPLOY = helm.chart_dir().parent
NAMESPACE = helm.NAMESPACE
WORKLOADS = ("Deployment", "DaemonSet")

EVERY_OPTION = {
    "certificates": {"provider": "cert-manager"},
    "openshift": {"enabled": True},
    "scheduler": {"builtinRole": True},
    "monitoring": {part: {"enabled": True} for part in ("serviceMonitor", "alerts", "dashboard")},
}


def template(*arguments, values=None):
    """Run `helm template`, for the tests that need other arguments than the lab gives it."""
    command = [tools.binary("helm"), "template", helm.chart_dir(), "--values=-"]
    command += [f"--namespace={NAMESPACE}", *arguments]
    values = {"image": {"repository": "gpupack"}} | (values or {})
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def documents(text):
    return [document for document in yaml.safe_load_all(text) if document]


@functools.cache
def defaults():
    return helm.render()


def named(objects, kind, name):
    (found,) = (obj for obj in objects if (obj["kind"], obj["metadata"]["name"]) == (kind, name))
    return found


def pod_of(objects, component):
    """The pod that a component's Deployment or DaemonSet would create."""
    workload = named(objects, "DaemonSet" if component == "agent" else "Deployment", f"gpupack-{component}")
    template = workload["spec"]["template"]
    identity = {key: workload["metadata"][key] for key in ("name", "namespace")}
    return {"kind": "Pod", "metadata": template["metadata"] | identity, "spec": template["spec"]}


def containers(pod):
    return {each["name"]: each for each in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]}


def file_in(objects, config_map):
    (text,) = named(objects, "ConfigMap", config_map)["data"].values()
    return yaml.safe_load(text)
