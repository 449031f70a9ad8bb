"""Recognising a pod that asks another system for its GPU."""

import re
from typing import cast

from cluster import names
from cluster.objects import Pod
from cluster.quantity import to_number
from cluster.settings import Settings
from webhook.demand import requested
from webhook.foreign.hami import HAMI
from webhook.foreign.kai import KAI
from webhook.foreign.system import System
from webhook.limits import OWN_RESOURCES
from webhook.precedence import names_a_size
from webhook.shapes import Spec, Template

SYSTEMS = (HAMI, KAI)

# NVIDIA's device plugin can rename a card after its model, as nvidia.com/a100. These are its network devices.
_NETWORK = re.compile(r"hostdev|mlnx|rdma|roce|sriov|net|nic|(?<![a-z])(ib|vf|sf|cx)(?![a-z])")


def translated(settings: Settings) -> list[System]:
    return [system for system in SYSTEMS if system.name in settings.translate]


def asks_translated_system(pod: Template, settings: Settings) -> bool:
    """Return whether the pod asks for a GPU in the terms of a system that the settings translate."""
    return any(system.requests(pod) for system in translated(settings))


def asked_system(stored: Pod) -> System | None:
    """Return the system in whose terms a stored pod asks for a GPU, or None."""
    # `requests` reads only annotations and resources, and decoding every pod again would be slow.
    pod = Template.model_construct(metadata=stored.metadata, spec=cast(Spec, stored.spec))
    return next((system for system in SYSTEMS if system.requests(pod)), None)


def other_provider(pod: Template, settings: Settings) -> str:
    """Return what gives this pod its GPU instead of gpupack, as a clause, or "" if nothing does."""
    named = pod.spec.scheduler_name
    if HAMI.name not in settings.translate and (HAMI.requests(pod) or named == HAMI.scheduler):
        return "the pod is left to HAMi"
    others_schedule = named not in ("", names.DEFAULT_SCHEDULER, settings.scheduler_name)
    if KAI.name not in settings.translate and others_schedule and KAI.requests(pod):
        return "the pod is left to KAI Scheduler"
    if names_a_size(pod.metadata.annotations) and not requested(pod, settings):
        return _unknown_gpu(pod, settings)
    return ""


def notes(pod: Template, settings: Settings) -> list[str]:
    """Return what a user should know of the pod's keys for HAMi or KAI, and of their schedulers' names.

    The webhook says none of this, since beside a working HAMi or KAI nothing is wrong.
    """
    found = []
    for system in SYSTEMS:
        requests, remedy = (
            system.requests(pod),
            f"To run it on gpupack, add {system.name} to the setting translate",
        )
        if system.name in settings.translate:
            is_gpu_pod = (
                asks_translated_system(pod, settings)
                or requested(pod, settings)
                or names_a_size(pod.metadata.annotations)
            )
            if pod.spec.scheduler_name == system.scheduler and not is_gpu_pod:
                found.append(f"gpupack never sees a CPU pod, so this one still needs {system.scheduler}")
        elif requests:
            otherwise = "waits for ever" if system.resources else "gets no GPU by that"
            found.append(f"{requests[0]} is {system.title}'s, and without it the pod {otherwise}. {remedy}")
        elif hints := system.hints(pod):
            found.append(f"{hints[0]} is {system.title}'s, and has no effect without it. {remedy}")
    return found


def _unknown_gpu(pod: Template, settings: Settings) -> str:
    """Return how the pod asks for a GPU outside `resourceNames`. Given a fraction too, it would have two."""
    known = (*OWN_RESOURCES, *(name for system in translated(settings) for name in system.resources))
    for _, container in pod.containers():
        for name, amount in (container.resources.limits | container.resources.requests).items():
            is_gpu = "gpu" in name.lower() or (name.startswith("nvidia.com/") and not _NETWORK.search(name))
            if is_gpu and to_number(amount) and name not in known and not name.startswith(names.PREFIX):
                return f"the pod requests {name}, which is not in the setting resourceNames"
    for claim in pod.spec.resource_claims:
        if any("gpu" in str(value).lower() for value in claim.values()):
            return f"the pod gets its GPU through the resource claim {claim.get('name')}"
    return ""
