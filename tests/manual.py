"""The manual's examples, for the tests that run them."""

import re
from pathlib import Path

import yaml

_DOCS = Path(__file__).parents[1] / "docs"


def blocks_in(page, heading, language):
    """The code blocks of one language under a page's second-level heading."""
    section = (_DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def manifests_in(page, heading):
    return [each for block in blocks_in(page, heading, "yaml") for each in yaml.safe_load_all(block)]
