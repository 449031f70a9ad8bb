"""Reading the probes and metrics of the lab's processes."""

import http.client
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families


def fetch(url: str, timeout: float = 10, token: str = "") -> tuple[int, str]:
    """Return the status and body of a GET. Like a kubelet's probe, it checks no certificate."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=timeout)
    if parts.scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        connection = http.client.HTTPSConnection(parts.netloc, timeout=timeout, context=context)
    try:
        connection.request(
            "GET",
            f"{parts.path}?{parts.query}".rstrip("?"),
            headers={"Authorization": f"Bearer {token}"} if token else {},
        )
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    finally:
        connection.close()


def probe(url: str, timeout: float = 10) -> bool:
    try:
        return 200 <= fetch(url, timeout)[0] < 400
    except (OSError, http.client.HTTPException):
        return False


def metric(url: str, name: str, /, **labels: str) -> float:
    """Return the sum of the samples at `url` that have this name and these labels; 0 if none."""
    return sum(value for _, value in series(url, name, **labels))


def series(url: str, name: str, /, **labels: str) -> list[tuple[Mapping[str, str], float]]:
    """Return the labels and value of each sample at `url` that has this name and these labels."""
    return [
        (sample.labels, sample.value)
        for family in text_string_to_metric_families(fetch(url)[1])
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
