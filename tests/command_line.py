"""Fixtures that run the command line."""

import json
import sys
from dataclasses import dataclass

import pytest

from gpupack import cli


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def offline(monkeypatch, capsys):
    """Runs the command line in this process, which saves a second of imports each time."""
    for name in ("COLUMNS", "FORCE_COLOR", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["gpupack", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        code = ended.value.code
        return Ran(1, out, f"{err}{code}\n") if isinstance(code, str) else Ran(code or 0, out, err)

    return run


@pytest.fixture
def gpupack(plane, offline, monkeypatch):
    """The same, as the administrator of the lab's cluster."""
    monkeypatch.setenv("KUBECONFIG", str(plane.kubeconfig))
    return offline


@pytest.fixture
def doctor(gpupack):
    """`doctor()` gives the findings by check, and sees that the exit status agrees with them."""

    def run(*arguments):
        ran = gpupack("doctor", "-o", "json", *arguments)
        findings = ran.json["findings"]
        assert ran.code == any(finding["level"] == "fault" for finding in findings)
        return {finding["check"]: finding for finding in reversed(findings)}

    return run


@pytest.fixture
def explain(gpupack):
    return lambda *arguments: gpupack("explain", *arguments, "-o", "json").json
