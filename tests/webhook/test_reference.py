"""The annotation reference and the settings reference say what the code does."""

import re
from pathlib import Path

import pytest
import yaml

from cluster import names
from cluster.policy import POLICY_KEYS, Policy
from cluster.settings import Section, Settings
from gpupack import manifests
from lab.hardware import A100, NodeSpec
from tests.webhook.samples import node
from webhook.inventory import WELL_KNOWN_LABELS
from webhook.limits import GPU_LIMIT
from webhook.preview import preview

DOCS = Path(__file__).parents[2] / "docs"


def rows(page):
    """The cells of the table rows that start with code, by that code."""
    lines = re.findall(r"^\| `([^`]+)` \|(.*)\|$", (DOCS / page).read_text(), re.MULTILINE)
    return {key: [cell.strip() for cell in cells.split(" | ")] for key, cells in lines}


def blocks(page):
    return re.findall(r"^```yaml\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)


def keys(section, prefix=""):
    for name, field in type(section).model_fields.items():
        if isinstance(value := getattr(section, name), Section):
            yield from keys(value, f"{prefix}{field.alias}.")
        else:
            yield prefix + field.alias


def test_every_annotation_is_listed_with_examples_that_parse():
    listed = {
        key: cells for key, cells in rows("annotations.md").items() if re.fullmatch(r"gpupack.io/\S+", key)
    }
    assert listed.keys() == {*POLICY_KEYS, *names.OWN_ANNOTATIONS, GPU_LIMIT}
    for key in POLICY_KEYS:
        examples = re.findall(r"`([^`]+)`", listed[key][0])
        assert examples
        assert all(key in Policy.parse({key: example}).annotations() for example in examples)


def test_every_setting_is_listed_with_its_default():
    listed = rows("settings.md")
    assert listed.keys() == set(keys(Settings()))
    documented = {}
    for key, cells in listed.items():
        section, _, name = key.rpartition(".")
        (documented.setdefault(section, {}) if section else documented)[name] = yaml.safe_load(
            cells[0].strip("`")
        )
    assert Settings.model_validate(documented) == Settings()


def test_the_labels_of_the_automatic_selector_are_listed_in_order():
    listed = re.findall(r"^\d\. `(\S+)=(\S+)`$", (DOCS / "admission.md").read_text(), re.MULTILINE)
    assert listed == list(WELL_KNOWN_LABELS.items())


@pytest.mark.parametrize("example", blocks("annotations.md"))
def test_the_example_manifests_are_admitted(example):
    nodes = [NodeSpec("mig", A100, mig=["2g.10gb", "3g.20gb"]).manifest(), node(NodeSpec("l4"), agent=512)]
    for each in preview([*manifests.parse(example, "example"), *nodes], Settings(), "default"):
        assert (each.error, each.patch.warnings) == ("", [])


@pytest.mark.parametrize("example", blocks("settings.md"))
def test_the_example_settings_load(example):
    assert Settings.model_validate(yaml.safe_load(example)["settings"]) != Settings()
