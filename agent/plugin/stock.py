"""A client of the stock device plugin, NVIDIA's or GKE's. Their Allocate keeps no state.

Never call its ListAndWatch: it sends each health change to one stream only, and the kubelet would miss it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import grpc

from agent import unix_grpc
from agent.offers import DeviceIds
from agent.plugin.identify import AllocationError
from agent.plugin.protocol import MESSAGES, SERVICE
from cluster.request import is_gpu_resource

_TIMEOUT = 10.0

Offered = Mapping[str, Collection[str]]  # the kubelet's healthy device IDs, by resource


class StockUnavailable(AllocationError):
    """The stock plugin can't serve these cards now, which is also how its restart looks."""


class StockRefusal(AllocationError):
    """The stock plugin answered with an error. Its gRPC code is passed on, as the extender learns from it."""

    def __init__(self, message: str, code: grpc.StatusCode) -> None:
        super().__init__(message)
        self.code = code


def card_resources(offered: Offered, ids: DeviceIds, patterns: tuple[str, ...]) -> Iterator[str]:
    """Yield the GPU resources that offer a healthy card, or a replica of one. MIG slices don't count."""
    for resource, device_ids in offered.items():
        uuids = (ids.split(each)[0] for each in device_ids)
        if is_gpu_resource(resource, patterns) and any(uuid.startswith("GPU-") for uuid in uuids):
            yield resource


def device_ids_of(
    cards: Sequence[str], offered: Offered, ids: DeviceIds, patterns: tuple[str, ...]
) -> tuple[str, list[str]]:
    """Return the resource that offers all of these cards, and one healthy device ID of each."""
    for resource in card_resources(offered, ids, patterns):
        by_card = {ids.split(each)[0]: each for each in sorted(offered[resource], reverse=True)}
        if all(card in by_card for card in cards):
            return resource, [by_card[card] for card in cards]
    raise StockUnavailable(f"the GPU device plugin does not offer {' and '.join(cards)} as healthy")


def find_socket(folder: Path, resource: str) -> Path:
    """Return the socket on which the stock plugin accepts connections for a resource."""
    nvidia = folder / f"nvidia-{resource.rpartition('/')[2]}.sock"
    if unix_grpc.is_listening(nvidia):
        return nvidia
    # GKE's has its start time in the name, and may leave old ones behind.
    if gke := next(
        filter(unix_grpc.is_listening, sorted(folder.glob("nvidiaGPU-*.sock"), reverse=True)), None
    ):
        return gke
    raise StockUnavailable(f"the GPU device plugin answers on neither {nvidia} nor nvidiaGPU-*.sock")


async def allocate(path: Path, device_ids: Sequence[str]) -> bytes:
    """Return the stock plugin's AllocateResponse for one container with these IDs."""
    request = MESSAGES["AllocateRequest"](container_requests=[{"devices_ids": device_ids}])
    try:
        async with unix_grpc.open_channel(path) as channel:
            return await unix_grpc.call(
                channel, f"/{SERVICE}/Allocate", request.SerializeToString(), _TIMEOUT
            )
    except grpc.aio.AioRpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            why = unix_grpc.status_words(error)
            raise StockUnavailable(f"the GPU device plugin does not answer ({why})") from None
        message = f"the GPU device plugin refused {', '.join(device_ids)}: {error.details()}"
        raise StockRefusal(message, error.code()) from None
