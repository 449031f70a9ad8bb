"""Merges kubeconfig files as kubectl does: the first file to name something wins."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml

from cluster import files
from cluster.errors import GpupackError
from cluster.objects import Json

_MAX_FILE_MIB = 32
_PATH_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Selected(NamedTuple):
    """One context, with absolute paths."""

    cluster: Json
    user: Json
    namespace: str

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        """Return the headers for the user's `as` keys."""
        user = self.user
        single = (("User", user.get("as")), ("Uid", user.get("as-uid")))
        groups = (("Group", group) for group in user.get("as-groups") or ())
        extra = (user.get("as-user-extra") or {}).items()
        extras = ((f"Extra-{quote(key, safe='')}", value) for key, values in extra for value in values)
        return [(f"Impersonate-{name}", str(value)) for name, value in (*single, *groups, *extras) if value]


def select(paths: list[Path], context: str | None) -> Selected:
    """Return the named context, or else the current one. A value of the wrong type raises any error."""
    named: dict[tuple[str, str], Json] = {}
    for path in paths:
        try:
            content = files.load(files.read_text(path, _MAX_FILE_MIB), files.TextLoader) or {}
        except yaml.YAMLError as error:
            raise GpupackError(f"{path} is not valid YAML or JSON: {error}") from None
        context = context or content.get("current-context")
        for kind in ("cluster", "context", "user"):
            for entry in content.get(f"{kind}s") or ():
                named.setdefault(
                    (kind, entry["name"]), _with_absolute_paths(entry.get(kind) or {}, path.parent)
                )
    if not context:
        raise GpupackError("it has no current-context. Pass --context, or run kubectl config use-context")
    if (chosen := named.get(("context", context))) is None:
        raise GpupackError(f"it has no context {context}")
    if not (cluster := named.get(("cluster", chosen.get("cluster", "")), {})).get("server"):
        raise GpupackError(f"its context {context} names no cluster that has a server")
    skips_check = str(cluster.get("insecure-skip-tls-verify")).lower() in ("true", "yes", "on", "y")
    user = named.get(("user", chosen.get("user", "")), {})
    if "tokenFile" in user:  # kubectl prefers it to a token, which may be stale
        user.pop("token", None)
    return Selected(
        cluster | {"insecure-skip-tls-verify": skips_check}, user, chosen.get("namespace") or "default"
    )


def _with_absolute_paths(entry: Json, folder: Path) -> Json:
    found: dict[str, Any] = {key: value for key, value in entry.items() if value}
    found |= {key: str(folder.absolute() / found[key]) for key in _PATH_KEYS if key in found}
    if os.sep in (command := found.get("exec", {}).get("command", "")):
        found["exec"] = found["exec"] | {"command": str(folder.absolute() / command)}
    return found
