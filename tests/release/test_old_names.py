"""Released names that have moved or changed work for other programs, and the project uses none of them."""

import ast
import dataclasses
import importlib
import subprocess
import sys
from pathlib import Path

from tests.release.interface import PACKAGES

ROOT = Path(__file__).parents[2]
TABLES = [importlib.import_module(f"{p}._released") for p in PACKAGES if (ROOT / p / "_released.py").exists()]

PROGRAM = """
from cluster.gpunode import Device, GpuNodeStatus
from cluster.hardware import labelled
from cluster.policy import Policy
from cluster.request import Claim, GpuRequest
from cluster.settings import Settings
from extender import booking
from extender.fit import fit
from extender.host import Host, Offer
from extender.ledger import Ledger
from extender.nominees import kept_from
from extender.placer import Placer
from extender.tenant import Ask, Pending, Tenant

GPU = "nvidia.com/gpu"
ledger = Ledger(Settings())
ledger.put_host(Host("n", {GPU: Offer(4, 4, labelled({}, GPU))}, cpu=8000, memory=4096))
card = Device(uuid="A", resource=GPU, replicas=4, memory_mib=20000, used_mib=0)
ledger.put_report("n", GpuNodeStatus(observed_at=1000, devices=[card]))
ask = Ask(GpuRequest(claims=(Claim(GPU, 1, 1),)), Policy(memory=12000), memory=1024)
first, second = (Tenant("default", name, name, ask=ask) for name in "ab")
ledger.refresh(1000)
print(*kept_from(Pending(second, 0, False), [Pending(first, 1, False, "n")], ledger, 1000))
placer = Placer(ledger)
booked = booking.book(ledger, placer, tenant=first, node="n", now=1000)
ledger.put_tenant(tenant=booked.tenant)
ledger.refresh(1000)
state = ledger.states["n"]
print(state.memory, next(state.cards).charges[0].tenant.ask.gpus.claims[0].count)
print(fit(ask=ledger.informed(second), node=state, settings=ledger.settings).name)
print(placer.sift(ask, ["n"])[0], next(ledger.without("n", ["a"], 1000).cards).free)
"""

REPLAY_POLICY = """
from gpupack.replay.baselines import Chooser
from gpupack.replay.floor import Choice
from gpupack.replay.run import POLICIES, Rules, run
from gpupack.replay.trace import Job, Machine, Shape

class MostRam(Chooser):
    def choose(self, number, shape):
        return Choice(int(self.floor.memory.argmax()))

POLICIES["most-ram"] = MostRam
machines = [Machine(name, cpu=9, memory=mib, cards=1, model="") for name, mib in (("a", 8), ("b", 9))]
jobs = [Job(name, Shape(1, 0, 1, 1000)._replace(memory=2)) for name in "pq"]
outcome = run(machines=machines, jobs=jobs, policy="most-ram", rules=Rules(None))
print([spot.node for spot in outcome.spots])
"""


def test_a_replay_policy_written_against_the_release_runs():
    assert subprocess.check_output([sys.executable, "-c", REPLAY_POLICY], cwd=ROOT, text=True) == "[1, 0]\n"


def test_a_program_written_against_the_release_runs():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT, text=True)
    assert output.splitlines() == ["n", "3072 1", "NO_MEMORY", "[] 20000"]


def test_a_renamed_field_is_read_and_replaced_by_its_old_name():
    host = importlib.import_module("extender.host").Host("n", memory=1)
    assert (host.memory, dataclasses.replace(host, memory=2).ram_mib) == (1, 2)


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_project_imports_no_old_name():
    """mypy sees to old attributes and arguments, since it knows nothing of the tables."""
    old = {module for table in TABLES for module in table.MODULES}
    old |= {f"{module}.{name}" for table in TABLES for module, names in table.NAMES.items() for name in names}
    files = (
        path for folder in (*PACKAGES, "bench", "deploy", "tests") for path in (ROOT / folder).rglob("*.py")
    )
    ours = (path for path in files if path.parent != Path(__file__).parent)
    assert [(path.name, name) for path in ours for name in imported_names(path) if name in old] == []
