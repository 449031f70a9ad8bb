"""`gpupack uncordon`."""

from cluster.text import plain
from gpupack.commands.options import CardName, GpuNodeName, Kubeconfig
from gpupack.fleet.cards import find_and_mark
from gpupack.survey import session


def uncordon(
    node: GpuNodeName,
    card: CardName,
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Let pods onto a cordoned card again."""
    found = session.run(lambda client: find_and_mark(client, config, node, card, None), kubeconfig, context)
    print(plain(f"Uncordoned {found}."))
