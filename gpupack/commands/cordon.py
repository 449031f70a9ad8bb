"""`gpupack cordon`."""

from cluster.text import plain
from gpupack.commands.options import CardName, CordonReason, GpuNodeName, Kubeconfig
from gpupack.fleet.cards import find_and_mark
from gpupack.survey import session


def cordon(
    node: GpuNodeName,
    card: CardName,
    reason: CordonReason = "cordoned",
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Keep new pods off one card, while its node's others work on. Its pods stay: drain evicts them."""
    found = session.run(lambda client: find_and_mark(client, config, node, card, reason), kubeconfig, context)
    print(plain(f"Cordoned {found}."))
