"""Remembers the node's cards and their faults, so that a lost card stays listed as unhealthy."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from agent.offers import Offering
from agent.sources import MIB, Gpu, Sample
from cluster import device_plugin
from cluster.gpunode import Device

APPLICATION_XIDS = device_plugin.APPLICATION_XIDS

_VERDICT_ROUNDS = 30  # rounds of readings within which a plugin that heeds an Xid withdraws the card
_VANISHED = "the card is lost: NVML no longer lists it"
_WITHDRAWN = "the device plugin has marked it unhealthy"


class Inventory:
    def __init__(self) -> None:
        self.xids: Counter[tuple[str, int]] = Counter()  # by card and code
        self._known: dict[str, Gpu] = {}
        self._expected = 0  # how many cards NVML has listed before
        self._fatal: dict[str, int] = {}  # Xids by device
        self._unjudged: dict[str, tuple[int, int]] = {}  # by device: an Xid, and the rounds left to wait
        self._withdrawn: set[str] = set()

    def restore(self, devices: Iterable[Device], *, same_boot: bool) -> None:
        """Load the devices and fatal Xids that the last agent reported. A reboot clears the Xids."""
        for device in devices:
            card = Gpu(device.parent or device.uuid, device.model, device.index or 0)
            if device.parent:
                self._known[device.parent] = replace(card, mig_enabled=True)
            memory = None if device.memory_mib is None else device.memory_mib * MIB
            self._known[device.uuid] = replace(
                card, uuid=device.uuid, parent=device.parent, memory_bytes=memory
            )
            if same_boot and (xid := _stored_xid(device)):
                self._note_xid(device.uuid, xid)

    def fatal_xid(self, uuid: str) -> int | None:
        return self._fatal.get(uuid)

    def forget_faults(self) -> None:
        self._fatal.clear()
        self._unjudged.clear()
        self._expected = 0

    def update(self, sample: Sample, offered: Iterable[str] = ()) -> list[Gpu]:
        """Return the sample's cards and slices, and the last known data of those that can't be read.

        `offered` are the UUIDs that the kubelet lists. They name a card that has never been readable, and
        keep one listed that is gone while pods could still be given it.
        """
        gpus = list(sample.gpus)
        present = {gpu.uuid for gpu in gpus}
        missing = [gpu for gpu in self._known.values() if not gpu.parent and gpu.uuid not in present]
        # There can be thousands of replicas, so they are read only when a card is in trouble.
        on_offer = dict.fromkeys(offered if missing or "" in present else ())
        named = present | self._known.keys()
        unnamed = (uuid for uuid in on_offer if uuid.startswith("GPU-") and uuid not in named)
        for position, gpu in enumerate(gpus):
            if not gpu.uuid:
                if old := next((card for card in missing if card.index == gpu.index), None):
                    missing.remove(old)
                uuid = old.uuid if old else next(unnamed, f"unknown-{gpu.index}")
                gpus[position] = replace(gpu, uuid=uuid)
        cards = sum(not gpu.parent for gpu in gpus)
        self._expected = max(self._expected, cards)
        gpus += [
            card.unread(_VANISHED)
            for position, card in enumerate(missing)
            if cards + position < self._expected or card.uuid in on_offer
        ]

        self._known = {
            each.uuid: each for gpu in gpus for each in (self._as_last_known(gpu) if gpu.fault else [gpu])
        }
        gpus = list(self._known.values())
        self._note_xids(sample, gpus)
        return gpus

    def problems(self, devices: Sequence[Gpu], offers: Mapping[str, Offering]) -> dict[str, str]:
        """Return, by UUID, why each device can't be used, or "" if it can."""
        problems = {}
        for gpu in devices:
            offer = offers[gpu.uuid]
            if xid := self._fatal.get(gpu.uuid):
                problems[gpu.uuid] = f"Xid {xid}: the card reported a fatal error"
            else:
                marked = offer.withdrawn and not offer.plugin_down
                problems[gpu.uuid] = gpu.fault or (_WITHDRAWN if marked else "")
        return problems

    def judge_xids(self, offers: Mapping[str, Offering] | None) -> None:
        """Take a recent Xid for fatal if the device plugin has withdrawn the card, or if that can't be seen.

        A card that the plugin goes on offering must stay healthy, or it would close its whole node.
        """
        for uuid, (code, rounds) in list(self._unjudged.items()):
            del self._unjudged[uuid]
            if offers is None or (uuid in offers and offers[uuid].withdrawn):
                self._fatal.setdefault(uuid, code)
            elif rounds:
                self._unjudged[uuid] = code, rounds - 1

    def note_offers(self, offers: Mapping[str, Offering]) -> None:
        """Clear the fatal Xid of each card that the device plugin offers again after withdrawing it.

        The plugin does that only when it is restarted, which an admin does after resetting the card.
        """
        withdrawn = {uuid for uuid, offer in offers.items() if offer.withdrawn}
        for uuid in self._withdrawn - withdrawn:
            if uuid in offers and offers[uuid].resource:
                self._fatal.pop(uuid, None)
        self._withdrawn = withdrawn

    def _as_last_known(self, card: Gpu) -> list[Gpu]:
        family = [gpu for gpu in self._known.values() if card.uuid in (gpu.uuid, gpu.parent)] or [card]
        return [gpu.unread(card.fault) for gpu in family]

    def _note_xids(self, sample: Sample, gpus: Sequence[Gpu]) -> None:
        for xid in sample.xids:
            self.xids[xid.uuid, xid.code] += 1
            if xid.code not in APPLICATION_XIDS:
                family = [gpu for gpu in gpus if xid.uuid in (gpu.uuid, gpu.parent) and not gpu.mig_enabled]
                struck = [gpu for gpu in family if gpu.parent and gpu.instance == xid.instance]
                for gpu in struck or family:
                    self._note_xid(gpu.uuid, xid.code)

    def _note_xid(self, uuid: str, code: int) -> None:
        if code in device_plugin.ALWAYS_FATAL_XIDS:
            self._fatal.setdefault(uuid, code)
        else:
            self._unjudged[uuid] = code, _VERDICT_ROUNDS


def _stored_xid(device: Device) -> int | None:
    """Return a device's fatal Xid. 0.1.0, and its CRD, keep that only in the text of `problem`."""
    if device.xid is not None:
        return device.xid
    found = re.match(r"Xid (\d+)", device.problem)
    return int(found[1]) if found else None
