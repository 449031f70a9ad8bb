"""Checks that the settings suit the device plugin: its choice of card, and how a card can be pinned."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cluster import names
from cluster.device_plugin import DevicePlugin
from cluster.hardware import labelled
from gpupack.doctor.evidence import Evidence
from gpupack.doctor.objects import DaemonSet
from gpupack.doctor.plugin import Plugin
from gpupack.doctor.result import Finding, fault, note, ok, warning
from gpupack.survey.objects import Node
from gpupack.survey.survey import GKE_LABEL
from gpupack.survey.words import some

_POLICY = "shared-devices-allocation-policy"
_OPERATOR_CLASS = "nvidia"
_ACCEPT_VARIABLE = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
_GKE = "GKE's own device plugin gives out cards in no other way"
_INSTEAD = "Set `pinning: plugin`, or `pinning: none` with time-slicing or MPS."
_RECOMMENDED = "Set `pinning: plugin`: it suits shared and unshared cards, and needs no runtime set-up."
_HARMLESS = "That matters once a node shares several cards."


@dataclass(frozen=True)
class Delivery:
    """How a card can get into a container that didn't ask the plugin for it."""

    pinning: Literal["env", "cdi", "none"]
    why: str
    runtime_class: str = ""
    certain: bool = True
    by_index: bool = False  # the plugin's CDI spec has no UUIDs, which rules out `cdi` alone

    @property
    def settings(self) -> str:
        named = self.runtime_class and self.pinning == "env"  # `cdi` implies its class
        runtime_class = f" and `runtimeClassName: {self.runtime_class}`" if named else ""
        return f"`pinning: {self.pinning}`{runtime_class}"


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


def delivery(evidence: Evidence) -> Delivery | None:
    """Return which of `env` and `cdi` can work, or None if unknown. A node that allows neither decides."""
    if evidence.nri:
        return Delivery("none", "the GPU Operator's NRI mode ignores NVIDIA_VISIBLE_DEVICES")
    if ignored := _toolkit_ignores_variable(evidence):
        return ignored
    found = [
        each for plugin, node in _plugins_by_node(evidence) if (each := _of_plugin(plugin, node, evidence))
    ]
    if not found and any(GKE_LABEL in node.metadata.labels for node in evidence.survey.gpu_nodes):
        return Delivery("none", _GKE)
    if impossible := [each for each in found if each.pinning == "none" and each.certain]:
        return min(impossible, key=lambda each: each.by_index)
    if len({each.pinning for each in found}) > 1:
        return Delivery(
            "none", "the GPU nodes' device plugins hand cards over in different ways", certain=False
        )
    return found[0] if found else None


def check_pinning(evidence: Evidence) -> Iterator[Finding]:
    survey, way = evidence.survey, delivery(evidence)
    chosen, runtime_class = survey.settings.pinning, survey.settings.runtime_class_name
    needed = runtime_class or (_OPERATOR_CLASS if chosen == "cdi" else "")
    if needed and evidence.runtime_classes is not None and needed not in evidence.runtime_classes:
        message = f"There is no RuntimeClass {needed}, so the pods that gpupack gives it to are refused."
        yield fault("runtime-class", message, "Create it, or change the setting `runtimeClassName`.")

    if chosen == "plugin":
        yield from _check_agents_resource(evidence)
        return
    # That runtime takes a bare UUID, with no CDI spec.
    legacy = chosen == "env" and runtime_class == "nvidia-legacy"
    if way is None:
        message = (
            "There is no telling if `env` or `cdi` would work: the device plugin's options weren't found."
        )
        yield note("pinning", message, _RECOMMENDED)
    elif chosen == "none" and way.pinning == "none":
        message = f"Neither `pinning: env` nor `cdi` can work here: {way.why}."
        yield note("pinning", message, _RECOMMENDED)
    elif chosen == "none":
        message = f"Pinning is off. For fractions of unshared cards, {way.settings} would work: {way.why}."
        yield note("pinning", message, _RECOMMENDED)
    elif way.pinning == "none" and not (legacy and way.by_index):
        message = f"`pinning: {chosen}` is set, but pinned pods would get no card: {way.why}."
        remedy = _INSTEAD
        if way.by_index:
            remedy = (
                "Give the device plugin `deviceIDStrategy: uuid` and set `pinning: cdi`, or use `plugin`."
            )
        yield (fault if way.certain else warning)("pinning", message, remedy)
    elif legacy:
        yield ok("pinning", "`pinning: env` suits the runtime class nvidia-legacy.")
    elif chosen != way.pinning or (way.runtime_class and not needed):
        message = f"With `pinning: {chosen}` as it is set, pinned pods would get no card: {way.why}."
        yield fault("pinning", message, f"Set {way.settings}.")
    else:
        yield ok("pinning", f"`pinning: {chosen}` suits this cluster: {way.why}.")

    cards = [card for node in survey.gpu_nodes for card in survey.ledger.states[node.metadata.name].cards]
    if chosen != "none" and cards and all(c.sharing != "none" for c in cards):
        message = (
            "Pinning is on, but every card is shared or split, so fractions have no card to be pinned to."
        )
        yield warning("pinning", message, "Set `pinning: plugin`, or `pinning: none` for replicas.")


def _check_agents_resource(evidence: Evidence) -> Iterator[Finding]:
    """Yield whether the nodes offer the resource that `pinning: plugin` gives to pods."""
    states = (evidence.survey.ledger.states[node.metadata.name] for node in evidence.survey.gpu_nodes)
    nodes = [state for state in states if {card.sharing for card in state.cards} != {"mig"}]
    lacking = [node.name for node in nodes if not node.host.pins]
    if lacking:
        message = f"No {names.PLUGIN_GPU} is offered on {some(lacking)}, so pinned pods can't go there."
        remedy = "The agent offers it while it can reach the node's device plugin. Read the agent's log."
        yield (fault if len(lacking) == len(nodes) and evidence.installed else warning)(
            "pinning", message, remedy
        )
    elif nodes:
        yield ok(
            "pinning", f"Every node with whole cards offers {names.PLUGIN_GPU}, as `pinning: plugin` needs."
        )


def _toolkit_ignores_variable(evidence: Evidence) -> Delivery | None:
    """Return why the container toolkit of some GPU node ignores a pod's own NVIDIA_VISIBLE_DEVICES, if so."""
    nodes = evidence.survey.gpu_nodes
    for toolkit in evidence.workloads:
        hardened = toolkit.variable(_ACCEPT_VARIABLE).lower() in ("false", "f", "0")
        if hardened and isinstance(toolkit, DaemonSet) and (not nodes or any(map(toolkit.runs_on, nodes))):
            return Delivery(
                "none", f"the container toolkit {toolkit.metadata.key} has {_ACCEPT_VARIABLE}=false"
            )
    if on := [n.metadata.name for n in nodes if n.status.node_info.os_image.startswith("Bottlerocket")]:
        why = (
            f"by default Bottlerocket ({some(on)}) ignores NVIDIA_VISIBLE_DEVICES in unprivileged containers"
        )
        return Delivery("none", why, certain=False)
    return None


def _of_plugin(plugin: Plugin, node: Node | None, evidence: Evidence) -> Delivery | None:
    if plugin.is_gkes:
        return Delivery("none", _GKE)
    if (strategies := plugin.option("device-list-strategy", "envvar", node)) is None:
        return None
    own_class = plugin.daemons.pod.runtime_class_name
    if "envvar" in strategies:
        return Delivery("env", "the device plugin hands cards over by environment variable", own_class)
    if "cdi" not in strategies:
        why = "the device plugin uses volume mounts, so the toolkit most likely ignores the variable"
        return Delivery("none", why, certain=False)
    if evidence.runtime_classes is not None and _OPERATOR_CLASS not in evidence.runtime_classes:
        why = "cards go through CDI and there is no RuntimeClass nvidia, as in the GPU Operator's NRI mode"
        return Delivery("none", why, certain=False)
    if plugin.option("device-id-strategy", "uuid", node) == "index":
        why = "the device plugin has `deviceIDStrategy: index`, so its CDI devices aren't named by UUID"
        return Delivery("none", why, by_index=True)
    return Delivery("cdi", "the device plugin hands cards over through CDI", _OPERATOR_CLASS)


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
