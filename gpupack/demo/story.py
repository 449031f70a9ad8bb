"""The demo's steps, in order."""

import shlex
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from cluster import names
from gpupack.demo import display, scenario
from gpupack.demo.survey import Card, Survey, changes
from lab import tools
from lab.cleanup import Checkpoint
from lab.control_plane import ControlPlane
from lab.errors import LabError
from lab.fleet import Fleet
from lab.install import Install
from lab.kube import ApiError, Object
from lab.program import USES_MIB
from lab.wait import eventually

_WIDEST = 100  # columns


def tell(*, keep: bool) -> None:
    display.fall_back_to_ascii(sys.stdout)
    console = Console(highlight=False, markup=False)
    console.width = min(console.width, _WIDEST)
    tools.environment(tools.CONTROL_PLANE)  # it has a progress display of its own
    with console.status("Starting etcd, the API server and kube-scheduler"):
        plane = ControlPlane()
    with plane:
        Story(console, plane).tell(keep=keep)


class Story:
    def __init__(self, console: Console, plane: ControlPlane) -> None:
        self._console = console
        self._plane = plane
        self._kube = plane.kube

    def tell(self, *, keep: bool) -> None:
        self._plane.start_scheduler()
        empty = Checkpoint(self._kube)
        with Fleet(self._plane) as fleet:
            self._build_cluster(fleet)
            self._introduce()
            plain = self._run_plain()
            fleet.add(scenario.LARGE_NODE)
            dealt = self._fill_large_node(scenario.tolerating)
        unpatched = self._admitted(scenario.workload()[0])
        refusal = self._refusal(scenario.fractions()[0])
        empty.restore()

        with self._console.status("Installing gpupack from its Helm chart"):
            install = Install(self._plane, scenario.VALUES)
        with install, install.fleet() as fleet:
            stray = self._build_cluster(fleet)
            self._await_pinning(scenario.workload()[0])
            packed = self._run_with_gpupack(unpatched)
            self._show_waiting(end_stray=lambda: fleet[scenario.STRAY_NODE].end_stray(stray))
            self._show_fractions(refusal)
            fleet.add(scenario.LARGE_NODE)
            self._show_choice_of_card(dealt)
            fleet.add(scenario.RUNAWAY_NODE)
            self._show_runaway()
            fleet.add(scenario.LENDING_NODE)
            self._show_lending()
            self._heading("Steps 1 and 2, side by side")
            self._show(display.comparison({"plain kube-scheduler": plain, "gpupack": packed}))
            self._show(
                "A size is a reservation, not a cap: only MPS, MIG and memoryLimit enforce one.", "dim"
            )
            if keep:
                self._stay_up()

    def _build_cluster(self, fleet: Fleet) -> int:
        """Start the nodes and a host process on one of their cards, and return its PID."""
        with self._console.status("Starting the nodes and their agents"):
            fleet.add_all(scenario.NODES)
            pid = fleet[scenario.STRAY_NODE].start_stray(scenario.STRAY_MIB)
            self._await("the stray process", lambda survey: any(card.stray_mib for card in survey.cards))
        return pid

    def _introduce(self) -> None:
        survey = Survey.of(self._kube)
        stray = max(survey.cards, key=lambda card: card.stray_mib)
        version = self._kube.request("GET", "/version")
        self._heading("gpupack demo")
        self._show(
            f"A real Kubernetes {version['major']}.{version['minor']} control plane, and "
            f"{len(self._kube.list('Node'))} nodes with simulated GPUs: time-sliced (x4), whole and MIG. "
            f"A process outside Kubernetes holds {stray.stray_mib / 1024:.0f} GiB on {stray.node}. "
            "Every figure below is read back from the cluster."
        )
        self._show(display.legend())

    def _run_plain(self) -> Survey:
        self._heading("1. Plain kube-scheduler")
        self._show("The pods get the toleration they need. It counts replicas, and not memory:")
        return self._show_placement(self._run(map(scenario.tolerating, scenario.workload())))

    def _run_with_gpupack(self, unpatched: Object) -> Survey:
        pod = scenario.workload()[0]
        self._heading("2. The same pods on the same cluster, with gpupack")
        self._show(f"The webhook patches each GPU pod. This is {pod['metadata']['name']}:")
        self._show(display.patch(changes(unpatched, self._admitted(pod))))
        self._show("The extender goes by each pod's size, and by what the agent measures:")
        return self._show_placement(self._run(scenario.workload()))

    def _show_placement(self, survey: Survey) -> Survey:
        self._show(display.cards(survey.cards))
        verdict = f"{len(survey.endangered)} of {len(survey.pods)} pods landed on an over-committed card."
        self._show(verdict, "bold red" if survey.endangered else "bold green")
        return survey

    def _show_waiting(self, end_stray: Callable[[], None]) -> None:
        pod = scenario.latecomer()
        name, size = pod["metadata"]["name"], pod["metadata"]["annotations"]["gpupack.io/memory"]
        self._heading("3. A pod that doesn't fit waits, and says why")
        survey = self._run([pod])
        self._show(f"{name} asks for {size}. Replicas are free, but memory isn't, so it is Pending:")
        self._show(survey.why_waiting(name), "yellow")
        ended = time.monotonic()
        end_stray()
        self._await(f"{name} to start", lambda survey: name in survey.running)
        self._show(f"The stray process ends, and {time.monotonic() - ended:.1f} s later {name} runs:")
        survey = self._run([])
        self._show(display.cards(card for card in survey.cards if name in card.needs))

    def _show_fractions(self, refusal: str) -> None:
        pods = scenario.fractions()
        self._heading("4. Fractions of a card that isn't set up for sharing")
        self._show(f"{len(pods)} pods ask for nvidia.com/gpu: 0.25. Without gpupack the API server said:")
        self._show(refusal, "yellow")
        self._run(pods)
        survey = self._await("the fractions", lambda now: now.settled and now.running == now.pods.keys())
        self._show("Now they share a card, which a holder pod keeps from the plugin:")
        nodes = {card.node for card in survey.cards if card.held}
        self._show(display.cards(card for card in survey.cards if card.node in nodes))

    def _show_choice_of_card(self, dealt: list[Card]) -> None:
        self._heading("5. Choosing the card, on a node with several shared ones")
        self._show("Small pods come, and then large ones. Without gpupack, the device plugin dealt them out:")
        self._show(display.cards(dealt))
        self._await_pinning(scenario.waves()[0][0])
        chosen = self._fill_large_node(lambda pod: pod)
        self._show("gpupack chooses each card, and the same device plugin delivers it:")
        self._show(display.cards(chosen))

    def _show_runaway(self) -> None:
        pods, node = scenario.neighbours(), scenario.RUNAWAY_NODE.name
        runaway, neighbour = (pod["metadata"]["name"] for pod in pods)
        self._heading("6. A pod that outgrows its size is evicted")
        self._await_pinning(pods[0])
        self._run(pods)
        survey = self._await("the two pods", lambda now: now.settled and now.running == now.pods.keys())
        self._show(display.cards(card for card in survey.cards if card.node == node))
        self._show(f"{runaway} now grows to {scenario.RUNAWAY_MIB // scenario.GIB} GiB:")
        survey = self._grow(runaway, scenario.RUNAWAY_MIB, runaway, "GpuEvicted")
        self._show(f"{neighbour} is still {survey.pods[neighbour]['status']['phase']}, and has its memory:")
        self._show(display.cards(card for card in survey.cards if card.node == node))

    def _show_lending(self) -> None:
        pods, node = scenario.lender_and_borrower(), scenario.LENDING_NODE.name
        owner, borrower = (pod["metadata"]["name"] for pod in pods)
        self._heading("7. Reserved memory that nobody uses is lent")
        self._await_pinning(pods[0])
        for pod in pods:
            self._kube.create(pod)
            survey = self._await("the loan", lambda now: now.settled and now.running == now.pods.keys())
        self._show(f"{owner} reserves 18 GiB and lends what it doesn't use, so {borrower} can borrow 12 GiB:")
        self._show(display.cards(card for card in survey.cards if card.node == node))
        self._show(f"{owner} grows, and gets its memory back:")
        self._grow(owner, scenario.OWNERS_MIB, borrower, "GpuReclaimed")

    def _grow(self, name: str, mib: int, victim: str, reason: str) -> Survey:
        """Have a pod use more memory, wait until the victim has gone, and show the Event that says why."""
        self._kube.patch("Pod", name, {"metadata": {"annotations": {USES_MIB: str(mib)}}})

        def events() -> list[str]:
            return [each["message"] for each in self._kube.events(victim) if each["reason"] == reason]

        survey = self._await(
            "the eviction", lambda now: bool(events()) and victim not in now.pods and now.settled
        )
        self._show(events()[0], "yellow")
        return survey

    def _fill_large_node(self, prepare: Callable[[Object], Object]) -> list[Card]:
        for wave in scenario.waves():
            self._run(map(prepare, wave))
        survey = self._await(
            "the large node's pods", lambda now: now.settled and now.running == now.pods.keys()
        )
        return [card for card in survey.cards if card.node == scenario.LARGE_NODE.name]

    def _await_pinning(self, pod: Object) -> None:
        """Wait until the webhook has seen that the pod's nodes offer gpupack.io/gpu."""
        self._await(
            "the agents' device plugins",
            lambda _: names.PLUGIN_GPU in self._admitted(pod)["containers"][0]["resources"]["limits"],
        )

    def _stay_up(self) -> None:
        self._plane.start_controllers()
        self._heading("The cluster stays up until you press Ctrl-C")
        self._show("In another terminal:")
        folders = f"{Path(sys.executable).parent}:{tools.binary('kubectl').parent}"
        commands = (
            f"export KUBECONFIG={shlex.quote(str(self._plane.kubeconfig))}",
            f'export PATH="$PATH":{shlex.quote(folders)}',
            "kubectl get pods -o wide",
            "gpupack top",
            "gpupack explain vision",
            "gpupack ui    # then open the address that it prints",
        )
        with suppress(KeyboardInterrupt):
            # Never wrapped, so that they can be pasted.
            self._console.print("".join(f"  {line}\n" for line in commands), style="bold", soft_wrap=True)
            while True:
                time.sleep(3600)

    def _admitted(self, pod: Object) -> Object:
        """Return a pod as the API server would store it, less what differs at every attempt."""
        quiet = pod | {"spec": pod["spec"] | {"automountServiceAccountToken": False}}
        stored = self._kube.create(quiet | {"metadata": pod["metadata"] | {"name": "trial"}}, dry_run=True)
        return {"annotations": stored["metadata"]["annotations"], **stored["spec"]}

    def _refusal(self, pod: Object) -> str:
        try:
            self._kube.create(pod, dry_run=True)
        except ApiError as error:
            return error.message[error.message.rfind("Invalid value") :].rstrip("]")
        raise LabError("The API server accepted a fraction of a GPU without gpupack.")

    def _run(self, pods: Iterable[Object]) -> Survey:
        with self._console.status("Placing pods"):
            for pod in pods:
                self._kube.create(pod)
            return self._await("the pods to settle", lambda survey: survey.settled)

    def _await(self, what: str, reached: Callable[[Survey], bool]) -> Survey:
        try:
            return eventually(lambda: survey if reached(survey := Survey.of(self._kube)) else None)
        except TimeoutError:
            phases = {pod["metadata"]["name"]: pod["status"]["phase"] for pod in self._kube.list("Pod")}
            raise LabError(f"The demo gave up waiting for {what}. Pods: {phases}") from None

    def _heading(self, title: str) -> None:
        self._console.rule(Text(title, "bold"), align="left", style="dim")
        self._console.print()

    def _show(self, content: RenderableType, style: str = "") -> None:
        text = Text(content, style) if isinstance(content, str) else content
        # Line by line, since Padding would fill each with trailing spaces.
        for segments in self._console.render_lines(
            text, self._console.options.update_width(self._console.width - 2)
        ):
            line = Text.assemble("  ", *(Text(each.text, each.style or "") for each in segments))
            line.rstrip()
            self._console.print(line)
        self._console.print()
