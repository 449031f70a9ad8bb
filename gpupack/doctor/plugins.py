"""Checks of what serves a node's GPUs: DRA, or a device plugin that has been reconfigured or is strict."""

from collections.abc import Iterator

from cluster.gpunode import TEGRA
from gpupack.doctor.result import Finding, note, warning
from gpupack.survey.survey import Survey, key_of
from gpupack.survey.words import count, some


def check_dra(survey: Survey) -> Iterator[Finding]:
    """Yield what works on the nodes whose GPUs NVIDIA's DRA driver serves, and what doesn't."""
    states = [survey.ledger.states[name] for name in sorted(survey.dra.nodes & survey.nodes.keys())]
    if served := [state.name for state in states if state.host.dra]:
        unsupported = "`memoryLimit`, the driver's MIG slices, its sharing and MPS, and budgets on claims"
        yield note(
            "dra",
            f"DRA serves the GPUs of {some(served)}, and pods are pinned there. Not supported: "
            f"{unsupported}.",
        )
    if unserved := [state.name for state in states if not state.pools]:
        plain = (
            f"pods that ask for {some(survey.dra.classes)} with no size, model or sharing mode, and "
            if survey.dra.classes
            else ""
        )
        message = (
            f"DRA serves the GPUs of {some(unserved)}, and no agent reports them. Only {plain}claims "
            f"can go there."
        )
        remedy = "Install the chart with the values of this command, which also says what to label:"
        yield warning("dra", message, remedy, "gpupack doctor -o values")
    if survey.dra.sharing_nodes:
        message = (
            f"The DRA driver's alpha sharing is on for {some(sorted(survey.dra.sharing_nodes))}, which is "
            f"not supported."
        )
        yield warning("dra-sharing", f"{message} No pinned pod goes there.", "Turn its ConsumableShares off.")


def check_plugin(node: str, survey: Survey) -> Iterator[Finding]:
    """Yield what a node's device plugin does that keeps pods off it."""
    state, report = survey.ledger.states[node], survey.reports.get(node)
    if report and any(device.uuid == TEGRA for device in report.devices):
        yield note(
            "jetson",
            "It is a Jetson with no NVML. Sizes and fractions add up against its RAM, and use is unknown.",
        )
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
