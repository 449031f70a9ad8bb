"""A small synchronous Kubernetes client over plain dicts.

It shares no code with the product's client, so that tests see the cluster independently of it.
"""

import builtins
import json
import re
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from lab.errors import LabError
from lab.wait import eventually

Object = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(LabError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class NotFoundError(ApiError, LookupError):
    """A 404. It is a LookupError, so `eventually` keeps waiting."""


@dataclass(frozen=True)
class _Resource:
    api_version: str
    plural: str
    namespaced: bool


class Kube:
    """A thread-safe client for one API server. A namespace is ignored for kinds that have none."""

    def __init__(self, server: str, ca_file: Path, token: str) -> None:
        self.server = server
        self.warnings: builtins.list[str] = []
        """The Warning headers of all answers so far."""
        self._token = token
        self._resources: dict[str, _Resource] = {}
        self._pool = urllib3.connection_from_url(
            server,
            ssl_context=ssl.create_default_context(cafile=ca_file),
            maxsize=32,
            retries=False,
            timeout=60,
        )

    def close(self) -> None:
        self._pool.close()

    def create(self, obj: Object, *, dry_run: bool = False) -> Object:
        query = {"dryRun": "All"} if dry_run else {}
        path = self.path(obj["kind"], namespace=_namespace(obj))
        return self.request("POST", path, self._typed(obj), query)

    def add_priority_class(self, name: str, value: int, **fields: Any) -> None:
        """Create a PriorityClass, and wait until admission, which reads a cache, gives pods its value."""
        self.create({"kind": "PriorityClass", "metadata": {"name": name}, "value": value, **fields})
        spec = {"priorityClassName": name, "priority": value, "containers": [{"name": "c", "image": "none"}]}
        probe = {"kind": "Pod", "metadata": {"generateName": "probe-"}, "spec": spec}
        eventually(lambda: not self.refusal(probe), what=f"admission to know PriorityClass {name}")

    def refusal(self, obj: Object) -> str:
        """Return why an object can't be created now, or "" if it can. Nothing is stored."""
        try:
            self.create(obj, dry_run=True)
        except ApiError as error:
            return error.message
        return ""

    def apply(self, obj: Object) -> Object:
        """Create or update by server-side apply."""
        query = {"fieldManager": "lab", "force": "true"}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        return self.request("PATCH", self._path_of(obj), self._typed(obj), query, headers)

    def replace(self, obj: Object, *, subresource: str = "") -> Object:
        return self.request("PUT", self._path_of(obj, subresource), self._typed(obj))

    def get(self, kind: str, name: str, namespace: str = "default") -> Object:
        return self.request("GET", self.path(kind, name, namespace))

    def find(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        try:
            return self.get(kind, name, namespace)
        except NotFoundError:
            return None

    def list(
        self, kind: str, namespace: str = "", *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        """List a kind, in all namespaces unless one is given."""
        query = {"labelSelector": labels, "fieldSelector": fields}
        answer = self.request("GET", self.path(kind, namespace=namespace), query=query)
        return [self._typed({"kind": kind, **item}) for item in answer["items"]]

    def patch(
        self,
        kind: str,
        name: str,
        patch: Object | builtins.list[Object],
        namespace: str = "default",
        *,
        subresource: str = "",
    ) -> Object:
        """Send a dict as a merge patch, or a list as a JSON patch."""
        form = "merge" if isinstance(patch, dict) else "json"
        headers = {"Content-Type": f"application/{form}-patch+json"}
        return self.request("PATCH", self.path(kind, name, namespace, subresource), patch, headers=headers)

    def delete(self, kind: str, name: str, namespace: str = "default", *, grace: int | None = None) -> None:
        """Delete an object if it exists. A bound pod needs `grace=0` unless a kubelet runs it."""
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except NotFoundError:
            return

    def bind(
        self,
        name: str,
        node: str,
        namespace: str = "default",
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        """Bind a pod to a node, as a scheduler would."""
        binding = {
            "metadata": {"name": name, "annotations": dict(annotations or {})},
            "target": {"kind": "Node", "name": node},
        }
        self.request("POST", self.path("Pod", name, namespace, "binding"), binding)

    def events(self, name: str, namespace: str = "") -> builtins.list[Object]:
        """Return the Events about the object of this name."""
        return self.list("Event", namespace, fields=f"involvedObject.name={name}")

    def watch(self, kind: str, resource_version: str, seconds: int = 300) -> Iterator[Object]:
        """Yield the events of one watch request across all namespaces."""
        query = {
            "watch": "true",
            "resourceVersion": resource_version,
            "timeoutSeconds": str(seconds),
            "allowWatchBookmarks": "true",
        }
        with self._send("GET", self.path(kind), None, query, {}, seconds + 10) as response:
            pending = b""
            for chunk in response.read_chunked():
                *lines, pending = (pending + chunk).split(b"\n")
                yield from map(json.loads, lines)

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Object:
        """Make any call. An answer that isn't JSON comes back as `{"text": ...}`."""
        response = self._send(method, path, body, query or {}, headers or {})
        self.warnings += [_warning_text(line) for line in response.headers.getlist("Warning")]
        if "json" not in response.headers.get("Content-Type", ""):
            return {"text": response.data.decode()}
        answer: Object = response.json()
        return answer

    def path(self, kind: str, name: str = "", namespace: str = "", subresource: str = "") -> str:
        resource = self._resource(kind)
        parts = ["apis" if "/" in resource.api_version else "api", resource.api_version]
        if resource.namespaced and namespace:
            parts += ["namespaces", namespace]
        return "/" + "/".join(filter(None, [*parts, resource.plural, name, subresource]))

    def _path_of(self, obj: Object, subresource: str = "") -> str:
        return self.path(obj["kind"], obj["metadata"]["name"], _namespace(obj), subresource)

    def _typed(self, obj: Object) -> Object:
        return {"apiVersion": self._resource(obj["kind"]).api_version, **obj}

    def _send(
        self,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, str],
        headers: Mapping[str, str],
        timeout: float = 60,
    ) -> urllib3.BaseHTTPResponse:
        response = self._pool.urlopen(
            method,
            f"{path}?{urlencode(query)}" if query else path,
            body=None if body is None else json.dumps(body),
            headers={
                "Authorization": f"Bearer {self._token}",
                "Content-Type": "application/json",
                **headers,
            },
            timeout=timeout,
            preload_content="watch" not in query,
        )
        if response.status < 400:
            return response
        is_json = "json" in response.headers.get("Content-Type", "")
        message = response.json().get("message", "") if is_json else response.data.decode()
        raise (NotFoundError if response.status == 404 else ApiError)(response.status, message)

    def _resource(self, kind: str) -> _Resource:
        if kind not in self._resources:
            self._resources = self._discover()
        if kind not in self._resources:
            raise NotFoundError(404, f"the API server serves no kind {kind}")
        return self._resources[kind]

    def _discover(self) -> dict[str, _Resource]:
        # The core group and each group's preferred version come first, and the first one wins.
        found: dict[str, _Resource] = {}
        for root in ("/api", "/apis"):
            for group in self.request("GET", root, headers={"Accept": _DISCOVERY})["items"]:
                for version in group["versions"]:
                    api = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        resource = _Resource(api, entry["resource"], entry["scope"] == "Namespaced")
                        found.setdefault(entry.get("responseKind", {}).get("kind", ""), resource)
        return found


def _namespace(obj: Object) -> str:
    return str(obj["metadata"].get("namespace", "default"))


def _warning_text(header: str) -> str:
    """Unquote `299 - "text"`."""
    return re.sub(r"\\(.)", r"\1", header.partition('"')[2].removesuffix('"'))
