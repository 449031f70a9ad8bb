"""`gpupack replay` gives the released placements for a given seed, so published figures stay true."""

import json
from pathlib import Path

import pytest

from tests.release import placements

RELEASED = json.loads((Path(__file__).parent / "0.1.0/placements.json").read_text())


@pytest.mark.parametrize("flags", placements.RUNS)
def test_replay_places_every_pod_as_the_release_did(flags, tmp_path):
    assert placements.digest(flags, tmp_path) == RELEASED[flags]
