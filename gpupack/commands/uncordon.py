"""`gpupack uncordon`."""

from cluster.text import plain
from gpupack.commands.options import CardName, GpuNodeName, Kubeconfig
from gpupack.fleet.cards import find_card, mark
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.read import take_survey


def uncordon(
    node: GpuNodeName,
    card: CardName,
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Let pods onto a cordoned card again."""

    async def run(client: Client) -> None:
        found = find_card(await take_survey(client, config, client.credentials.namespace), node, card)
        await mark(client, found, None)
        print(plain(f"Uncordoned {found}."))

    session.run(run, kubeconfig, context)
