"""Stands in for the device plugin's word: the cards on offer from ResourceSlices, and their pods from claims.

The kubelet lists claims too, but not which of them have admin access.
"""

import asyncio
import logging
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NoReturn

from agent.dra import cdi
from agent.pods import NodePod
from agent.sources import Allocation, DraFacts, PodResources
from cluster import names
from cluster.api import Api, ApiError
from cluster.dra import DRIVER, DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice, SliceDevice
from cluster.errors import GpupackError
from cluster.matching import taint_text
from cluster.serve import together
from cluster.settings import Settings
from cluster.watch import Ref, Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 30
_RULE_VERSIONS = ("v1", "v1beta2", "v1alpha3")  # of DeviceTaintRule, which not every cluster serves
_CLAIM_TIMEOUT = 2


class DraSource:
    def __init__(self, api: Api, node: str, cdi_root: Path, settings: Settings) -> None:
        self._api, self._cdi_root, self._namespace = api, cdi_root, settings.namespace
        self._slices = Store(api, ResourceSlice, fields=f"spec.nodeName={node},spec.driver={DRIVER}")
        self._pods: dict[str, NodePod] = {}  # those with claims, by UID
        self._claims: dict[tuple[str, str], ResourceClaim] = {}  # by the pod's UID and the claim's name
        self._rules: list[DeviceTaintRule] = []
        self._extended_resource = False
        self._copied: object = None  # what the copy of the CDI spec was last made from

    def put(self, pod: NodePod) -> None:
        if pod.claim_names and not pod.finished:
            self._pods[pod.metadata.uid] = pod
        else:
            self._pods.pop(pod.metadata.uid, None)

    def drop(self, ref: Ref) -> None:
        self._pods.pop(ref.uid, None)

    async def run(self) -> None:
        await together(self._slices.run(), self._poll())

    async def pod_resources(self) -> PodResources:
        await self._read_new_claims()
        cards = {
            device.name: (each.spec.pool, device)
            for each in self._slices.items.values()
            for device in each.spec.devices
            if device.uuid.startswith("GPU-")
        }
        uuids = {name: device.uuid for name, (_, device) in cards.items()}
        allocations = tuple(
            Allocation(
                pod.metadata.namespace,
                pod.metadata.name,
                pod.spec.containers[0].name,
                names.GPU,
                uuids[got.device],
            )
            for (uid, _), claim in self._claims.items()
            if (pod := self._pods.get(uid))
            for got in claim.results
            if got.driver == DRIVER and got.device in uuids and not got.admin_access
        )
        taints = {device.uuid: why for pool, device in cards.values() if (why := self._taints(pool, device))}
        if any(device.allow_multiple_allocations for _, device in cards.values()):
            problem = (
                "the DRA driver's alpha sharing is on, so a holder's claim wouldn't keep others off its card"
            )
        else:
            problem = (
                self._copy_spec(uuids) if uuids else self._slices.error or "the DRA driver lists no card here"
            )
        facts = DraFacts(taints, self._extended_resource, problem)
        return PodResources(allocations, {names.GPU: set(uuids.values())}, dra=facts)

    async def _read_new_claims(self) -> None:
        """Read each claim once: its allocation is made before its pod is bound, and lasts until that ends."""
        wanted = {(uid, name): pod for uid, pod in self._pods.items() for name in pod.claim_names}
        self._claims = {key: claim for key, claim in self._claims.items() if key in wanted}
        with suppress(ApiError):
            for key in wanted.keys() - self._claims.keys():
                namespace = wanted[key].metadata.namespace
                claim = await self._api.get(
                    ResourceClaim, key[1], namespace=namespace, timeout=_CLAIM_TIMEOUT
                )
                if claim and claim.results:
                    self._claims[key] = claim

    def _taints(self, pool: str, device: SliceDevice) -> str:
        taints = [*device.taints, *(rule.taint for rule in self._rules if rule.selects(pool, device.name))]
        harmful = [taint_text(each) for each in taints if each.effect in ("NoSchedule", "NoExecute")]
        return f"it has the device taint {', '.join(harmful)}" if harmful else ""

    def _copy_spec(self, uuids: dict[str, str]) -> str:
        """Copy the CDI spec of the agent's own claim, if that hasn't been done. Return why it can't be, or
        "".
        """
        own = [
            claim
            for claim in self._claims.values()
            if claim.metadata.namespace == self._namespace and all(got.admin_access for got in claim.results)
        ]
        if not own:
            return "the agent's pod has no claim with admin access"
        claim = max(own, key=lambda each: str(each.metadata.creation_timestamp))
        if missing := uuids.keys() - {got.device for got in claim.results}:
            return f"the agent's claim lacks {', '.join(sorted(missing))}. Delete its pod, for a new claim"
        if self._copied != (inputs := (claim.metadata.uid, uuids)):
            try:
                cdi.copy_spec(self._cdi_root, *inputs)
            except GpupackError as error:
                return str(error)
            self._copied = inputs
        return ""

    async def _poll(self) -> NoReturn:
        while True:
            try:
                classes = await self._api.list(DeviceClass)
                self._extended_resource = any(each.extended_resource == names.GPU for each in classes)
                self._rules = await self._read_rules()
            except ApiError as error:
                log.warning("reading DeviceClasses and DeviceTaintRules: %s", error)
            await asyncio.sleep(_POLL_SECONDS)

    async def _read_rules(self) -> list[DeviceTaintRule]:
        for version in _RULE_VERSIONS:
            try:
                listed = await self._api.read(f"/apis/resource.k8s.io/{version}/devicetaintrules")
                return [DeviceTaintRule.model_validate(each) for each in listed["items"]]
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
        return []
