"""Checks that the settings suit the device plugin: its choice of card, and pinning."""

from collections.abc import Iterator

from cluster import names
from cluster.device_plugin import DevicePlugin
from cluster.hardware import labelled
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.plugin import Plugin
from gpupack.doctor.result import Finding, fault, note, ok, warning
from gpupack.survey.objects import Node
from gpupack.survey.words import some

_POLICY = "shared-devices-allocation-policy"
_HARMLESS = "That matters once a node shares several cards."


def check_allocation_policy(evidence: Evidence) -> Iterator[Finding]:
    """Yield whether each node's plugin picks cards as gpupack assumes. `any` is right for every plugin."""
    setting = evidence.survey.settings.placement.allocation_policy
    # By plugin, its policy and the one assumed: the nodes where it matters.
    differing: dict[tuple[str, str, str], list[str]] = {}
    matched = set()
    for plugin, node in _plugins_by_node(evidence):
        if (policy := "any" if plugin.is_gkes else plugin.option(_POLICY, "distributed", node)) is None:
            continue
        assumed = _assumed_policy(node, evidence) if node else "any" if plugin.is_gkes else setting
        if assumed in (policy, "any"):
            matched.add(policy)
            continue
        choosing = differing.setdefault((plugin.name, policy, assumed), [])
        if node and _chooses_among_shared_cards(node, evidence):
            choosing.append(node.metadata.name)
    for (name, policy, assumed), nodes in differing.items():
        harm = f"On {some(nodes)} a pod can get a card that it doesn't fit."
        source = (
            "placement.allocationPolicy"
            if assumed == setting
            else f"node label {names.ALLOCATION_POLICY_LABEL}"
        )
        message = (
            f"The device plugin {name} has the allocation policy {policy}, but gpupack's "
            f"{source} is {assumed}. {harm if nodes else _HARMLESS}"
        )
        remedy = (
            f"Set `placement.allocationPolicy: {policy}` or, if nodes differ, label these "
            f"{names.ALLOCATION_POLICY_LABEL}={policy}."
        )
        yield (fault if nodes and evidence.installed else warning)("allocation-policy", message, remedy)
    if matched and not differing:
        message = (
            f"The device plugin's allocation policy is {some(sorted(matched))}, which gpupack allows for."
        )
        yield ok("allocation-policy", message)


def _assumed_policy(node: Node, evidence: Evidence) -> str:
    survey = evidence.survey
    report = survey.reports.get(node.metadata.name)
    plugin = DevicePlugin.of(labelled(node.metadata.labels, names.GPU), report.plugin if report else None)
    return plugin.allocation_policy(survey.settings.placement.allocation_policy)


def check_pinning(evidence: Evidence) -> Iterator[Finding]:
    settings, classes = evidence.survey.settings, evidence.runtime_classes
    if (needed := settings.runtime_class_name) and classes is not None and needed not in classes:
        message = f"There is no RuntimeClass {needed}, so the pods that gpupack gives it to are refused."
        yield fault("runtime-class", message, "Create it, or change the setting `runtimeClassName`.")
    if settings.pinning == "none":
        message = "Pinning is off, so the device plugin chooses every card, and unshared cards go whole."
        yield note("pinning", message, "Unless that is intended, go back to the default, `pinning: plugin`.")
    elif evidence.installed:
        yield from _check_agents_resource(evidence)


def _check_agents_resource(evidence: Evidence) -> Iterator[Finding]:
    """Yield whether the nodes offer the resource that `pinning: plugin` gives to pods."""
    states = (evidence.survey.ledger.states[node.metadata.name] for node in evidence.survey.gpu_nodes)
    nodes = [
        state
        for state in states
        if {card.sharing for card in state.cards} != {"mig"}
        and (state.pools or state.name not in evidence.survey.dra.nodes)
    ]
    lacking = [node.name for node in nodes if not node.host.pins]
    if lacking:
        message = f"No {names.PLUGIN_GPU} is offered on {some(lacking)}, so pinned pods can't go there."
        remedy = "The agent offers it while it can reach the node's device plugin. Read the agent's log."
        yield (fault if len(lacking) == len(nodes) else warning)("pinning", message, remedy)
    elif nodes:
        yield ok(
            "pinning", f"Every node with whole cards offers {names.PLUGIN_GPU}, as `pinning: plugin` needs."
        )


def _plugins_by_node(evidence: Evidence) -> list[tuple[Plugin, Node | None]]:
    """Return each plugin with each of its nodes or, if none has a node yet, every plugin with None."""
    nodes = evidence.survey.gpu_nodes
    pairs: list[tuple[Plugin, Node | None]] = [
        (plugin, node) for plugin in evidence.plugins for node in nodes if plugin.daemons.runs_on(node)
    ]
    return pairs or [(plugin, None) for plugin in evidence.plugins]


def _chooses_among_shared_cards(node: Node, evidence: Evidence) -> bool:
    pools = evidence.survey.ledger.states[node.metadata.name].pools.values()
    return any(len(pool.cards) > 1 and pool.cards[0].replicas > 1 for pool in pools)
