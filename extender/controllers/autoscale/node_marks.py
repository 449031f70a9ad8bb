"""Marks the nodes that the autoscaler must keep, because their GPU pods would fit nowhere else."""

import asyncio
import time
from http import HTTPStatus

from cluster import names
from cluster.api import ApiError
from cluster.objects import Json, Node
from cluster.serve import together
from cluster.watch import Store
from extender.controllers.autoscale.scale_down import is_needed
from extender.controllers.base import REST_PER_SECOND, Context, Controller
from extender.ledger.expected import Why

_REST_WHILE_BINDING = 99  # seconds for each second of planning, so that it takes a hundredth of a core
_NO_SCALE_DOWN = {
    "cluster-autoscaler": "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter": names.DO_NOT_DISRUPT,
}


class NodeMarks(Controller):
    seconds = 3

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._nodes = Store(context.api, Node)  # for their annotations, which the ledger doesn't keep

    async def run(self) -> None:
        if self.settings.autoscaler.placeholders != "none":
            await together(super().run(), self._nodes.run())

    async def review(self) -> None:
        for name in list(self._nodes.items):
            if node := self._nodes.items.get(name):
                await self._review_node(node)

    async def _review_node(self, node: Node) -> None:
        """Set or remove the autoscaler's annotation, unless someone else has set it."""
        name, annotations, key = (
            node.metadata.name,
            node.metadata.annotations,
            _NO_SCALE_DOWN[self.settings.autoscaler.placeholders],
        )
        is_ours = names.NEEDED in annotations
        if not is_ours and (key in annotations or not self.ledger.pods(name)):
            return
        started = time.thread_time()
        value = "true" if is_needed(self.context.engine, name) else None
        spent = time.thread_time() - started
        if annotations.get(key) != value or is_ours != bool(value):
            await patch_node(self.context, name, {"annotations": {key: value, names.NEEDED: value}})
        is_binding = self.ledger.expected.of(Why.CHOSEN) or any(self.ledger.reservations())
        await asyncio.sleep((_REST_WHILE_BINDING if is_binding else REST_PER_SECOND) * spent)


async def patch_node(context: Context, name: str, metadata: Json) -> None:
    """Change a node's metadata. It is no error if the node is gone."""
    try:
        await context.write("PATCH", Node.path(name), {"metadata": metadata})
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
