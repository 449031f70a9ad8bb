"""The server behind `gpupack ui`."""

import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

from lab.wait import eventually
from tests.tools.scenes import add_node, admitted, hold_lease, holding, report, resident


def fetch(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request(method, f"{path}?{urlsplit(url).query}", headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def command(plane, *arguments):
    line = [sys.executable, "-m", "gpupack", *arguments, "--kubeconfig", plane.kubeconfig]
    return subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)


def test_it_answers_only_reads_by_a_loopback_name_and_stops_on_ctrl_c(plane, ui):
    url, process = ui()
    port = urlsplit(url).port

    for path in ("/", "/api/overview"):
        assert fetch(url, path)[0] == fetch(url, path, Host=f"localhost:{port}")[0] == 200
        assert fetch(url, path, Host=f"127.0.0.1.example.com:{port}")[0] == 400
        assert fetch(url, path, "POST")[0] == 405
    for stranger in (url.partition("?")[0], url[:-1]):
        assert fetch(stranger, "/api/overview")[0] == fetch(stranger, "/api/pods/default/none")[0] == 401
    assert fetch(url, "/../server.py")[0] == fetch(url, "/api/pods/default/none")[0] == 404
    assert f"can't listen on 127.0.0.1:{port}" in command(plane, "ui", "--port", str(port)).stderr

    process.send(signal.SIGINT)
    eventually(lambda: not process.running)
    assert "Traceback" not in process.logs()


def test_its_figures_are_those_of_top_and_explain(plane, kube, ui):
    hold_lease(plane)
    use = resident(kube, "placed", "n1", 9000, policy={"memory": "12Gi"})
    report(kube, add_node(kube, replicas=4), holding(use, stray=500))
    kube.create(admitted("big", policy={"memory": "20Gi"}))
    url, _ = ui()

    overview = json.loads(fetch(url, "/api/overview")[1])["overview"]
    answer = json.loads(fetch(url, "/api/pods/default/big")[1])

    top = json.loads(command(plane, "top", "-A", "-o", "json").stdout)
    explained = json.loads(command(plane, "explain", "big", "-o", "json").stdout)
    assert overview["nodes"][0]["cards"] == top["nodes"][0]["cards"]
    assert (answer["cause"], answer["nodes"]) == ("no-memory", explained["nodes"])
