"""Checks of what serves a node's GPUs: DRA, or a device plugin that has been reconfigured or is strict."""

from collections.abc import Iterator

from gpupack.doctor.result import Finding, note, warning
from gpupack.survey.survey import Survey, key_of
from gpupack.survey.words import count, some


def check_device_classes(survey: Survey) -> Iterator[Finding]:
    """Yield a warning for each GPU resource name that a DeviceClass claims."""
    where = f" on {some(sorted(survey.dra.nodes))}" if survey.dra.nodes else ""
    for resource, device_class in sorted(survey.dra.classes.items()):
        message = (
            f"The DeviceClass {device_class} serves {resource} through DRA{where}. gpupack keeps no account "
            "of those cards: only pods with no size, model or sharing mode can go there."
        )
        remedy = (
            "Run sized pods on nodes with the device plugin. Before Kubernetes 1.36, gpupack's scheduler "
            "also needs --feature-gates=DRAExtendedResource=true in `scheduler.extraArgs`."
        )
        yield warning("dra", message, remedy)


def check_plugin(node: str, survey: Survey) -> Iterator[Finding]:
    """Yield what a node's device plugin does that keeps pods off it."""
    state = survey.ledger.states[node]
    if older := {key_of(c.pod) for card in state.cards for c in card.charges if c.outdated}:
        message = (
            f"Its device plugin was reconfigured under {count(len(older), 'running pod')}, and takes their "
            "replicas for free. They keep their memory, so new pods must fit beside them."
        )
        finding = note("plugin-reconfigured", message, "To fill its cards fully again, re-create those pods.")
        yield finding.model_copy(update={"pods": sorted(older)})
    if any(pool.plugin.refused_several for pool in state.pools.values()):
        message = (
            "Its device plugin has failed a container that asked for several replicas, so no more go there."
        )
        yield note("one-replica-only", message, "gpupack tries again an hour after the last failure.")
