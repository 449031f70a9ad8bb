"""Durations, model patterns, and the limits on a policy's values."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from cluster.policy import IDLE_TIMEOUT, POLICY_KEYS, Policy, PolicyError

MODELS = "gpupack.io/exclude-models"


@pytest.mark.parametrize(
    ("text", "seconds", "canonical"),
    [
        ("30m", 1800, "30m"),
        (" 2H ", 7200, "2h"),
        ("1h30m", 5400, "90m"),
        ("1h 30m", 5400, "90m"),
        ("1.5h", 5400, "90m"),
        ("45 s", 45, "45s"),
        ("7d", 604800, "168h"),
    ],
)
def test_an_idle_timeout_is_read_as_seconds(text, seconds, canonical):
    policy = Policy.parse({IDLE_TIMEOUT: text})
    assert (policy.idle_timeout, policy.annotations()) == (seconds, {IDLE_TIMEOUT: canonical})
    assert Policy().over(policy).idle_timeout == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("30", "Did you mean 30m?"),
        ("0s", "must be from 1s to 365d"),
        ("366d", "must be from 1s to 365d"),
        ("-5m", "is not a duration"),
        ("500ms", "is not a duration"),
        ("1h30", "is not a duration"),
        ("", "is not a duration"),
        ("1h " * 600 + "x", "is not a duration"),
    ],
)
def test_a_bad_idle_timeout_is_refused(text, message):
    with pytest.raises(PolicyError, match=message):
        Policy.parse({IDLE_TIMEOUT: text})


@pytest.mark.parametrize(
    ("name", "matches"), [("A10", False), ("*A10*", True), ("*a100-sxm*", True), ("*A100 80GB*", False)]
)
def test_a_name_between_stars_matches_any_part_of_a_model(name, matches):
    assert Policy(models=(name,)).allows_model("NVIDIA A100-SXM4-80GB") == matches


def test_a_list_has_at_most_64_names():
    names = [f"NVIDIA-H100-80GB-HBM3-{number}" for number in range(65)]
    assert len(Policy.parse({MODELS: ", ".join(names[:64])}).exclude_models) == 64
    with pytest.raises(PolicyError, match="has 65 names, and the limit is 64"):
        Policy.parse({MODELS: ",".join(names)})


@pytest.mark.parametrize("key", POLICY_KEYS)
def test_a_long_value_is_refused_in_a_short_message_and_never_reaches_placement(key):
    annotations = {key: ",".join(f"m{number}" for number in range(5000))}
    with pytest.raises(PolicyError, match="has 28,889 characters, and the limit is 2,048") as refusal:
        Policy.parse(annotations)
    assert len(str(refusal.value)) < 200
    assert Policy.parse(annotations, lenient=True) == Policy()


@given(st.sampled_from(POLICY_KEYS), st.text("0123456789.%,*- GMihmsel", max_size=40) | st.text(max_size=10))
@example("gpupack.io/fraction", "0." + "9" * 30)
@example("gpupack.io/fraction", "0.000" + "3" * 27)
@example("gpupack.io/fraction", "0.0" + "3" * 29 + "%")
def test_a_value_is_refused_or_can_be_inherited_in_a_form_that_reads_back(key, text):
    try:
        policy = Policy.parse({key: text})
    except PolicyError:
        assert Policy.parse({key: text}, lenient=True) == Policy()
    else:
        assert Policy.parse(policy.annotations()) == policy
