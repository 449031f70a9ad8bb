"""A real Prometheus on loopback."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode, urlsplit

from lab import tools
from lab.errors import LabError
from lab.http import fetch, probe
from lab.kube import Object
from lab.sandbox import LOOPBACK, Sandbox

PACKAGES = ("prometheus ==2.34.0",)


class Prometheus:
    """A running Prometheus server. Use it as a context manager."""

    def __init__(
        self,
        sandbox: Sandbox,
        jobs: Mapping[str, Sequence[str]],
        rules: Sequence[Path] = (),
        data: Path | None = None,
        token: str = "",
    ) -> None:
        """Scrape each job's URLs every second, as the ServiceMonitor would. `data` holds past samples."""
        port = sandbox.free_port()
        self.url = f"http://{LOOPBACK}:{port}"
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(path) for path in rules],
            "scrape_configs": [
                {
                    "job_name": job,
                    "honor_labels": True,
                    "tls_config": {"insecure_skip_verify": True},
                    "bearer_token": token * urls[0].startswith("https"),
                    "static_configs": list(map(_target, urls)),
                }
                for job, urls in jobs.items()
            ],
        }
        file = sandbox.write(f"prometheus-{port}/config.json", json.dumps(config))
        flags = [
            f"--config.file={file}",
            f"--storage.tsdb.path={data or file.parent}",
            f"--web.listen-address={LOOPBACK}:{port}",
        ]
        self._process = sandbox.spawn("prometheus", [tools.binary("prometheus", PACKAGES), *flags])
        self._process.wait_until(lambda: probe(f"{self.url}/-/ready"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        """Return the labels and present value of each series."""
        found = self.api("query", query=expression)["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def api(self, path: str, **parameters: str) -> Any:
        answer = json.loads(fetch(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")[1])
        if answer["status"] != "success":
            raise LabError(f"Prometheus refuses {parameters or path}: {answer['error']}")
        return answer["data"]


def _target(url: str) -> Object:
    parts = urlsplit(url)
    # The last two stand for the scraped pod's own, which a GPU pod's series must not take on.
    labels = {
        "__scheme__": parts.scheme,
        "__metrics_path__": parts.path,
        "instance": url,
        "namespace": "gpupack-system",
        "pod": "scraped",
    }
    return {"targets": [parts.netloc], "labels": labels}
