"""Reads nodes and pods in the format of Alibaba's openb trace, and draws the order in which pods arrive."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from cluster.errors import GpupackError
from gpupack.replay.table import Row, read_rows

CARD = 1000  # a trace measures GPUs in thousandths

_MOST_CARDS = 64
_MOST_ARRIVALS = 5_000_000


class TraceNode(NamedTuple):
    name: str
    cpu: int  # millicores
    ram_mib: int
    cards: int
    model: str


class Shape(NamedTuple):
    """What a pod requests."""

    cpu: int  # millicores
    ram_mib: int
    cards: int
    share: int  # thousandths of each card; below CARD only for a pod with one card
    models: tuple[str, ...] = ()  # any, if there are none

    @property
    def gpu(self) -> int:
        """Return the thousandths of a card that the pod takes in all."""
        return self.cards * self.share

    @property
    def is_fraction(self) -> bool:
        return 0 < self.share < CARD


class TracePod(NamedTuple):
    name: str
    shape: Shape


def read_nodes(path: Path) -> list[TraceNode]:
    nodes: dict[str, TraceNode] = {}
    for row in _entries(path, "sn", "cpu_milli", "memory_mib", "gpu"):
        node = TraceNode(
            row.cells["sn"],
            row.number("cpu_milli"),
            row.number("memory_mib"),
            row.number("gpu"),
            row.text("model"),
        )
        if node.name in nodes:
            raise row.error(f"the node {node.name} is listed twice")
        if node.cards > _MOST_CARDS:
            raise row.error(f"gpu is {node.cards}. It counts a node's cards, up to {_MOST_CARDS}")
        nodes[node.name] = node
    if not any(node.cards for node in nodes.values()):
        raise GpupackError(f"{path} lists no node with a GPU")
    return list(nodes.values())


def read_pods(path: Path) -> list[TracePod]:
    rows = _entries(path, "name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    if not (pods := [TracePod(row.cells["name"], _shape(row)) for row in rows]):
        raise GpupackError(f"{path} lists no pods")
    return pods


def arrivals(pods: Sequence[TracePod], demand: float, rng: Random) -> list[TracePod]:
    """Return the pods shuffled, and cut short or drawn from again until they request `demand` thousandths."""
    if not (total := sum(pod.shape.gpu for pod in pods)):
        raise GpupackError("no pod asks for a GPU, so no number of them fills the cluster. Try --in-order")
    if len(pods) * demand / total > _MOST_ARRIVALS:
        raise GpupackError(
            f"it would take over {_MOST_ARRIVALS:,} such pods to fill the cluster. Try --in-order"
        )
    order = rng.sample(pods, len(pods))
    while total < demand:
        order.append(rng.choice(pods))
        total += order[-1].shape.gpu
    while total - order[-1].shape.gpu >= demand:
        total -= order.pop().shape.gpu
    return order


def _entries(path: Path, name: str, *columns: str) -> Iterator[Row]:
    """Yield a file's rows, without a last line of totals. `name` is the column that must not be empty."""
    rows = list(read_rows(path, (name, *columns)))
    if rows and rows[-1].cells[name].lower().rstrip(":") in ("total", "totals", "grand total"):
        rows.pop()  # a spreadsheet's last line
    for row in rows:
        if not row.cells[name]:
            raise row.error(f"{name} is empty")
        yield row


def _shape(row: Row) -> Shape:
    cards = row.number("num_gpu")
    share = row.number("gpu_milli", default=None if cards == 1 else CARD if cards else 0)
    if not cards and share:
        raise row.error(f"gpu_milli is {share}, but num_gpu is 0. A fraction needs num_gpu 1")
    if cards and not 0 < share <= CARD:
        raise row.error(f"gpu_milli is {share}. It is the part of each card, from 1 to {CARD}")
    if cards > 1 and share < CARD:
        raise row.error(f"gpu_milli is {share}, but a pod with {cards} GPUs takes whole ones: {CARD}")
    models = {model.strip() for model in row.text("gpu_spec").replace(",", "|").split("|")} - {""}
    if odd := [model for model in models if not re.search("[a-zA-Z0-9]", model)]:
        raise row.error(f"gpu_spec has {odd[0]!r}, which names no model. Leave it empty to allow any")
    return Shape(
        row.number("cpu_milli"),
        row.number("memory_mib"),
        cards,
        share,
        tuple(sorted(models)) if cards else (),
    )
