"""Programs, manifests and settings files that were written against a release keep working."""

import importlib
import inspect
import json
from pathlib import Path

import pytest

from tests.release import interface

RELEASED = json.loads((Path(__file__).parent / "0.1.0/interface.json").read_text())


def keeps_calls_working(released, current):
    """Whether every call that suited the released parameters suits the current ones."""
    positional = [each.rstrip("=") for each in released if not each.startswith("*")]
    if [each.rstrip("=") for each in current[: len(positional)]] != positional:
        return False
    optional = {each.removeprefix("*,").rstrip("="): each.endswith(("=", "*")) for each in current}
    was_optional = {each.removeprefix("*,").rstrip("="): each.endswith(("=", "*")) for each in released}
    return was_optional.keys() <= optional.keys() and all(
        is_optional or not was_optional.get(name, True) for name, is_optional in optional.items()
    )


def break_in(key, released):
    """Return how a released name is broken, or None."""
    module, _, path = key.partition(":")
    found = importlib.import_module(module)
    for name in filter(None, path.split(".")):
        if not hasattr(found, name):
            return None if inspect.isclass(found) and name in interface.members(found) else "is gone"
        found = getattr(found, name)
    if isinstance(released, str) and found != released:
        return f"is now {found!r}"
    if isinstance(released, list) and not keeps_calls_working(released, now := interface.parameters(found)):
        return f"took {released}, and now takes {now}"
    return None


def test_every_python_name_imports_and_takes_the_same_arguments():
    breaks = {key: break_in(key, released) for key, released in RELEASED["python_names"].items()}
    assert {key: how for key, how in breaks.items() if how} == {}


@pytest.mark.parametrize("listing", interface.LISTS, ids=lambda listing: listing.__name__)
def test_nothing_is_missing_from(listing, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    assert set(RELEASED[listing.__name__]) - set(listing()) == set()


@pytest.mark.parametrize(
    ("current", "works"),
    [
        (["a", "b=", "*,c"], True),
        (["a=", "b=", "d=", "*,c=", "*,e="], True),
        (["a", "b", "*,c"], False),
        (["z", "b=", "*,c"], False),
        (["a", "*,b=", "*,c"], False),
        (["a", "b="], False),
        (["a", "b=", "*,c", "*,d"], False),
    ],
)
def test_only_optional_arguments_may_be_added(current, works):
    assert keeps_calls_working(["a", "b=", "*,c"], current) is works
