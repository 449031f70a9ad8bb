"""Quantities of any size, and the parts of a pod's request that lie outside its containers."""

import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cluster.objects import PodSpec
from cluster.quantity import MIB, parse_quantity, to_count, to_mib, to_milli, to_millicores
from cluster.request import gpu_request, host_request

HUGE = ["1e1002", str(2**63 - 1), "9" * 5000, "1e" + "9" * 30, "9" * 99 + "Ei", "8Ei"]
QUANTITIES = st.from_regex(
    r"\A[+-]?([0-9]{1,40}(\.[0-9]{0,40})?|\.[0-9]{1,40})([eE][+-]?[0-9]{1,3}|[KMGTPE]i|[numkMGTPE])?\Z"
)


@pytest.mark.parametrize("text", HUGE, ids=lambda text: text[:20])
def test_a_huge_quantity_saturates(text):
    assert (to_mib(text), to_millicores(text), to_count(text)) == (2**43, 2**40, 2**31 - 1)


@pytest.mark.parametrize(
    ("text", "rounded"), [("1e-1002", 1), ("0." + "0" * 5000 + "1", 1), ("0e1002", 0), ("0" * 99 + "1m", 1)]
)
def test_a_tiny_quantity_is_rounded_up(text, rounded):
    assert (to_mib(text), to_millicores(text), to_count(text)) == (rounded,) * 3


@pytest.mark.parametrize("text", ["1e1002", "1" * 41, "0." + "1" * 41])
def test_a_number_too_long_to_read_exactly_names_the_limit(text):
    with pytest.raises(ValueError, match="the limit is 40 digits, and 3 in the exponent"):
        parse_quantity(text)


@pytest.mark.parametrize("text", [".", "+", "e3", ".e3", "1e3Gi", "1e", "1 Gi", "1..2", "Infinity", "1_0"])
def test_no_reader_takes_what_is_not_a_quantity(text):
    for read in (parse_quantity, to_mib, to_milli, to_millicores, to_count):
        with pytest.raises(ValueError, match="not a Kubernetes quantity, such as"):
            read(text)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(QUANTITIES)
def test_the_saturating_readers_are_exact_within_64_bits(text):
    value = max(Fraction(1 - 2**63), min(parse_quantity(text), Fraction(2**63 - 1)))
    assert (to_mib(text), to_milli(text)) == (math.ceil(value / MIB), math.ceil(value * 1000))


def spec(requests, **fields):
    return PodSpec.model_validate({"containers": [{"resources": {"requests": requests}}], **fields})


@pytest.mark.parametrize(
    ("pod", "request_"),
    [
        (spec({}, resources={"requests": {"cpu": "64", "memory": "1Gi"}}), (64000, 1024)),
        (spec({"cpu": "1", "memory": "1Gi"}, resources={"requests": {"cpu": "4"}}), (4000, 1024)),
        (spec({"cpu": "1"}, resources={"limits": {"cpu": "4", "memory": "2Gi"}}), (1000, 2048)),
        (spec({"cpu": "1"}, overhead={"cpu": "250m", "memory": "120Mi"}), (1250, 120)),
        (spec({"cpu": "1"}, resources={"requests": {"cpu": "2"}}, overhead={"cpu": "250m"}), (2250, 0)),
        (spec({"cpu": "1"}, resources=None, overhead=None), (1000, 0)),
    ],
    ids=["pod level", "one of two", "limits alone", "overhead", "both", "null"],
)
def test_pod_level_resources_and_overhead_count_as_for_the_scheduler(pod, request_):
    assert host_request(pod) == request_


def test_a_huge_number_of_gpus_is_a_request_like_any_other():
    (wanted,) = gpu_request(spec({"nvidia.com/gpu": "1e1002"}), ("nvidia.com/gpu",)).resources
    assert wanted.count == 2**31 - 1
