"""A survey that watches keep current, for `top --watch` and `ui`. Listing again and again would be a load."""

import asyncio
import contextlib
import gc
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from cluster.api import TIMEOUT
from cluster.errors import GpupackError
from cluster.gpunode import GpuNode
from cluster.history import GpuHistory
from cluster.quota import ResourceQuota
from cluster.serve import together
from cluster.watch import Store
from gpupack.survey.client import Client, Gaps
from gpupack.survey.install import find_install, read_scheduler
from gpupack.survey.objects import Node, Pod
from gpupack.survey.read import UNFINISHED, without_other_namespaces
from gpupack.survey.survey import HISTORIES, NODES, QUOTAS, REPORTS, Survey, pods_in

_POLL_SECONDS = 5
_ALLOCATIONS_PER_COLLECTION = 100_000


class LiveSurvey:
    """Follows whatever `first` was allowed to read. While the API server is away, the last objects stay."""

    def __init__(self, client: Client, first: Survey, config: Path | None) -> None:
        self._client, self._survey, self._config = client, first, config
        self._nodes, self._reports = Store(client, Node), Store(client, GpuNode)
        self._pods = Store(client, Pod, namespace=first.only_namespace, fields=UNFINISHED)
        self._quotas = Store(client, ResourceQuota, namespace=first.only_namespace)
        self._histories = Store(client, GpuHistory, namespace=first.only_namespace)
        stores: dict[str, Store[Any]] = {
            NODES: self._nodes,
            pods_in(first.only_namespace): self._pods,
            REPORTS: self._reports,
            QUOTAS: self._quotas,
            HISTORIES: self._histories,
        }
        self._stores = [store for what, store in stores.items() if not first.gaps.denied(what)]
        self._poll_error = ""

    @property
    def error(self) -> str:
        """Return why the survey may be out of date, or "" if it is current."""
        return next((store.error for store in self._failed()), self._poll_error)

    def current(self) -> Survey:
        """Return a snapshot, which later changes leave alone."""
        survey = replace(self._survey, now=self._client.now())
        if self._nodes.synced.is_set():
            survey = replace(survey, nodes=dict(self._nodes.items))
        if self._pods.synced.is_set():
            survey = replace(survey, pods=list(self._pods.items.values()))
        if self._quotas.synced.is_set():
            survey = replace(survey, quotas=list(self._quotas.items.values()))
        if self._histories.synced.is_set():
            survey = replace(survey, histories=list(self._histories.items.values()))
        if self._reports.synced.is_set():
            reports = {name: each.status for name, each in self._reports.items.items()}
            survey = replace(survey, reports=without_other_namespaces(reports, survey.only_namespace))
        return survey

    async def run(self) -> None:
        """Follow the cluster until cancelled."""
        logging.getLogger("cluster").setLevel(logging.ERROR)  # its warnings would scribble on the screen
        gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
        gc.enable()  # `session.run` turns it off for commands that end at once
        await together(self._poll(), *(store.run() for store in self._stores))

    async def _poll(self) -> NoReturn:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                async with asyncio.timeout(TIMEOUT):
                    self._poll_error = await self._read_install()
            except GpupackError as error:
                self._poll_error = str(error)
            except TimeoutError:
                self._poll_error = f"the API server has not answered for {TIMEOUT:g} s"
            else:
                await self._repair_watches()

    async def _read_install(self) -> str:
        """Read the settings and the scheduler's Lease again. Return why that failed, or "".

        These requests also show within seconds that a connection has hung, which a silent watch doesn't.
        """
        client, gaps, install = self._client, Gaps(), self._survey.install
        await client.greet()
        if self._config:  # it may be a pipe, which can't be read twice
            install = replace(install, scheduler=await read_scheduler(client, gaps, install.settings))
        else:
            install = await find_install(client, gaps, None, has_crd=self._reports.synced.is_set())
        if new := [gap for gap in gaps.all() if gap.what not in self._survey.gaps]:
            return new[0].why
        self._survey = replace(self._survey, install=install)
        return ""

    async def _repair_watches(self) -> None:
        """Make failed watches list again. One that merely resumed keeps its error until the next event."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT):
                await asyncio.gather(*(store.repaired() for store in self._failed()))

    def _failed(self) -> list[Store[Any]]:
        # Before gpupack is installed its kinds can't be watched, and nothing is out of date for that.
        ours = (self._reports, self._survey.reports), (self._histories, self._survey.histories)
        unknown = [store for store, read in ours if not (store.synced.is_set() or read)]
        return [store for store in self._stores if store.error and store not in unknown]
