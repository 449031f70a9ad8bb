"""`gpupack cordon`."""

from cluster.text import plain
from gpupack.commands.options import CardName, CordonReason, GpuNodeName, Kubeconfig
from gpupack.fleet.cards import find_card, mark
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey


def cordon(
    node: GpuNodeName,
    card: CardName,
    reason: CordonReason = "cordoned",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Keep new pods off one card, while its node's others work on. Its pods stay: drain evicts them."""

    async def run(client: Client) -> None:
        found = find_card(await take_survey(client, config, client.credentials.namespace), node, card)
        await mark(client, found, reason)
        print(plain(f"Cordoned {found}."))

    session.run(run, kubeconfig, context)
