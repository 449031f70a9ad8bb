"""Manifests are read as kubectl reads them, or refused with the cause."""

import pytest

from cluster.errors import GpupackError
from gpupack import manifests

HEAD = "apiVersion: v1\nkind: ConfigMap\n"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('a: "echo  #1"\t\n', "echo  #1"),
        ("a: |\n  x  \nb: c\t\n", "x  \n"),
        ("a:\tb\t# why\n", "b"),
        ("a: b\tc\n", "b\tc"),
        ("a: y\n", True),
        ("a: 0o400\n", 256),
        ("a: 0400\n", 256),
        ("a: 1e3\n", 1000),
        ("a: 12:30\n", "12:30"),
        ("a: !!binary aGk=\n", "hi"),
        ("b: &b {c: 1, d: 2}\na: {<<: *b, d: 3}\n", {"c": 1, "d": 3}),
    ],
)
def test_a_value_is_what_kubectl_reads(text, value):
    assert manifests.parse(HEAD + text, "f")[0]["a"] == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEAD + HEAD, "apiVersion is given twice"),
        ('{"kind": "Pod", "kind": "Pod"}', "kind is given twice"),
        (HEAD + "a: &x 1\nb: &x 2\n", "anchor's name is used twice"),
        ("# nothing\n", "no Kubernetes object"),
    ],
)
def test_what_would_lose_something_is_refused(text, cause):
    with pytest.raises(GpupackError, match=cause):
        manifests.parse(text, "f")


def test_a_file_over_the_limit_is_refused_and_its_name_stays_text(offline, tmp_path):
    with (file := tmp_path / "a\x1b[2Jb").open("wb") as huge:
        huge.truncate(3 * 2**30)
    error = offline("mutate", file).err
    assert ("limit of 32 MiB" in error, "\x1b" in error) == (True, False)


def test_the_charts_values_serve_as_settings(offline, tmp_path):
    (values := tmp_path / "values.yaml").write_text("image: {tag: a}\nsettings: {mode: audit}\n")
    (manifest := tmp_path / "map.yaml").write_text(HEAD)
    assert "mode: audit" in offline("mutate", "--config", values, manifest).err


def test_a_bundle_never_overwrites_a_folder(offline, tmp_path):
    assert offline("bundle", tmp_path).code == 0
    assert all(
        (tmp_path / each).exists() for each in ("chart/Chart.yaml", "image/Dockerfile", "examples/mps.yaml")
    )
    assert "exists already" in offline("bundle", tmp_path).err
