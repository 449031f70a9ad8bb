"""The manual keeps up with the code."""

from pathlib import Path
from typing import get_args

import pytest

from extender.placement.reasons import Reason
from gpupack.explain.result import Cause

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("reason", Reason)
def test_troubleshooting_has_a_row_for_every_sentence_of_the_extender(reason):
    assert f"| {reason.text.removeprefix('node(s) ')} |" in (DOCS / "troubleshooting.md").read_text()


def test_every_cause_that_explain_can_give_is_described():
    manual = (DOCS / "tools.md").read_text()
    assert [cause for cause in get_args(Cause) if f"| `{cause}` |" not in manual] == []
