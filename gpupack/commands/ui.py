"""`gpupack ui`."""

import secrets
from contextlib import suppress

from cluster.serve import serve, together
from gpupack.commands.options import LOOPBACK, Kubeconfig, Port
from gpupack.survey import session
from gpupack.survey.client import Client
from gpupack.survey.live import LiveSurvey
from gpupack.survey.read import take_survey
from gpupack.ui.server import application


def ui(
    port: Port = 8470,
    namespace: session.Namespace = None,
    config: session.SettingsFile = None,
    kubeconfig: Kubeconfig = None,
    context: session.Context = None,
) -> None:
    """Serve a live, read-only page of cards, teams and waiting pods on 127.0.0.1, until Ctrl-C.

    It shows what your kubeconfig may read, to whoever has the URL that it prints. If that is one namespace,
    name it with -n. Port 0 picks a free one.
    """

    token = secrets.token_urlsafe(24)

    def announce(bound: int) -> None:
        query = f"?token={token}" + (f"&namespace={namespace}" if namespace else "")
        print(f"Open http://{LOOPBACK}:{bound}/{query} in a browser. Ctrl-C stops the server.", flush=True)

    async def run(client: Client) -> None:
        first = await take_survey(client, config, namespace or client.credentials.namespace)
        first.require_nodes_or_pods()
        live = LiveSurvey(client, first, config)
        await together(
            live.run(), serve(application(client, live, token), LOOPBACK, port, on_listen=announce)
        )

    with suppress(KeyboardInterrupt):
        session.run(run, kubeconfig, context)
