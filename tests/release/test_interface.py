"""Scripts, manifests and settings files that were written against a release keep working."""

import json
from pathlib import Path

import pytest

from tests.release import interface

RELEASED = json.loads((Path(__file__).parent / "0.1.0/interface.json").read_text())
REMOVED = {".pinning=env", ".pinning=cdi"}  # CHANGELOG.md has the step for each


@pytest.mark.parametrize("listing", interface.LISTS, ids=lambda listing: listing.__name__)
def test_nothing_is_missing_from(listing, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    assert set(RELEASED[listing.__name__]) - set(listing()) <= REMOVED
