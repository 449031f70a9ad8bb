"""Kubeconfigs as people have them give what kubectl makes of them, or a refusal with the cause."""

import asyncio
import json

import pytest
import yaml

from cluster.credentials import Credentials
from cluster.errors import GpupackError


def config(name, user=None, cluster=None, **more):
    return {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": f"https://{name}.example", **(cluster or {})}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "users": [{"name": name, "user": {"token": name} if user is None else user}],
        **more,
    }


@pytest.fixture
def load(tmp_path, monkeypatch):
    def run(*contents):
        for number, content in enumerate(contents):
            text = yaml.safe_dump(content) if isinstance(content, dict) else content
            (tmp_path / str(number)).write_bytes(text.encode() if isinstance(text, str) else text)
        monkeypatch.setenv("KUBECONFIG", ":".join(str(tmp_path / str(n)) for n in range(len(contents) + 1)))
        credentials = asyncio.run(Credentials.load())
        return credentials.server, {key.lower(): value for key, value in asyncio.run(credentials.headers())}

    return run


DEV = "https://dev.example", {"authorization": "Bearer dev"}
TEXT = yaml.safe_dump(config("dev"))


@pytest.mark.parametrize(
    "files",
    [
        [config("dev"), config("prod")],
        [config("prod", **{"current-context": ""}), config("dev")],
        [config("dev"), config("prod", **{"current-context": ""})],
        [config("dev"), config("dev", {"token": "other"}, {"server": "https://other.example"})],
        ["", config("dev")],
        [TEXT.encode("utf-16")],
        [json.dumps(config("dev"), indent="\t")],
        [TEXT + "---\n"],
        [TEXT.replace("current-context: dev", "current-context: dev\t")],
    ],
)
def test_the_first_file_wins_however_it_is_saved(load, files):
    assert load(*files) == DEV


def test_paths_are_relative_to_their_file_and_a_token_files_newline_is_dropped(load, tmp_path):
    (tmp_path / "token").write_text("dev\n")
    assert load(config("dev", {"tokenFile": "token"})) == DEV
    assert load(config("dev", {"tokenFile": "token", "token": "stale"})) == DEV
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "dev"}})
    (tmp_path / "plugin").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "plugin").chmod(0o755)
    assert load(config("dev", {"exec": {"apiVersion": version, "command": "./plugin"}})) == DEV


def test_a_context_may_have_no_user_or_act_as_another(load):
    assert load(config("dev", users=None)) == (DEV[0], {})
    headers = load(config("dev", {"token": "dev", "as": "alice", "as-groups": ["ml"]}))[1]
    assert headers == DEV[1] | {"impersonate-user": "alice", "impersonate-group": "ml"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (config("dev", **{"current-context": "gone"}), "no context gone"),
        (config("dev", **{"current-context": ""}), "no current-context"),
        (config("dev", clusters=[]), "names no cluster"),
        (config("dev", cluster={"proxy-url": "socks5://proxy:1080"}), "SOCKS"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_refusal_names_the_cause(load, content, cause):
    with pytest.raises(GpupackError, match=cause):
        load(content)


def test_inside_a_pod_the_users_own_file_comes_first(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(TEXT)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert asyncio.run(Credentials.load()).server == DEV[0]
