"""Bind's decision: check that the pod still fits and reserve its place, in one step. No I/O."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from extender.fit import Option
from extender.ledger import Ledger
from extender.placer import Placer
from extender.reasons import Reason
from extender.state import NodeState
from extender.tenant import Tenant


@dataclass(frozen=True, slots=True)
class Booking:
    tenant: Tenant  # as reserved
    option: Option
    before: NodeState
    new_holder: Tenant | None  # reserved too; the caller must create it


def book(ledger: Ledger, placer: Placer, tenant: Tenant, node: str, now: float) -> Reason | Booking:
    ledger.refresh(now)
    ask = ledger.informed(tenant)
    verdict = placer.verdict(ask, node)
    if isinstance(verdict, Reason):
        return verdict
    before = ledger.states[node]
    option = placer.best(ask, before, _without_needless_holder(verdict, before))

    holder, awaits = None, option.holder
    if ask.gpus.pinned and not awaits:
        holder = reserve_holder(ledger, node)
        awaits = holder.name
    # Even a held card is booked by its holder's name, so that one path leads from holder to card.
    tenant = replace(tenant, node=node, card="", awaits=awaits)
    ledger.reserve(tenant)
    return Booking(tenant, option, before, holder)


def _without_needless_holder(options: Sequence[Option], node: NodeState) -> Sequence[Option]:
    """A holder with no pods is as good as a new one, or a run of short jobs would hold every card."""
    idle = {card.holder for card in node.cards if card.holder and not card.pinned}
    idle.update(hold.holder for hold in node.holds if not hold.tenants)
    if any(option.holder in idle for option in options):
        return [option for option in options if option.holder]
    return options


def reserve_holder(ledger: Ledger, node: str) -> Tenant:
    holder = Tenant.holder(f"gpupack-holder-{secrets.token_hex(6)}", node, ledger.settings)
    ledger.reserve(holder)
    return holder


def pin(ledger: Ledger, tenant: Tenant, now: float) -> Reason | Tenant | None:
    """Moves a reservation from its holder to that holder's card. None while the card is not known."""
    ledger.refresh(now)
    if not ledger.has_host(tenant.node):
        return Reason.UNKNOWN_NODE
    state = ledger.states[tenant.node]
    card = next((card for card in state.cards if card.holder == tenant.awaits), None)
    if card is None:
        starting = any(hold.holder == tenant.awaits for hold in state.holds)
        return None if starting else Reason.HOLDER_FAILED
    # The pod fitted every card that was free when it was booked, but another may have come free since.
    if not card.healthy:
        return Reason.UNHEALTHY
    if not tenant.ask.policy.allows_model(card.model):
        return Reason.WRONG_MODEL_ON_SOME
    if card.memory is None or card.free < 0:
        return Reason.NO_MEMORY
    tenant = replace(tenant, card=card.uuid, awaits="")
    ledger.reserve(tenant)
    return tenant
