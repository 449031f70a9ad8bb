"""Checks how much GPU memory is out of reach because the device plugin chooses the card."""

from collections.abc import Iterator

from extender.ledger.state import NodeState, Pool
from gpupack.doctor.result import Finding, note, warning
from gpupack.survey.plugin_choice import RULES, stranding
from gpupack.survey.survey import Survey
from gpupack.survey.words import count, size

_CHECK = "stranded-memory"


def pools_left_to_plugin(survey: Survey) -> list[tuple[NodeState, Pool]]:
    """Return the pools of several shared cards in which gpupack can't choose the card."""
    states = (survey.ledger.states[node.metadata.name] for node in survey.gpu_nodes)
    return [
        (state, pool)
        for state in states
        for pool in state.pools.values()
        if pool.shared and len(pool.cards) > 1 and not state.host.pins
    ]


def check_stranded_memory(survey: Survey) -> Iterator[Finding]:
    """Yield one finding for the whole cluster: a warning once a whole card's worth is stranded."""
    if survey.settings.pinning == "plugin" or not (pools := pools_left_to_plugin(survey)):
        return
    remedy = "Set `pinning: plugin`, and gpupack chooses the card for new pods."
    found = {state.name: each for state, pool in pools if (each := stranding(state, pool, survey.settings))}
    if not found:
        nodes = count(len({state.name for state, _ in pools}), "node")
        message = (
            f"On {nodes} the device plugin chooses among shared cards, so a pod must fit every card that it "
            "might get. That strands no memory now, but will as the cards fill."
        )
        yield note(_CHECK, message, remedy)
        return

    node, worst = max(found.items(), key=lambda each: each[1].stranded_mib)
    total = sum(each.stranded_mib for each in found.values())
    message = (
        f"The device plugin's choice of card strands {size(total)} of free GPU memory on "
        f"{count(len(found), 'node')}. {node} takes no pod over {size(worst.largest_mib)}, though one of its "
        f"cards has room for {size(worst.roomiest_mib)}: the plugin ({worst.policy}) {RULES[worst.policy]}, "
        "whatever its memory."
    )
    if worst.policy == "packed":
        remedy += " Or give the plugin the allocation policy distributed, and gpupack the same."
    yield (warning if total >= (worst.tightest.memory or 0) else note)(_CHECK, message, remedy)
