"""The simulated kubelets' traffic with the API server: one watch of pods, and one writer of statuses."""

import contextlib
import logging
import threading
import time

import urllib3

from lab.kube import ApiError, Kube, Object
from lab.node import SimulatedNode
from lab.pod import SimulatedPod

log = logging.getLogger(__name__)

_TICK = 0.1  # seconds
_API_TROUBLE = (ApiError, urllib3.exceptions.HTTPError, OSError)  # as while it restarts


class Kubelets:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._lock = threading.Lock()  # for the next two
        self._nodes: dict[str, SimulatedNode] = {}
        self._pods: dict[str, Object] = {}  # by UID
        self._reported: dict[str, tuple[str, bool]] = {}  # by UID: the phase and `stopped` last written
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._writer = threading.Thread(target=self._write_forever, name="kubelet-writer", daemon=True)
        self._writer.start()
        threading.Thread(target=self._watch_forever, name="kubelet-watch", daemon=True).start()

    def close(self) -> None:
        """Stop writing statuses. The watch ends at its next event or timeout."""
        self._closed.set()
        self._changed.set()
        self._writer.join()

    def add(self, node: SimulatedNode) -> None:
        with self._lock:
            self._nodes[node.name] = node
            for pod in self._pods.values():
                if pod["spec"].get("nodeName") == node.name:
                    node.observe(pod)

    def remove(self, name: str) -> None:
        with self._lock:
            del self._nodes[name]

    def _watch_forever(self) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(*_API_TROUBLE):
                self._follow(self._list())
            self._closed.wait(0.2)

    def _list(self) -> str:
        answer = self._kube.request("GET", self._kube.path("Pod"))
        current = {pod["metadata"]["uid"]: pod for pod in answer["items"]}
        for uid in self._pods.keys() - current.keys():
            self._note(self._pods[uid], gone=True)
        for pod in current.values():
            self._note(pod, gone=False)
        return str(answer["metadata"]["resourceVersion"])

    def _follow(self, version: str) -> None:
        while not self._closed.is_set():
            for event in self._kube.watch("Pod", version, seconds=5):
                if event["type"] == "ERROR" or self._closed.is_set():
                    return
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(event["object"], gone=event["type"] == "DELETED")

    def _note(self, pod: Object, *, gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        with self._lock:
            node = self._nodes.get(pod["spec"].get("nodeName"))
            if gone:
                self._pods.pop(uid, None)
                self._reported.pop(uid, None)
            else:
                self._pods[uid] = pod
            if node and gone:
                node.forget(uid)
            elif node:
                node.observe(pod)
                self._changed.set()

    def _write_forever(self) -> None:
        while not self._closed.is_set():
            self._changed.clear()
            with self._lock:
                nodes = list(self._nodes.values())
            for node in nodes:
                for pod in node.advance(time.time()):
                    if self._reported.get(pod.uid) != (pod.phase, pod.stopped) and not self._closed.is_set():
                        self._report(pod)
            # The pause bounds the cost of a burst of events, each of which would start a round.
            self._closed.wait(_TICK / 5)
            self._changed.wait(_TICK)

    def _report(self, pod: SimulatedPod) -> None:
        state = pod.phase, pod.stopped
        # The UID keeps either write off a new pod of the same name.
        identity = {"uid": pod.uid}
        try:
            # As a real kubelet does, it ends a stopped pod's phase first. A Job may wait for that.
            status = (
                {"phase": "Failed"} if pod.stopped and pod.phase in ("Pending", "Running") else pod.status()
            )
            self._kube.request(
                "PATCH",
                self._kube.path("Pod", pod.name, pod.namespace, "status"),
                {"metadata": identity, "status": status},
                headers={"Content-Type": "application/strategic-merge-patch+json"},
            )
            if pod.stopped:
                options = {"gracePeriodSeconds": 0, "preconditions": identity}
                self._kube.request("DELETE", self._kube.path("Pod", pod.name, pod.namespace), options)
        except _API_TROUBLE as error:
            if not isinstance(error, ApiError) or error.status not in (404, 409, 422):
                return
            log.info("gave up reporting on %s: %s", pod.name, error)
        self._reported[pod.uid] = state
