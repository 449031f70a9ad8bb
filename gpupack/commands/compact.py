"""`gpupack compact`."""

import asyncio
import signal
from typing import Annotated

from typer import Option

from cluster.errors import GpupackError
from gpupack.commands.options import Kubeconfig, Timeout, say
from gpupack.fleet.compact import carry_out, plan, render
from gpupack.fleet.read import read_fleet
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.live import LiveSurvey
from gpupack.survey.screen import show


def compact(
    yes: Annotated[bool, Option("--yes", help="Make the moves.")] = False,
    timeout: Timeout = 600,
    output: session.Output = "text",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Show the fewest moves that empty the most GPU nodes. With --yes, make them.

    It cordons those nodes and evicts one GPU pod at a time. If a replacement doesn't become ready, it stops
    and uncordons them.
    """

    async def run(client: Client) -> None:
        fleet = await read_fleet(client, config)
        found, pods = plan(fleet)
        show(found, render, output)
        if pods and not yes:
            say("Nothing was changed. To make these moves, add --yes.")
        elif pods:
            say(f"Moving pods on {client.credentials.server}.")
            live = LiveSurvey(client, fleet.survey, config)
            following = asyncio.create_task(live.run())
            moving = asyncio.create_task(
                carry_out(client, fleet, live, found.spare_nodes, pods, timeout, say)
            )
            for number in (signal.SIGTERM, signal.SIGHUP):  # as at Ctrl-C, it uncordons first
                asyncio.get_running_loop().add_signal_handler(number, moving.cancel)
            try:
                await moving
            except asyncio.CancelledError:
                raise GpupackError("stopped by a signal") from None
            finally:
                following.cancel()

    session.run(run, kubeconfig, context)
