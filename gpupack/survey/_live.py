"""A survey that watches keep current, for `top --watch` and `ui`. Listing again and again would be a load."""

import asyncio
import contextlib
import gc
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from cluster._quota import ResourceQuota
from cluster.api import TIMEOUT, ApiError
from cluster.gpunode import GpuNode
from cluster.serve import together
from cluster.watch import Store
from gpupack.survey.client import Client, Gaps, describe
from gpupack.survey.install import find_install
from gpupack.survey.objects import Node, Pod
from gpupack.survey.read import UNFINISHED, without_other_namespaces
from gpupack.survey.survey import NODES, QUOTAS, REPORTS, Survey

_POLL_SECONDS = 5
_ALLOCATIONS_PER_COLLECTION = 100_000


class LiveSurvey:
    """Follows whatever `first` was allowed to read. While the API server is away, the last objects stay."""

    def __init__(self, client: Client, first: Survey, config: Path | None, *, with_quotas: bool) -> None:
        self._client, self._survey, self._config = client, first, config
        self._nodes, self._reports = Store(client, Node), Store(client, GpuNode)
        self._pods = Store(client, Pod, namespace=first.only_namespace, fields=UNFINISHED)
        self._quotas = Store(client, ResourceQuota, namespace=first.only_namespace)
        optional: dict[str, Store[Any]] = {NODES: self._nodes, REPORTS: self._reports}
        if with_quotas:
            optional[QUOTAS] = self._quotas
        self._stores = [self._pods, *(s for what, s in optional.items() if not first.gaps.denied(what))]
        self._poll_error = ""

    @property
    def error(self) -> str:
        """Return why the survey may be out of date, or "" if it is current."""
        errors = (store.error for store in self._stores if store.synced.is_set())
        return next(filter(None, errors), self._poll_error)

    def current(self) -> Survey:
        """Return a snapshot, which later changes leave alone."""
        survey = replace(self._survey, now=self._client.now())
        if self._nodes.synced.is_set():
            survey = replace(survey, nodes=dict(self._nodes.items))
        if self._pods.synced.is_set():
            survey = replace(survey, pods=list(self._pods.items.values()))
        if self._quotas.synced.is_set():
            survey = replace(survey, quotas=list(self._quotas.items.values()))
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
        """Read the settings and the scheduler's Lease again. This also notices a connection that has hung."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                async with asyncio.timeout(TIMEOUT):
                    has_crd = self._reports.synced.is_set()
                    install = await find_install(self._client, Gaps(), self._config, has_crd=has_crd)
            except ApiError as error:
                self._poll_error = describe(error)
            except TimeoutError:
                self._poll_error = f"the API server has not answered for {TIMEOUT:g} s"
            else:
                self._survey, self._poll_error = replace(self._survey, install=install), ""
                await self._repair_watches()

    async def _repair_watches(self) -> None:
        """Make failed watches list again. One that merely resumed keeps its error until the next event."""
        failed = [store for store in self._stores if store.synced.is_set() and store.error]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(TIMEOUT):
                await asyncio.gather(*(store.repaired() for store in failed))
