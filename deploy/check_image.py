"""Check that the image still works after the Dockerfile has removed unused code."""

import asyncio
import importlib
import json
import pkgutil
import tempfile
from pathlib import Path

from cluster.credentials import Credentials

# The demo imports the lab only when it runs, and needs a machine of its own.
PACKAGES = ("agent", "certs", "cluster", "extender", "gpupack", "webhook")


def import_everything() -> None:
    """Import every module of the services and the command line."""
    for name in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(name).__path__, f"{name}."):
            if not module.name.endswith(".__main__"):
                importlib.import_module(module.name)


async def load_credentials(folder: Path) -> None:
    """Read a token from a kubeconfig, which makes the client library load what it imports lazily."""
    kubeconfig = {
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1"}}],
        "users": [{"name": "a", "user": {"token": "token"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    }
    (path := folder / "kubeconfig").write_text(json.dumps(kubeconfig))
    credentials = await Credentials.load(path)
    credentials.tls()
    if list(dict(await credentials.headers()).values()) != ["Bearer token"]:
        raise SystemExit("the client library no longer gives a kubeconfig's token")


if __name__ == "__main__":
    import_everything()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(load_credentials(Path(scratch)))
