"""Reads the labels and annotations by which gpupack marks a pod, so that every service reads them alike."""

from collections.abc import Mapping
from typing import Literal

from cluster import names
from cluster.settings import Settings


def own_role(
    namespace: str, labels: Mapping[str, str], settings: Settings
) -> Literal["holder", "placeholder"] | None:
    """Return which of gpupack's own pods this is, or None. Anyone can set the labels in another namespace."""
    if namespace != settings.namespace:
        return None
    if names.HOLDER_LABEL in labels:
        return "holder"
    return "placeholder" if names.PLACEHOLDER_LABEL in labels else None


def booked_cards(annotations: Mapping[str, str]) -> tuple[str, ...]:
    """Return the UUIDs that bind wrote on a pinned pod, without the prefix that `pinning: cdi` added."""
    written = annotations.get(names.CARDS, "").split(",")
    return tuple(dict.fromkeys(filter(None, (card.rpartition("=")[2].strip() for card in written))))
