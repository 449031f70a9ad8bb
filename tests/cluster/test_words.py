"""Quantities, requests, policy and the GpuNode schema."""

from fractions import Fraction
from pathlib import Path

import pytest
import yaml

from cluster import names
from cluster.gpunode import Device, GpuNodeStatus, PodUse
from cluster.objects import PodSpec
from cluster.policy import Policy, PolicyError, misspelt_keys
from cluster.quantity import parse_quantity
from cluster.request import ResourceCount, gpu_request
from cluster.settings import Settings
from lab.manifests import container


def policy(**values):
    return Policy.parse({names.PREFIX + key.replace("_", "-"): value for key, value in values.items()})


@pytest.mark.parametrize(
    ("text", "value"),
    [("8k", 8000), ("1000m", 1), ("1.5Gi", 3 * 2**29), ("1e3", 1000), ("1E", 10**18), (".5", 0.5), (2, 2)],
)
def test_quantities(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "Gi", "1_0", "NaN", "inf", "1e99999999", "1K", "\N{ARABIC-INDIC DIGIT ONE}"]
)
def test_what_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a Kubernetes quantity"):
        parse_quantity(text)


@pytest.mark.parametrize(
    ("init", "main", "resources"),
    [
        ([], [container("a", "0")], ()),
        ([], [container("a", "8k", "nvidia.com/gpumem")], ()),
        ([], [container("a"), container("b", "1000m")], (ResourceCount(names.GPU, 2, 1),)),
        ([container("i", 3), container("j", 2)], [container("a")], (ResourceCount(names.GPU, 3, 3),)),
        (
            [container("s", restartPolicy="Always"), container("i", 2)],
            [container("a")],
            (ResourceCount(names.GPU, 3, 2),),
        ),
        (
            [container("i", 2), container("s", restartPolicy="Always")],
            [container("a")],
            (ResourceCount(names.GPU, 2, 2),),
        ),
    ],
)
def test_init_containers_peak_and_sidecars_add(init, main, resources):
    spec = PodSpec.model_validate({"initContainers": init, "containers": main})
    assert gpu_request(spec, Settings().resource_names).resources == resources


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ({"memory": " 6GiB "}, Policy(memory=6144)),
        ({"memory": "6 gi"}, Policy(memory=6144)),
        ({"memory": "1G"}, Policy(memory=954)),
        ({"fraction": ".5"}, Policy(fraction=Fraction(1, 2))),
        ({"fraction": "12.5 %"}, Policy(fraction=Fraction(1, 8))),
        ({"compute": "0", "strategy": " Spread"}, Policy(compute=0, strategy="spread")),
        ({"sharing": "MPS, Time-Slicing,"}, Policy(sharing=("mps", "time-slicing"))),
        ({"ignore": "True"}, Policy(ignore=True)),
    ],
)
def test_policy_is_read_as_people_type_it_and_survives_being_written(typed, meant):
    assert policy(**typed) == meant
    assert Policy.parse(meant.annotations()) == meant


@pytest.mark.parametrize("key", ["memory", "fraction"])
@pytest.mark.parametrize("text", ["NaN", "inf", "-1", "0", "1_0", "", "1e999", "0Gi", "0,5"])
def test_a_bad_size_is_refused_with_the_key_and_an_example(key, text):
    with pytest.raises(PolicyError, match=f"gpupack.io/{key}: .*Example"):
        policy(**{key: text})


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ({"memory": "6000"}, "6000Mi"),
        ({"memory": "6GB"}, "6Gi"),
        ({"memory": "500m"}, "500Mi"),
        ({"fraction": "25"}, "25%"),
    ],
)
def test_a_near_miss_gets_the_right_spelling(typed, hint):
    with pytest.raises(PolicyError, match=f"Did you mean {hint}"):
        policy(**typed)


def test_a_stronger_size_of_either_kind_hides_a_weaker_one():
    layered = policy(fraction="0.5").over(policy(memory="1Gi", strategy="spread"))
    assert layered == policy(fraction="0.5", strategy="spread")


@pytest.mark.parametrize(
    ("listed", "model", "allowed"),
    [
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("a100 40gb", "NVIDIA A100-SXM4-40GB", True),
        ("L4", "NVIDIA L40S", False),
    ],
)
def test_models_match_on_whole_words(listed, model, allowed):
    assert policy(models=listed).allows_model(model) == allowed
    assert policy(exclude_models=listed).allows_model(model) != allowed


def test_a_misspelt_key_is_noticed_and_a_foreign_one_is_not():
    keys = [
        "gpupack.io/memroy",
        "gpu-pack.io/memory",
        "gpupack.io/cards",
        "gpu-fraction",
        "example.io/memory",
    ]
    assert misspelt_keys(dict.fromkeys(keys, "")) == dict.fromkeys(keys[:2], "gpupack.io/memory")


def test_the_crd_stores_every_field_of_the_model():
    crd = yaml.safe_load((Path(__file__).parents[2] / "deploy/chart/crds/gpunodes.yaml").read_text())
    status = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
    device = status["properties"]["devices"]["items"]
    for schema, model in (
        (status, GpuNodeStatus),
        (device, Device),
        (device["properties"]["pods"]["items"], PodUse),
    ):
        assert set(schema["properties"]) == {field.alias for field in model.model_fields.values()}
        assert "required" not in schema
