"""Binds pods. Filter only advises, and binds overtake each other, so this is where memory is committed."""

import asyncio
import contextlib
import logging
import time
from http import HTTPStatus

from cluster import names
from cluster.api import TIMEOUT, ApiError
from cluster.errors import GpupackError
from cluster.objects import Pod
from cluster.quantity import format_mib
from extender.controllers.base import Context, Controller
from extender.controllers.holders.writer import HolderWriter
from extender.controllers.notices import Notices
from extender.ledger.pod import PodInfo
from extender.placement.answers import Assignment, Refusal
from extender.placement.card_choice import with_spare_holders
from extender.placement.rationale import rationale
from extender.placement.reasons import Reason
from extender.placement.told import told_size

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_REPAIR_SECONDS = 6  # longer than a watch's longest back-off
_SETTLED_SECONDS = TIMEOUT + 2  # by then a write that we gave up on has landed, or never will


class BindError(GpupackError):
    """A bind that failed. The scheduler shows the message on the pod, and tries again after its back-off."""


class NoLongerFitsError(BindError):
    def __init__(self, node: str, reason: Reason) -> None:
        why = reason.text.replace("node(s) were", "it was").replace("node(s)", "it")
        super().__init__(f"{node} no longer fits: {why}")


class Binder(Controller):
    seconds = 1

    def __init__(self, context: Context, holders: HolderWriter, notices: Notices) -> None:
        super().__init__(context)
        self._holders, self._notices = holders, notices
        self._busy: set[str] = set()  # the UIDs of the pods being bound just now
        self._doubtful: dict[tuple[str, str], Assignment] = {}  # by key and node: binds that may yet land
        self._sweep_at: dict[tuple[str, str], float] = {}  # likewise: when to check each reservation

    async def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        """Bind a pod to a node, if it still fits there. Raises BindError or ApiError."""
        if not await self.context.leadership.confirm():
            raise BindError(
                "this extender is standing by: its host doesn't hold the Lease, or is catching up"
            )
        pod = await self._find(namespace, name, uid)
        if pod.claims:  # a holder, which the ledger has counted on its node since it was created
            return await self._post(pod, node, {})
        if pod.node:
            if pod.node != node:
                raise BindError(f"the pod is bound to {pod.node} already")
            return None
        if pod.uid in self._busy:
            raise BindError("an earlier bind of this pod is still under way")
        self._busy.add(pod.uid)
        try:
            if pod.request.gpus:
                await self._bind_gpu_pod(pod, node)
            else:
                await self._post(pod, node, {})
        finally:
            self._busy.discard(pod.uid)
            self._sweep_at.pop((pod.key, node), None)

    async def review(self) -> None:
        """Check old reservations against the API server, and release those whose pod was not bound."""
        now, standing = time.monotonic(), {(t.key, t.node): t for t in self.ledger.reservations()}
        self._sweep_at = {place: self._sweep_at.get(place, now + _SETTLED_SECONDS) for place in standing}
        self._doubtful = {place: each for place, each in self._doubtful.items() if place in standing}
        for place in [place for place, due in self._sweep_at.items() if due <= now]:
            with contextlib.suppress(ApiError):
                await self._sweep(standing[place])

    async def _sweep(self, pod: PodInfo) -> None:
        place = pod.key, pod.node
        if pod.key in self._busy or place not in self._sweep_at:
            return
        landed = await self._node_of(pod) == pod.node
        untouched = pod.key not in self._busy and self._sweep_at.pop(place, None) is not None
        if untouched and not landed:
            log.info("releasing the place of %s/%s on %s", pod.namespace, pod.name, pod.node)
            self.ledger.release(*place)

    async def _find(self, namespace: str, name: str, uid: str) -> PodInfo:
        """Return the pod that a bind names: from the watch or, if that is behind, from the API server."""
        if (pending := self.ledger.pending.get(uid)) is not None:
            return pending
        pod = await self.context.api.get(Pod, name, namespace=namespace)
        if pod is None or pod.finished or (uid and pod.metadata.uid != uid):
            raise BindError(f"pod {namespace}/{name} is gone")
        return self.ledger.outgrown.raised(PodInfo.of(pod, self.settings))

    async def _bind_gpu_pod(self, pod: PodInfo, node: str) -> None:
        if unready := self.context.mirror.unready():
            raise BindError(unready)
        try:
            async with asyncio.timeout(_REPAIR_SECONDS):
                await self.context.mirror.pods_in_step()
        except TimeoutError:
            raise BindError("the ledger may be out of date: its watch of pods has yet to recover") from None
        place = pod.key, node
        reserved, assignment = self.ledger.reservation(*place), self._doubtful.get(place)
        if reserved is not None and assignment is None:
            return  # an earlier call bound it, and the watch has yet to show that
        if reserved is None or assignment is None:
            self._doubtful.pop(place, None)
            assignment, reserved = await self._reserve(pod, node)

        message = rationale(assignment, reserved.cards)
        annotations = {names.PLACEMENT: message, **told_size(assignment, reserved.cards, self.settings)}
        if reserved.cards:
            annotations[names.CARDS] = ",".join(reserved.cards)
        if reserved.unraised:
            annotations[names.RAISED_SIZE] = format_mib(reserved.request.policy.memory or 0)
        try:
            await self._post(pod, node, annotations)
        except ApiError as error:
            if not error.refused:
                self._doubtful[place] = assignment  # only the watch or the sweep can tell now
            elif place not in self._doubtful:
                self.ledger.release(*place)
            raise
        self._doubtful.pop(place, None)
        self._notices.placed(assignment, message)

    async def _reserve(self, pod: PodInfo, node: str) -> tuple[Assignment, PodInfo]:
        assignment = self.context.engine.assign(pod, node, passed=True)
        if isinstance(assignment, Refusal):
            raise NoLongerFitsError(node, assignment.reason)
        self.context.engine.reserve(assignment := with_spare_holders(assignment, self.settings))
        if not assignment.pod.awaited_holders:
            return assignment, assignment.pod
        try:
            return assignment, await self._await_card(assignment)
        except BaseException:
            self.ledger.release(pod.key, node)
            raise

    async def _await_card(self, assignment: Assignment) -> PodInfo:
        pod, seconds = assignment.pod, self.settings.holder.start_timeout_seconds
        try:
            # Each one is tried, even if another fails, since `create` ends the reservation of a failed one.
            creations = map(self._holders.create, assignment.new_holders)
            for outcome in await asyncio.gather(*creations, return_exceptions=True):
                if outcome is not None:
                    raise outcome
            async with asyncio.timeout(seconds):
                while (pinned := self.context.engine.confirm(pod)) is None:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        except ApiError as error:
            raise BindError(f"can't create a holder pod on {pod.node}: {error}") from None
        except TimeoutError:
            raise BindError(
                f"holder pod {', '.join(pod.awaited_holders)} got no card on {pod.node} in {seconds:g} s"
            ) from None
        if isinstance(pinned, Reason):
            raise NoLongerFitsError(pod.node, pinned)
        return pinned

    async def _post(self, pod: PodInfo, node: str, annotations: dict[str, str]) -> None:
        """Write the node and the annotations at once. An ApiError that is `refused` means never bound."""
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": annotations},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        try:
            await self.context.write(
                "POST", f"{Pod.path(pod.name, namespace=pod.namespace)}/binding", binding
            )
        except ApiError as error:
            # The answer may be all that was lost, and a conflict may be with an earlier try of our own.
            certain = error.refused and error.status != HTTPStatus.CONFLICT
            if certain or await self._node_of(pod) != node:
                raise

    async def _node_of(self, info: PodInfo) -> str:
        """Return the node that the API server has for this pod, or "" if it has none or has ended."""
        try:
            pod = await self.context.api.get(Pod, info.name, namespace=info.namespace)
        except ApiError as error:
            raise ApiError(0, str(error)) from error  # even a refused read leaves the bind in doubt
        if pod is None or pod.finished or (info.uid and pod.metadata.uid != info.uid):
            return ""
        return pod.spec.node_name
