"""The real agent for each simulated node. They share one thread, so a hundred are affordable."""

import asyncio
import logging
from pathlib import Path

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from agent.core import Agent
from cluster.api import Api
from cluster.settings import Settings
from lab.loop import BackgroundLoop
from lab.node import SimulatedNode
from lab.readings import Readings
from lab.sandbox import LOOPBACK

log = logging.getLogger(__name__)


class Agents:
    def __init__(self, settings: Settings, port: int) -> None:
        self._settings = settings
        self._port = port
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by node, as is the next
        self._agents: dict[str, Agent] = {}
        self._loop = BackgroundLoop("agents")
        self._server = self._loop.call(self._serve())

    def close(self) -> None:
        self._loop.call(self._server.cleanup())
        self._loop.close()

    def metrics_url(self, node: str) -> str:
        return f"http://{LOOPBACK}:{self._port}/{node}/metrics"

    def start(self, node: SimulatedNode, kubeconfig: Path) -> None:
        """Start a node's agent afresh."""
        self.stop(node.name)
        self._loop.call(self._start(node, kubeconfig))

    def stop(self, node: str) -> None:
        self._loop.call(self._stop(node))

    def unready(self, node: str) -> str:
        """Return why an agent hasn't yet written its GpuNode, or ""."""
        agent = self._agents.get(node)
        return agent.unready() if agent else "it isn't running"

    async def _start(self, node: SimulatedNode, kubeconfig: Path) -> None:
        self._tasks[node.name] = asyncio.create_task(self._run(node, kubeconfig))

    async def _stop(self, node: str) -> None:
        if task := self._tasks.pop(node, None):
            task.cancel()
            await asyncio.wait([task])

    async def _run(self, node: SimulatedNode, kubeconfig: Path) -> None:
        readings = Readings(node)
        try:
            async with Api.connect(kubeconfig) as api:
                self._agents[node.name] = agent = Agent(
                    api, node.name, gpus=readings, kubelet=readings, owners=readings, settings=self._settings
                )
                await agent.run()
        except Exception:
            log.exception("the agent of %s crashed", node.name)
        finally:
            self._agents.pop(node.name, None)

    async def _serve(self) -> web.AppRunner:
        application = web.Application()
        application.router.add_get("/{node}/metrics", self._metrics)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, self._port).start()
        return runner

    async def _metrics(self, request: web.Request) -> web.Response:
        agent = self._agents.get(request.match_info["node"])
        if agent is None:
            raise web.HTTPServiceUnavailable
        body = generate_latest(agent.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
