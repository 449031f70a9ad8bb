"""HTTPS_PROXY and NO_PROXY mean what they mean to kubectl."""

import asyncio
import json

import pytest

from cluster.api import Api, ApiError
from cluster.proxy import proxy_from_environment

PROXY = "http://proxy.invalid:3128"


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("https_proxy", "http_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.corp.invalid:6443", "", True),
        ("https://api.corp.invalid:6443", "other.invalid, CORP.invalid", False),
        ("https://api.corp.invalid:6443", ".corp.invalid", False),
        ("https://corp.invalid", "*.corp.invalid", True),
        ("https://notcorp.invalid", "corp.invalid", True),
        ("https://corp.invalid", "corp.invalid:443", False),
        ("https://corp.invalid:6443", "corp.invalid:443", True),
        ("https://corp.invalid", "*", False),
        ("https://192.0.2.7:6443", "192.0.2.0/24", False),
        ("https://192.0.2.7:6443", "192.0.2.7:6443", False),
        ("https://192.0.2.7:6443", "198.51.100.0/24,corp.invalid", True),
        ("https://[2001:db8::1]:6443", "2001:db8::/32", False),
        ("https://127.0.0.2:6443", "", False),
        ("https://localhost:6443", "", False),
        ("https://[::1]:6443", "", False),
        ("http://corp.invalid:8001", "", False),
    ],
)
def test_no_proxy_and_loopback_are_called_directly(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY.removeprefix("http://"))
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_from_environment(server) == (PROXY if proxied else None)


@pytest.mark.parametrize("given_by", ["HTTPS_PROXY", "https_proxy", "proxy-url"])
def test_calls_go_through_the_proxy_whose_password_stays_out_of_errors(tmp_path, monkeypatch, given_by):
    requests = []

    async def refuse(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def scenario():
        async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
            url = f"http://me:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            cluster = {"server": "https://api.invalid:6443"}
            if given_by == "proxy-url":  # which wins over the variables
                cluster[given_by] = url
                monkeypatch.setenv("NO_PROXY", "*")
            else:
                monkeypatch.setenv(given_by, url)
            config = {
                "clusters": [{"name": "a", "cluster": cluster}],
                "users": [{"name": "a", "user": {"token": "t"}}],
                "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
                "current-context": "a",
            }
            (path := tmp_path / "config").write_text(json.dumps(config))
            async with Api.connect(path) as api:
                await api.read("/version")

    with pytest.raises(ApiError, match="the proxy answered 403") as refused:
        asyncio.run(scenario())
    assert requests[0].startswith("CONNECT api.invalid:6443 ")
    assert "secret" not in str(refused.value)
