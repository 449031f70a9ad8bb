import re
import shutil
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from lab.wait import eventually
from tests.tools.scenes import add_node, ago, hold_lease, holding, report, resident

# Chromium must contact nothing but the page under test.
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, so it must end with the module."""
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A tab in which an exception, or a request to another host, fails the test."""
    with browser.new_context() as context:
        tab, faults = context.new_page(), []
        tab.set_default_timeout(TIMEOUT_MS)
        tab.on("pageerror", faults.append)
        tab.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield tab
        assert faults == []


@pytest.fixture
def ui(plane, spawn):
    """`ui()` starts `gpupack ui`, and returns its URL and its process."""

    def start(kubeconfig=plane.kubeconfig):
        command = [sys.executable, "-m", "gpupack", "ui", "--port", "0", "--kubeconfig", str(kubeconfig)]
        process = spawn("ui", command)
        return eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/\?token=\S+", process.logs()))[
            0
        ], process

    return start


@pytest.fixture
def two_teams(plane, kube):
    plane.create_namespace("team")
    hold_lease(plane)
    roomy = resident(kube, "roomy", "n1", 2000, policy={"memory": "12Gi"}, use={"firstUsedAt": ago(7200)})
    over = resident(kube, "over", "n2", 6144, policy={"memory": "4Gi"}, namespace="team")
    report(kube, add_node(kube, "n1", replicas=4), holding(roomy, stray=3072))
    report(kube, add_node(kube, "n2", replicas=4), holding(over))
    quota = {"hard": {"limits.gpupack.io/memory": "40Gi"}}
    kube.create({"kind": "ResourceQuota", "metadata": {"name": "gpu"}, "spec": quota})
