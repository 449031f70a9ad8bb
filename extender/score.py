"""How good a placement is. Pure. Lower is better, and nothing here ever rules a node out."""

from extender.fit import Option
from extender.state import NodeState
from extender.tenant import Ask


def cost(ask: Ask, node: NodeState, option: Option) -> float:
    """Pack what is declared, and give room to what is guessed."""
    cards = option.cards
    if not cards:
        return 0.0
    blind = node.stale or not all(card.measured for card in cards)
    left = option.spare / max(max(card.memory or 1 for card in cards), 1)
    takes_a_whole_card = ask.policy.sized and not ask.gpus.pinned and cards[0].sharing == "none"
    busy = max(100 if card.load is None else card.load for card in cards) / 100
    contention = busy * (30 if ask.policy.compute is None else ask.policy.compute) / 100
    room = left if ask.policy.sized and ask.policy.strategy != "spread" else -left
    return 100 * blind + 10 * (not option.distinct) + 5 * takes_a_whole_card + contention + room
