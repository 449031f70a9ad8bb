import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpupack.cli import main
from lab import conda, tools
from lab.errors import LabError


@pytest.fixture
def installs(monkeypatch, tmp_path):
    """An empty cache, and a stand-in for the download that records its calls."""
    calls = []

    async def install(packages, prefix, console):
        calls.append(packages)
        (prefix / "bin").mkdir(parents=True)
        time.sleep(0.1)  # noqa: ASYNC251
        if packages == ["flaky"] and len(calls) == 1:
            raise LabError("cut off")
        (prefix / "bin" / packages[0]).touch()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(conda, "install", install)
    return calls


def test_first_uses_at_the_same_time_install_once(installs):
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: tools.binary("tool", ["tool"]), range(4)))
    assert len(paths) == len(installs) == 1


def test_an_install_that_was_cut_off_is_done_again(installs):
    with pytest.raises(LabError, match="cut off"):
        tools.binary("flaky", ["flaky"])
    assert tools.binary("flaky", ["flaky"]).exists()


def test_a_cache_that_cannot_be_written_names_the_remedy(installs, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(LabError, match="Set XDG_CACHE_HOME"):
        tools.binary("tool", ["tool"])


def test_the_demo_says_so_on_a_platform_that_it_cannot_serve(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(sys, "argv", ["gpupack", "demo"])
    with pytest.raises(SystemExit, match="need Linux; this is Darwin"):
        main()
